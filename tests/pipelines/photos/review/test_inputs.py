"""The review page's input from in-memory rows."""

from pathlib import Path

import pytest

from sipcv.pipelines.photos.review.inputs import ReviewInput, extract_scores


class UnformattableFloat(float):
    def __str__(self):
        raise AssertionError("a score was converted to text")

    __repr__ = __str__


def extract_flood_scores(*values):
    rows = [{"file": "a.jpg", "status": "ok", "Flood": value} for value in values]
    review_input = ReviewInput.from_rows(rows, Path("page.html"))
    return extract_scores(review_input.table, review_input.run_metadata)["flood"].tolist()


def test_extract_scores_does_not_format_floats():
    assert extract_flood_scores(UnformattableFloat(0.25), UnformattableFloat(0.5)) == [0.25, 0.5]


def test_extract_scores_accepts_text_and_integers():
    assert extract_flood_scores("0,25", 1, 0.5) == [0.25, 1, 0.5]


@pytest.mark.parametrize("value", [1.5, None, float("nan"), float("inf"), "high"])
def test_extract_scores_with_invalid_value_reports_row(value):
    with pytest.raises(ValueError, match="row 2"):
        extract_flood_scores(0.5, value)


@pytest.mark.parametrize("cells", [("call Ana", "checked", "1"), ("", "", ""), ("40", "1", "25")])
@pytest.mark.parametrize("header", ["notes,file,status,flood,boat", "file,status,notes,flood,boat,group,model"])
def test_extract_scores_without_run_record_skips_column_without_scores(tmp_path, header, cells):
    row = {"file": "a.jpg", "status": "ok", "flood": "0.5", "boat": "0.25", "group": "0", "model": "deep"}
    lines = [",".join(row.get(name, cell) for name in header.split(",")) for cell in cells]
    (tmp_path / "scores.csv").write_text("\n".join([header, *lines]))
    review_input = ReviewInput.from_csv(tmp_path / "scores.csv")
    assert list(extract_scores(review_input.table, review_input.run_metadata)) == ["flood", "boat"]


@pytest.mark.parametrize(("name", "cells"), [("flood", ("99%", "12%")), ("boat", (0.5, "high"))])
def test_extract_scores_with_invalid_concept_column_does_not_skip_it(name, cells):
    rows = [{"file": "a.jpg", "status": "ok", "person": 0.5, name: cell} for cell in cells]
    review_input = ReviewInput.from_rows(rows, Path("page.html"))
    with pytest.raises(ValueError, match=f"not a number in column '{name}'"):
        extract_scores(review_input.table, review_input.run_metadata)
