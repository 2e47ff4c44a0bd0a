"""Late fusion by stacking: a linear SVM per feature type, and a logistic regression on their out-of-fold margins.

There is one regression for posts with only text, one for only a photo and one for both, so a post may lack either.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.threads import map_in_threads
from sipcv._schema import register_schema
from sipcv.bow.folds import fit_in_folds, has_both_classes_in_training_folds
from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.bow.metrics import find_best_threshold
from sipcv.bow.svm_model import BinarySVM, compute_sigmoid
from sipcv.io.media.image import read_image
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT, choose_folds
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.model.photo_model import load_photo_model
from sipcv.pipelines.posts.dataset import PostDataset

SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FEATURE_TYPES_BY_METHOD = {
    "fusion": ("words", "characters", "sentence", "deep"),
    "tfidf": ("words", "default"),
    "counts": ("counts", "default"),
}

# The keys are stored in model files. The classical encoder of the `default` model has only the half-scale level.
_PHOTO_MODELS_BY_FEATURE_TYPE = {"deep": "deep", "default": "classical"}
_WORD_OPTIONS: dict[str, Any] = {"strip_accents": "unicode", "dtype": float32}
_VECTORIZER_OPTIONS = {
    "words": _WORD_OPTIONS,
    "counts": _WORD_OPTIONS,
    "characters": _WORD_OPTIONS | {"analyzer": "char_wb", "ngram_range": (2, 5)},
}
_MAX_TERMS = 200_000
_SPARSE_COST = 0.5
_DENSE_COST = 0.1
_STACKING_PENALTY = 1.0

FeatureMatrix = Any
"""A NumPy array, or a SciPy sparse matrix of term weights."""
FeatureCache = dict[str, dict[int, NDArray[float32]]]
"""The outputs of frozen encoders, by feature type and then by row number."""


@register_schema("Expert", feature_type="kind", idf_weights="rarities", svm="machine")
@dataclass(frozen=True, eq=False)
class BaseClassifier:
    """The extractor of one feature type, and the linear SVM on its features. ``svm`` is None until it is fitted."""

    feature_type: str
    terms: tuple[str, ...] = ()
    idf_weights: NDArray[float32] | None = None
    encoder: ClassicalEncoder | DeepEncoder | None = None
    svm: BinarySVM | None = None

    def __post_init__(self) -> None:
        if self.feature_type in _VECTORIZER_OPTIONS:
            self._validate_terms()
        elif self.feature_type != "sentence" and self.encoder is None:
            raise ValueError(f"unknown `feature_type` {self.feature_type!r:.40}")

    @property
    def modality(self) -> str:
        return "photo" if self.encoder else "text"

    def extract_features(self, posts: PostDataset, config: ExecutionConfig) -> FeatureMatrix:
        """Return a row for each post. Every post must have this classifier's modality."""
        if self.feature_type == "default":
            config.require_cpu("the classical encoder of a post model")
        if self.encoder:
            encode_photo = partial(_encode_photo, self.encoder, config)
            return np.array(list(map_in_threads(encode_photo, posts.paths, config.jobs)))
        if self.feature_type == "sentence":
            from sipcv.deep.text import embed_sentences

            return embed_sentences(SENTENCE_ENCODER, posts.texts.tolist(), config.device, config.jobs, config.use_cache)
        return self._vectorise_texts(posts.texts)

    def _vectorise_texts(self, texts: NDArray[np.object_]) -> FeatureMatrix:
        """Return L2-normalised term counts or, with ``idf_weights``, sublinear TF-IDF."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        matrix = CountVectorizer(vocabulary=self.terms, **_VECTORIZER_OPTIONS[self.feature_type]).transform(texts)
        if self.idf_weights is not None:
            matrix.data = (1 + np.log(matrix.data)) * self.idf_weights[matrix.indices]
        return normalize(matrix)

    def _validate_terms(self) -> None:
        term_count = len(self.terms)
        if len(set(self.terms)) < term_count:
            raise ValueError("`terms` must not contain duplicates")
        if self.idf_weights is not None and self.idf_weights.shape != (term_count,):
            raise ValueError(
                f"`idf_weights` must have one value per term, {term_count}, got shape {self.idf_weights.shape}"
            )
        if self.svm and self.svm.feature_count != term_count:
            raise ValueError(f"`svm` must have one value per term, {term_count}, got {self.svm.feature_count}")


@register_schema("Fusion", base_classifiers="experts", stacking_weights="blends")
@dataclass(frozen=True, eq=False)
class FusionClassifier:
    """Base classifiers, and the logistic regressions that combine their margins.

    The rows of ``stacking_weights`` are for text only, photo only, and both. Each has a weight per base classifier,
    followed by a bias.
    """

    base_classifiers: tuple[BaseClassifier, ...]
    stacking_weights: NDArray[np.float64]

    def __post_init__(self) -> None:
        expected_shape = (3, len(self.base_classifiers) + 1)
        if self.stacking_weights.shape != expected_shape:
            raise ValueError(
                f"`stacking_weights` must have shape {expected_shape}, got shape {self.stacking_weights.shape}"
            )
        for classifier in self.base_classifiers:
            if not classifier.svm or len(classifier.svm.support_vectors) != 1:
                raise ValueError(f"the base classifier {classifier.feature_type!r:.40} must have a linear SVM")

    @property
    def class_count(self) -> int:
        return 2

    def predict_probabilities(self, posts: PostDataset, config: ExecutionConfig) -> NDArray[np.float64]:
        """Return the class probabilities, of shape (n_posts, 2)."""
        margins = np.full((len(posts), len(self.base_classifiers)), np.nan)
        for column, classifier in enumerate(self.base_classifiers):
            has_modality = posts.has_modality(classifier.modality)
            if has_modality.any():
                assert classifier.svm
                features = classifier.extract_features(posts.select_rows(has_modality), config)
                margins[has_modality, column] = _compute_margins(classifier.svm, features)
        probabilities = self.combine_margins(margins, posts)
        return np.column_stack([1 - probabilities, probabilities])

    def combine_margins(self, margins: NDArray[np.float64], posts: PostDataset) -> NDArray[np.float64]:
        """Return each post's probability of the positive class. ``margins`` is NaN for a missing modality."""
        weight_rows = posts.has_modality("text") + 2 * posts.has_modality("photo") - 1
        weights = self.stacking_weights[weight_rows]
        return compute_sigmoid((np.nan_to_num(margins) * weights[:, :-1]).sum(axis=1) + weights[:, -1])


def fit_fusion_classifier(
    posts: PostDataset, method: str, config: ExecutionConfig, feature_cache: FeatureCache
) -> tuple[FusionClassifier, float]:
    """Return the classifier and the threshold that maximises F1. ``feature_cache`` is updated for later calls."""
    labels = posts.labels > 0
    folds, _ = choose_folds(labels, posts.groups, posts.events, DEFAULT_FOLD_COUNT, config.seed, "Training")
    base_classifiers = []
    margin_columns = []
    for feature_type in FEATURE_TYPES_BY_METHOD[method]:
        has_modality = posts.has_modality("photo" if feature_type in _PHOTO_MODELS_BY_FEATURE_TYPE else "text")
        if not has_modality.any():
            continue
        classifier, out_of_fold_margins = _fit_base_classifier(
            feature_type, posts.select_rows(has_modality), folds[has_modality], config, feature_cache
        )
        margin_column = np.full(len(posts), np.nan)
        margin_column[has_modality] = out_of_fold_margins
        base_classifiers.append(classifier)
        margin_columns.append(margin_column)

    margins = np.column_stack(margin_columns)
    is_photo = np.array([classifier.modality == "photo" for classifier in base_classifiers])
    text_weights = _fit_stacking_weights(margins, labels, ~is_photo)
    photo_weights = _fit_stacking_weights(margins, labels, is_photo)
    joint_weights = _fit_stacking_weights(margins, labels, np.ones_like(is_photo))
    if not joint_weights.any():  # Too few posts have both modalities.
        joint_weights = (text_weights + photo_weights) / 2
    fusion = FusionClassifier(tuple(base_classifiers), np.array([text_weights, photo_weights, joint_weights]))
    return fusion, find_best_threshold(labels, fusion.combine_margins(margins, posts))


def _fit_base_classifier(
    feature_type: str, posts: PostDataset, folds: NDArray[np.intp], config: ExecutionConfig, feature_cache: FeatureCache
) -> tuple[BaseClassifier, NDArray[np.float64]]:
    """Return the fitted classifier and its out-of-fold margins."""
    labels = posts.labels > 0
    classifier = _create_base_classifier(feature_type, posts.texts)
    if not has_both_classes_in_training_folds(labels, folds):
        raise ValueError(
            f"too few posts of each class have a {classifier.modality}; select the other modality with `inputs`"
        )
    if classifier.terms:
        features = classifier.extract_features(posts, config)
    else:
        features = _extract_cached_features(classifier, posts, config, feature_cache)
    svm, margins = fit_in_folds(
        partial(_fit_svm, features, labels),
        lambda fold_svm, indices: _compute_margins(fold_svm, features[indices]),
        folds,
    )
    return replace(classifier, svm=svm), margins


def _create_base_classifier(feature_type: str, texts: NDArray[np.object_]) -> BaseClassifier:
    """Return a classifier without an SVM. The terms and IDF weights of a sparse type are fitted to ``texts``."""
    if feature_type in _PHOTO_MODELS_BY_FEATURE_TYPE:
        encoder = load_photo_model(_PHOTO_MODELS_BY_FEATURE_TYPE[feature_type]).encoder
        assert isinstance(encoder, ClassicalEncoder | DeepEncoder)
        return BaseClassifier(feature_type, encoder=encoder)
    if feature_type == "sentence":
        return BaseClassifier(feature_type)
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(max_features=_MAX_TERMS, **_VECTORIZER_OPTIONS[feature_type]).fit(texts)
    idf_weights = None if feature_type == "counts" else vectorizer.idf_.astype(float32)
    return BaseClassifier(feature_type, tuple(vectorizer.get_feature_names_out()), idf_weights)


def _encode_photo(encoder: ClassicalEncoder | DeepEncoder, config: ExecutionConfig, path: str) -> NDArray[float32]:
    return encoder.encode(read_image(path, encoder.area), config)


def _extract_cached_features(
    classifier: BaseClassifier, posts: PostDataset, config: ExecutionConfig, feature_cache: FeatureCache
) -> NDArray[float32]:
    features_by_row = feature_cache.setdefault(classifier.feature_type, {})
    row_numbers = posts.row_numbers.tolist()
    uncached_posts = posts.select_rows(np.array([number not in features_by_row for number in row_numbers]))
    if len(uncached_posts):
        features = classifier.extract_features(uncached_posts, config.enable_caching())
        features_by_row.update(zip(uncached_posts.row_numbers.tolist(), features, strict=True))
    return np.array([features_by_row[number] for number in row_numbers])


def _fit_svm(features: FeatureMatrix, labels: NDArray[np.bool_], training_mask: NDArray[np.bool_]) -> BinarySVM:
    if isinstance(features, np.ndarray):
        return fit_linear_svm(features, np.where(labels, 1.0, -1.0), _DENSE_COST * training_mask)
    from sklearn.svm import LinearSVC

    svc = LinearSVC(C=_SPARSE_COST, random_state=0).fit(features[training_mask], labels[training_mask])
    return BinarySVM("linear", svc.coef_.astype(float32), np.ones(1, float32), float(svc.intercept_[0]))


def _compute_margins(svm: BinarySVM, features: FeatureMatrix) -> NDArray[np.float64]:
    if isinstance(features, np.ndarray):
        return svm.decision_function(features)
    return features @ svm.support_vectors[0] + svm.bias


def _fit_stacking_weights(
    margins: NDArray[np.float64], labels: NDArray[np.bool_], column_mask: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Fit a logistic regression with non-negative weights to the posts that have every margin in ``column_mask``.

    Returns a weight per column and then the bias; all are zero if either class has fewer than two such posts.
    """
    from scipy.optimize import minimize

    stacking_weights = np.zeros(len(column_mask) + 1)
    is_complete = ~np.isnan(margins[:, column_mask]).any(axis=1)
    targets = labels[is_complete]
    column_count = column_mask.sum()
    if not column_count or min(targets.sum(), (~targets).sum()) < 2:
        return stacking_weights
    design_matrix = np.column_stack([margins[is_complete][:, column_mask], np.ones(len(targets))])
    prior_weights = np.r_[np.full(column_count, 2 / column_count), 0]

    def compute_loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_odds = design_matrix @ weights
        deviations = weights - prior_weights
        log_loss = (np.logaddexp(0, log_odds) - targets * log_odds).sum()
        penalty = _STACKING_PENALTY * deviations @ deviations
        gradient = (compute_sigmoid(log_odds) - targets) @ design_matrix + 2 * _STACKING_PENALTY * deviations
        return log_loss + penalty, gradient

    bounds = [(0, None)] * column_count + [(None, None)]
    result = minimize(compute_loss_and_gradient, prior_weights, jac=True, bounds=bounds)
    stacking_weights[np.r_[column_mask, True]] = result.x
    return stacking_weights
