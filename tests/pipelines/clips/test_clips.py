"""Training, classifying and evaluating with each clip method, on synthetic clips."""

import json

import numpy as np
import pytest
from helpers import CHINA, FLOWER, invoke_cli, read_csv_rows, require_weights

from sipcv.pipelines import clips
from sipcv.pipelines.clips.model import MODALITIES, ClipModel

pytest.importorskip("torch")
pytest.importorskip("av")
from media_files import make_tone, write_clip

from sipcv.pipelines.clips.inference import AUDIO_BACKBONE, VISUAL_BACKBONE, build_network

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def clip_labels(tmp_path_factory):
    """A table of clips whose image determines the coarse class. The fine class also depends on the audio."""
    directory = tmp_path_factory.mktemp("clips")
    lines = ["file,coarse,fine,split"]
    for index in range(20):
        scene, photo = [("town", CHINA), ("garden", FLOWER)][index % 2]
        frequency = [300, 2000][index // 2 % 2]
        split = "train" if index < 16 else "test"
        top = 4 * index if split == "train" else 4 * index - 38  # The test crops lie between the training crops.
        frames = [photo[top : top + 300, :400]] * 2
        write_clip(directory / f"{index}.mp4", frames, [0, 1], make_tone(frequency + 3 * index, 1, seed=index))
        lines.append(f"{index}.mp4,{scene},{scene} {frequency},{split}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory / "labels.csv"


@pytest.fixture(scope="module")
def pretrained_model(clip_labels, tmp_path_factory):
    require_weights(VISUAL_BACKBONE, AUDIO_BACKBONE)
    path = tmp_path_factory.mktemp("model") / "model.npz"
    invoke_cli("clips", "train", clip_labels, "-o", path)
    return path


@pytest.mark.parametrize(
    ("method", "modality_count", "expected_millions"), [("mhsa", 1, 12.9), ("mhgsa", 1, 15.6), ("mhgsa", 2, 31.0)]
)
def test_build_network_has_documented_parameter_count(method, modality_count, expected_millions):
    modalities = MODALITIES[:modality_count]
    model = ClipModel(method, modalities, (1280,) * modality_count, tuple("abc"), tuple("abcdefghijkl"), (0, 1, 2) * 4)
    parameter_count = sum(parameter.numel() for parameter in build_network(model).parameters())
    assert parameter_count / 1e6 == pytest.approx(expected_millions, abs=0.1)


def test_evaluate_with_pretrained_method_fuses_both_modalities(clip_labels, pretrained_model, tmp_path):
    output_options = ["-o", tmp_path / "metrics.json", "--plot", tmp_path / "confusion.png"]
    invoke_cli("clips", "evaluate", clip_labels, "--model", pretrained_model, *output_options)
    assert json.loads((tmp_path / "metrics.json").read_text())["fine"]["accuracy"] == 1


def test_classify_returns_row_per_window_and_per_failed_file(pretrained_model, tmp_path):
    frames = [CHINA[:300, :400]] * 10 + [FLOWER[:300, :400]] * 10
    audio = np.r_[make_tone(2000, 10, 48_000), np.zeros(480_000, np.float32)]
    write_clip(tmp_path / "a long.mp4", frames, range(20), audio, 48_000, 2)
    write_clip(tmp_path / "b tone.wav", sound=make_tone(300, 1))
    write_clip(tmp_path / "c silence.wav", sound=np.zeros(9000, np.float32))
    (tmp_path / "d corrupt.mp4").write_text("x")

    rows = read_csv_rows(invoke_cli("clips", "classify", tmp_path, "--model", pretrained_model))
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "blank", "error"]
    first_window, silent_window, audio_only = rows[:3]
    assert first_window["fine"] == "town 2000"
    assert first_window["inputs"] == "visual+audio"
    assert silent_window["coarse"] == "garden"
    assert audio_only["fine"].split()[1] == "300"
    assert audio_only["inputs"] == "audio"
    assert all(row["fine"].startswith(row["coarse"]) for row in rows)


@pytest.mark.parametrize(("method", "inputs", "min_scene_accuracy"), [("mhgsa", "both", 1), ("mhsa", "audio", 0.5)])
def test_train_with_published_method_fits_classes_its_inputs_determine(clip_labels, method, inputs, min_scene_accuracy):
    """One epoch barely trains an extractor, so this tests the head."""
    model = clips.train(clip_labels, method=method, inputs=inputs, epochs=1)
    rows = clips.classify([clip_labels.parent / f"{index}.mp4" for index in range(16, 20)], model)
    scenes, frequencies = zip(*(row["fine"].split() for row in rows), strict=True)
    assert np.mean(np.equal(scenes, ["town", "garden"] * 2)) >= min_scene_accuracy, rows
    assert frequencies == ("300", "300", "2000", "2000"), rows
