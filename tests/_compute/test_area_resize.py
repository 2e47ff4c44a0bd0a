import platform

import cv2
import numpy as np

from sipcv._compute.area_resize import resize_by_area


def test_resize_by_area_equals_opencv():
    tolerance = 0 if platform.machine() in ("x86_64", "AMD64") else 1  # Elsewhere OpenCV may fuse multiply and add.
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width = rng.integers(1, 150, 2).tolist()
        pixels = rng.integers(0, 256, (height, 2 * width, 3), np.uint8)[:, ::2]
        if rng.random() < 0.1:
            pixels = pixels[..., 0]
        size = int(rng.integers(1, width + 9)), int(rng.integers(1, height + 9))
        expected = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(resize_by_area(pixels, *size).astype(int), expected, atol=tolerance, rtol=0)
