"""Small malformed files that must not exhaust memory or time, crash, or produce a NaN score."""

import json

import numpy as np
import pytest
from helpers import ROOT

import sipcv
from sipcv.io.storage.model_file import read_model
from sipcv.io.tables.posts import get_post_texts, read_posts, read_word_vectors
from sipcv.io.tables.table import read_table
from sipcv.pipelines.photos.model.ontology import load_rules
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.posts.model import PostModel

STORED = ROOT / "tests" / "stored" / "format1"


def write_text(path, text):
    path.write_text(text)
    return path


def write_modified_model(directory, model_name, array_name, transform):
    arrays = dict(np.load(STORED / f"{model_name}.npz"))
    arrays[array_name] = transform(arrays[array_name])
    np.savez(directory / "model.npz", **arrays)
    return directory / "model.npz"


def pad_index(index):
    return np.pad(index, (0, 31_000_000), constant_values=ord(" "))


def set_huge_damping(index):
    return np.frombuffer(index.tobytes().replace(b'"damping": 0.3', b'"damping": 1e308'), np.uint8)


def test_read_table_drops_empty_trailing_columns(tmp_path):
    path = write_text(tmp_path / "table.csv", "file,flood" + "," * 16_382 + "\n" + "a.jpg,1\n" * 2000)
    assert read_table(path, "file").rows == [["a.jpg", "1"]] * 2000


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("tall.csv", ("file\n", "a\n", 6_000_000, "")),
        ("long.csv", ("file,a\n", "a,", 31_000_000, "")),
        ("padded.csv", ("file" + ",c" * 20_000 + "\n", "a\n", 50_000, "")),
        ("padded.json", ("[" + json.dumps(dict.fromkeys(range(200))), ",{}", 200_000, "]")),
    ],
)
def test_read_posts_with_too_many_rows_or_cells_raises(tmp_path, name, parts):
    prefix, item, repeat_count, suffix = parts
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_posts(write_text(tmp_path / name, prefix + item * repeat_count + suffix))


def test_load_rules_with_long_dotted_key_raises(tmp_path):
    with pytest.raises(ValueError, match="dots"):
        load_rules(write_text(tmp_path / "rules.toml", "a" + ".a" * 2000 + "=1"), ["flood"])


def test_get_post_texts_with_lone_surrogate_or_long_entity_returns_plain_text(tmp_path):
    posts = [{"text": "flood \ud83c"}, {"text": "flood &#" + "9" * 5000 + ";"}]
    table = read_posts(write_text(tmp_path / "posts.json", json.dumps(posts)))
    assert get_post_texts(table) == ["flood ?", "flood"]


@pytest.mark.parametrize("text", ["rain\nflood 1 2\n", "flood 1 1e999\n"])
def test_read_word_vectors_with_missing_or_infinite_values_raises(tmp_path, text):
    with pytest.raises(ValueError, match="line 1 is not"):
        read_word_vectors(write_text(tmp_path / "vectors.txt", text), ["flood"])


@pytest.mark.parametrize(
    ("model_name", "model_class", "array_name", "transform", "expected_message"),
    [
        ("dense", PhotoModel, "sipcv", pad_index, "not a sipcv"),
        ("dense", PhotoModel, "sipcv", set_huge_damping, "unexpected value"),
        ("paper", PhotoModel, "array1", lambda support_vectors: support_vectors - 1, "negative"),
        ("posts", PostModel, "array0", lambda idf_weights: idf_weights[:0], "must have one value per term"),
    ],
)
def test_read_model_with_invalid_array_raises(
    tmp_path, model_name, model_class, array_name, transform, expected_message
):
    with pytest.raises(ValueError, match=expected_message):
        read_model(write_modified_model(tmp_path, model_name, array_name, transform), model_class)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_score_with_overflowing_model_raises(tmp_path):
    path = write_modified_model(tmp_path, "dense", "array1", lambda components: np.full_like(components, 1e20))
    with pytest.raises(ValueError, match="corrupt"):
        sipcv.score(STORED / "scene.png", path)
