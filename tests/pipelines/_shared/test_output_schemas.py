import pytest

from sipcv.pipelines._shared.output_schemas import OVERLAY_COLUMNS, SCORES_SCHEMA, VERDICTS_SCHEMA


def test_build_columns_inserts_groups_in_schema_order():
    columns = SCORES_SCHEMA.build_columns(details=["time"], scores=["flood", "person"])
    assert columns == ["file", "status", "flood", "person", "group", "time", "error"]
    assert SCORES_SCHEMA.matches_columns(columns)


def test_build_columns_with_unknown_group_raises():
    with pytest.raises(TypeError, match="'concepts'"):
        SCORES_SCHEMA.build_columns(concepts=["flood"])


@pytest.mark.parametrize(
    "header",
    [
        "file,status,group,error",
        "file,status,flood,group",
        "file,status,flood,group,note,error",
        "note,file,status,flood,group,error",
    ],
)
def test_matches_columns_with_missing_or_added_column_is_false(header):
    assert not SCORES_SCHEMA.matches_columns(header.split(","))


def test_matches_columns_accepts_conflict_prefixes_after_same_named_input_columns():
    output_columns = VERDICTS_SCHEMA.build_columns(details=OVERLAY_COLUMNS)
    assert VERDICTS_SCHEMA.matches_columns([*output_columns, *(f"sipcv_sipcv_{name}" for name in output_columns)])
