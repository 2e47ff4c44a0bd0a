"""Write surf.npz: a synthetic image and its OpenCV SURF features. Requires an OpenCV build that includes SURF."""

from pathlib import Path

import cv2
import numpy as np

rng = np.random.default_rng(0)
noise = sum(cv2.GaussianBlur(rng.normal(size=(170, 230)), (0, 0), sigma) * sigma for sigma in (2, 5, 12))
image = np.clip(128 + 80 * noise, 0, 255).astype(np.uint8)
for _ in range(12):
    vertices = (rng.random(2) * (230, 170) + rng.normal(0, 18, (3, 2))).astype(np.int32)
    cv2.fillPoly(image, [vertices], int(rng.integers(256)), cv2.LINE_AA)
mask = np.zeros_like(image)
mask[30:140, 50:200] = 255

arrays = {"image": image, "mask": mask}
for mode in ("oriented", "upright", "extended", "masked"):
    surf = cv2.xfeatures2d.SURF_create(100, 4, 3, mode == "extended", mode == "upright")
    keypoints, descriptors = surf.detectAndCompute(image, mask if mode == "masked" else None)
    rows = [(*point.pt, point.size, point.angle, point.response, point.octave, point.class_id) for point in keypoints]
    arrays[f"{mode}_keypoints"] = np.float32(rows)
    arrays[f"{mode}_descriptors"] = np.float16(descriptors)
np.savez_compressed(Path(__file__).with_name("surf.npz"), **arrays)
