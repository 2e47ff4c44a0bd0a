"""The notice that a newer page exists, and the count of new photos."""

import os
import re
import shutil
import time
from contextlib import suppress

import pytest
from helpers import make_scene, save_image

from sipcv.io.files.atomic import ReplaceError
from sipcv.pipelines import photos

ROWS = [{"text": f"post {index}", "status": "ok", "flood": index / 40} for index in range(40)]
IS_NOTICE_SHOWN = "() => !document.getElementById('newer-page').hidden"
HAS_ALL_CARDS = "() => document.querySelectorAll('#grid figure').length === 40"
# Resolves when the page's next request for the version image has finished.
WAIT_FOR_POLL = """() => new Promise((resolve) => {
    const OriginalImage = window.Image;
    window.Image = function () {
        const image = new OriginalImage();
        for (const type of ["load", "error"]) image.addEventListener(type, () => setTimeout(resolve, 0, type));
        return image;
    };
})"""
in_both_browsers = pytest.mark.parametrize("page", ["chromium-phone", "firefox-laptop"], indirect=True)


@in_both_browsers
def test_open_page_announces_a_newer_one_without_reloading(page, tmp_path):
    path = tmp_path / "a #1 100% é.html"
    photos.report(ROWS[:30], path)
    page.open(path)
    assert page.evaluate(WAIT_FOR_POLL) == "load"
    assert not page.evaluate(IS_NOTICE_SHOWN)
    card_rectangle = page.get_rectangle("#grid figure")

    photos.report(ROWS, path)
    page.wait_until(IS_NOTICE_SHOWN)
    assert page.is_on_screen("#reload")
    assert len(page.get_texts("#grid figure")) == 30
    assert page.get_rectangle("#grid figure") == card_rectangle
    with suppress(Exception):  # The reload may interrupt a script of the driver.
        page.click("#reload")
        page.wait_until(HAS_ALL_CARDS)
    page.wait_until(HAS_ALL_CARDS)
    assert not page.evaluate(IS_NOTICE_SHOWN)


@pytest.mark.parametrize(
    ("page", "expected_event"),
    [("chromium-laptop", "load"), ("chromium-laptop", "error"), ("firefox-phone", "error")],
    indirect=["page"],
)
def test_copied_page_shows_no_notice(page, tmp_path, expected_event):
    """The copy is beside the version image of an older page, or beside none."""
    copy_path = tmp_path / "copy.html"
    if expected_event == "load":
        earlier_time = time.time() - 60
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: earlier_time)
            photos.report(ROWS, copy_path)
    photos.report(ROWS, tmp_path / "page.html")
    shutil.copy(tmp_path / "page.html", copy_path)
    photos.report(ROWS, tmp_path / "page.html")
    page.open(copy_path)
    assert page.evaluate(WAIT_FOR_POLL) == expected_event
    assert not page.evaluate(IS_NOTICE_SHOWN)


def test_content_security_policy_allows_no_other_script_and_no_network(tmp_path):
    photos.report(ROWS, tmp_path / "page.html")
    pattern = r"content=\"default-src 'none'; img-src data: file:; style-src 'unsafe-inline'; script-src 'sha256-\S+'\""
    assert re.search(pattern, (tmp_path / "page.html").read_text(encoding="utf-8"))


def test_version_image_is_never_scored_or_counted(tmp_path, caplog):
    path = save_image(tmp_path / "photo.jpg", make_scene(0))
    photos.report(ROWS, tmp_path / "page.html")
    assert (tmp_path / ".page.html.sipcv-version").exists()
    with caplog.at_level("INFO", "sipcv"):
        scores = photos.score(tmp_path, "classical")
    assert [row["file"] for row in scores] == [str(path)]
    assert scores.statuses == {"ok": 1, "other": 1}
    assert "Skipped" not in caplog.text


def test_fallback_page_has_its_own_version_image(tmp_path):
    path = tmp_path / "page.html"
    rows = [{"file": str(save_image(tmp_path / "photo.jpg", make_scene(0))), "status": "ok", "flood": 0.5}]
    photos.report(rows, path)
    original_image = (tmp_path / ".page.html.sipcv-version").read_bytes()
    with pytest.raises(ReplaceError):
        photos.report(rows, path, progress=lambda *_: path.write_text("edited"))
    assert (tmp_path / ".page.html.sipcv-version").read_bytes() == original_image
    assert (tmp_path / ".page (2).html.sipcv-version").exists()


@pytest.fixture(scope="module")
def arrival_directory(tmp_path_factory):
    """Two runs, of 4 and 5 photos. One of the latter is then removed. Each page has 3 cards per concept."""
    directory = tmp_path_factory.mktemp("arrivals")
    options = {"model": "classical", "output": directory / "scores.csv"}
    for batch, seeds in (("first", range(4)), ("second", range(4, 9))):
        for seed in seeds:
            save_image(directory / "inbox" / f"{batch}{seed}.jpg", make_scene(seed, flooded=seed % 2))
        photos.score(directory / "inbox", **options)
    os.remove(directory / "inbox" / "second8.jpg")
    photos.score(directory / "inbox", **options)
    photos.report(directory / "scores.csv", directory / "page.html", top=3)
    photos.score(directory / "inbox", report=directory / "selection.html", top=3, **options)
    return directory


@in_both_browsers
@pytest.mark.parametrize(("name", "suffix"), [("page.html", ""), ("selection.html", ", or omitted as copies")])
def test_new_count_includes_photos_that_rank_too_low(page, arrival_directory, name, suffix):
    page.open(arrival_directory / name)
    shown_count = sum("second" in text for text in page.get_texts("#grid .name"))
    expected_text = f"4 new photos: {shown_count} shown, {4 - shown_count} ranked too low to be shown{suffix}."
    assert page.get_text("#arrivals") == expected_text
    page.set_value("#filter", "new")
    assert len(page.get_texts("#grid figure")) == shown_count
    assert page.is_on_screen("#arrivals")
