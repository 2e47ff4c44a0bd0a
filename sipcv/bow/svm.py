"""The SVM as a scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sipcv._compute.gpu import is_on_gpu, match_device, move_to_device, to_host
from sipcv.bow.calibration import fit_calibrated_svm, make_svm_fitter
from sipcv.bow.folds import assign_folds, has_both_classes_in_training_folds
from sipcv.bow.svm_model import BinarySVM, compute_sigmoid


class SVM(ClassifierMixin, BaseEstimator):
    """A linear, χ² or RBF support vector machine with calibrated probabilities.

    Parameters
    ----------
    kernel : {"linear", "chi2", "rbf"}, default="linear"
        The linear kernel suits Fisher vectors, and the exponential χ² kernel suits histograms. "chi2" and "rbf"
        accept at most 20,000 samples.
    C : float, default=1.0
        The inverse regularisation strength. For the linear kernel it is relative to the total variance of the
        samples, so that one value suits features of any scale.
    gamma : float, optional
        The coefficient of the "chi2" and "rbf" kernels. By default, the inverse of the mean distance between samples.
    class_weight : dict or "balanced", optional
        A factor on ``C`` for each class.
    cv : int, default=5
        The number of folds for the sigmoid calibration. 0 skips the calibration, which is faster.
    random_state : int, RandomState or None, default=0
        The seed of the fold assignment.
    n_jobs : int or None, default=1
        The number of threads over the folds; -1 uses all cores.
    device : {"cpu", "cuda"}, optional
        Where to predict. By default, the device of the input. Fitting always runs on the CPU.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted class labels.
    n_features_in_ : int
        The number of features.

    Notes
    -----
    More than two classes are fitted one-vs-rest. ``decision_function`` returns calibrated log-odds, so it always
    agrees with ``predict`` and ``predict_proba``.

    Examples
    --------
    >>> X = np.array([[0.0], [0.1], [0.2], [0.8], [0.9], [1.0]])
    >>> SVM().fit(X, ["dry"] * 3 + ["flooded"] * 3).predict([[0.95]]).tolist()
    ['flooded']
    """

    def __init__(
        self,
        kernel: str = "linear",
        *,
        C: float = 1.0,
        gamma: float | None = None,
        class_weight: Mapping[object, float] | str | None = None,
        cv: int = 5,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = 1,
        device: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.class_weight = class_weight
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit the SVM and calibrate its probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Non-negative for the "chi2" kernel.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            A non-negative factor on ``C`` for each sample.
        groups : array-like of shape (n_samples,), optional
            Samples with the same value are assigned to the same calibration fold.

        Returns
        -------
        self : SVM

        Raises
        ------
        ValueError
            If there are fewer than two classes, a class has no positive weight, or an argument is invalid.
        """
        check_scalar(self.C, "C", (int, float, np.number), min_val=0, include_boundaries="neither")
        check_scalar(self.cv, "cv", (int, np.integer), min_val=0)
        vectors, labels = validate_data(self, to_host(X), to_host(y), dtype=float32, order="C")
        check_classification_targets(labels)
        check_consistent_length(vectors, sample_weight, groups)
        costs = self.C * compute_sample_weight(self.class_weight, labels).astype(float)
        if sample_weight is not None:
            costs *= check_array(sample_weight, ensure_2d=False, ensure_non_negative=True).reshape(len(labels))
        self.classes_ = np.unique(labels)
        weighted_class_count = len(np.unique(labels[costs > 0]))
        if weighted_class_count < max(len(self.classes_), 2):
            raise ValueError(
                "`y` must contain more than one class, each with a weight above zero, "
                f"got {len(self.classes_)} class(es), {weighted_class_count} with such a weight"
            )

        seed = check_random_state(self.random_state).randint(2**31 - 1)
        group_ids = np.arange(len(labels)) if groups is None else np.asarray(groups)
        folds = assign_folds(labels, group_ids, max(self.cv, 1), seed)
        folds[costs == 0] = -1
        positive_classes = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.estimators_ = [self._fit_binary(vectors, labels == label, costs, folds) for label in positive_classes]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the calibrated log-odds.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of ``classes_[1]``. Otherwise, those of each class against the rest.

        Raises
        ------
        ValueError
            If the estimator is not fitted or ``X`` is invalid.
        """
        check_is_fitted(self)
        if is_on_gpu(X):
            vectors = move_to_device(X, None).astype(float32)
        else:
            is_chi2 = self.kernel == "chi2"
            vectors = validate_data(self, X, dtype=float32, order="C", reset=False, ensure_non_negative=is_chi2)
        vectors = move_to_device(vectors, self.device)
        log_odds = np.column_stack([to_host(svm.predict_log_odds(vectors)) for svm in self.estimators_])
        return match_device(log_odds[:, 0] if len(self.estimators_) == 1 else log_odds, X)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``, and each row sums to 1.

        Raises
        ------
        ValueError
            If the estimator is not fitted or ``X`` is invalid.
        """
        log_odds = to_host(self.decision_function(X))
        if log_odds.ndim == 1:
            log_odds = np.column_stack([-log_odds, log_odds])
        probabilities = compute_sigmoid(log_odds) + 1e-300  # Keeps the row sums positive.
        return match_device(probabilities / probabilities.sum(axis=1, keepdims=True), X)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array of shape (n_samples,)
            Labels from ``classes_``.

        Raises
        ------
        ValueError
            If the estimator is not fitted or ``X`` is invalid.
        """
        log_odds = to_host(self.decision_function(X))
        class_indices = (log_odds > 0).astype(int) if log_odds.ndim == 1 else log_odds.argmax(axis=1)
        return self.classes_[class_indices]

    def _fit_binary(
        self, vectors: NDArray[float32], labels: NDArray[np.bool_], costs: NDArray[np.float64], folds: NDArray[np.intp]
    ) -> BinarySVM:
        fit_svm = make_svm_fitter(vectors, labels, self.kernel, self.gamma)
        if not has_both_classes_in_training_folds(labels[folds >= 0], folds[folds >= 0]):
            return fit_svm(costs)
        svm, _ = fit_calibrated_svm(fit_svm, vectors, labels, costs, folds, self.n_jobs, weights=costs)
        return svm
