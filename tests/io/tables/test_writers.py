from helpers import invoke_cli


def test_csv_has_byte_order_mark_in_file_but_not_on_standard_output(photos, tmp_path):
    invoke_cli("score", photos, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == "\ufeff" + invoke_cli("score", photos).stdout
