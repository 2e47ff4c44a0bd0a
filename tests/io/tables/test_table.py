import csv
import io
import zipfile

import pytest
from helpers import ROOT, invoke_cli
from hypothesis import given
from hypothesis import strategies as st

from sipcv.io.files.text import MAX_TEXT_BYTES
from sipcv.io.tables.table import read_table
from sipcv.io.tables.writers import Rows

CLEAN_CSV = "file,flood,depth\na.jpg,1,0.5\nb.jpg,0,2\nc.jpg,,\n"
HEADER_LIKE_TEXTS = ["York | Photo | BBC", "file;text", "id|text|file"]
TEXTS = st.text("ab ,;|\t\"'\n=-é", max_size=12) | st.sampled_from(HEADER_LIKE_TEXTS)


def parse_table(directory, content):
    path = directory / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, "file")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",", ";").replace("0.5", "0,5"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("b.jpg,", '"b.jpg" ,'),
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("\n", "\n\n,,\n"),
        CLEAN_CSV.replace("\n", ",,\n"),
        CLEAN_CSV.replace("c.jpg,,", "c.jpg"),
        CLEAN_CSV.replace("b.jpg", "file,flood,depth\nb.jpg"),
        "\ufeff" + CLEAN_CSV.replace("file,flood", '"File Name", FLOOD'),
        "Photos, labelled; May\n\n" + CLEAN_CSV,
        "Photo,,\n" + CLEAN_CSV,
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",1,", ",1.00E+00,").replace(",0,", ",\xa00,"),
        CLEAN_CSV.replace(",1,", ",Yes,").replace(",0,", ",FALSE,"),
        CLEAN_CSV.replace(",1,", ",1.0,").replace(",0,", ",0.0,").replace(",,", ",NA,"),
    ],
)
def test_read_table_with_format_variant_equals_clean_table(tmp_path, text):
    table = parse_table(tmp_path, text)
    assert table.get_strings("file") == ["a.jpg", "b.jpg", "c.jpg"]
    assert table.parse_booleans("Flood") == [True, False, None]
    assert table.parse_floats("depth") == [0.5, 2, None]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("Title\n\n" + CLEAN_CSV.replace(",0,", ",maybe,"), "unknown label.*row 5 'maybe'"),
        (CLEAN_CSV.replace(",2\n", ',"1,234"\n'), "decimals or thousands.*row 3"),
        (CLEAN_CSV.replace(",2\n", ",inf\n"), "not a number.*row 3"),
        (CLEAN_CSV.replace("b.jpg", "b,c.jpg"), "row 3 has more cells"),
        (CLEAN_CSV.replace("b.jpg", '"b.jpg'), "line 3 cannot be read"),
        (CLEAN_CSV.replace(",2\n", ',"2\n'), "line 3 cannot be read"),
        ('file,text\na.jpg,"She said "help" and\nleft"\n', "line 2 cannot be read"),
        (CLEAN_CSV.replace("depth", "Flood"), "more than one column"),
        (CLEAN_CSV.encode("utf-16"), "not UTF-8"),
        ("a.jpg,1\n", "no header row"),
        ("file,flood\n", "no rows"),
    ],
)
def test_invalid_table_raises_with_cause(tmp_path, content, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        table = parse_table(tmp_path, content)
        table.parse_booleans("flood")
        table.parse_floats("depth")


def test_read_table_with_text_after_closing_quote_keeps_quotes(tmp_path):
    table = parse_table(tmp_path, 'file,text\na.jpg,"Help" she said\n')
    assert table.get_strings("text") == ['"Help" she said']


def test_read_table_over_size_limit_raises(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.write(b"file\n" * 2000)
        stream.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 500 MB"):
        read_table(tmp_path / "huge.csv", "file")


def test_missing_value_markers_parse_as_empty(tmp_path):
    table = parse_table(tmp_path, "file,class,depth\na,NA,n/a\nb,#N/A,NaN\nc, Boat ,2")
    assert table.get_categories("class") == ["", "", "boat"]
    assert table.parse_floats("depth") == [None, None, 2]


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5), st.booleans())
def test_read_table_round_trips_any_text_from_either_writer(tmp_path, texts, use_sipcv_writer):
    def strip_escapes(row):
        return [cell.lstrip("' ") for cell in row.values()]

    path = tmp_path / "table.csv"
    rows = [{"id": f"p{index}", "title": title, "text": text} for index, (title, text) in enumerate(texts)]
    path.unlink(missing_ok=True)  # Every example has the same `tmp_path`.
    if use_sipcv_writer:
        Rows(rows, rows[0]).write(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    actual_rows = read_table(path, "text", "file").to_dicts()
    assert list(map(strip_escapes, actual_rows)) == list(map(strip_escapes, rows))


def test_read_table_with_binary_file_names_its_format(tmp_path):
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    geopackage = b"SQLite format 3\0".ljust(68, b"\0") + b"GPKG"
    for content, format_name in ((workbook.getvalue(), "workbook"), (geopackage, "GeoPackage"), (b"%PDF-1.7", "PDF")):
        with pytest.raises(ValueError, match=format_name):
            parse_table(tmp_path, content)


def test_predict_writes_input_columns_verbatim(tmp_path):
    stored = ROOT / "tests" / "stored" / "format1"
    input_header = "X1,Y1,X2,Y2,Reason,Road Name,road_name,Code"
    (tmp_path / "a.csv").write_text(f"{input_header}\n20,30.50,140,90,ambulance,A,B,007\n")
    options = ["--image", stored / "scene.png", "--model", stored / "route.npz"]
    header, row = invoke_cli("passability", "predict", tmp_path / "a.csv", *options).stdout.splitlines()
    assert header.startswith(input_header + ",verdict,")
    assert header.endswith(",sipcv_reason,source,source_time")
    assert row.startswith("20,30.50,140,90,ambulance,A,B,007,")
