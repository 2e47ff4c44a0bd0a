import pytest

from sipcv import OptionError
from sipcv.pipelines.photos.model.class_columns import name_class_columns


@pytest.mark.parametrize(
    ("classes", "concept", "expected_columns", "expected_has_positive_class"),
    [
        ([0, 1], None, [(1, "positive")], True),
        ([-1.0, 1.0], "Flood", [(1, "flood")], True),
        ([False, True], "flood", [(1, "flood")], True),
        (["Yes", "no"], "flood", [(0, "flood")], True),
        (["no", "yes"], "no", [(0, "no")], True),
        ([0, 1], {0: "blocked"}, [(0, "blocked")], True),
        ([0, 1], {0: "dry", 1: "flood"}, [(0, "dry"), (1, "flood")], False),
        ([1, 2], None, [(0, "class_1"), (1, "class_2")], False),
        (["flood", "no flood"], None, [(0, "flood"), (1, "no_flood")], False),
        (["Flood", "dry"], "Flood", [(0, "flood")], True),
        ([-1, 0, 1], None, [(0, "class_minus_1"), (1, "class_0"), (2, "class_1")], False),
        (["event", "fire/smoke", "água"], "água", [(2, "água"), (0, "class_event"), (1, "fire_smoke")], True),
    ],
)
def test_name_class_columns_returns_names_in_order(classes, concept, expected_columns, expected_has_positive_class):
    names, has_positive_class = name_class_columns(classes, concept)
    assert (list(names.items()), has_positive_class) == (expected_columns, expected_has_positive_class)


@pytest.mark.parametrize(
    ("classes", "concept", "expected_message"),
    [
        (["dry", "wet"], "flood", "must be one of the classes"),
        ([1, 2], "flood", "must be one of the classes"),
        ([0, 1], {2: "flood"}, "has the label 2"),
        ([0, 1], 1, "must be a name or a dict"),
        (["Wet", "wet"], None, "distinct column names"),
        (["WET", "Wet", "dry"], "wet", "distinct column names"),
        (["WET", "Wet"], "Wet", "distinct column names"),
    ],
)
def test_name_class_columns_with_ambiguous_names_raises(classes, concept, expected_message):
    with pytest.raises(OptionError, match=expected_message):
        name_class_columns(classes, concept)
