"""The distillation dataset: photos and satellite tiles, with their labels and the teacher's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from recipes.calibration import CONCEPTS, FLOOD_PREVALENCE
from recipes.person_labels import add_person_labels
from recipes.teacher_features import compute_teacher_features
from sipcv._compute.image_conversion import resize_to_area
from sipcv._compute.threads import map_in_threads
from sipcv.bow.svm_model import compute_logit, compute_sigmoid
from sipcv.io.media.image import read_image
from sipcv.io.tables.table import read_table
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import ColumnarDataset, merge_groups
from sipcv.pipelines._shared.path_resolution import resolve_table_paths
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.photos.training.dataset import PhotoDataset, read_labels
from sipcv.pipelines.photos.training.extraction import map_photos
from sipcv.retrieval.duplicates import compute_fingerprint, group_duplicates

HELD_OUT_EVENTS = ("instagram", "srilanka_floods", "crisis_rest", "flood_depth", "coco", "cair_normal", "roads_web")
"""The events for hyperparameter selection and calibration. Only the last training stage includes them."""
TOKEN_LENGTH = 64

_WATERSCAPE_EVENT = "atlantis"
_WATERSCAPE_HOLD_OUT_STEP = 16  # Every 16th group is held out, so that the gate and thresholds see ordinary water.
_SATELLITE_TILE_COUNT = 300
_MAX_IMAGE_AREA = 360 * 240
_TOKEN_PCA_PHOTO_COUNT = 400
_EASY_SAMPLING_WEIGHT = 0.4
_HARD_LOG_ODDS = -5.0
_EVENT_SIZE_EXPONENT = -0.25


@dataclass(frozen=True)
class TeacherSamples(ColumnarDataset):
    """Downsampled images, with SigLIP's embeddings and the principal components of its patch tokens."""

    images: list[NDArray[np.uint8]]
    embeddings: NDArray[float32]
    tokens: NDArray[np.float16]


@dataclass(frozen=True)
class DistillationDataset(ColumnarDataset):
    """One row per image. ``labels`` and the teacher's ``log_odds`` have a column per concept."""

    images: list[NDArray[np.uint8]]
    labels: NDArray[np.float64]
    is_held_out: NDArray[np.bool_]
    sampling_weights: NDArray[np.float64]
    embeddings: NDArray[float32]
    tokens: NDArray[np.float16]
    log_odds: NDArray[np.float64]

    def project_embeddings(self, component_count: int) -> NDArray[float32]:
        """Return the embeddings' leading principal components, scaled to a mean squared norm of 1."""
        centred = self.embeddings - self.embeddings.mean(axis=0)
        return centred @ _fit_projection(centred, component_count)

    def sample_rows(self, rows: NDArray[np.intp], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draw ``count`` of ``rows`` in proportion to their weights, by systematic sampling, in random order."""
        cumulative_weights = np.cumsum(self.sampling_weights[rows])
        positions = (np.arange(count) + rng.random()) * cumulative_weights[-1] / count
        return rng.permutation(rows[np.searchsorted(cumulative_weights, positions)])


def read_training_photos(data_directory: Path, extra_directory: Path) -> PhotoDataset:
    """Return the readable photos of the train split, with labels for all of `CONCEPTS` and duplicates grouped."""
    extra_tables = [extra_directory / "photos.csv", extra_directory / "waterscapes.csv"]
    tables = [data_directory / "photos" / "labels.csv", *extra_tables]
    photos = read_labels(tables, CONCEPTS[:2], "train", "train", unlabelled=True)
    results = map_photos(lambda _, pixels: compute_fingerprint(pixels), photos, _MAX_IMAGE_AREA, ExecutionConfig())
    fingerprints = dict(results)
    photos = photos.select_rows(list(fingerprints))
    groups = merge_groups(photos.groups, group_duplicates(list(fingerprints.values())))
    photos = add_person_labels(replace(photos, groups=groups.astype(object)))
    photos.labels["people_in_flood"] = np.where(photos.labels["flood"] == 1, photos.labels["person"], np.nan)
    return photos


def compute_teacher_samples(photos: PhotoDataset, data_directory: Path) -> TeacherSamples:
    """Run SigLIP on the photos and on satellite tiles. The rows are in that order."""
    originals = [
        pixels for _, pixels in map_photos(lambda _, pixels: pixels, photos, _MAX_IMAGE_AREA, ExecutionConfig())
    ]
    tiles, _ = read_satellite_tiles(data_directory / "satellite" / "train.csv", _SATELLITE_TILE_COUNT)
    originals += tiles
    mean_tokens, projection = _fit_token_projection(originals[:: max(len(originals) // _TOKEN_PCA_PHOTO_COUNT, 1)])

    def compute_sample(pixels: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[float32], NDArray[float32]]:
        embedding, tokens = compute_teacher_features(pixels)
        image = resize_to_area(pixels, min(_MAX_IMAGE_AREA, pixels.shape[0] * pixels.shape[1]))
        return image, embedding, (tokens - mean_tokens) @ projection

    images, embeddings, tokens = zip(*map_in_threads(compute_sample, originals, None), strict=True)
    return TeacherSamples(list(images), np.array(embeddings), np.array(tokens, np.float16))


def build_distillation_dataset(
    photos: PhotoDataset, samples: TeacherSamples, teacher: PhotoModel, data_directory: Path
) -> DistillationDataset:
    """Join the labels of the photos and tiles with the teacher's outputs."""
    _, dry_flags = read_satellite_tiles(data_directory / "satellite" / "train.csv", _SATELLITE_TILE_COUNT)
    tile_labels = [[0 if is_dry else np.nan, 0, 0] for is_dry in dry_flags]
    photo_labels = np.column_stack([photos.labels[name] for name in CONCEPTS])
    labels = np.vstack([photo_labels, tile_labels])

    log_odds = np.column_stack([concept.svm.predict_log_odds(samples.embeddings) for concept in teacher.concepts])
    log_odds[:, 0] += compute_logit(float(np.nanmean(photos.labels["flood"]))) - compute_logit(FLOOD_PREVALENCE)
    events = np.r_[photos.events, ["satellite"] * len(dry_flags)]
    return DistillationDataset(
        images=samples.images,
        labels=labels,
        is_held_out=np.r_[select_held_out_photos(photos), np.zeros(len(dry_flags), bool)],
        sampling_weights=_compute_sampling_weights(log_odds[:, 0], events),
        embeddings=samples.embeddings,
        tokens=samples.tokens,
        log_odds=log_odds,
    )


def read_satellite_tiles(table_path: Path, tile_count: int) -> tuple[list[NDArray[np.uint8]], list[bool | None]]:
    """Return a square tile of each image, and whether the entire image is dry. A flooded image's tile may be dry."""
    table = read_table(table_path, "file")
    images = [read_image(str(file)) for file in resolve_table_paths(table)[:tile_count]]
    tiles = [np.ascontiguousarray(image[:, : len(image)]) for image in images]
    return tiles, table.parse_booleans("passable")[:tile_count]


def select_held_out_photos(photos: PhotoDataset) -> NDArray[np.bool_]:
    """Return the mask of `HELD_OUT_EVENTS`, a sample of the waterscapes, and the duplicates of both."""
    groups = photos.groups.astype(int)
    is_held_out_waterscape = (photos.events == _WATERSCAPE_EVENT) & (groups % _WATERSCAPE_HOLD_OUT_STEP == 0)
    return np.isin(groups, groups[np.isin(photos.events, HELD_OUT_EVENTS) | is_held_out_waterscape])


def _compute_sampling_weights(flood_log_odds: NDArray[np.float64], events: NDArray[np.object_]) -> NDArray[np.float64]:
    """Favour the images that resemble floods, which decide the ranking, and those of small events."""
    _, event_indices, event_sizes = np.unique(events, return_inverse=True, return_counts=True)
    difficulties = _EASY_SAMPLING_WEIGHT + compute_sigmoid(flood_log_odds - _HARD_LOG_ODDS)
    return difficulties * event_sizes[event_indices] ** _EVENT_SIZE_EXPONENT


def _fit_token_projection(images: Sequence[NDArray[np.uint8]]) -> tuple[NDArray[float32], NDArray[float32]]:
    """Return the mean token of each position, which a crop cannot predict, and a projection of the remainder."""
    tokens = np.array([features.tokens for features in map_in_threads(compute_teacher_features, images, None)], float32)
    mean_tokens = tokens.mean(axis=0)
    centred = (tokens - mean_tokens).reshape(-1, tokens.shape[-1])
    return mean_tokens, _fit_projection(centred, TOKEN_LENGTH)


def _fit_projection(centred: NDArray[float32], component_count: int) -> NDArray[float32]:
    """Return the leading principal axes, scaled so that the projected rows have a mean squared norm of 1."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return axes[:, -component_count:] / np.sqrt(variances[-component_count:].sum())
