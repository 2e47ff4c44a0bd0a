"""Synthetic image pairs for registration: warps with a known matrix, and unrelated photos under one overlay."""

import cv2
import numpy as np

RELATED_KINDS = ("warp", "degraded", "half flooded", "half replaced", "partial overlap", "warp under banner")
UNRELATED_KINDS = (
    "unrelated",
    "banner",
    "tall banner",
    "moved banner",
    "two banners",
    "central banner",
    "logo",
    "watermark",
    "tiled watermark",
)
_SIZE = (560, 420)


def make_related_pair(photo, other_photo, kind, rng):
    """Return a source, a target, and the true matrix from the first to the second."""
    source = cv2.resize(photo, _SIZE, interpolation=cv2.INTER_CUBIC)
    width, height = _SIZE
    if kind == "partial overlap":
        crop_width = int(width * 0.6)
        shift = width - crop_width
        matrix = np.array([[1, 0, -shift], [0, 1, 0], [0, 0, 1.0]])
        return source[:, :crop_width], _add_noise(source[:, shift:], 3, rng), matrix
    corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    perspective = cv2.getPerspectiveTransform(corners, corners + np.float32(rng.uniform(-50, 50, (4, 2))))
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-40, 40), rng.uniform(0.7, 1.5))
    matrix = np.vstack([rotation, [0, 0, 1]]) @ perspective
    target = source.copy()
    if kind == "half flooded":
        ripples = cv2.GaussianBlur(rng.normal(0, 40, (height - height // 2, width, 1)), (0, 0), 5, sigmaY=1)
        target[height // 2 :] = (ripples[..., None] + (150, 125, 90)).clip(0, 255)
    if kind == "half replaced":
        target[:, width // 2 :] = cv2.resize(other_photo, _SIZE)[:, width // 2 :]
    target = cv2.warpPerspective(target, matrix, _SIZE)
    if kind == "degraded":
        target = 200 * (cv2.GaussianBlur(target, (0, 0), rng.uniform(1, 3)) / 255) ** rng.uniform(0.6, 1.8)
    target = _add_noise(target, 3, rng)
    if kind == "warp under banner":
        return draw_overlay(source, "banner"), draw_overlay(target, "banner"), matrix
    return source, target, matrix


def make_unrelated_pair(photo, other_photo, kind, rng):
    images = (cv2.resize(image, _SIZE, interpolation=cv2.INTER_CUBIC) for image in (photo, other_photo))
    source, target = (_add_noise(draw_overlay(image, kind), 1, rng) for image in images)
    return source, np.roll(target, _SIZE[1] // 4, axis=0) if kind == "moved banner" else target


def draw_overlay(photo, kind):
    height, width = photo.shape[:2]
    result = photo.copy()
    banner_spans = {
        "banner": [(0.75, 1)],
        "moved banner": [(0.75, 1)],
        "tall banner": [(0.55, 1)],
        "two banners": [(0, 0.18), (0.8, 1)],
        "central banner": [(0.42, 0.58)],
    }
    for start, stop in banner_spans.get(kind, []):
        top = int(start * height)
        result[top : int(stop * height)] = (170, 20, 30)
        for index, y in enumerate(range(top + 28, int(stop * height), 32)):
            text = ("BREAKING NEWS: river bursts its banks", "Live 24 | Thousands told to quit homes", "#storm, 7 PM")
            _draw_text(result, text[(index + (start == 0)) % 3], (8, y), 0.85)
    if kind == "logo":
        cv2.circle(result, (100, 90), 75, (20, 40, 160), -1)
        _draw_text(result, "News", (45, 85), 1.4)
        _draw_text(result, "24 HD", (55, 125), 1)
    if kind == "watermark":
        _draw_text(result, "StockPhoto", (40, height // 2), 2.7)
        _draw_text(result, "ID 8452 preview", (90, height // 2 + 50), 1.4)
    if kind == "tiled watermark":
        for y in range(30, height, 60):
            for x in range(-(y % 120), width, 150):
                _draw_text(result, "preview", (x, y), 1)
    return cv2.addWeighted(result, 0.6, photo, 0.4, 0) if "watermark" in kind else result


def _draw_text(image, text, origin, scale):
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 2, cv2.LINE_AA)


def _add_noise(image, deviation, rng):
    """Add Gaussian noise, except to pixels that are black because they lie outside the warped image."""
    noise = rng.normal(0, deviation, (*image.shape[:2], 1)) * image.any(axis=2, keepdims=True)
    return (image + noise).clip(0, 255).astype(np.uint8)
