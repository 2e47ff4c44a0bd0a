"""The review page, in headless Chromium."""

import json
import shutil

import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, run_cli, save_image

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

UNSAFE_NAME = "<img src=x onerror=alert(1)><!--<script>&.jpg"
LABELLED_CARDS = "#grid .positive, #grid .negative"


@pytest.fixture
def scored_rows(photos, tmp_path):
    """The successful rows of scores.csv: eight photos in seven groups. One more file is unreadable."""
    save_image(photos / UNSAFE_NAME, make_scene(7))
    save_image(photos / "copy.png", make_scene(100))
    (photos / f"bad{UNSAFE_NAME}").touch()
    run_cli("score", "photos", "-o", "scores.csv", cwd=tmp_path)
    return read_csv_rows(tmp_path / "scores.csv")[:-1]


def export_annotations(page, path):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(path)
    return path


def test_page_ranks_groups_and_responds_to_controls(scored_rows, open_report):
    page = open_report()
    for concept in ("flood", "person"):
        page.get_by_role("button", name=concept, exact=True).click()
        ascending_rows = sorted(scored_rows, key=lambda row: float(row[concept]))
        best_file_by_group = {row["group"]: row["file"] for row in ascending_rows}
        assert set(page.locator("#grid .name").all_text_contents()) == set(best_file_by_group.values())
        displayed_scores = [float(text.split()[0]) for text in page.locator("#grid .score").all_text_contents()]
        assert displayed_scores == sorted(displayed_scores, reverse=True)
    assert page.locator(".badges:not(:empty)").all_text_contents() == ["+1 copy"]
    assert UNSAFE_NAME in page.locator("#failed").text_content()
    for slider_value, flagged_count in (("0", 7), ("100", 0)):
        page.locator("#threshold").fill(slider_value)
        expect(page.locator(".flagged")).to_have_count(flagged_count)
    expect(page.locator("#summary")).to_contain_text("0 of 8 photos")
    page.keyboard.press("h")
    expect(page.locator("#grid canvas:not([hidden])")).to_have_count(7)
    canvas = page.locator("canvas").first
    assert canvas.evaluate("canvas => canvas.getContext('2d').getImageData(0, 0, 9, 9).data.some(Boolean)")
    page.locator(".image").first.click()
    expect(page.locator("#detail .image img")).to_be_visible()
    expect(page.locator("#detail").get_by_role("link", name="Open the file")).to_be_visible()
    expect(page.locator("#detail-heat-legend")).to_be_visible()


def test_annotations_persist_across_reload_and_train_model(scored_rows, open_report, tmp_path):
    page = open_report()
    for key in ("y", "n", "n", "ArrowLeft", "u"):
        page.keyboard.press(key)
    page.reload()
    expect(page.locator(LABELLED_CARDS)).to_have_count(2)
    names = page.locator("#grid .name").all_text_contents()
    annotations_path = export_annotations(page, tmp_path / "downloads" / "marks.csv")
    assert {row["file"]: row["flood"] for row in read_csv_rows(annotations_path)} == {
        str(tmp_path / names[0]): "1",
        str(tmp_path / names[1]): "0",
    }
    result = run_cli("train", annotations_path, "--start-from", "default", "-o", tmp_path / "model.npz")
    assert "1 yes and 1 no" in result.stderr


def test_page_with_large_table_shows_top_rows_and_total(photos, open_report, tmp_path):
    lines = (f"photos/{index % 6}.jpg,ok,{index / 100_000},{index}" for index in range(100_000))
    (tmp_path / "scores.csv").write_text("file,status,flood,group\n" + "\n".join(lines))
    page = open_report("--top", 30)
    expect(page.locator("#grid figure")).to_have_count(30)
    expect(page.locator("#notes")).to_contain_text("best 30 of 100,000")
    expect(page.locator("#summary")).to_contain_text("50,000 of 100,000")
    expect(page.locator("#heat")).to_be_disabled()


def test_annotations_are_keyed_by_content_rather_than_path(photos, open_report, tmp_path):
    invoke_cli("score", photos, "-o", tmp_path / "scores.csv")
    page = open_report()
    page.keyboard.press("y")
    name = page.locator("#grid .positive .name").text_content().split("/")[1]
    renamed_directory = tmp_path / "renamed"
    moved_path = renamed_directory / "DCIM\\day 2\\moved.jpg"
    shutil.move(photos, renamed_directory)
    shutil.move(renamed_directory / name, moved_path)
    save_image(renamed_directory / name, make_scene(5))
    invoke_cli("score", renamed_directory, "-o", tmp_path / "other.csv", "--model", "classical")
    expect(open_report(name="other").locator("#grid .positive .name")).to_have_text(["day 2/moved.jpg"])
    moved_path.unlink()
    invoke_cli("score", renamed_directory, "-o", tmp_path / "other.csv")
    open_report(name="other").select_option("#filter", "marked")
    expect(page.locator("#grid .name")).to_have_text(["day 2/moved.jpg"])


def test_annotations_stay_consistent_through_undo_export_clear_and_import(scored_rows, open_report, tmp_path):
    page = open_report()
    page.locator(".image").first.click()
    name = page.locator("#detail .name").text_content()
    for key in "cc":
        page.keyboard.press(key)
    expect(page.locator("#detail .name")).to_have_text(name)
    page.locator("#detail").get_by_role("button", name="Yes", exact=True).click()
    page.keyboard.press("c")
    page.keyboard.press("n")
    expect(page.locator("#message")).to_contain_text("people in flood contradicted")
    page.keyboard.press("z")
    page.keyboard.press("Escape")
    annotations_path = export_annotations(page, tmp_path / "marks.csv")
    labels = [(row["flood"], row["person"], row["people_in_flood"]) for row in read_csv_rows(annotations_path)]
    assert labels == [("1", "1", "1")]
    page.click("#show-annotations")
    expect(page.locator("#annotation-list")).to_contain_text("people in flood: yes")
    page.click("#clear")
    page.click("#clear-everything")
    expect(page.locator("#annotation-list tr")).to_have_count(0)
    page.set_input_files("#import", annotations_path)
    expect(page.locator("#grid .positive")).to_have_count(1)


def test_legacy_annotations_migrate_to_current_storage_format(scored_rows, open_report, tmp_path):
    page = open_report()
    photo_path = str(tmp_path / scored_rows[0]["file"])
    legacy_key = f"sipcv\n{tmp_path / 'scores.csv'}\nflood\n{photo_path}"
    page.evaluate("key => localStorage.setItem(key, 0)", legacy_key)
    page.reload()
    expect(page.locator("#grid .negative")).to_have_count(1)
    storage = page.evaluate("({ ...localStorage })")
    assert legacy_key not in storage
    stored_annotations = [json.loads(value) for key, value in storage.items() if key.startswith("sipcv mark\n")]
    assert stored_annotations == [{"path": photo_path, "answers": [["flood", 0]]}]


def test_keyboard_and_mouse_input_act_once_on_visible_cards(scored_rows, open_report):
    page = open_report()
    for _ in range(5):
        page.keyboard.down("y")  # Auto-repeat.
    page.keyboard.up("y")
    expect(page.locator(LABELLED_CARDS)).to_have_count(1)
    page.locator("#grid [data-label='0']").nth(1).dblclick()
    expect(page.locator(LABELLED_CARDS)).to_have_count(2)
    page.focus("#undo")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".current .rank")).to_have_text("#3")
    assert page.locator(".score").evaluate_all("spans => spans.every(span => span.scrollWidth <= span.clientWidth)")

    page.locator("#threshold").fill("90")
    page.select_option("#filter", "unmarked")
    page.goto("about:blank")
    page.go_back()
    assert float(page.text_content("#threshold-value")) == int(page.input_value("#threshold")) / 100
    assert page.locator("#grid figure").count() == {"all": 7, "unmarked": 5}[page.input_value("#filter")]

    page.set_viewport_size({"width": 390, "height": 700})
    page.evaluate("scrollTo(0, 9999)")
    page.keyboard.press("n")  # The selected card is outside the viewport.
    expect(page.locator("#export")).to_have_text("Export 2 marks")
    expect(page.locator("#export")).to_be_in_viewport()
    page.locator(".image").nth(3).click()
    page.click("#next")
    assert page.locator("button:visible").evaluate_all("buttons => buttons.every(button => button.offsetHeight >= 44)")
    page.click("#detail .close")
    expect(page.locator("#detail")).to_be_hidden()


def test_page_shows_new_photos_duplicates_and_skipped_files(scored_rows, photos, open_report, tmp_path):
    open_report()
    save_image(photos / "later.jpg", make_scene(50))
    (photos / "notes.txt").write_text("x")
    run_cli("score", "photos", "-o", "scores.csv", cwd=tmp_path)
    page = open_report()
    page.locator("figure", has_text="+1 copy").locator(".image").click()
    expect(page.locator("#detail .filmstrip img[src]")).to_have_count(2)
    page.keyboard.press("Escape")
    page.select_option("#filter", "new")
    expect(page.locator("#grid .name")).to_have_text(["photos/later.jpg"])
    expect(page.locator("#skipped")).to_contain_text("notes.txt")


def test_map_marker_selects_card_and_brief_summarises_layers(photos, open_report, tmp_path):
    pytest.importorskip("rasterio")
    import geo_files

    water_path = tmp_path / "water.tif"
    verdicts_path = tmp_path / "verdicts.gpkg"
    access_path = tmp_path / "access.gpkg"
    metadata_path = tmp_path / "metadata.csv"
    scene_path = geo_files.write_raster(tmp_path / "scene.tif", geo_files.make_scene())
    roads_path = geo_files.write_features(tmp_path / "roads.geojson", [([(100, 1000), (1900, 1000)], {})])
    places_path = geo_files.write_features(
        tmp_path / "places.geojson", [((1800, 1000), {"name": UNSAFE_NAME})], "Point"
    )
    invoke_cli("water", scene_path, "-o", water_path)
    invoke_cli("passability", "predict", roads_path, "--water", water_path, "-o", verdicts_path)
    origin = "-0.8315,38.0988"
    invoke_cli("passability", "access", verdicts_path, "--from", origin, "--places", places_path, "-o", access_path)
    lines = [
        f"{index}.jpg,{38.095 + index / 700},{-0.826 + index / 900},2024-10-3{index % 2}T0{index}:00,{UNSAFE_NAME}"
        for index in range(6)
    ]
    metadata_path.write_text("file,lat,lon,time,text\n" + "\n".join(lines))
    invoke_cli("score", photos, "--metadata", metadata_path, "--gps", "-o", tmp_path / "scores.csv")

    page = open_report("--water", water_path, "--roads", verdicts_path, "--access", access_path)
    page.click("#zoom-photos")
    page.locator("#map-viewport .pin[title^='#4']").click()
    expect(page.locator(".current .rank")).to_have_text("#4")
    page.keyboard.press("y")
    page.emulate_media(media="print")
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    brief = page.inner_text("main")
    for expected_text in (
        "#4 Confirmed by a person",
        f"Cut off: {UNSAFE_NAME}",
        "2024-10-30 00:00 to 2024-10-31 05:00",
        "1 is blocked",
    ):
        assert expected_text in brief
    assert 1 <= page.pdf(path=tmp_path / "brief.pdf").count(b"/Type /Page\n") <= 3
