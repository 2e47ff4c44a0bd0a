"""Redraws the figures of the manual: python docs/draw_figures.py"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

from sipcv import features, sip

FIGURE_DIRECTORY = Path(__file__).resolve().parent / "figures"
EXAMPLE_DIRECTORY = FIGURE_DIRECTORY.parents[1] / "examples"


def draw_addresses():
    figure = Figure((4.5, 4.5), layout="constrained")
    sip.plot_addresses(2, figure.subplots())
    figure.savefig(FIGURE_DIRECTORY / "addresses.png", dpi=90)


def draw_sipf():
    figure = Figure((9, 3.5), layout="constrained")
    keypoint_axes, weight_axes, spiral_axes = figure.subplots(1, 3)

    y, x = np.mgrid[:160, :160]
    image = np.zeros((160, 160))
    for centre_x, centre_y, sigma in [(40, 45, 4), (105, 60, 9), (65, 115, 6)]:
        image += np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * sigma**2))
    keypoint_axes.imshow(image, cmap="gray")
    keypoints, _ = features.surf(image.clip(0, 1), threshold=3000)
    angles = np.linspace(0, 7)
    for keypoint in keypoints[:3]:
        radius = keypoint["size"] / 2
        keypoint_axes.plot(keypoint["x"] + radius * np.cos(angles), keypoint["y"] + radius * np.sin(angles), "C1")

    weights = features.SIPF_MATRIX[8, ::4].reshape(4, 4)
    weight_axes.imshow(weights, cmap="RdBu_r", vmin=-1, vmax=1)
    for (row, column), weight in np.ndenumerate(weights):
        colour = "white" if weight > 0.5 else "black"
        weight_axes.text(column, row, f"{weight:z.2f}", ha="center", va="center", color=colour)

    sip.plot_addresses(1, spiral_axes)
    titles = ["SURF's keypoints", "Weights of 4×4 cells in cell 2", "SIPF's nine cells"]
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(FIGURE_DIRECTORY / "sipf.png", dpi=90)


def draw_examples(temporary_directory):
    for name in ("same_place.jpg", "why_this_score.jpg", "spiral_edges.jpg", "cut_off_places.png"):
        stem = Path(name).stem
        output = temporary_directory / f"{stem}.png"
        subprocess.run([sys.executable, EXAMPLE_DIRECTORY / f"{stem}.py", output], check=True)
        image = Image.open(output).convert("RGB")
        if name.endswith(".png"):
            image = image.quantize()
        image.save(FIGURE_DIRECTORY / name, quality=88)


def capture_review_page(temporary_directory):
    subprocess.run([sys.executable, EXAMPLE_DIRECTORY / "samples.py", "inbox"], cwd=temporary_directory, check=True)
    arguments = ["score", "inbox", "-o", "scores.csv", "--report", "page.html"]
    subprocess.run([sys.executable, "-m", "sipcv", *arguments], cwd=temporary_directory, check=True)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 432})
        page.goto((temporary_directory / "page.html").as_uri())
        page.keyboard.press("y")
        page.screenshot(path=FIGURE_DIRECTORY / "review.jpg", quality=88)


if __name__ == "__main__":
    draw_addresses()
    draw_sipf()
    with tempfile.TemporaryDirectory() as directory:
        draw_examples(Path(directory))
        capture_review_page(Path(directory))
