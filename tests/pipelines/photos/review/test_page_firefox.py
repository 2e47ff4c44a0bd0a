"""Annotations in Firefox, which keeps a separate storage for each HTML file."""

import shutil

import pytest
from helpers import invoke_cli, make_scene, save_image


@pytest.mark.parametrize("page", ["firefox-laptop", "firefox-phone"], indirect=True)
def test_annotations_persist_across_rescoring_and_detail_view_advances(page, photos, tmp_path):
    def open_report(directory, output_name):
        invoke_cli("score", directory, "-o", tmp_path / output_name, "--report", tmp_path / "page.html")
        page.open(tmp_path / "page.html")

    open_report(photos, "a.csv")
    page.press("y", "n")
    name = page.get_text("#grid .positive .name").split("/")[1]
    renamed_directory = tmp_path / "renamed"
    shutil.move(photos, renamed_directory)
    shutil.move(renamed_directory / name, renamed_directory / "DCIM\\moved.jpg")
    save_image(renamed_directory / name, make_scene(5))
    open_report(renamed_directory, "b.csv")
    assert page.get_text("#grid .positive .name") == "DCIM/moved.jpg"
    assert page.get_text("#export") == "Export 2 marks"
    page.click("#grid .image")
    page.click("#next")
    assert page.get_text("#detail .rank").startswith("#2")
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
