"""Distillation of a zero-shot concept from the deep model into a fast model, on the user's unlabelled photos."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.bow.folds import assign_folds, fit_in_folds
from sipcv.bow.metrics import average_precision
from sipcv.bow.svm_model import compute_sigmoid
from sipcv.errors import OptionError
from sipcv.io.files.discovery import find_files, validate_input_paths
from sipcv.io.files.file_types import is_image_file
from sipcv.io.storage.model_file import write_model
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT
from sipcv.pipelines._shared.output_checks import REVIEW_PAGE_OUTPUT, make_model_output_type, validate_output_path
from sipcv.pipelines.options import Device, ProgressCallback, RepeatedOption, to_list, validate_options
from sipcv.pipelines.photos.model.photo_model import (
    Concept,
    PhotoModel,
    PhotoModelLike,
    get_trainable_encoder,
    load_photo_model,
)
from sipcv.pipelines.photos.model.prompts import add_prompt_concepts, count_confident_matches, parse_prompts
from sipcv.pipelines.photos.review.api import write_teacher_page
from sipcv.pipelines.photos.training.correction import apply_corrections, log_corrections
from sipcv.pipelines.photos.training.dataset import PhotoDataset, concatenate_datasets, read_labels
from sipcv.pipelines.photos.training.distillation import DistillationFeatures, extract_distillation_features
from sipcv.pipelines.photos.training.fitting import compute_class_means

_MIN_PHOTO_COUNT = 20
_RECOMMENDED_CLASS_SIZE = 10
_RECOMMENDED_AP = 0.6
_TOP_K = 24
_TARGET_SCALE = 4.0  # The student's regression targets are the teacher's margins divided by this.
_MIN_TEACHER_MARGIN = -4.0  # Margins are clipped here, because the ranking of clear negatives is irrelevant.
_BASE_COST = 0.03
_POSITIVE_COST = 2.0  # The additional cost of rows whose teacher margin is above -_POSITIVE_COST_OFFSET.
_POSITIVE_COST_OFFSET = 2.0
_logger = logging.getLogger("sipcv")


class Agreement(NamedTuple):
    """The agreement of the student with the teacher on one concept.

    ``teacher_yes`` and ``flagged`` count the positive decisions of the teacher and of the student. ``ap`` is the
    student's out-of-fold average precision on the teacher's decisions, and ``shared_top`` is the size of the
    intersection of their 24 highest-scoring photos.
    """

    concept: str
    teacher_yes: int
    flagged: int
    ap: float
    shared_top: int


class Taught(NamedTuple):
    """The result of `teach`.

    Attributes
    ----------
    model : PhotoModel
        The fast model, with the new concepts first.
    agreement : list of Agreement
        For each ``concept``: the positive counts of the teacher (``teacher_yes``) and the student (``flagged``), the
        student's out-of-fold ``ap`` against the teacher, and the overlap of their top 24 photos (``shared_top``).
    photos : int
        The number of photos on which the agreement was measured.
    """

    model: PhotoModel
    agreement: list[Agreement]
    photos: int


@validate_options
def teach(
    paths: FilePath | Iterable[FilePath],
    prompt: RepeatedOption,
    output: FilePath | None = None,
    *,
    sample: int = 1000,
    crops: int = 1,
    start_from: PhotoModelLike = "default",
    marks: TableSource | None = None,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Taught:
    """Add concepts to a fast model by distilling the deep model's zero-shot scores on unlabelled photos.

    Parameters
    ----------
    paths : path or iterable of path
        Photos, and directories to search.
    prompt : str or list of str
        The new concepts, each as "name=a description".
    output : path, optional
        The model file to write (.npz). A review page of the teacher's highest-scoring photos is also written, with
        the suffix ``.teacher.html``.
    sample : int, default=1000
        The number of photos to sample, from 20 to 20,000.
    crops : int, default=1
        The number of random crops per photo for the teacher to label, from 0 to 10.
    start_from : str, PhotoModel or path, default="default"
        The model to extend, which must have the "dense" or "sift" preset.
    marks : path or list of dict, optional
        Annotations from the teacher's review page, which correct the teacher and then the fast model.
    device : {"cpu", "cuda"}, default="cpu"
        The device for the deep model.
    seed : int, default=0
        The random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores. The result does not depend on it.
    progress : callable, optional
        Called as ``progress(completed, total)`` with the number of photos.

    Returns
    -------
    Taught
        The new model, and its agreement with the teacher.

    Raises
    ------
    OptionError
        If an argument is invalid, or ``start_from`` has an unsupported preset.
    ValueError
        If there are fewer than 20 distinct photos, or ``marks`` is malformed.
    OSError
        If an input cannot be read, or an output cannot be written.
    MissingExtra
        If the deep extra is not installed.
    """
    prompts = to_list(prompt)
    descriptions = parse_prompts(prompts)
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress)
    if not descriptions:
        raise OptionError("at least one `prompt` is required")
    output = validate_output_path(output, make_model_output_type("photos"), overwrite)
    base_model = load_photo_model(start_from)
    encoder = get_trainable_encoder(base_model, "start_from")
    page_path = validate_output_path(output and output.with_suffix(".teacher.html"), REVIEW_PAGE_OUTPUT, overwrite)

    photos = _sample_photos(validate_input_paths(paths), list(descriptions), marks, sample, seed)
    teacher = add_prompt_concepts(load_photo_model("deep"), prompts, device)
    features = extract_distillation_features(
        teacher, encoder, photos, crops, config, base_model.trims, base_model.approximates_jpeg
    )
    encoded = features.encoded
    photo_count = features.photo_count
    distinct_count = len(set(encoded.groups))
    if distinct_count < _MIN_PHOTO_COUNT:
        raise ValueError(f"`paths` must contain at least {_MIN_PHOTO_COUNT} distinct photos, got {distinct_count}")

    positive_counts = count_confident_matches(teacher, descriptions, features.teacher_vectors[:photo_count], device)
    teacher_scores = {}
    concepts = []
    agreements = []
    for name in descriptions:
        teacher_margins = _compute_teacher_margins(teacher, name, positive_counts[name], features)
        teacher_scores[name] = compute_sigmoid(teacher_margins[:photo_count])
        concept, agreement = _fit_student_concept(name, teacher_margins, features, config)
        _warn_about_agreement(agreement, photo_count)
        concepts.append(concept)
        agreements.append(agreement)

    model = apply_corrections(base_model.with_first(concepts), encoded.vectors, encoded.photos.labels)
    log_corrections(model, encoded.vectors, encoded.photos.labels)
    if output and page_path:
        write_model(model, output)
        write_teacher_page(encoded.photos.files, teacher_scores, encoded.groups, page_path, config.disable_progress())
    return Taught(model, agreements, photo_count)


def _sample_photos(
    paths: Sequence[Path], concept_names: list[str], annotations: TableSource | None, sample_size: int, seed: int
) -> PhotoDataset:
    """Return a random sample of unlabelled photos, followed by all annotated photos."""
    entries = find_files(paths)
    sampled_paths: list[str] = []
    for index in np.random.default_rng(seed).permutation(len(entries)):
        entry = entries[index]
        if len(sampled_paths) < sample_size and not entry.error and is_image_file(entry.path):
            sampled_paths.append(entry.path)
    if len(sampled_paths) < _MIN_PHOTO_COUNT:
        raise ValueError(f"`paths` must contain at least {_MIN_PHOTO_COUNT} photos, got {len(sampled_paths)}")

    files = np.array(sorted(sampled_paths), object)
    empty_strings = np.full(len(files), "", object)
    labels = {name: np.full(len(files), np.nan) for name in concept_names}
    photos = PhotoDataset(files=files, origins=files, groups=empty_strings, events=empty_strings, labels=labels)
    if annotations is None:
        return photos
    annotated_photos = read_labels(annotations, concept_names, split="all", default_split="all")
    annotated_paths = {Path(file).resolve() for file in annotated_photos.files}
    is_unannotated = np.array([Path(file).resolve() not in annotated_paths for file in files])
    return concatenate_datasets([photos.select_rows(is_unannotated), annotated_photos])


def _compute_teacher_margins(
    teacher: PhotoModel, name: str, positive_count: int, features: DistillationFeatures
) -> NDArray[np.float64]:
    """Return the teacher's log-odds for all rows, shifted to a threshold of 0 and corrected by any annotations."""
    concept = next(concept for concept in teacher.concepts if concept.name == name)
    photo_vectors = features.teacher_vectors[: features.photo_count]
    labels = features.encoded.photos.labels[name]
    log_odds = concept.compute_log_odds(photo_vectors)
    threshold = _find_top_k_threshold(log_odds, positive_count)

    is_labelled = ~np.isnan(labels)
    if is_labelled.any():
        # Move to the nearest threshold that minimises the errors on the annotations.
        labelled_log_odds = log_odds[is_labelled]
        candidates = np.r_[threshold, labelled_log_odds - 1e-3, labelled_log_odds + 1e-3]
        error_counts = ((labelled_log_odds >= candidates[:, None]) != labels[is_labelled]).sum(axis=1)
        order = np.lexsort([np.abs(candidates - threshold), error_counts])
        threshold = candidates[order[0]]

    svm = replace(concept.svm, intercept=concept.svm.intercept - threshold)
    class_means = compute_class_means(photo_vectors, log_odds >= threshold)
    shifted_teacher = PhotoModel(teacher.encoder, (Concept(name, svm, 0.5, class_means),))
    corrected_teacher = apply_corrections(shifted_teacher, photo_vectors, {name: labels})
    return corrected_teacher.log_odds(features.teacher_vectors)[name]


def _fit_student_concept(
    name: str, teacher_margins: NDArray[np.float64], features: DistillationFeatures, config: ExecutionConfig
) -> tuple[Concept, Agreement]:
    """Regress on the teacher's margins, and set the threshold so that the student has the teacher's positive rate."""
    vectors = features.encoded.vectors
    teacher_photo_margins = teacher_margins[: features.photo_count]
    teacher_decisions = teacher_photo_margins >= 0
    positive_count = int(teacher_decisions.sum())
    costs = _BASE_COST + _POSITIVE_COST * compute_sigmoid(teacher_margins + _POSITIVE_COST_OFFSET)
    targets = np.maximum(teacher_margins, _MIN_TEACHER_MARGIN) / _TARGET_SCALE
    svm, out_of_fold_margins = fit_in_folds(
        lambda train_mask: features.fit_student(targets, costs * train_mask[features.photo_indices]),
        lambda fold_svm, held_out_mask: fold_svm.decision_function(vectors[held_out_mask]),
        assign_folds(teacher_decisions, features.encoded.groups, DEFAULT_FOLD_COUNT, config.seed),
        config.jobs,
    )

    # The model will score both training photos and new photos, so the threshold is the mean of the two estimates.
    train_margins = svm.decision_function(vectors)
    thresholds = [_find_top_k_threshold(margins, positive_count) for margins in (train_margins, out_of_fold_margins)]
    threshold = float(np.mean(thresholds)) if positive_count else max(*thresholds, 0)
    svm = replace(svm, slope=_TARGET_SCALE, intercept=-_TARGET_SCALE * threshold)

    teacher_top = set(np.argsort(-teacher_photo_margins)[:_TOP_K])
    student_top = set(np.argsort(-out_of_fold_margins)[:_TOP_K])
    agreement = Agreement(
        concept=name,
        teacher_yes=positive_count,
        flagged=int((train_margins >= threshold).sum()),
        ap=average_precision(teacher_decisions, out_of_fold_margins),
        shared_top=len(teacher_top & student_top),
    )
    return Concept(name, svm, 0.5, compute_class_means(vectors, teacher_decisions)), agreement


def _find_top_k_threshold(values: NDArray[np.float64], k: int) -> float:
    """Return the midpoint between the ``k`` highest values and the rest."""
    descending = np.sort(values)[::-1]
    padded = np.r_[descending[0] + 0.5, descending, descending[-1] - 0.5]
    return float(padded[k : k + 2].mean())


def _warn_about_agreement(agreement: Agreement, photo_count: int) -> None:
    name = agreement.concept
    positive_count = agreement.teacher_yes
    if min(positive_count, photo_count - positive_count) < _RECOMMENDED_CLASS_SIZE:
        _logger.warning(
            f"The teacher detects {name} in {positive_count} of {photo_count} photos, which is too imbalanced for "
            "reliable training. Use the scores only for ranking; or mark the teacher's photos, add photos, or change "
            "the description."
        )
    if agreement.ap < _RECOMMENDED_AP:
        _logger.warning(
            f"For {name}, the fast model has an AP of only {agreement.ap:.2f} against the teacher. "
            "To rescore the top photos with the teacher, score with `rerank` and the same `prompt`."
        )
