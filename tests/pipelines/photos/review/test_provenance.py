"""Old photos and earlier copies on the review page and in the brief, in headless Chromium."""

import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_dated_image, save_image

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def inbox(tmp_path):
    """Four distinct photos. Only the smaller file of the old one has its capture time."""
    directory = tmp_path / "inbox"
    save_dated_image(directory / "old_small.jpg", make_scene(1), "2013:06:02 10:00:00")
    save_image(directory / "old.png", make_scene(1).repeat(2, axis=0).repeat(2, axis=1))
    save_dated_image(directory / "monday.jpg", make_scene(2), "2024:10:28 10:00:00")
    save_dated_image(directory / "wednesday.jpg", make_scene(3), "2024:10:30 10:00:00")
    save_image(directory / "undated.jpg", make_scene(4))
    return directory


def score_inbox(inbox, *options):
    output = inbox.parent / "scores.csv"
    invoke_cli("score", inbox, "--model", "classical", "-o", output, *options)
    return {row["file"].rpartition("/")[2]: row for row in read_csv_rows(output)}


def show_brief(page):
    page.locator("#threshold").fill("0")
    page.emulate_media(media="print")


@pytest.mark.parametrize("options", [(), ("--distinct",)])
def test_old_duplicate_moves_group_out_of_current_findings_by_default(inbox, open_report, options):
    score_inbox(inbox, *options)
    page = open_report()
    page.select_option("#filter", "old")
    expect(page.locator("#grid .warning")).to_have_text(["old"])
    expect(page.locator("#grid .name")).to_contain_text("inbox/old")
    page.keyboard.press("y")
    show_brief(page)
    expect(page.locator("#brief-photos > div")).to_have_count(3)
    expect(page.locator("#brief-photos")).not_to_contain_text("inbox/old")
    expect(page.locator("#brief-warnings")).to_contain_text("dated 2013-06-02 10:00")
    expect(page.locator("#brief-provenance")).to_contain_text("1 has no capture time")


def test_report_applies_since_of_score_unless_overridden(inbox, open_report):
    rows = score_inbox(inbox, "--since", "2024-10-29", "--distinct")
    expected_cells = {"old.png": "yes", "monday.jpg": "yes", "wednesday.jpg": "no", "undated.jpg": ""}
    assert {name: row["before_since"] for name, row in rows.items()} == expected_cells
    expect(open_report().locator("#grid .has-warning")).to_have_count(2)
    expect(open_report("--since", "2010-01-01").locator("#grid .has-warning")).to_have_count(0)


def test_earlier_of_table_time_and_file_time_applies(inbox, open_report, tmp_path):
    (tmp_path / "survey.csv").write_text("file,time\nundated.jpg,15/09/2024\nmonday.jpg,31/10/2024\n")
    rows = score_inbox(inbox, "--since", "2024-10-29", "--metadata", tmp_path / "survey.csv")
    assert rows["undated.jpg"]["before_since"] == rows["monday.jpg"]["before_since"] == "yes"
    assert rows["monday.jpg"]["time"] == "31/10/2024"
    page = open_report()
    page.select_option("#filter", "no warning")
    expect(page.locator("#grid .name")).to_have_text(["inbox/wednesday.jpg"])


def test_brief_accounts_for_every_old_finding(open_report, tmp_path):
    lines = (f"{index}.jpg,ok,0.9,{index},2013-06-02" for index in range(20))
    (tmp_path / "scores.csv").write_text("file,status,flood,group,time\n" + "\n".join(lines))
    page = open_report("--since", "2024-10-29")
    show_brief(page)
    expect(page.locator("#brief-photos > div")).to_have_count(0)
    expect(page.locator("#brief-warning-title")).to_contain_text("20 distinct photos")
    expect(page.locator("#brief-warning-list")).to_contain_text("#16 Model only, not checked · 15.jpg · old")
    expect(page.locator("#brief-warning-list")).to_contain_text("Not listed here: 4 distinct photos")


def test_earlier_copy_is_shown_beside_photo_and_in_brief(open_report, tmp_path):
    original_path = save_dated_image(tmp_path / "archive" / "a.jpg", make_scene(1, height=360, width=480), "2013:06:02")
    save_image(tmp_path / "inbox" / "recycled.jpg", make_scene(1, height=360, width=480)[30:, ::-1])
    save_image(tmp_path / "inbox" / "new.jpg", make_scene(2, height=360, width=480))
    invoke_cli("index", tmp_path / "archive", "-o", tmp_path / "archive.sipcv-index")
    score_inbox(tmp_path / "inbox", "--index", tmp_path / "archive.sipcv-index")
    page = open_report()
    page.select_option("#filter", "earlier copy")
    expect(page.locator("#grid .name")).to_have_text(["inbox/recycled.jpg"])
    page.locator("#grid .image").click()
    expect(page.locator("#detail .earlier-copy img")).to_be_visible()
    page.keyboard.press("Escape")

    save_image(original_path, make_scene(3))
    open_report().locator("#grid .has-warning .image").click()
    expect(page.locator("#detail .earlier-copy")).to_contain_text("cannot be read as it was indexed")
    expect(page.locator("#detail .earlier-copy img, #detail .earlier-copy a")).to_have_count(0)
    page.keyboard.press("Escape")

    original_path.unlink()
    open_report().locator("#grid .has-warning .image").click()
    expect(page.locator("#detail .earlier-copy")).to_contain_text("cannot be read")
    page.keyboard.press("Escape")
    show_brief(page)
    expect(page.locator("#brief-photos")).not_to_contain_text("recycled.jpg")
    expect(page.locator("#brief-warnings")).to_contain_text("Earlier copy in the index: …/archive/a.jpg")


def test_group_shows_evidence_of_duplicates_without_thumbnail(open_report, tmp_path):
    lines = [f"{index}.jpg,ok,0.9,1,,no match" for index in range(20)]
    lines += ["last.jpg,ok,0.1,1,/archive/<b>a.jpg,match", "clip.mp4,ok,0.8,2,,not searched: it is a video"]
    (tmp_path / "scores.csv").write_text("file,status,flood,group,earlier_copy,index_search\n" + "\n".join(lines))
    page = open_report()
    expect(page.locator("#grid .warning")).to_have_text(["has earlier copy", "not searched"])
    show_brief(page)
    expect(page.locator("#brief-warnings")).to_contain_text("archive/<b>a.jpg")
    expect(page.locator("#brief-photos")).to_contain_text("Not searched in the index: it is a video.")
