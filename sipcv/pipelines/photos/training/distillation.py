"""Knowledge distillation: a fast model is trained on a deep model's soft labels for photos and their crops."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.bow.svm_model import BinarySVM, compute_logit
from sipcv.errors import OptionError
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines._shared.preprocessing import is_usable, preprocess_image
from sipcv.pipelines.photos.encoders.classical import AnyEncoder
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.photos.training.augmentation import generate_crops
from sipcv.pipelines.photos.training.config import PhotoTrainingConfig
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.pipelines.photos.training.extraction import EncodedPhotos, encode_photos, is_fisher_encoder
from sipcv.pipelines.photos.training.fitting import fit_concept, fit_encoder

_DECODE_AREA = 448 * 300  # Larger than the working size, so that a crop retains detail.
_TEMPERATURE = 4.0
_SOFT_LABEL_COST = 0.7

_VectorPair = tuple[NDArray[float32], NDArray[float32]]


@dataclass(frozen=True)
class DistillationFeatures:
    """The student's and the teacher's vectors, with one row per photo followed by one row per crop.

    ``encoded`` describes the photo rows only. ``photo_indices`` has the source photo of every row.
    """

    encoded: EncodedPhotos
    student_vectors: NDArray[float32]
    photo_indices: NDArray[np.intp]
    teacher_vectors: NDArray[float32]

    @property
    def photo_count(self) -> int:
        return len(self.encoded.photos)

    def fit_student(self, targets: NDArray[np.float64], costs: NDArray[np.floating]) -> BinarySVM:
        """Fit a least-squares linear SVM to one target and one cost per row."""
        return fit_linear_svm(self.student_vectors, targets, costs, hinge=False, invariance=self.encoded.invariance)


def extract_distillation_features(
    teacher: PhotoModel,
    encoder: AnyEncoder,
    photos: PhotoDataset,
    crop_count: int,
    config: ExecutionConfig,
    crop_borders: bool = True,
    approximate: bool = False,
) -> DistillationFeatures:
    """Encode each photo and up to ``crop_count`` crops of it, with the student's ``encoder`` and with the teacher's."""
    if not is_fisher_encoder(encoder):
        raise OptionError(f"the student must have the dense or sift preset, got {encoder.preset}")
    encoded = encode_photos(photos, encoder, config.disable_progress(), crop_borders, approximate=approximate)
    photo_count = len(encoded.photos)
    teacher_config = config.enable_caching()

    def encode_views(index: int) -> tuple[NDArray[float32], list[_VectorPair]]:
        pixels = preprocess_image(encoded.photos.files[index], _DECODE_AREA).get_pixels(crop_borders)
        teacher_vector = teacher.encoder.encode(pixels, teacher_config)
        crops = filter(is_usable, generate_crops(pixels, crop_count, config.seed))
        crop_vectors = [(encoder.encode(crop, config), teacher.encoder.encode(crop, teacher_config)) for crop in crops]
        return teacher_vector, crop_vectors

    max_row_count = photo_count * (crop_count + 1)
    student_vectors = np.empty((max_row_count, encoder.output_length), float32)
    teacher_vectors = np.empty((max_row_count, teacher.encoder.output_length), float32)
    student_vectors[:photo_count] = encoded.vectors
    encoded = replace(encoded, vectors=student_vectors[:photo_count])  # A view, so that the original array is freed.
    photo_indices = list(range(photo_count))
    for index, (teacher_vector, crop_vectors) in enumerate(iter_results(encode_views, range(photo_count), config)):
        teacher_vectors[index] = teacher_vector
        for student_crop_vector, teacher_crop_vector in crop_vectors:
            row = len(photo_indices)
            student_vectors[row] = student_crop_vector
            teacher_vectors[row] = teacher_crop_vector
            photo_indices.append(index)

    row_count = len(photo_indices)
    return DistillationFeatures(
        encoded, student_vectors[:row_count], np.array(photo_indices), teacher_vectors[:row_count]
    )


def train_with_teacher(
    teacher: PhotoModel, photos: PhotoDataset, training_config: PhotoTrainingConfig, config: ExecutionConfig
) -> PhotoModel:
    """Train on the labels, and on the teacher's scores for crops and unlabelled photos. Calibration uses the labels."""
    for name in photos.labels:
        if name not in teacher.thresholds:
            raise OptionError(f"`teacher` has no concept {name!r}; it has {', '.join(teacher.thresholds)}")
    encoder = fit_encoder(photos, training_config, replace(config, device="cpu"))
    features = extract_distillation_features(teacher, encoder, photos, training_config.crop_count, config)
    teacher_log_odds = teacher.log_odds(features.teacher_vectors)
    concepts = []
    for name, labels in features.encoded.photos.labels.items():
        teacher_margins = teacher_log_odds[name] - compute_logit(teacher.thresholds[name])
        fit_svm = partial(_fit_semi_supervised_svm, features, teacher_margins, labels)
        concepts.append(fit_concept(features.encoded, name, encoder.preset, config, fit_svm))
    return PhotoModel(encoder, tuple(concepts), trims=True)


def _fit_semi_supervised_svm(
    features: DistillationFeatures,
    teacher_margins: NDArray[np.float64],
    labels: NDArray[np.float64],
    photo_costs: NDArray[np.float64],
) -> BinarySVM:
    """Fit the student to hard and soft labels. A labelled photo with zero cost is excluded, together with its crops."""
    is_labelled = ~np.isnan(labels)
    is_included = ~is_labelled | (photo_costs > 0)
    row_costs = _SOFT_LABEL_COST * is_included[features.photo_indices]
    row_costs[np.flatnonzero(is_labelled)] = photo_costs[is_labelled]
    crop_labels = np.full(len(teacher_margins) - len(labels), np.nan)
    targets = _compute_soft_targets(teacher_margins, np.r_[labels, crop_labels])
    return features.fit_student(targets, row_costs)


def _compute_soft_targets(teacher_margins: NDArray[np.float64], labels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map the teacher's margins to the range -1 to 1, and average them with the label where there is one."""
    targets = np.tanh(teacher_margins / _TEMPERATURE)
    return np.where(np.isnan(labels), targets, (targets + 2 * labels - 1) / 2)
