"""Data augmentation of photos."""

import io
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sipcv.io.media.jpeg_reduced import decode_reduced, parse_jpeg


def make_recompressed_copies(pixels: NDArray[np.uint8], rng: np.random.Generator) -> list[NDArray[np.uint8]]:
    """Return a WebP copy and a resized JPEG copy at random qualities, which simulate messaging apps and websites."""
    image = Image.fromarray(pixels)
    webp_buffer = io.BytesIO()
    image.save(webp_buffer, "WEBP", quality=int(rng.uniform(50, 85)), method=2)

    scale = rng.uniform(0.7, 1.3)
    resized_image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BILINEAR)
    jpeg_buffer = io.BytesIO()
    resized_image.save(jpeg_buffer, "JPEG", quality=int(rng.uniform(50, 90)))
    return [np.asarray(Image.open(buffer)) for buffer in (webp_buffer, jpeg_buffer)]


def simulate_progressive_decode(pixels: NDArray[np.uint8], quality: int, factor: int) -> NDArray[np.uint8]:
    """Encode ``pixels`` as a progressive JPEG, and return what approximate decoding at 1/``factor`` scale gives.

    ``factor`` is 1, 2, 4 or 8.
    """
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, progressive=True)
    jpeg = parse_jpeg(buffer.getvalue())
    decoded = decode_reduced(jpeg, factor, approximate=True) if jpeg else None
    return np.asarray(Image.open(buffer).reduce(factor)) if decoded is None else decoded


def generate_crops(
    pixels: NDArray[np.uint8], count: int, seed: int, scale_range: tuple[float, float] = (0.5, 0.9)
) -> Iterator[NDArray[np.uint8]]:
    """Yield ``count`` random crops, each flipped horizontally with probability 0.5.

    ``scale_range`` bounds a crop's side length relative to the photo's. The crops depend only on ``pixels`` and
    ``seed``, so their embeddings can be cached.
    """
    rng = np.random.default_rng([seed, zlib.crc32(pixels.tobytes())])
    image_shape = pixels.shape[:2]
    for _ in range(count):
        scale = rng.uniform(*scale_range)
        aspect_jitter = rng.uniform(0.9, 1.1, 2)
        crop_shape = np.rint(np.multiply(image_shape, scale * aspect_jitter)).astype(int)
        top, left = (rng.random(2) * (image_shape - crop_shape)).astype(int)
        height, width = crop_shape
        column_step = rng.choice([1, -1])
        crop = pixels[top : top + height, left : left + width]
        yield np.ascontiguousarray(crop[:, ::column_step])
