"""Seeded edits that a photo undergoes when it is reposted.

Each edit takes an RGB image and a `Style`, and returns a new image.
"""

import io
import math

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.accuracy.copies_graphics import BLACK, WHITE, add_caption, add_phone_interface


def recompress_image(image, style):
    """Downscale to 50–80% of each side, and compress at JPEG quality 20–50."""
    buffer = io.BytesIO()
    image = ImageOps.scale(image, style.uniform(0.5, 0.8), Image.Resampling.LANCZOS)
    image.save(buffer, "JPEG", quality=style.randint(20, 50))
    return Image.open(buffer)


def change_tone(image, style):
    """Change gamma, brightness, contrast and saturation; one result in four is greyscale."""
    gamma = 2 ** style.uniform(-0.7, 0.7)
    image = image.point(lambda value: 255 * (value / 255) ** gamma)
    image = ImageEnhance.Brightness(image).enhance(style.uniform(0.7, 1.3))
    image = ImageEnhance.Contrast(image).enhance(style.uniform(0.6, 1.4))
    return ImageEnhance.Color(image).enhance(style.choice([0, 0.5, 1.4, 1.8]))


def crop_image(image, style, area_fraction):
    """Keep ``area_fraction`` of the area, at a uniformly random position and with a slightly different aspect ratio."""
    width_fraction = area_fraction ** style.uniform(0.4, 0.6)
    width = round(image.width * width_fraction)
    height = round(image.height * area_fraction / width_fraction)
    x = style.randint(0, image.width - width)
    y = style.randint(0, image.height - height)
    return image.crop((x, y, x + width, y + height))


def crop_moderately(image, style):
    return crop_image(image, style, style.uniform(0.5, 0.9))


def crop_to_quarter(image, style):
    return crop_image(image, style, 0.25)


def mirror_image(image, style):
    return ImageOps.mirror(image)


def rotate_image(image, style):
    """Rotate by any angle, either within the original canvas or on an expanded one."""
    expand = style.random() < 0.5
    fill = style.choice([BLACK, WHITE])
    return image.rotate(style.uniform(0, 360), Image.Resampling.BICUBIC, expand, fillcolor=fill)


def warp_perspective(image, style):
    """Move each corner inwards by up to 20% of each side."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    offsets = np.array([[style.uniform(0, 0.2), style.uniform(0, 0.2)] for _ in corners])
    source = np.float32(corners * image.size)
    target = np.float32(np.abs(corners - offsets) * image.size)
    matrix = cv2.getPerspectiveTransform(source, target)
    fill = style.choose_dark_colour()
    warped = cv2.warpPerspective(np.asarray(image), matrix, image.size, flags=cv2.INTER_CUBIC, borderValue=fill)
    return Image.fromarray(warped)


def build_collage(image, style, other_images):
    """Fit ``image`` and one to three of ``other_images`` into a grid, cropping each to the shape of a cell."""
    column_count, row_count = style.choice([(2, 1), (1, 2), (3, 1), (2, 2), (2, 2)])
    images = [image, *other_images[: column_count * row_count - 1]]
    style.shuffle(images)
    aspect_ratio = math.sqrt(image.width / image.height)
    scale = style.uniform(0.7, 1.1)
    height = round(scale * math.sqrt(image.width * image.height / aspect_ratio))
    width = round(height * aspect_ratio)
    collage = Image.new("RGB", (column_count * (width + 6), row_count * (height + 6)), WHITE)
    for index, cell_image in enumerate(images):
        row, column = divmod(index, column_count)
        cell = ImageOps.fit(cell_image, (width, height), Image.Resampling.LANCZOS)
        collage.paste(cell, (column * (width + 6) + 3, row * (height + 6) + 3))
    return collage


def apply_random_edits(image, style):
    """Apply three different edits, in the order in which they usually happen."""
    edits = [
        crop_moderately,
        mirror_image,
        change_tone,
        style.choice([rotate_image, warp_perspective]),
        add_caption,
        add_phone_interface,
        recompress_image,
    ]
    for index in sorted(style.sample(range(len(edits)), 3)):
        image = edits[index](image, style)
    return image


# For each type of copy, its edits in order. Collages and shared templates need other photos: see copies_dataset.
EDITS = {
    "recompression": [recompress_image],
    "tone": [change_tone],
    "crop to 50-90%": [crop_moderately],
    "crop to 25%": [crop_to_quarter],
    "mirror": [mirror_image],
    "rotation": [rotate_image],
    "perspective": [warp_perspective],
    "text": [add_caption],
    "screenshot": [add_phone_interface],
    "mirror + crop + text": [mirror_image, crop_moderately, add_caption],
    "three random edits": [apply_random_edits],
}
