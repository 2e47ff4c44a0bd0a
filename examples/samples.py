"""Write a small test inbox from scikit-learn's and Matplotlib's sample photos, some with synthetic flood water.

python examples/samples.py DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_sample_image

TEMPLE = load_sample_image("china.jpg")
FLOWER = load_sample_image("flower.jpg")
PORTRAIT = np.asarray(Image.open(get_sample_data("grace_hopper.jpg")))


def add_flood_water(photo, level=0.65):
    """Replace the rows below `level`, a fraction of the height, with muddy water that reflects the photo."""
    height, width = photo.shape[:2]
    waterline = int(level * height)
    depth, cols = np.indices((height - waterline, width))
    ripples = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=depth.shape), (1, 7))
    rows = (waterline - 1 - depth + ripples * (10 + depth)).astype(int).clip(0, waterline)
    reflection = ndimage.gaussian_filter(photo[rows, cols].astype(float), (1, 1, 0))
    water = 0.35 * reflection + 0.65 * np.array([150, 125, 90]) + 70 * ripples[..., None]
    return np.vstack([photo[:waterline], water.clip(0, 255).astype(np.uint8)])


def write_inbox(output_directory):
    photos = {
        "temple": TEMPLE,
        "flower": FLOWER,
        "portrait": PORTRAIT,
        "lake": TEMPLE[150:, 330:],
        "temple in painted water": add_flood_water(TEMPLE),
        "trees in painted water": add_flood_water(TEMPLE[200:, 300:], 0.6),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, photo in photos.items():
        Image.fromarray(photo).save(output_directory / f"{name}.jpg", quality=90)


if __name__ == "__main__":
    write_inbox(Path(sys.argv[1]))
