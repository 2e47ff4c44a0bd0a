import json

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, require_weights, run_cli, save_image

import sipcv
from sipcv.io.storage.model_file import read_model
from sipcv.io.tables.posts import get_post_texts, read_posts
from sipcv.pipelines.posts.fusion import SENTENCE_ENCODER
from sipcv.pipelines.posts.model import PostModel

NEGATIVE_WORDS = ["sunny", "picnic", "concert", "cake", "birthday"]
POSITIVE_WORDS = ["river", "flooded", "rescue", "water", "evacuated"]


def make_text(index):
    words = POSITIVE_WORDS if index % 2 else NEGATIVE_WORDS
    return " ".join(np.random.default_rng(index).choice(words, 4)) + f" post{index}"


def write_posts(directory, post_count, modalities=("both", "text", "photo")):
    """Write pairs of a negative and a positive post, cycling through `modalities`.

    By default a third of the posts lack the photo and a third the text, so neither modality can classify them all.
    """
    lines = ["Text,File,Flood,split"]
    for index in range(post_count):
        modality = modalities[index // 2 % len(modalities)]
        label = index % 2
        split = "train" if index < post_count - 6 else "test"
        text = "" if modality == "photo" else make_text(index)
        file_name = "" if modality == "text" else save_image(directory / f"{index}.jpg", make_scene(index, label)).name
        lines.append(f"{text},{file_name},{label},{split}")
    table_path = directory / "posts.csv"
    table_path.write_text("\n".join(lines))
    return table_path


def evaluate_posts(directory, *arguments):
    """Run `posts evaluate`, and return the metrics of the first concept."""
    metrics_path = directory / "metrics.json"
    invoke_cli("posts", "evaluate", *arguments, "-o", metrics_path)
    return json.loads(metrics_path.read_text())[0]


@pytest.mark.parametrize("method", ["tfidf", "counts", pytest.param("fusion", marks=pytest.mark.extras)])
def test_fusion_methods_score_posts_that_lack_either_modality(tmp_path, method):
    if method == "fusion":
        require_weights(SENTENCE_ENCODER, "google/siglip-base-patch16-224")
    table_path = write_posts(tmp_path, 30)
    model_path = tmp_path / "model.npz"
    invoke_cli("posts", "train", table_path, "--method", method, "-o", model_path)
    metrics = evaluate_posts(tmp_path, table_path, "--model", model_path)
    assert (metrics["overall"]["count"], metrics["overall"]["f1"], metrics["retrieval"]["AP@480"]) == (6, 1, 1)

    (tmp_path / "empty.jpg").touch()
    table_path.write_text(
        "id,text,file\na,=sunny cake,\nb,el río se desbordó: rescue,\nc,,\nd,sunny,empty.jpg\ne,sunny,missing.jpg"
    )
    rows = read_csv_rows(invoke_cli("posts", "score", table_path, "--model", model_path))
    assert [row["id"] for row in rows] == ["b", "a", "c", "d", "e"]
    assert [bool(row["flood"]) for row in rows] == [True, True, False, False, False]
    assert rows[1]["text"] == "'=sunny cake"


def test_tfidf_method_uses_complete_classical_encoder(tmp_path):
    model_path = tmp_path / "model.npz"
    invoke_cli("posts", "train", write_posts(tmp_path, 30), "--method", "tfidf", "-o", model_path)
    _, photo_classifier = read_model(model_path, PostModel).classifier.base_classifiers
    pixels = make_scene(0)
    assert set(photo_classifier.encoder.level_indices) == {0, 1}
    expected = sipcv.load_model("classical").encoder.encode(pixels)
    np.testing.assert_array_equal(photo_classifier.encoder.encode(pixels), expected)


def test_evaluate_accepts_dirsm_files_without_conversion(tmp_path):
    posts = [
        {"image_id": str(index), "title": None, "description": f"<b>{make_text(index)}</b> &amp;", "user_tags": ["x y"]}
        for index in range(40)
    ]
    metadata_path = tmp_path / "metadata.json"
    metadata_path.write_text(json.dumps({"images": posts}))
    labels_path = tmp_path / "gt.csv"
    labels_path.write_text("\n".join(f"{index},{index % 2}" for index in reversed(range(40))))
    assert get_post_texts(read_posts(metadata_path))[3] == f"{make_text(3)} & x y"
    metrics = evaluate_posts(tmp_path, metadata_path, "--labels", labels_path, "--method", "tfidf")
    assert (metrics["overall"]["count"], metrics["retrieval"]["mean AP"]) == (40, 1)


@pytest.mark.extras
def test_bilstm_uses_pretrained_vectors_and_scores_identically_in_new_process(tmp_path):
    require_weights("timm/inception_v3.tv_in1k")
    table_path = write_posts(tmp_path, 40, ["both", "text", "text", "text", "text"])
    vectors_path = tmp_path / "glove.txt"
    vector_lines = [word + " -1" * 8 for word in NEGATIVE_WORDS] + [word + " 1" * 8 for word in POSITIVE_WORDS]
    vectors_path.write_text("\n".join(vector_lines))
    model_path = tmp_path / "model.npz"
    options = ["--method", "inception-bilstm", "--vectors", vectors_path, "--epochs", 6]
    invoke_cli("posts", "train", table_path, *options, "-o", model_path)

    classifier = read_model(model_path, PostModel).classifier
    embeddings = next(tensor.values for tensor in classifier.tensors if tensor.name == "words.weight")
    assert classifier.uses_photos
    assert embeddings[2 + classifier.vocabulary.index("river")] == pytest.approx(np.ones(8), abs=0.2)
    assert evaluate_posts(tmp_path, table_path, "--model", model_path)["overall"]["ap"] == 1
    score_arguments = ["posts", "score", table_path, "--model", model_path]
    assert run_cli(*score_arguments).stdout == invoke_cli(*score_arguments).stdout
    assert not list(tmp_path.glob("*checkpoint"))


@pytest.mark.extras
def test_resnet_fits_three_classes(tmp_path):
    require_weights("timm/resnet50.a1_in1k")
    lines = ["file,road"]
    expected_classes = []
    for class_name in ("dry", "Not passable", "night"):
        for index in range(3):
            image = make_scene(index + len(class_name) * 9, flooded=class_name == "Not passable")
            if class_name == "night":
                image = (image // (9, 9, 3)).astype(np.uint8)
            image_path = save_image(tmp_path / f"{class_name}{index}.jpg", image)
            lines.append(f"{image_path.name},{class_name}")
            expected_classes.append(class_name.casefold())
    table_path = tmp_path / "posts.csv"
    table_path.write_text("\n".join(lines))
    model_path = tmp_path / "model.npz"
    options = ["--target", "road", "--method", "resnet50", "--centre-crop", "--epochs", 1]
    invoke_cli("posts", "train", table_path, *options, "-o", model_path)

    rows = read_csv_rows(invoke_cli("posts", "score", table_path, "--model", model_path))
    assert [row["road"] for row in rows] == expected_classes
    probabilities = [float(rows[0][f"road_{name}"]) for name in ("dry", "night", "not_passable")]
    assert sum(probabilities) == pytest.approx(1, abs=1e-5)
