"""The page of matched pairs, in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, save_image

from sipcv.pipelines import photos

INDEX = "a.sipcv-index"
UNSAFE_NAME = "<img src=x onerror=alert(1)><!--<script>&.jpg"


@pytest.fixture
def open_page(browser):
    """A function that writes and opens a page at phone width. Any error, dialog or log message fails the test."""
    page = browser.new_context(viewport={"width": 360, "height": 700}).new_page()
    unexpected_events = []

    def search_and_open(*arguments):
        invoke_cli("search", *arguments, "--index", INDEX, "--report", "page.html")
        page.goto(Path("page.html").resolve().as_uri())
        return page

    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda value: unexpected_events.append(value))
    yield search_and_open
    page.context.close()
    assert unexpected_events == []


def read_outline_bounds(figure):
    """Return the left, top, right and bottom of the outline, as fractions of the image."""
    size = np.array(figure.locator("svg").get_attribute("viewBox").split()[2:], float)
    points = figure.locator("polygon").last.get_attribute("points").split()
    fractions = np.array([point.split(",") for point in points], float) / size
    return [*fractions.min(axis=0), *fractions.max(axis=0)]


def test_pair_shows_outlines_mirroring_and_literal_names(scenes, open_page):
    save_image(f"inbox/{UNSAFE_NAME}", scenes[0][:, :239:-1])
    Path(f"inbox/empty{UNSAFE_NAME}").touch()
    page = open_page("inbox")
    query, match = page.locator(".pair figure").all()
    assert read_outline_bounds(query) == pytest.approx([0, 0, 1, 1], abs=0.12)
    assert read_outline_bounds(match) == pytest.approx([0.5, 0, 1, 1], abs=0.12)
    assert page.locator(".name").all_text_contents() == [f"inbox/{UNSAFE_NAME}", "archive/0.png"]
    assert page.locator(".mirrored").count() == 1
    assert f"empty{UNSAFE_NAME}" in page.locator("#failed").text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_missing_or_changed_indexed_file_has_reason_and_no_thumbnail(scenes, open_page):
    shutil.copytree("archive", "inbox")
    Path("archive/0.png").unlink()
    save_image("archive/1.png", scenes[3])
    page = open_page("inbox")
    assert page.locator(".pair img[src]").count() == 6
    assert "no longer at the indexed path" in page.locator(".pair", has_text="0.png").text_content()
    assert "changed since it was indexed" in page.locator(".pair", has_text="1.png").text_content()


def test_mutual_matches_form_one_pair_and_pages_can_be_filtered(scenes, open_page, monkeypatch):
    for number in range(4):
        for copy_number in range(5):
            shutil.copy(f"archive/{number}.png", f"archive/{number}-{copy_number}.png")
    photos.build_index("archive", output=INDEX)
    page = open_page("archive")
    assert "in 60 pairs" in page.locator("#summary").text_content()
    assert "24 photos reached the limit of 5 matches" in page.locator("#summary").text_content()
    page.click("#next")
    assert page.locator(".pair").count() == 10
    page.fill("#name-filter", "2-3.PNG")
    assert page.locator(".pair").count() == 5

    monkeypatch.setattr("sipcv.pipelines.photos.search.page.MAX_PAIRS", 7)
    assert "omits 53 weaker pairs" in open_page("archive").locator("#summary").text_content()
