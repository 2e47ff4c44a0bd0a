"""Rebuilds a released model file whose weights are too large to commit.

A description contains the file's index, and each array's shape and type. The values are generated from a seed.
"""

import gzip
import json

import numpy as np


def build_model_file(description_path, model_path):
    description = json.loads(gzip.decompress(description_path.read_bytes()))
    random = np.random.RandomState(0)  # Its stream is the same in every NumPy version.
    arrays = {
        key: generate_weights(name, shape, description["gain"], random).astype(dtype)
        for key, (name, shape, dtype) in description["arrays"].items()
    }
    np.savez(model_path, **arrays, sipcv=np.frombuffer(description["index"].encode(), np.uint8))
    return model_path


def generate_weights(name, shape, gain, random):
    """Return values with which activations neither vanish nor overflow."""
    noise = np.asarray(random.uniform(-1, 1, shape))
    if len(shape) > 1 and not name.endswith(("centre", "scale")):
        return noise * gain * (3 / np.prod(shape[1:])) ** 0.5
    return 1 + noise / 10 if name.endswith(("weight", "running_var", "scale")) else noise / 1000
