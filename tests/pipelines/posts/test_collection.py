"""`posts collect`, against a server that the test starts on the loopback interface. No other host is contacted."""

import pytest
from helpers import invoke_cli, read_csv_rows
from loopback_server import PHOTO_BYTES, run_server

from sipcv.pipelines.posts.collection import FloodTermMatcher


@pytest.fixture
def server():
    with run_server() as running_server:
        yield running_server


@pytest.mark.parametrize(
    "text",
    [
        "FLOODING in town",
        "#KeralaFloods2018",
        "Jahrhunderthochwasser",
        "Die Elbeflut kam",
        "Fluthilfe Passau",
        "Straße überschwemmt",
        "Inundación en Murcia",
        "la riada",
    ],
)
def test_matcher_finds_flood_terms(text):
    assert FloodTermMatcher().has_match(text)


@pytest.mark.parametrize(
    "text", ["new floodlights", "Flutlichtspiel", "a flute solo", "la criada", "higher water bill"]
)
def test_matcher_ignores_similar_words(text):
    assert not FloodTermMatcher().has_match(text)


def test_collect_twice_preserves_rows_and_retries_only_failed_downloads(server, tmp_path):
    url_paths = ["/photo", "/redirect", "/flaky", "/not-found", "/html"]
    lines = [f"Flood {index},2024-05-0{index + 1},Passau,{server.url}{path}" for index, path in enumerate(url_paths)]
    lines += ["Alluvione,,,", f"Cake,,,{server.url}/cake"]
    table_path = tmp_path / "in.csv"
    table_path.write_text("Title,Date,Location,URL\n" + "\n".join(lines))
    output_directory = tmp_path / "out"
    options = ["--allow-private", "--term", "alluvion*", "--only-matching"]
    for _ in range(2):
        invoke_cli("posts", "collect", table_path, "-o", output_directory, *options)

    rows = read_csv_rows(output_directory / "posts.csv")
    assert [row["status"] for row in rows] == ["ok"] * 3 + ["error"] * 2 + ["no photo"]
    assert (rows[1]["title"], rows[1]["time"], rows[1]["place"]) == ("Flood 1", "2024-05-02", "Passau")
    assert all((output_directory / row["file"]).read_bytes() == PHOTO_BYTES for row in rows[:3])
    assert server.request_counts == {"/photo": 2, "/redirect": 1, "/flaky": 2, "/not-found": 2, "/html": 2}
    assert len(read_csv_rows(invoke_cli("score", output_directory))) == 3


def test_collect_merges_tables_and_downloads_matching_posts_first(server, tmp_path):
    first_table = tmp_path / "first.csv"
    first_table.write_text(
        f"text,url,Status\nHELP we are trapped,{server.url}/help,open\nFlood here,{server.url}/flood,done"
    )
    second_table = tmp_path / "second.csv"
    second_table.write_text("text\nRiver burst its banks\nHochwasser")
    for table_path in (first_table, second_table, first_table):
        invoke_cli("posts", "collect", table_path, "-o", tmp_path / "out", "--allow-private", "--jobs", 1)

    rows = read_csv_rows(tmp_path / "out" / "posts.csv")
    assert [(row["text"][:5], row["flood_term"], row["source_Status"]) for row in rows] == [
        ("HELP ", "0", "open"),
        ("Flood", "1", "done"),
        ("River", "0", ""),
        ("Hochw", "1", ""),
    ]
    assert list(server.request_counts) == ["/flood", "/help"]


def test_collect_with_only_matching_reports_excluded_count(tmp_path):
    table_path = tmp_path / "in.csv"
    table_path.write_text("text\nRiver burst its banks\nHochwasser")
    result = invoke_cli("posts", "collect", table_path, "-o", tmp_path / "out", "--only-matching")
    assert "Excluded 1 of 2" in result.stderr


def test_collect_does_not_replace_unrelated_posts_csv(tmp_path):
    table_path = tmp_path / "in.csv"
    table_path.write_text("text\nHochwasser")
    (tmp_path / "posts.csv").write_text("text,url,Status\nFlood here,,done")
    invoke_cli("posts", "collect", table_path, "-o", tmp_path, exit_code=2)
