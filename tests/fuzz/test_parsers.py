"""Malformed files produce a valid result or a ValueError. `make fuzz` runs more examples, with a memory limit."""

import json

import numpy as np
from file_corruption import JSON_REPLACEMENTS, TEXT_EDITS, allow_rejection, replace_json_values, write_edited_text
from hypothesis import example, given
from hypothesis import strategies as st

from sipcv.io.tables.posts import get_post_texts, read_posts, read_word_vectors
from sipcv.io.tables.table import read_table
from sipcv.io.tables.writers import Rows
from sipcv.io.vector.layer import to_rows
from sipcv.io.vector.routes import read_routes
from sipcv.pipelines._shared.path_resolution import resolve_table_paths
from sipcv.pipelines.clips.dataset import read_clips
from sipcv.pipelines.photos.model.ontology import add_derived_probabilities, load_rules
from sipcv.pipelines.photos.training.dataset import read_labels

JSON_KEYS = st.sampled_from(
    ["images", "title", "type", "features", "geometry", "coordinates", "properties", "crs", "name"]
)
JSON_STRINGS = st.sampled_from(["Feature", "FeatureCollection", "LineString", "<a"])
JSON_DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.floats() | JSON_STRINGS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(JSON_KEYS, children, max_size=4),
)
CSV_TOKENS = st.sampled_from(["file", "flood", ",", ";", "\t", '"', "\n", "\r", "\0", " ", "1", "é"])


@given(TEXT_EDITS)
def test_label_readers_with_edited_table_return_rows_or_raise(tmp_path, edits):
    (tmp_path / "a.jpg").touch()
    text = 'Title\nfile,flood,depth,coarse,fine\na.jpg,1,2.5,x,y\n"a.jpg",no,,x,z\n'
    path = write_edited_text(tmp_path / "labels.csv", text, edits)
    with allow_rejection(path):
        table = read_table(path, "file")
        assert len(resolve_table_paths(table)) == len(table.parse_floats("depth")) == len(table.row_numbers)
    with allow_rejection(path):
        assert len(read_labels(path, ["flood"], None, "train"))
    with allow_rejection(path):
        assert len(read_clips(path, None, None, "train")[0])


@given(TEXT_EDITS)
def test_load_rules_with_edited_file_gives_probabilities_or_raises(tmp_path, edits):
    text = '[a]\nany_of = ["flood", "b"]\n[b]\nall_of = ["flood", "person"]\n'
    path = write_edited_text(tmp_path / "rules.toml", text, edits)
    with allow_rejection(path):
        scores = add_derived_probabilities({"flood": 0.3, "person": 0.9}, load_rules(path, ["flood", "person"]))
        assert all(0 <= score <= 1 for score in scores.values())


@given(JSON_REPLACEMENTS, TEXT_EDITS)
def test_read_posts_with_edited_json_gives_valid_text_or_raises(tmp_path, replacements, edits):
    post = {"image_id": 7, "title": "Flood &amp; <b>rain</b>", "user_tags": ["a", "b"], "description": None}
    root = replace_json_values({"images": [post, post]}, replacements)
    path = write_edited_text(tmp_path / "posts.json", json.dumps(root), edits)
    with allow_rejection(path):
        table = read_posts(path)
        texts = get_post_texts(table)
        assert [text.encode().decode() for text in texts] == texts
        assert len(texts) == len(table)


@given(TEXT_EDITS)
def test_read_word_vectors_with_edited_file_returns_finite_values_or_raises(tmp_path, edits):
    path = write_edited_text(tmp_path / "vectors.txt", "2 3\nflood 0.1 0.2 -3\nrain 1 2 3\n", edits)
    with allow_rejection(path):
        assert np.isfinite(list(read_word_vectors(path, ["flood", "rain"]).values())).all()


@given(JSON_REPLACEMENTS, TEXT_EDITS)
def test_read_routes_with_edited_file_returns_finite_lines_or_raises(tmp_path, replacements, edits):
    geometry = {"type": "LineString", "coordinates": [[1, 2], [3, 4.5]]}
    feature = {"type": "Feature", "geometry": geometry, "properties": {"a": 1}}
    root = replace_json_values({"type": "FeatureCollection", "features": [feature]}, replacements)
    for name, text in (("routes.geojson", json.dumps(root)), ("routes.csv", "x1,y1,x2,y2\n1,2,3,4.5\n")):
        path = write_edited_text(tmp_path / name, text, edits)
        with allow_rejection(path):
            routes = read_routes(path)
            assert all(np.isfinite(line).all() and line.shape[1] == 2 for lines in routes.lines for line in lines)
            Rows(to_rows(routes.columns), routes.columns).write(tmp_path / "out.jsonl")
            assert "Infinity" not in (tmp_path / "out.jsonl").read_text()


@given(JSON_DOCUMENTS)
@example([{"title": "<a"}])
@example({"type": "LineString", "coordinates": [[1, 2], [3, 4]]})
def test_json_readers_with_any_document_return_rows_or_raise(tmp_path, document):
    path = tmp_path / "any.json"
    path.write_text(json.dumps(document))
    with allow_rejection(path):
        table = read_posts(path)
        assert len(get_post_texts(table)) == len(table) > 0
    with allow_rejection(path):
        routes = read_routes(path)
        assert len(routes.lines) == len(routes.table) > 0


@given(st.lists(CSV_TOKENS, max_size=30))
@example(["file,flood\n", "1,1"])
def test_read_table_with_any_text_returns_complete_columns_or_raises(tmp_path, tokens):
    path = write_edited_text(tmp_path / "table.csv", "".join(tokens), [])
    with allow_rejection(path):
        table = read_table(path, "file")
        assert len(resolve_table_paths(table)) == len(table.parse_booleans("flood")) == len(table.row_numbers)
