"""The selection, the detail view, messages and the view state of the review page, in both browsers."""

import shutil

import pytest
from helpers import invoke_cli, make_scene, save_image

PHOTO_COUNT = 30
TWO_VARIANTS = pytest.mark.parametrize("page", ["chromium-phone", "firefox-laptop"], indirect=True)
OTHER_VARIANTS = pytest.mark.parametrize("page", ["chromium-laptop", "firefox-phone"], indirect=True)


def write_page(directory, indices=range(PHOTO_COUNT)):
    """Write a page in which photo i has flood rank i + 1, `person` ranks in reverse, and 2.jpg has a copy."""
    lines = ["file,status,flood,person,people_in_flood,group,text", "copy.jpg,ok,0.1,0,0,2,"]
    for index in indices:
        text = "A long note. " * 40 * (index % 2)
        lines.append(f"{index}.jpg,ok,{0.95 - index / 100},{0.5 + index / 100},0.3,{index},{text}")
    (directory / "scores.csv").write_text("\n".join(lines))
    invoke_cli("report", directory / "scores.csv", "-o", directory / "page.html")
    return directory / "page.html"


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("navigation")
    for index, name in enumerate([*range(PHOTO_COUNT), "copy"]):
        save_image(directory / f"{name}.jpg", make_scene(index, height=48, width=64))
    return write_page(directory)


@pytest.fixture
def directory(page_path, tmp_path):
    """A copy of the page and its photos, which a test may modify."""
    return shutil.copytree(page_path.parent, tmp_path / "copy")


def get_marked_names(page):
    return page.get_texts("#grid .positive .name"), page.get_texts("#grid .negative .name")


def get_concept(page):
    return page.get_text("#concepts [aria-pressed=true]")


@TWO_VARIANTS
def test_click_on_duplicate_enlarges_it_and_label_applies_to_it(page, page_path):
    page.open(page_path)
    page.click("#grid .image", 2)
    page.click(".filmstrip button", 1)
    assert page.get_text("#detail .name") == "copy.jpg"
    page.press("y", "Escape", "z")
    assert page.get_text("#detail[open] .name") == "copy.jpg"
    page.press("n")
    stored_values = page.evaluate("() => Object.values(localStorage).filter(value => value.includes('answers'))")
    assert ["copy.jpg" in value for value in stored_values] == [True]
    assert get_marked_names(page) == ([], ["2.jpg"])


@OTHER_VARIANTS
def test_undo_returns_to_photo_and_concept_of_undone_label(page, page_path):
    page.open(page_path)
    page.press("y", "z", "n")
    assert get_marked_names(page) == ([], ["0.jpg"])
    page.press("Enter", "y", "z", "n", "Escape")
    assert get_marked_names(page) == ([], ["0.jpg", "1.jpg"])
    page.press("y")
    page.set_value("#filter", "unmarked")
    page.press("c", "z", "n")
    assert get_concept(page) == "flood"
    assert get_marked_names(page) == ([], ["2.jpg"])


@TWO_VARIANTS
def test_replaced_file_appears_only_on_request_beside_scored_photo(page, directory):
    page_path = write_page(directory)
    save_image(directory / "0.jpg", make_scene(99, height=100, width=200))
    page.open(page_path)
    page.click("#grid .image")
    assert "may have changed" in page.get_text("#detail figcaption > a")
    get_widths = "() => [...document.querySelectorAll('#detail img')].map(image => image.naturalWidth).join()"
    assert page.evaluate(get_widths) == "64"
    page.click("#show-file")
    page.wait_until(f"() => ({get_widths})() === '64,200'")
    assert page.is_on_screen(".current-file span")


def test_warning_is_on_screen_in_grid_and_above_dialog(page, page_path):
    page.open(page_path)
    page.click("#concepts button", 2)
    page.click("#grid .image", 20)
    page.press("y", "ArrowLeft", "c", "n")
    assert "people in flood contradicted" in page.get_text("#message")
    assert page.is_on_screen("#message")
    assert page.is_on_screen("#detail [data-label='1']")
    page.press("Escape")
    assert page.is_on_screen("#message")
    page.click("#show-annotations")
    assert page.is_on_screen("#message")


def test_buttons_of_detail_view_do_not_move(page, page_path):
    page.open(page_path)
    page.click("#grid .image")
    selectors = ("#next", "#previous", "#detail .close", "#detail [data-label='1']", "#detail [data-label='0']")
    expected_rectangles = [page.get_rectangle(selector) for selector in selectors]
    for expected_name in ("1.jpg", "2.jpg"):  # One has a long note, and one a filmstrip.
        page.click("#next")
        assert page.get_text("#detail .name") == expected_name
        assert [page.get_rectangle(selector) for selector in selectors] == expected_rectangles
    assert all(map(page.is_on_screen, selectors))


@OTHER_VARIANTS
def test_detail_view_has_heat_map_switch_and_legend(page, photos, tmp_path):
    page_path = tmp_path / "page.html"
    invoke_cli("score", photos / "0.jpg", "--model", "classical", "-o", tmp_path / "scores.csv", "--report", page_path)
    page.open(page_path)
    page.click("#grid .image")
    page.click("#detail-heat")
    assert page.is_on_screen("#detail .heat-legend")
    assert page.is_on_screen("#detail canvas")
    page.press("h")
    assert page.get_texts("canvas:not([hidden]), .heat-legend:not([hidden]), #detail-heat:checked") == []


def test_reload_keeps_view_of_rewritten_page(page, directory):
    page.open(write_page(directory, range(25)))
    page.click("#concepts button", 1)
    page.set_value("#threshold", 55)
    page.set_value("#filter", "flagged")
    page.click("#grid .name", 13)
    assert page.get_text(".current .name") == "11.jpg"
    expected_top = page.get_rectangle(".current")["top"]
    write_page(directory)  # Five more photos now rank above it.
    page.reload()
    page.wait_for_frame()
    assert get_concept(page) == "person"
    assert page.get_text("#threshold-value") == "0.55"
    assert len(page.get_texts("#grid figure")) == 25
    assert page.get_text(".current .name") == "11.jpg"
    assert page.get_rectangle(".current")["top"] == pytest.approx(expected_top, abs=60)
    page.press("y")
    assert get_marked_names(page) == (["11.jpg"], [])


@TWO_VARIANTS
def test_reload_keeps_detail_view_unless_its_photo_is_gone(page, directory):
    page.open(write_page(directory))
    page.click("#grid .image", 5)
    page.reload()
    assert page.get_text("#detail[open] .name") == "5.jpg"
    write_page(directory, range(5))
    page.reload()
    assert page.get_texts("dialog[open]") == []
    assert "5.jpg, is no longer on this page" in page.get_text("#message")


@OTHER_VARIANTS
def test_label_updates_only_its_own_card(page, page_path):
    page.open(page_path)
    page.evaluate("() => document.querySelectorAll('#grid .score').forEach(score => score.textContent = 'stale')")
    page.press("y")
    assert page.get_texts("#grid .score").count("stale") == PHOTO_COUNT - 1
