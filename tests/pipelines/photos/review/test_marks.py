"""Sharing marks between reviewers and tabs: import, disagreements, export and "Clear all"."""

import csv
import io

import pytest
from helpers import invoke_cli, make_scene, save_image

from sipcv.io.files.discovery import compute_content_digest

in_both_browsers = pytest.mark.parametrize("page", ["chromium-laptop", "firefox-phone"], indirect=True)
in_chromium = pytest.mark.parametrize("page", ["chromium-phone"], indirect=True)
OTHER_PAGE_ID = "f" * 24
DISAGREEMENTS = "#disagreement-list li"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with page.html. For every concept, it ranks 0.jpg to 3.jpg in order, and 4.jpg is a copy of 3.jpg."""
    directory = tmp_path_factory.mktemp("marks")
    lines = ["file,status,flood,person,people_in_flood,group"]
    for index in range(5):
        save_image(directory / f"{index}.jpg", make_scene(index))
        score = 0.9 - index / 10
        lines.append(f"{index}.jpg,ok,{score},{score},{score},{min(index, 3)}")
    (directory / "scores.csv").write_text("\n".join(lines))
    invoke_cli("report", directory / "scores.csv", "-o", directory / "page.html")
    return directory


@pytest.fixture
def import_marks(page, directory, tmp_path):
    """Opens the page. The function imports text or bytes, leaves the dialog open, and returns the page's summary."""
    page.open(directory / "page.html")

    def import_content(content, name="b.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        if not page.get_texts("#annotations[open]"):
            page.click("#show-annotations")
        page.evaluate("() => { document.getElementById('import-status').textContent = '' }")
        page.upload_file("#import", tmp_path / name)
        page.wait_until("() => document.getElementById('import-status').textContent")
        return page.get_text("#import-status")

    return import_content


def get_card_labels(page):
    script = """() => [...document.querySelectorAll("#grid figure")].map((figure) =>
        figure.matches(".positive") ? "yes" : figure.matches(".negative") ? "no" :
        figure.querySelector(".disagreement") ? "disputed" : "")"""
    return page.evaluate(script)


def get_listed_marks(page):
    return sorted(page.get_texts("#annotation-list td:last-child"))


def export_marks(page):
    """Return the text of the exported file, which is intercepted instead of downloaded."""
    script = """() => new Promise((resolve) => {
        URL.createObjectURL = (blob) => resolve(blob.text());
        HTMLAnchorElement.prototype.click = () => {};
        document.getElementById("export").click();
    })"""
    return page.evaluate(script)


def test_import_retains_both_answers_until_each_disagreement_is_settled(page, directory, import_marks):
    page.click("#grid [data-label='1']", 0)
    page.click("#concepts button", 2)
    page.click("#grid [data-label='1']", 1)
    page.click("#concepts button", 0)
    content = "file,flood\n" + "\n".join(f"{directory}/{index}.jpg,0" for index in range(3))

    import_marks(content)

    assert get_card_labels(page) == ["disputed", "disputed", "no", ""]
    page.reload()
    assert "0 yes, 1 no" in page.get_text("#summary")
    assert page.get_text("#disagreement-badge") == "2"
    page.click("#grid .disagreement", 1)
    assert "people in flood: yes (you)flood: no (b.csv)" in page.get_texts(DISAGREEMENTS)[0]
    assert page.is_on_screen(f"{DISAGREEMENTS} img")
    page.click("[data-answer='flood=1']")
    page.click("[data-answer='flood=0']")
    assert get_card_labels(page) == ["no", "yes", "no", ""]
    assert get_listed_marks(page) == ["flood: no", "flood: no", "people in flood: yes, flood: yes"]
    assert "Not added again: 1 mark" in import_marks(content)
    assert page.get_texts(DISAGREEMENTS) == []
    page.click("#undo-marks")
    assert get_card_labels(page) == ["disputed", "yes", "no", ""]


@in_both_browsers
def test_disagreements_within_a_file_and_between_copies_survive_export(page, import_marks):
    rows = ["0.jpg,1,", "0.jpg,0,", "1.jpg,0,1", "2.jpg,1,", "3.jpg,0,", "4.jpg,,1", "absent.jpg,1,", "absent.jpg,0,"]
    content = "\n".join(["file,flood,people_in_flood", *rows])
    expected_labels = ["disputed", "disputed", "yes", "disputed"]

    assert "9 new" in import_marks(content)
    assert "0 new" in import_marks(content)

    assert get_card_labels(page) == expected_labels
    exported_text = export_marks(page)
    exported_rows = [row for row in csv.DictReader(io.StringIO(exported_text)) if row["file"].endswith("1.jpg")]
    assert [(row["flood"], row["people_in_flood"]) for row in exported_rows] == [("0", ""), ("1", "1")]
    page.click("#undo-marks")
    assert get_listed_marks(page) == []
    import_marks(exported_text)
    assert get_card_labels(page) == expected_labels
    assert len(page.get_texts(DISAGREEMENTS)) == 4
    assert len(page.get_texts(f"{DISAGREEMENTS}:nth-child(3) img")) == 2
    page.click(f"{DISAGREEMENTS}:nth-child(3) [data-answer='flood=0']")
    assert get_card_labels(page)[3] == "no"


@in_chromium
def test_settling_does_not_choose_between_jointly_contradictory_answers(page, import_marks):
    import_marks("file,flood,person,people_in_flood\n0.jpg,1,1,1\n0.jpg,,,0")
    page.click("[data-answer='people_in_flood=0']")
    assert get_listed_marks(page) == ["flood: yes, person: yes, people in flood: no"]
    assert get_card_labels(page)[0] == "disputed"
    page.click("[data-answer='person=0']")
    assert get_card_labels(page)[0] == "yes"


@in_both_browsers
def test_new_mark_removes_contradictory_answer_of_copy_but_not_unrelated_disagreement(page, import_marks):
    import_marks("file,flood,people_in_flood\n4.jpg,,1\n0.jpg,1,\n0.jpg,0,")
    page.click("#annotations .close")
    page.click("#concepts button", 1)
    page.click("#grid [data-label='1']", 0)
    page.click("#concepts button", 0)
    page.click("#grid [data-label='0']", 3)
    assert get_card_labels(page) == ["disputed", "", "", "no"]
    page.click("#show-annotations")
    assert get_listed_marks(page) == ["flood: no", "flood: yes, flood: no, person: yes"]


@in_both_browsers
def test_import_reads_files_as_spreadsheets_save_them(page, directory, import_marks):
    content = "file,flood\n0.jpg,1.0\n1.jpg,NA\n2.jpg,FALSE\n3.jpg, Yes \n"
    photo_id = compute_content_digest(str(directory / "0.jpg"))
    variants = [
        content,
        content.replace(",", ";").replace("1.0", "1,00").replace("\n", "\r\n").encode("utf-8-sig"),
        content.replace(",", "\t").encode("utf-16"),
        content.replace(",", "\t").encode("utf-16-be"),
        ("Equipe é, day 2;\n;\n" + content.replace(",", ";").replace("\n", "\n;\n")).encode("cp1252"),
        content.replace("file,flood", "File Name, FLOOD ,,").replace("\n", "\r"),
        f"file,photo_id,flood\nmoved.jpg,{photo_id.upper()},1\n2.jpg,1.2E+23,n\nfile,photo_id,flood\n3.jpg,,true",
    ]
    for variant in variants:
        assert import_marks(variant) == "Read 3 marks from b.csv: 3 new."
        assert get_card_labels(page) == ["yes", "", "no", "yes"]
        page.click("#undo-marks")


@in_chromium
def test_import_reports_content_that_it_cannot_use(page, import_marks):
    summary = import_marks("file,flood,note\n0.jpg,1,deep\n1.jpg,<b>maybe,\n,1,\n2.jpg,1,a,b\nabsent.jpg,0,")
    for expected in ('"note"', 'row 3 flood "<b>maybe"', "no file or photo_id: 4", "header: 5", "other pages: 1 mark"):
        assert expected in summary
    assert "workbook" in import_marks(b"PK\x03\x04\x00")
    assert "no header row" in import_marks("0.jpg,1")
    assert "second header" in import_marks("file,flood,person\n1.jpg,1,0\nfile,person,flood\n2.jpg,1,0")
    assert '"flood" (scores)' in import_marks("file,flood\n1.jpg,1.0\n2.jpg,0.4\n3.jpg,0.2")
    assert get_card_labels(page) == ["yes", "", "", ""]


@in_both_browsers
def test_mark_and_undo_retain_answers_that_another_tab_stored(page, directory, import_marks):
    # A write from the same tab raises no storage event, like a write from another tab whose event is still pending.
    script = """([key, answer]) => {
        const annotation = JSON.parse(localStorage.getItem(key)) ?? { path: "", answers: [] };
        annotation.answers.push(answer);
        localStorage.setItem(key, JSON.stringify(annotation));
    }"""
    key = "sipcv mark\n" + compute_content_digest(str(directory / "0.jpg"))
    page.evaluate(script, [key, ["person", 1]])
    page.click("#grid [data-label='1']")
    page.evaluate(script, [key, ["boat", 0]])
    page.click("#undo")
    page.reload()
    page.click("#show-annotations")
    assert get_listed_marks(page) == ["person: yes, boat: no"]


def test_clear_all_counts_marks_by_page_and_defaults_to_cancel(page, import_marks):
    import_marks(f"file,photo_id,flood,person\n0.jpg,,1,0\nother.jpg,{OTHER_PAGE_ID},1,")
    page.click("#clear")
    assert "2 marks of photos on this page, and 1 mark of other pages" in page.get_text("#clear-counts")
    page.press("Enter")
    assert page.get_texts("#clear-confirmation[open]") == []
    assert len(get_listed_marks(page)) == 2
    page.click("#clear")
    page.click("#clear-page")
    assert get_listed_marks(page) == ["flood: yes"]
    page.click("#clear")
    page.click("#clear-everything")
    assert get_listed_marks(page) == []
    page.click("#undo-marks")
    assert get_listed_marks(page) == ["flood: yes"]


@in_chromium
def test_second_tab_shows_imported_marks_and_adds_its_own(page, directory, import_marks):
    second_tab = page.driver.context.new_page()
    second_tab.goto((directory / "page.html").as_uri())
    import_marks("file,flood\n0.jpg,1\n0.jpg,0")
    second_tab.wait_for_selector("#grid .disagreement")
    second_tab.locator("#grid [data-label='1']").nth(1).click()
    page.wait_until("() => document.querySelector('#grid .positive') !== null")
    assert get_card_labels(page) == ["disputed", "yes", "", ""]


@in_chromium
def test_legacy_mark_is_merged_with_current_mark(page, directory, import_marks):
    page.click("#grid [data-label='1']")
    for index in range(2):
        key = f"sipcv\n{directory / 'scores.csv'}\nflood\n{directory / f'{index}.jpg'}"
        page.evaluate("key => localStorage.setItem(key, 0)", key)
    page.reload()
    assert get_card_labels(page) == ["disputed", "no", "", ""]
