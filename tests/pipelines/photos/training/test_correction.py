import numpy as np
import pytest
from helpers import CHINA, FLOWER, invoke_cli, make_scene, save_image

import sipcv
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES, add_implied_labels


def predict_scores(photos, model, concept):
    return [row[concept] for row in sipcv.score(photos, model)]


def predict_labels(photos, model, concept="flood"):
    threshold = sipcv.load_model(model).thresholds[concept]
    return [score >= threshold for score in predict_scores(photos, model, concept)]


def run_correction(base_model, output, columns, annotations):
    """Correct `base_model` with `annotations`, which maps each photo to its comma-separated values of `columns`."""
    lines = [f"{path},{values}" for path, values in annotations.items()]
    table = output.with_suffix(".csv")
    table.write_text("\n".join([f"file,{columns}", *lines]))
    return invoke_cli("train", table, "--start-from", base_model, "-o", output)


@pytest.mark.parametrize("base_model", ["default", "classical"])
def test_correction_changes_only_annotated_photos_and_their_duplicates(photos, tmp_path, base_model):
    paths = sorted(photos.iterdir())[:2]
    paths += [save_image(tmp_path / "china.jpg", CHINA), save_image(tmp_path / "flower.jpg", FLOWER)]
    original_labels = predict_labels(paths, base_model)
    inverted_labels = [not label for label in original_labels[:3]]
    model_path = tmp_path / "corrected.npz"

    run_correction(base_model, model_path, "flood", dict(zip(paths[:3], inverted_labels, strict=True)))

    assert predict_labels(paths, model_path) == [*inverted_labels, original_labels[3]]
    duplicate_path = save_image(tmp_path / "duplicate.jpg", CHINA, quality=90)
    assert predict_labels(duplicate_path, model_path) == [inverted_labels[2]]
    assert predict_scores(paths, model_path, "person") == predict_scores(paths, base_model, "person")


def test_second_correction_retains_previous_annotations_unless_replaced(photos, tmp_path):
    paths = sorted(photos.iterdir())[::2]
    first_model = tmp_path / "first.npz"
    second_model = tmp_path / "second.npz"

    run_correction("default", first_model, "flood", {paths[0]: 1, paths[1]: 1})
    run_correction(first_model, second_model, "flood", {paths[1]: 0, paths[2]: 1})

    assert predict_labels(paths, second_model) == [True, False, True]


def test_correction_of_people_in_flood_propagates_only_positive_labels(photos, tmp_path):
    path = photos / "0.jpg"
    concepts = ("flood", "person", "people_in_flood")
    first_model = tmp_path / "first.npz"
    second_model = tmp_path / "second.npz"

    run_correction("default", first_model, "people_in_flood", {path: "yes"})
    assert [predict_labels(path, first_model, concept) for concept in concepts] == [[True], [True], [True]]

    run_correction(first_model, second_model, "people_in_flood", {path: "no"})
    assert [predict_labels(path, second_model, concept) for concept in concepts] == [[True], [True], [False]]


def test_correction_warns_about_unusable_annotations(labels_csv, photos, tmp_path):
    lines = ["file,flood,person"]
    for index in range(12):
        class_name = "wet" if index % 2 else "dry"
        lines.append(f"{labels_csv.parent}/{class_name}/{index}.jpg,{index % 2},{index // 2 % 2}")
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(lines))
    base_model = tmp_path / "base.npz"
    invoke_cli("train", table, "--target", "flood", "--target", "person", "-o", base_model)
    duplicate_path = save_image(tmp_path / "duplicate.png", sipcv.read_image(photos / "1.jpg"))
    annotations = {photos / "0.jpg": "NA,no,yes", photos / "1.jpg": "yes,,", duplicate_path: "no,no,"}
    annotations[photos / "2.jpg"] = "yes,,"

    result = run_correction(base_model, tmp_path / "corrected.npz", "flood,people_in_flood,boat", annotations)

    assert "column 'boat' are not used" in result.stderr
    assert '1 marks of "no"' in result.stderr
    assert f"{photos / '1.jpg'} and {duplicate_path} (flood)" in result.stderr


def test_correction_with_new_target_adds_concept_and_preserves_existing_scores(labels_csv, tmp_path):
    model_path = tmp_path / "extended.npz"

    invoke_cli("train", labels_csv, "--start-from", "default", "--target", "wet", "-o", model_path)

    test_images = [make_scene(98), make_scene(99, flooded=True), FLOWER]
    assert predict_labels(test_images[:2], model_path, "wet") == [False, True]
    assert predict_scores(test_images, model_path, "flood") == predict_scores(test_images, "default", "flood")


def test_add_implied_labels_propagates_between_rule_and_operands():
    nan = np.nan
    labels = {
        "flood": np.array([0, 1, 1, nan, nan]),
        "person": np.array([nan, 1, nan, nan, nan]),
        "people_in_flood": np.array([nan, nan, nan, 1, 0]),
    }

    actual = add_implied_labels(labels, BUILT_IN_RULES)

    expected = [[0, 1, 1, 1, nan], [nan, 1, nan, 1, nan], [0, 1, nan, 1, 0]]
    np.testing.assert_equal(list(actual.values()), expected)
