import csv
import json

import pytest
from helpers import DATA_DIRECTORY, requires_data

from sipcv.io.tables.posts import read_posts


def test_read_posts_with_unbalanced_quotes_merges_no_rows(tmp_path):
    path = tmp_path / "posts.tsv"
    texts = ['"Help we are trapped', "Bridge down", 'Water is 12" deep', "Nice day"]
    path.write_text("id\ttext\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(texts)))
    assert read_posts(path).get_strings("text") == texts
    path.write_text('id,text\n1,"Help\n2,Bridge down\n3,Water is 12"\n4,Nice day')
    with pytest.raises(ValueError, match="line 2"):
        read_posts(path)


@requires_data
@pytest.mark.parametrize("delimiter", ",;\t")
def test_read_posts_with_any_slice_of_flickr_posts_returns_every_row(tmp_path, delimiter):
    posts = json.loads((DATA_DIRECTORY / "posts" / "dirsm_metadata.json").read_text(encoding="utf-8"))["images"]
    all_rows = [[post["image_id"] or "", post["title"] or "", post["description"] or ""] for post in posts]
    path = tmp_path / "posts.csv"
    for start in range(0, len(all_rows), 100):
        rows = all_rows[start : start + 100]
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, delimiter=delimiter).writerows([["id", "title", "description"], *rows])
        assert read_posts(path).get_strings("id") == [str(row[0]) for row in rows]


def test_read_posts_accepts_json_lines(tmp_path):
    path = tmp_path / "posts.jsonl"
    path.write_text('{"id": 1, "Text": "a, b"}\n\n{"id": 2, "Text": "c"}\n')
    assert read_posts(path).get_strings("text") == ["a, b", "c"]
