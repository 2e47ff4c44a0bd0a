"""Training on marks that contradict each other, or that a spreadsheet has reformatted."""

import shutil

import numpy as np
import pytest
from helpers import invoke_cli, save_image

import sipcv
from sipcv.pipelines.photos.training.api import train
from sipcv.pipelines.photos.training.conflicts import remove_conflicting_labels
from sipcv.pipelines.photos.training.dataset import read_labels

CONCEPTS = ["flood", "person", "people_in_flood"]


def write_marks(path, *rows):
    path.write_text("\n".join([",".join(["file", *CONCEPTS]), *rows]))
    return path


@pytest.mark.parametrize(
    ("marks", "expected_labels"),
    [
        (["1,1,", "0,,"], {"person": [1]}),
        ([",,1", "0,,"], {}),
        (["0,1,1"], {"person": [1]}),
        (["1,,", ",1,", ",,0"], {}),
        (["1,,0", "TRUE,NA,"], {"flood": [1, 1], "people_in_flood": [0]}),
    ],
)
def test_remove_conflicting_labels_retains_only_undisputed_labels(photos, tmp_path, marks, expected_labels):
    table = write_marks(tmp_path / "marks.csv", "photos/1.jpg,1,1,1", *(f"photos/0.jpg,{row}" for row in marks))

    dataset = remove_conflicting_labels(read_labels(table, CONCEPTS, None, "train"))

    assert [values[0] for values in dataset.labels.values()] == [1, 1, 1]
    labels = {name: values[1:][~np.isnan(values[1:])].tolist() for name, values in dataset.labels.items()}
    assert {name: values for name, values in labels.items() if values} == expected_labels


def test_train_names_conflicting_photos_and_ignores_their_marks(photos, tmp_path):
    shutil.copy(photos / "1.jpg", tmp_path / "renamed.jpg")
    save_image(tmp_path / "copy.png", sipcv.read_image(photos / "2.jpg"))
    undisputed_rows = ["photos/3.jpg,1.0,NA,", "photos/4.jpg,FALSE,,"]
    first = write_marks(tmp_path / "a.csv", "photos/0.jpg,yes,,", "photos/1.jpg,,,1", "photos/2.jpg,1,,")
    second = write_marks(tmp_path / "b.csv", "photos/0.jpg,0,,", "renamed.jpg,0,,", "copy.png,0,,", *undisputed_rows)

    result = invoke_cli("train", first, second, "--start-from", "classical", "-o", tmp_path / "model.npz")

    assert f"{photos / '0.jpg'} (flood)" in result.stderr
    assert f"{photos / '1.jpg'} and {tmp_path / 'renamed.jpg'} (flood, people_in_flood)" in result.stderr
    assert f"{photos / '2.jpg'} and {tmp_path / 'copy.png'} (flood)" in result.stderr
    assert "flood: corrected with 1 yes and 1 no" in result.stderr


@pytest.mark.parametrize("options", [{"start_from": "classical"}, {"target": "flood"}])
def test_train_raises_if_all_marks_conflict(photos, tmp_path, options):
    table = write_marks(tmp_path / "marks.csv", "photos/0.jpg,1,,", "photos/0.jpg,0,,")
    with pytest.raises(ValueError, match=r"all marks conflict.*0\.jpg \(flood\)"):
        train(table, **options)
