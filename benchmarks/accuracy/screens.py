"""Synthetic screenshots: a photo inside letterbox bars, a phone's viewer, a post, a chat or a desktop window."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SCREEN_LAYOUTS = ("bars", "side bars", "frame", "viewer", "post", "chat", "desktop")
_WORDS = "please share this now the road near our school is closed since morning stay safe everyone help".split()  # noqa: SIM905
_DARK_BACKGROUNDS = [(0, 0, 0), (21, 32, 43), (18, 18, 18)]
_LIGHT_BACKGROUNDS = [(255, 255, 255), (240, 242, 245), (236, 229, 221)]
_PHONE_SIZE = (720, 1560)


def render_screenshot(pixels, layout, is_dark, seed=0):
    """Return the screen as a JPEG-compressed Pillow image, and the photo's (top, bottom, left, right) within it."""
    rng = np.random.default_rng(seed)
    photo = Image.fromarray(pixels).convert("RGB")
    background = (_DARK_BACKGROUNDS if is_dark else _LIGHT_BACKGROUNDS)[rng.integers(3)]
    text_colour = (225, 225, 225) if is_dark else (25, 25, 25)
    # For each layout, the size of the screen and the maximum size of the photo.
    sizes = {
        "side bars": ((1280, 720), (900, 720)),
        "frame": ((900, 900), (780, 780)),
        "post": (_PHONE_SIZE, (int(rng.choice([720, 660, 580])), 800)),
        "chat": (_PHONE_SIZE, (520, 700)),
        "desktop": ((1440, 900), (600, 520)),
    }
    screen_size, (max_width, max_height) = sizes.get(layout, (_PHONE_SIZE, (720, 1200)))
    screen = Image.new("RGB", screen_size, background)
    scale = min(max_width / photo.width, max_height / photo.height)
    width, height = round(photo.width * scale), round(photo.height * scale)
    left, top = (screen.width - width) // 2, (screen.height - height) // 2
    draw = ImageDraw.Draw(screen)
    font = ImageFont.load_default(28)

    def draw_text(x, y, line_count, word_count):
        for line_index in range(line_count):
            draw.text((x, y + 38 * line_index), " ".join(rng.choice(_WORDS, word_count)), text_colour, font)

    if layout == "post":
        top = int(rng.integers(330, 500))
        draw.ellipse((20, top - 200, 90, top - 130), tuple(rng.integers(0, 255, 3).tolist()))
        draw_text(110, top - 185, 1, 2)
        draw_text(20, top - 105, 2, 8)
        draw_text(20, top + height + 24, 6, 8)
    if layout == "chat":
        left, top = 170, int(rng.integers(400, 600))
        wallpaper_colour = tuple(channel + (14 if is_dark else -14) for channel in background)
        for x, y in rng.integers(0, screen_size, (500, 2)).tolist():
            draw.ellipse((x, y, x + 30, y + 30), outline=wallpaper_colour, width=2)
        bubble_colour = (0, 92, 75) if is_dark else (217, 253, 211)
        draw.rounded_rectangle((left - 8, top - 8, left + width + 8, top + height + 60), 16, bubble_colour)
        draw_text(left + 8, top + height + 12, 1, 2)
        draw.rounded_rectangle((20, 190, 520, 330), 16, (32, 44, 51) if is_dark else "white")
        draw_text(36, 204, 3, 4)
    if layout == "desktop":
        draw.rectangle((0, 0, 260, 900), (45, 45, 50) if is_dark else (220, 222, 228))
        draw_text(20, 150, 10, 2)
        draw_text(left, top + height + 24, 3, 7)
    if layout in ("viewer", "post", "chat", "desktop"):
        header_colour = [background, (7, 94, 84), (60, 90, 150)][rng.integers(3)]
        draw.rectangle((0, 0, screen.width, 130), header_colour)
        draw_text(20, 10, 1, 1)
        draw_text(90, 75, 1, 3)
        draw_text(40, screen.height - 60, 1, 6)

    corner_radius = 20 if layout == "post" and width < 720 else 0
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, width, height), corner_radius, 255)
    screen.paste(photo.resize((width, height), Image.Resampling.BICUBIC), (left, top), mask)
    stream = io.BytesIO()
    screen.save(stream, "JPEG", quality=int(rng.integers(70, 95)))
    return Image.open(stream), (top, top + height, left, left + width)
