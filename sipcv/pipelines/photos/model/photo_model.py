"""The photo model: one encoder, and an SVM and a threshold for each concept."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike, to_uint8
from sipcv._schema import register_schema
from sipcv._types import FilePath
from sipcv.bow.svm_model import BinarySVM, to_probabilities
from sipcv.errors import OptionError
from sipcv.networks._native.mobilenet import compute_embeddings
from sipcv.pipelines._shared.model_loading import resolve_model
from sipcv.pipelines._shared.preprocessing import PreprocessedImage, preprocess_image
from sipcv.pipelines.photos.encoders.classical import AnyEncoder, ClassicalEncoder, JointEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.encoders.pipeline import PipelineEncoder
from sipcv.pipelines.photos.model.ontology import Rules, load_rules, validate_concept_names

SKETCH_LENGTH = 1021  # A prime, so that periodic structure in a vector does not alias when it is folded.


@register_schema(
    "Concept", svm="machine", class_means="anchors", correction="marks", prerequisite="given", first_stage="quick"
)
@dataclass(frozen=True, eq=False)
class Concept:
    """The binary classifier behind one score column.

    Attributes
    ----------
    name : str
        The column name.
    svm : BinarySVM
        The calibrated classifier of encoder vectors.
    threshold : float
        The minimum probability of a positive decision.
    class_means : ndarray of shape (2, n_features) or None
        The mean vectors of the negative and of the positive training photos.
    correction : BinarySVM or None
        An RBF expansion on sketches, which is added to the log-odds of photos that resemble user-annotated ones.
    prerequisite : str
        The name of a concept that this one implies, or "". ``svm`` then models the conditional probability.
    first_stage : Concept or None
        The classifier, on the first-stage vector alone, for photos that do not pass the model's gate.
    uncertainty_margin : float
        A photo also passes the gate if the absolute log-odds of ``first_stage.svm`` are less than this.
    """

    name: str
    svm: BinarySVM
    threshold: float
    class_means: NDArray[float32] | None = None
    correction: BinarySVM | None = None
    prerequisite: str = ""
    first_stage: "Concept | None" = None
    uncertainty_margin: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"`threshold` must be from 0 to 1, got {self.threshold}")
        if not self.uncertainty_margin >= 0:
            raise ValueError(f"`uncertainty_margin` must be non-negative, got {self.uncertainty_margin}")
        if self.uncertainty_margin and not self.first_stage:
            raise ValueError(f"`uncertainty_margin` requires a `first_stage`, and {self.name!r} has none")
        expected_shape = (2, self.svm.feature_count)
        if self.class_means is not None and self.class_means.shape != expected_shape:
            raise ValueError(f"`class_means` must have shape {expected_shape}, got {self.class_means.shape}")
        if self.correction and self.correction.feature_count != SKETCH_LENGTH:
            raise ValueError(f"`correction` must have {SKETCH_LENGTH} features, got {self.correction.feature_count}")

    def compute_log_odds(
        self, vectors: NDArray[float32], prerequisite_log_odds: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """Return the log-odds of each vector, including the correction."""
        log_odds = self.svm.predict_log_odds(vectors)
        if prerequisite_log_odds is not None:
            # The log-odds of the product of the two probabilities.
            normaliser = np.logaddexp(0, np.logaddexp(log_odds, prerequisite_log_odds))
            log_odds = log_odds + prerequisite_log_odds - normaliser
        if self.correction:
            log_odds = log_odds + self.correction.decision_function(self.compute_sketches(vectors))
        return log_odds

    def select_stage(self, passes_gate: bool) -> "Concept":
        """Return the classifier for a photo that does or does not pass the gate."""
        return self if passes_gate or self.first_stage is None else self.first_stage

    def compute_sketches(self, vectors: NDArray[float32]) -> NDArray[float32]:
        """Return centred unit vectors of length ``SKETCH_LENGTH``, whose distances measure photo similarity."""
        centred = _fold_vectors(vectors) - self._sketch_mean
        return centred / np.sqrt(np.square(centred).sum(axis=1, keepdims=True) + float32(1e-12))

    @cached_property
    def _sketch_mean(self) -> NDArray[float32]:
        if self.class_means is None:
            return np.zeros(SKETCH_LENGTH, float32)
        return _fold_vectors(self.class_means).mean(axis=0)


@register_schema("PhotoModel")
@dataclass(frozen=True, eq=False, repr=False)
class PhotoModel:
    """A multi-label photo classifier: one encoder, and a calibrated SVM for each concept.

    Attributes
    ----------
    encoder : ClassicalEncoder, JointEncoder, DeepEncoder or PipelineEncoder
        Converts a photo to one vector.
    concepts : tuple of Concept
        The classifiers, in column order.
    trims : bool
        Whether borders, such as letterbox bars or the rest of a screenshot, are cropped before encoding.
    gate : BinarySVM or None
        The classifier of a cascade's first-stage vector: the classical vector, and the embedding of any coarse network.
        The full network runs if its margin is at least 0, or if a concept is within its ``uncertainty_margin``.
    approximates_jpeg : bool
        Whether a progressive JPEG is decoded without the scans that add little at the encoder's size. This is faster,
        and needs a model that was trained on such pixels.
    has_exclusive_concepts : bool
        Whether the concepts are the classes of one classifier. Their probabilities are then normalised to sum to 1.
    requires_sort : bool
        Whether no concept is known to be the positive class, so that selecting the best photos requires ``sort``.
    thresholds : dict of str to float
        The decision threshold of each concept.
    first_encoder : ClassicalEncoder, DeepEncoder or PipelineEncoder
        ``encoder`` without its MobileNets. It computes the ``first_vector`` of `probabilities`.
    """

    encoder: AnyEncoder | PipelineEncoder
    concepts: tuple[Concept, ...]
    trims: bool = False
    gate: BinarySVM | None = None
    approximates_jpeg: bool = False
    has_exclusive_concepts: bool = False
    requires_sort: bool = False

    def __post_init__(self) -> None:
        validate_concept_names([concept.name for concept in self.concepts])
        if not self.concepts:
            raise ValueError("`concepts` must not be empty")
        if self.has_exclusive_concepts and len(self.concepts) < 2:
            raise ValueError("`has_exclusive_concepts` requires at least 2 concepts, got 1")
        _validate_feature_counts("`concepts`", [concept.svm for concept in self.concepts], self.encoder.output_length)

        unconditional_names = {concept.name for concept in self.concepts if not concept.prerequisite}
        for concept in self.concepts:
            if concept.prerequisite and concept.prerequisite not in unconditional_names:
                raise ValueError(f"`prerequisite` must name an unconditional concept, got {concept.prerequisite!r}")

        first_stage_svms = [concept.first_stage.svm for concept in self.concepts if concept.first_stage]
        if first_stage_svms and not self.gate:
            raise ValueError("a concept with a `first_stage` requires a `gate`")
        if self.gate:
            if not isinstance(self.encoder, JointEncoder):
                raise ValueError(f"`gate` requires a JointEncoder, got {type(self.encoder).__name__}")
            svms = [self.gate, *first_stage_svms]
            _validate_feature_counts("`gate` and `first_stage`", svms, self.encoder.first_stage_length)

    @property
    def thresholds(self) -> dict[str, float]:
        return {concept.name: concept.threshold for concept in self.concepts}

    @property
    def first_encoder(self) -> ClassicalEncoder | DeepEncoder | PipelineEncoder:
        return self.encoder.classical if isinstance(self.encoder, JointEncoder) else self.encoder

    @cached_property
    def concepts_in_dependency_order(self) -> list[Concept]:
        return sorted(self.concepts, key=lambda concept: bool(concept.prerequisite))

    def with_first(self, concepts: list[Concept]) -> "PhotoModel":
        """Return a copy of the model with ``concepts`` prepended.

        Parameters
        ----------
        concepts : list of Concept
            The new concepts. Each replaces an existing concept of the same name.

        Returns
        -------
        PhotoModel

        Raises
        ------
        ValueError
            If a concept has an invalid name, or its SVM does not match the encoder's output length.
        """
        old_thresholds = self.thresholds
        new_thresholds = {concept.name: concept.threshold for concept in concepts}
        remaining_concepts = []
        for concept in self.concepts:
            if concept.name in new_thresholds:
                continue
            prerequisite = concept.prerequisite
            if prerequisite in new_thresholds and old_thresholds[prerequisite]:
                # A conditional concept's threshold has its prerequisite's threshold as a factor.
                threshold = concept.threshold * new_thresholds[prerequisite] / old_thresholds[prerequisite]
                concept = replace(concept, threshold=min(threshold, 1))
            remaining_concepts.append(concept)
        return replace(self, concepts=(*concepts, *remaining_concepts))

    def probabilities(self, first_vector: NDArray[float32], pixels: NDArray[np.uint8]) -> dict[str, float]:
        """Return each concept's probability for one photo. The full network runs only if a concept requires it.

        Parameters
        ----------
        first_vector : float32 ndarray of shape (n_first_features,)
            The photo's vector from `first_encoder`.
        pixels : uint8 ndarray of shape (height, width) or (height, width, 3)
            The photo, as input to the networks.

        Returns
        -------
        dict of str to float

        Raises
        ------
        ValueError
            If the model's weights produce a score that is not a number.
        """
        return predict_probabilities(self, first_vector[None], [pixels])[0]

    def passes_gate(self, vectors: NDArray[float32]) -> NDArray[np.bool_]:
        """Return whether each photo passes the gate. In a model without a gate, every photo does.

        Parameters
        ----------
        vectors : float32 ndarray of shape (n_photos, n_features)
            First-stage vectors, or complete vectors from `encoder`.

        Returns
        -------
        bool ndarray of shape (n_photos,)
        """
        if self.gate is None:
            return np.ones(len(vectors), bool)
        first_stage_vectors = vectors[:, : self.gate.feature_count]
        passes = self.gate.decision_function(first_stage_vectors) >= 0
        for concept in self.concepts:
            if concept.first_stage and concept.uncertainty_margin:
                log_odds = concept.first_stage.svm.predict_log_odds(first_stage_vectors)
                passes |= np.abs(log_odds) < concept.uncertainty_margin
        return passes

    def log_odds(self, vectors: NDArray[float32]) -> dict[str, NDArray[np.float64]]:
        """Return each concept's log-odds, from the stage that the gate selects for each photo.

        Parameters
        ----------
        vectors : float32 ndarray of shape (n_photos, n_features)
            Complete vectors from `encoder`.

        Returns
        -------
        dict of str to ndarray of shape (n_photos,)
        """
        log_odds = _compute_staged_log_odds(self, vectors, self.passes_gate(vectors))
        return dict(zip(self.thresholds, log_odds, strict=True))

    def log_odds_at(self, vectors: NDArray[float32], passes: bool) -> dict[str, NDArray[np.float64]]:
        """Return each concept's log-odds for a fixed outcome of the gate.

        Parameters
        ----------
        vectors : float32 ndarray of shape (n_photos, n_features)
            Vectors from `encoder`.
        passes : bool
            Whether to treat every photo as passing the gate, or none.

        Returns
        -------
        dict of str to ndarray of shape (n_photos,)
        """
        log_odds: dict[str, NDArray[np.float64]] = {}
        for concept in self.concepts_in_dependency_order:
            stage = concept.select_stage(passes)
            stage_vectors = vectors[:, : stage.svm.feature_count]
            log_odds[concept.name] = stage.compute_log_odds(stage_vectors, log_odds.get(concept.prerequisite))
        if self.has_exclusive_concepts:
            log_odds = _normalise_log_odds(log_odds)
        return {concept.name: log_odds[concept.name] for concept in self.concepts}


PhotoModelLike = PhotoModel | FilePath | None
"""A model, the name of a bundled model, or the path of a model file. None selects the default model."""


def load_photo_model(model: PhotoModelLike) -> PhotoModel:
    """Return the `PhotoModel` that ``model`` refers to."""
    if hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        raise OptionError(f"`model` is a {type(model).__name__}; write it with sipcv.save_model and pass the path")
    return resolve_model(model or "default", PhotoModel)


def load_model_rules(path: FilePath | None, model: PhotoModel) -> Rules:
    """Return the rules that derive further concepts from those of ``model``, as `load_rules` does."""
    if not model.has_exclusive_concepts:
        return load_rules(path, model.thresholds)
    if path is not None:
        raise OptionError("`concepts` requires independent concepts, but the classes of `model` exclude each other")
    return {}


def get_trainable_encoder(model: PhotoModel, option_name: str) -> AnyEncoder:
    """Return the encoder of ``model`` for further training, which the option called ``option_name`` requests."""
    if isinstance(model.encoder, PipelineEncoder):
        raise OptionError(f"`{option_name}` does not support a saved pipeline; fit it again with scikit-learn")
    return model.encoder


def preprocess_photo(source: FilePath | ImageLike, model: PhotoModel) -> PreprocessedImage:
    """Load a file or an in-memory image in the same way as the training photos of ``model``."""
    if isinstance(model.encoder, PipelineEncoder) and not isinstance(source, str | os.PathLike):
        # `Descriptors` neither rotates an in-memory image nor reduces it before resizing.
        return preprocess_image(to_uint8(to_host(source), check_scale=True), None)
    return preprocess_image(source, model.encoder.area, model.approximates_jpeg)


def predict_probabilities(
    model: PhotoModel, first_vectors: NDArray[float32], images: Sequence[NDArray[np.uint8]]
) -> list[dict[str, float]]:
    """Return `PhotoModel.probabilities` for each photo of a batch. No result depends on the other photos."""
    if not len(images):
        return []
    encoder = model.encoder
    vectors = np.zeros((len(images), encoder.output_length), float32)
    first_length = model.first_encoder.output_length
    vectors[:, :first_length] = first_vectors
    passes = np.ones(len(images), bool)
    if isinstance(encoder, JointEncoder):
        first_stage_length = encoder.first_stage_length
        if encoder.coarse_network:
            vectors[:, first_length:first_stage_length] = compute_embeddings(encoder.coarse_network, images)
        passes = model.passes_gate(vectors)
        is_always_required = not all(concept.first_stage for concept in model.concepts)
        rows = np.flatnonzero(passes | is_always_required).tolist()
        if rows:
            vectors[rows, first_stage_length:] = compute_embeddings(encoder.network, [images[row] for row in rows])
    log_odds = _compute_staged_log_odds(model, vectors, passes)
    names = list(model.thresholds)
    return [dict(zip(names, row, strict=True)) for row in to_probabilities(log_odds).T.tolist()]


def _compute_staged_log_odds(
    model: PhotoModel, vectors: NDArray[float32], passes: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return log-odds of shape (n_concepts, n_photos), from the stage that ``passes`` selects for each photo."""
    log_odds = np.empty((len(model.concepts), len(vectors)))
    for stage_passes, is_selected in ((True, passes), (False, ~passes)):
        if is_selected.any():
            selected_vectors = vectors if is_selected.all() else vectors[is_selected]
            log_odds[:, is_selected] = list(model.log_odds_at(selected_vectors, stage_passes).values())
    return log_odds


def _normalise_log_odds(log_odds: dict[str, NDArray[np.float64]]) -> dict[str, NDArray[np.float64]]:
    """Return the log-odds of one-vs-rest probabilities that are divided by their sum, as in `SVM.predict_proba`."""
    log_probabilities = -np.logaddexp(0, -np.array(list(log_odds.values())))
    return {
        name: log_probabilities[index] - np.logaddexp.reduce(np.delete(log_probabilities, index, axis=0))
        for index, name in enumerate(log_odds)
    }


def _validate_feature_counts(field_names: str, svms: list[BinarySVM], expected_count: int) -> None:
    for svm in svms:
        if svm.feature_count != expected_count:
            raise ValueError(
                f"{field_names} must have the encoder's {expected_count} features, got {svm.feature_count}"
            )


def _fold_vectors(vectors: NDArray[float32]) -> NDArray[float32]:
    """Sum the consecutive chunks of ``SKETCH_LENGTH`` in each vector, which approximately preserves distances."""
    chunk_count, remainder = divmod(vectors.shape[1], SKETCH_LENGTH)
    chunked_length = chunk_count * SKETCH_LENGTH
    folded = vectors[:, :chunked_length].reshape(len(vectors), chunk_count, SKETCH_LENGTH).sum(axis=1)
    folded[:, :remainder] += vectors[:, chunked_length:]
    return folded
