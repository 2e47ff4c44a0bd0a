import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import CHINA
from hypothesis import given
from hypothesis import strategies as st

from sipcv.bow.svm_model import BinarySVM
from sipcv.io.storage.model_file import read_model, write_model
from sipcv.pipelines._shared.model_loading import resolve_model_path
from sipcv.pipelines.photos.model.photo_model import PhotoModel, load_photo_model

MODEL_PATH = resolve_model_path("classical")


class PicklePayload:
    """An object that creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def compute_scores(model):
    return model.probabilities(model.first_encoder.encode(CHINA), CHINA)


def write_modified_model(path, modify):
    arrays = dict(np.load(MODEL_PATH))
    index = json.loads(arrays["sipcv"].tobytes())
    modify(index, arrays)
    np.savez(path, **arrays | {"sipcv": np.frombuffer(json.dumps(index).encode(), np.uint8)})
    return path


def test_write_model_round_trips_scores_and_features(tmp_path):
    model = load_photo_model(None)
    write_model(model, tmp_path / "copy.npz")
    reloaded_model = load_photo_model(tmp_path / "copy.npz")
    assert compute_scores(reloaded_model) == compute_scores(model)
    assert (reloaded_model.encoder.encode(CHINA) == model.encoder.encode(CHINA)).all()


@pytest.mark.parametrize(
    ("modify", "expected_message"),
    [
        (lambda index, arrays: index.update(format=99), "newer model format 99"),
        (lambda index, arrays: arrays.pop("array3"), "corrupt"),
        (lambda index, arrays: index["model"].update(future=1), "unknown field 'future' in PhotoModel; upgrade sipcv"),
        (lambda index, arrays: index["model"].update(type="Future"), "unknown model type 'Future'; upgrade sipcv"),
        (lambda index, arrays: index["model"]["encoder"].update(type="Future"), "component 'Future'; upgrade sipcv"),
        (lambda index, arrays: arrays.update(array1=arrays["array1"][:5]), "must have shape"),
        (lambda index, arrays: arrays.update(array1=arrays["array1"] * np.nan), "not finite"),
        (lambda index, arrays: arrays.update(array1=arrays["array1"].astype(float)), "wrong type"),
        (lambda index, arrays: index["model"]["encoder"]["codebooks"][0].update(first=10**6), "descriptor columns"),
        (lambda index, arrays: index["model"]["encoder"].update(preset="future"), "unknown preset"),
        (
            lambda index, arrays: index["model"]["concepts"][0].update(given="people_in_flood"),
            "must name an unconditional concept",
        ),
        (lambda index, arrays: index["model"]["concepts"][0].update(name="=cmd()"), "cannot name"),
    ],
)
def test_read_model_with_invalid_content_raises_one_line_error(tmp_path, modify, expected_message):
    with pytest.raises(ValueError, match=expected_message) as error_info:
        read_model(write_modified_model(tmp_path / "model.npz", modify), PhotoModel)
    assert "\n" not in str(error_info.value)


def test_read_model_with_foreign_file_raises_without_running_code(tmp_path):
    payload = PicklePayload(tmp_path / "executed")
    payload_array = np.array([payload], object)
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(payload))
    np.savez(tmp_path / "objects.npz", sipcv=payload_array)
    np.savez(tmp_path / "other.npz", x=np.zeros(3))
    write_modified_model(tmp_path / "embedded.npz", lambda index, arrays: arrays.update(array0=payload_array))
    for path in tmp_path.glob("*.npz"):
        with pytest.raises(ValueError, match="not a sipcv model"):
            read_model(path, PhotoModel)
    assert not payload.path.exists()


def test_read_model_with_other_class_names_the_pipeline():
    with pytest.raises(ValueError, match="is a model for photos"):
        read_model(MODEL_PATH, BinarySVM)


@given(st.floats(0, 0.999), st.booleans())
def test_read_model_with_corrupt_byte_raises_or_gives_same_scores(tmp_path, position, truncate):
    data = bytearray(MODEL_PATH.read_bytes())
    offset = int(position * len(data))
    data[offset] ^= 0x55
    (tmp_path / "model.npz").write_bytes(data[:offset] if truncate else data)
    try:
        model = read_model(tmp_path / "model.npz", PhotoModel)
    except ValueError:
        return
    assert compute_scores(model) == compute_scores(load_photo_model("classical"))
