"""Seeded graphics that people add to photos: captions, news banners, logos, watermarks, frames and phone interfaces.

Each ``add_*`` function takes an RGB image and a `Style`, and returns a new image. Two styles with equal arguments draw
the same graphic, scaled to each image's width.
"""

import random

from PIL import Image, ImageDraw, ImageFont, ImageOps

WHITE = (255, 255, 255)
BLACK = (0, 0, 0)


class Style(random.Random):
    """A seeded source of numbers, colours, texts and fonts."""

    def __init__(self, seed, font_names, words):
        super().__init__(seed)
        self.font_names = font_names
        self.words = words

    def choose_font(self, size):
        return ImageFont.truetype(self.choice(self.font_names), max(6, round(size)))

    def choose_text(self, word_count):
        return " ".join(self.sample(self.words, word_count))

    def choose_dark_colour(self):
        return tuple(self.randrange(150) for _ in range(3))


def add_caption(image, style):
    """Draw two to four lines of large outlined text, as in a meme."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    font = style.choose_font(min(image.size) * style.uniform(0.08, 0.13))
    colour = style.choice([WHITE, WHITE, (255, 230, 0), (230, 20, 20)])
    for y_fraction in [0.09, 0.91, *style.sample([0.22, 0.5, 0.78], style.randrange(3))]:
        position = (image.width / 2, image.height * y_fraction)
        draw.text(position, style.choose_text(3).upper(), colour, font, "mm", stroke_width=2, stroke_fill=BLACK)
    return image


def draw_logo(draw, x, y, size, style):
    """Draw an emblem and a name in a box of ``3 * size`` by ``size`` pixels whose top left corner is ``x, y``."""
    draw.rounded_rectangle((x, y, x + 3 * size, y + size), size / 6, style.choose_dark_colour())
    vertices = [(x + size * style.uniform(0.05, 0.95), y + size * style.uniform(0.05, 0.95)) for _ in range(9)]
    draw.polygon(vertices, WHITE)
    name = f"{style.choose_text(1)[:3].upper()}{style.randrange(10, 100)}"
    draw.text((x + 2 * size, y + size / 2), name, WHITE, style.choose_font(size * 0.55), "mm")


def add_banner(image, style):
    """Draw a television channel's logo, headline and ticker along the bottom edge."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    line_height = image.width * style.uniform(0.045, 0.065)
    top = image.height - 3 * line_height
    lines = [(style.choose_dark_colour(), WHITE, 0.8), (WHITE, BLACK, 0.75), (style.choose_dark_colour(), WHITE, 0.5)]
    for line_index, (background, foreground, font_scale) in enumerate(lines):
        y = top + line_index * line_height
        draw.rectangle((0, y, image.width, y + line_height), background)
        font = style.choose_font(line_height * font_scale)
        draw.text((line_height / 3, y + line_height / 2), style.choose_text(10).upper(), foreground, font, "lm")
    draw_logo(draw, image.width - 4.7 * line_height, top - line_height / 2, 1.5 * line_height, style)
    return image


def add_logos(image, style):
    """Draw a logo in each of two to four corners."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    size = image.width * style.uniform(0.06, 0.09)
    margin = size / 4
    corners = [
        (x, y) for x in (margin, image.width - 3 * size - margin) for y in (margin, image.height - size - margin)
    ]
    for x, y in style.sample(corners, style.randint(2, 4)):
        draw_logo(draw, x, y, size, style)
    return image


def add_watermark(image, style):
    """Tile a translucent name over the whole image, as a stock agency does."""
    side = 2 * max(image.size)
    mask = Image.new("L", (side, side))
    draw = ImageDraw.Draw(mask)
    font = style.choose_font(image.width * style.uniform(0.045, 0.08))
    text = "© " + style.choose_text(2)
    opacity = style.randint(100, 190)
    x_step = round(font.getlength(text) * 1.25)
    for row_index, y in enumerate(range(0, side, font.size * 3)):
        for x in range(-(row_index % 2) * x_step // 2, side, x_step):
            draw.text((x, y), text, opacity, font, stroke_width=0.3)
    mask = mask.rotate(style.choice([0, 20, 30, 45]), Image.Resampling.BILINEAR)
    mask = mask.crop((side // 4, side // 4, side // 4 + image.width, side // 4 + image.height))
    return Image.composite(Image.new("RGB", image.size, WHITE), image, mask)


def add_frame(image, style):
    """Fit the image into a square card with a logo, a title and a patterned border."""
    card = Image.new("RGB", (640, 640), style.choose_dark_colour())
    draw = ImageDraw.Draw(card)
    for _ in range(150):
        circle = (style.uniform(0, 640), style.uniform(0, 640), style.uniform(4, 14))
        draw.regular_polygon(circle, style.randint(3, 6), style.uniform(0, 360), style.choose_dark_colour())
    draw_logo(draw, 20, 20, 60, style)
    draw.text((220, 50), style.choose_text(4).upper(), WHITE, style.choose_font(36), "lm")
    for y in (570, 610):
        draw.text((320, y), style.choose_text(6), WHITE, style.choose_font(26), "mm")
    card.paste(ImageOps.fit(image, (560, 440), Image.Resampling.LANCZOS), (40, 100))
    return card


def draw_icons(draw, y, colour, style):
    """Draw a row of five buttons with counts."""
    font = style.choose_font(22)
    for x in range(60, 720, 140):
        draw.regular_polygon((x, y, 18), style.randint(3, 8), style.uniform(0, 90), outline=colour, width=3)
        draw.text((x + 28, y), str(style.randrange(1000)), colour, font, "lm")


def add_phone_interface(image, style):
    """Show the image in a post on a 720×1560 phone screen, with a status bar, text, buttons and replies."""
    background, foreground = style.choice([(WHITE, (15, 20, 25)), ((21, 32, 43), (235, 235, 235))])
    screen = Image.new("RGB", (720, 1560), background)
    draw = ImageDraw.Draw(screen)
    font = style.choose_font(28)
    draw.text((30, 15), f"{style.randrange(24)}:{style.randrange(60):02}", foreground, font)
    draw.text((690, 15), f"4G  {style.randrange(100)}%", foreground, font, "ra")
    draw_logo(draw, 30, 80, 64, style)
    draw.text((240, 112), "@" + style.choose_text(2).replace(" ", "_"), foreground, font, "lm")

    line_count = style.randint(2, 6)
    top = 190 + 40 * line_count
    draw.multiline_text((30, 170), "\n".join(style.choose_text(6) for _ in range(line_count)), foreground, font)
    photo = ImageOps.contain(image, (style.choice([560, 660, 720]), 800), Image.Resampling.LANCZOS)
    screen.paste(photo, ((720 - photo.width) // 2, top))
    draw_icons(draw, top + photo.height + 45, foreground, style)
    draw_icons(draw, 1510, foreground, style)

    for y in range(top + photo.height + 110, 1380, 130):
        draw.ellipse((30, y, 94, y + 64), style.choose_dark_colour())
        draw.multiline_text((115, y), f"{style.choose_text(2)}\n{style.choose_text(5)}", foreground, font)
    return screen


TEMPLATES = {
    "banner": add_banner,
    "logos": add_logos,
    "watermark": add_watermark,
    "frame": add_frame,
    "screenshot": add_phone_interface,
}
