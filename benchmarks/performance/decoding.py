"""Exact and approximate decoding of posted photos, compared with Pillow, and the change in a model's scores.

python -m benchmarks.performance.decoding DIRECTORY [MODEL]
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import sipcv
from sipcv.io.media.image import compute_reduction_factor
from sipcv.pipelines._shared.preprocessing import preprocess_image
from sipcv.pipelines.photos.model.photo_model import load_photo_model

REPEAT_COUNT = 3


def decode_with_pillow(path: Path, area: int) -> np.ndarray:
    with Image.open(path) as image:
        factor = compute_reduction_factor(image.width, image.height, area)
        image.draft(None, (image.width // factor, image.height // factor))
        return np.asarray(image)


def measure_milliseconds(function: Callable[[Path], object], paths: list[Path]) -> float:
    """Return the mean CPU time per file."""
    start = time.thread_time()
    for path in paths:
        function(path)
    return 1000 * (time.thread_time() - start) / len(paths)


def main(directory: str, model_name: str = "default") -> None:
    cv2.setNumThreads(1)
    paths = sorted(Path(directory).iterdir())
    model = load_photo_model(model_name)
    area = model.encoder.area
    functions = {
        "Pillow": partial(decode_with_pillow, area=area),
        "exact": partial(sipcv.read_image, area=area),
        "approximate": partial(sipcv.read_image, area=area, approximate=True),
        "approximate, with border detection": partial(preprocess_image, area=area, approximate=True),
    }
    times = [[measure_milliseconds(function, paths) for function in functions.values()] for _ in range(REPEAT_COUNT)]
    for name, milliseconds in zip(functions, np.min(times, axis=0), strict=True):
        print(f"{name}: {milliseconds:.2f} ms")

    exact_rows = sipcv.score(paths, model=replace(model, approximates_jpeg=False))
    approximate_rows = sipcv.score(paths, model=replace(model, approximates_jpeg=True))
    for name in model.thresholds:
        pairs = zip(exact_rows, approximate_rows, strict=True)
        changes = [abs(exact[name] - approximate[name]) for exact, approximate in pairs if exact[name] is not None]
        print(f"{name} changes by {np.mean(changes):.3f} on average, and by at most {max(changes):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
