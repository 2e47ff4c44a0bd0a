"""Concept files, which derive concepts from others."""

import pytest
from helpers import CHINA, make_scene

import sipcv
from sipcv.pipelines.photos.model.ontology import add_derived_probabilities, load_rules


def test_concept_file_overrides_built_in_rule(tmp_path):
    path = tmp_path / "concepts.toml"
    path.write_text('[people_in_flood]\nall_of = ["flood", "person"]')
    (row,) = sipcv.score(make_scene(1, flooded=True), concepts=path)
    assert row["people_in_flood"] == pytest.approx(row["flood"] * row["person"], abs=2e-6)


def test_load_rules_resolves_forward_references(tmp_path):
    path = tmp_path / "concepts.toml"
    path.write_text('["Urgent Case"]\nall_of = ["water", "Person"]\n[water]\nany-of = ["flood", "boat"]')
    rules = load_rules(path, ["flood", "person", "boat"])
    probabilities = add_derived_probabilities({"flood": 0.5, "person": 0.8, "boat": 0.2}, rules)
    actual = [probabilities[name] for name in ("people_in_flood", "water", "urgent_case")]
    assert actual == pytest.approx([0.4, 0.6, 0.48])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('[a]\nall_of = ["b"]\n[b]\nany_of = ["a"]', "built from each other"),
        ('[a]\nall_of = ["boat"]', "unknown concept 'boat'"),
        ('[flood]\nall_of = ["person"]', "different names"),
        ('[status]\nall_of = ["person"]', "cannot name"),
        ("[a]\nall_of = []", "needs one line"),
        ("a = 1", "needs one line"),
        ("[a", "concepts.toml"),
        ("a = " + "[" * 5000, "concepts.toml"),
    ],
    ids=lambda value: value[:20],
)
def test_score_with_invalid_concept_file_raises(tmp_path, text, expected_message):
    path = tmp_path / "concepts.toml"
    path.write_text(text)
    with pytest.raises(ValueError, match=expected_message):
        sipcv.score(CHINA, concepts=path)
