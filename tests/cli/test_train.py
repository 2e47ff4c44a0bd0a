import json

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, save_image
from sklearn.metrics import average_precision_score

import sipcv


def run_evaluate(output_directory, *arguments):
    """Run the evaluate command, check that it prints the first AP, and return the metrics that it writes."""
    output = output_directory / "metrics.json"
    result = invoke_cli("evaluate", *arguments, "-o", output)
    concept_metrics = json.loads(output.read_text())
    assert f"{concept_metrics[0]['overall']['ap']:.3f}" in result.stdout
    return concept_metrics


@pytest.mark.parametrize("preset", ["dense", "paper", "surf", "sift"])
def test_train_with_each_preset_fits_only_the_train_split(labels_csv, tmp_path, preset):
    model_path = tmp_path / "model.npz"
    result = invoke_cli("train", labels_csv, "--target", "Wet", "--preset", preset, "-o", model_path)
    assert "20 yes and 20 no" in result.stderr
    assert "whole events" in result.stderr

    (metrics,) = run_evaluate(tmp_path, labels_csv, "--model", model_path)
    assert metrics["overall"]["count"] == 20
    assert metrics["overall"]["chance"] == 0.5
    assert len(metrics["events"]) == 4
    assert metrics["overall"]["ap"] > 0.9
    assert metrics["overall"]["f1"] > 0.9

    flooded_heat, _ = sipcv.heat_map(make_scene(99, flooded=True), model=model_path)
    dry_heat, _ = sipcv.heat_map(make_scene(99), model=model_path)
    difference = flooded_heat - dry_heat
    middle_row = len(difference) // 2
    assert difference[middle_row:].sum() > difference[:middle_row].sum()


def test_train_on_class_directories_depends_on_seed_but_not_on_jobs(labels_csv, tmp_path):
    model_bytes = {}
    for name, options in {"serial": ["-j", 1], "parallel": ["-j", 3], "reseeded": ["--seed", 1]}.items():
        model_path = tmp_path / f"{name}.npz"
        invoke_cli("train", labels_csv.parent, "--target", "wet", "--target", "dry", "-o", model_path, *options)
        model_bytes[name] = model_path.read_bytes()
    assert model_bytes["serial"] == model_bytes["parallel"] != model_bytes["reseeded"]

    (row,) = sipcv.score(make_scene(99, flooded=True), tmp_path / "serial.npz")
    assert row["wet"] > 0.8
    assert row["dry"] < 0.2


def test_train_with_only_negative_annotations_preserves_other_positives(labels_csv, tmp_path):
    def compute_positive_rate(paths, model_path):
        threshold = sipcv.load_model(model_path).thresholds["wet"]
        return np.mean([row["wet"] >= threshold for row in sipcv.score(paths, model_path)])

    base_model = tmp_path / "base.npz"
    invoke_cli("train", labels_csv, "--target", "wet", "-o", base_model)
    annotated_paths = [
        save_image(tmp_path / f"{index}.jpg", make_scene(200 + index, flooded=True)[:, ::-1] // 2) for index in range(6)
    ]
    annotations = tmp_path / "marks.csv"
    annotations.write_text("file,wet\n" + "\n".join(f"{path.name},no" for path in annotated_paths))

    corrected_model = tmp_path / "corrected.npz"
    invoke_cli("train", annotations, "--start-from", base_model, "-o", corrected_model)

    assert compute_positive_rate(annotated_paths, base_model) > 0.5
    assert compute_positive_rate(annotated_paths, corrected_model) < 0.5
    assert compute_positive_rate(labels_csv.parent / "wet", corrected_model) > 0.9


@pytest.mark.parametrize(
    ("table_text", "expected_message"),
    [
        ("file,wet\n0.jpg,1\nmissing.jpg,0", "no such file: row 3 'missing.jpg'"),
        ("file,wet\n0.jpg,1\n1.jpg,damp", "row 3 'damp'"),
        ("file,wet\n0.jpg,1\n1.jpg,1", "2 yes and 0 no"),
        ("file,wet,split\n0.jpg,1,dev", "no rows in split 'train'"),
    ],
)
def test_train_with_invalid_labels_reports_error_and_writes_nothing(photos, table_text, expected_message):
    table = photos / "labels.csv"
    table.write_text(table_text)
    model_path = photos / "model.npz"

    result = invoke_cli("train", table, "--target", "wet", "-o", model_path, exit_code=1)

    assert expected_message in result.stderr
    assert not model_path.exists()


def test_evaluate_skips_unreadable_photo_and_matches_scikit_learn(photos, tmp_path):
    (photos / "unreadable.jpg").touch()
    labels = [1, 0, 0, 1, 1, 0]
    lines = [f"{index}.jpg,{label},1\n" for index, label in enumerate(labels)]
    table = photos / "labels.csv"
    table.write_text("file,flood,person\nunreadable.jpg,0,0\n" + "".join(lines))
    plot_path = tmp_path / "curve.png"

    flood_metrics, person_metrics, derived_metrics = run_evaluate(tmp_path, table, "--plot", plot_path)

    rows = sipcv.score(photos)[:6]
    for metrics in (flood_metrics, derived_metrics):
        scores = [row[metrics["concept"]] for row in rows]
        assert metrics["overall"]["ap"] == pytest.approx(average_precision_score(labels, scores))
    assert person_metrics["overall"]["ap"] is None
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_cross_validation_on_duplicates_with_random_labels_is_near_chance(tmp_path):
    """The labels would leak if a duplicate were in a different fold from its original."""
    lines = ["file,noise"]
    for index, label in enumerate(np.random.default_rng(0).integers(0, 2, 40)):
        for quality in (70, 90):
            path = save_image(tmp_path / f"{index}-{quality}.jpg", make_scene(index), quality=quality)
            lines.append(f"{path},{label}")
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(lines))

    metrics = run_evaluate(tmp_path, table, "--folds", 5, "--target", "noise")[0]["overall"]

    assert metrics["ap"] < metrics["chance"] + 0.25


def test_evaluate_with_prevalence_weights_the_rows_of_all_tables(photos, tmp_path):
    labels = np.array([1, 0, 0, 1, 1, 0])
    boolean_table = photos / "booleans.csv"
    boolean_table.write_text("file,flood\n" + "".join(f"{index}.jpg,{labels[index]}\n" for index in range(3)))
    class_table = photos / "classes.csv"
    class_table.write_text("file;class\n3.jpg;flood\n4.jpg;Flood\n5.jpg;other\nmissing.jpg;NA")

    metrics = run_evaluate(tmp_path, boolean_table, class_table, "--prevalence", 0.03)[0]["overall"]

    scores = [row["flood"] for row in sipcv.score(photos)[:6]]
    weights = np.where(labels, 0.03, 0.97)
    assert metrics["count"] == 6
    assert metrics["chance"] == 0.03
    assert metrics["ap"] == pytest.approx(average_precision_score(labels, scores, sample_weight=weights))
    assert "0.03" in invoke_cli("evaluate", boolean_table, "--prevalence", 3, exit_code=2).stderr
