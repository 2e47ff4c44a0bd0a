"""The scikit-learn interface of the passability classifier."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from sipcv.bow.encoders import set_list_input_tags
from sipcv.io.raster.gdal import RasterSource
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines.options import RoadMethod, validate_option
from sipcv.pipelines.passability.classifier.config import PassabilityTrainingConfig
from sipcv.pipelines.passability.classifier.fitting import train_model
from sipcv.pipelines.passability.classifier.model import PassabilityModel, Verdicts, classify_routes
from sipcv.pipelines.passability.dataset import RouteDataset
from sipcv.pipelines.passability.roads.verdicts import PASSABLE, UNKNOWN

ImageRoutePairs = Sequence[tuple[RasterSource, ArrayLike]]


class Passability(ClassifierMixin, BaseEstimator):
    """Classifier of routes on an overhead image as passable (1) or not passable (0).

    ``X`` is a list of ``(image, points)``. An image is an RGB array, a Pillow image or a path, and routes on the same
    image are processed together. ``points`` has shape (n_points, 2) and contains the pixel x and y along the route.

    Parameters
    ----------
    method : {"route", "concat", "sep", "join"}, default="route"
        "route" classifies patches along the entire route. The others are the paper's methods, which use only the two
        endpoints.
    patch : int, optional
        The patch size in pixels for "route", from 8 to 256. By default 64, or about 80 m if that is fewer pixels.
    bands : sequence of 3 int or str, optional
        The bands to use, by name or by number counted from 1. By default, read from the files.
    full_scale : float, optional
        The pixel value of white. By default, derived from the first training image.
    resolution : float, optional
        The ground resolution in metres per pixel. By default, read from the files.
    random_state : int, default=0
        The seed for subsampling, codebook initialisation and the calibration folds.
    n_jobs : int or None, default=1
        The number of threads; -1 or None uses all cores. The result does not depend on it.

    Attributes
    ----------
    model_ : PassabilityModel
        The fitted model.
    classes_ : ndarray of shape (2,)
        The class labels, 0 and 1.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> image = rng.integers(0, 200, (400, 400, 3), np.uint8)
    >>> image[:, 200:] = rng.integers(0, 5, (400, 200, 3)) + (130, 110, 80)
    >>> X = [(image, [(x, 50), (x, 350)]) for x in [*range(40, 160, 10), *range(240, 360, 10)]]
    >>> model = Passability().fit(X, [1] * 12 + [0] * 12)
    >>> model.judge([(image, [(50, 99), (350, 99)]), (image, [(50, 99), (50, 999)])]).verdict.tolist()
    ['blocked', 'unknown']
    """

    def __init__(
        self,
        method: str = "route",
        *,
        patch: int | None = None,
        bands: Sequence[int | str] | None = None,
        full_scale: float | None = None,
        resolution: float | None = None,
        random_state: int = 0,
        n_jobs: int | None = 1,
    ) -> None:
        self.method = method
        self.patch = patch
        self.bands = bands
        self.full_scale = full_scale
        self.resolution = resolution
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        return set_list_input_tags(super().__sklearn_tags__())

    @classmethod
    def from_model(cls, model: PassabilityModel) -> Self:
        """Create a fitted estimator from a trained model.

        Parameters
        ----------
        model : PassabilityModel
            Becomes the ``model_`` attribute.

        Returns
        -------
        Passability
        """
        estimator = cls(getattr(model.classifier, "method", "route"))
        estimator.model_ = model
        estimator.classes_ = np.array([0, 1])
        return estimator

    def fit(self, X: ImageRoutePairs, y: ArrayLike) -> Self:
        """Fit and calibrate the classifier.

        Parameters
        ----------
        X : list of (image, points), of length n_routes
            The training routes, at most 20,000.
        y : array-like of shape (n_routes,)
            1 for a passable route and 0 for a blocked route.

        Returns
        -------
        self : Passability

        Raises
        ------
        OptionError
            If a parameter of the estimator is invalid.
        ValueError
            If ``X`` or ``y`` is malformed, or a class has fewer than two visible routes.
        OSError
            If an image file cannot be opened.
        """
        check_consistent_length(X, y)
        is_valid_label = np.isin(y, (0, 1))
        if not is_valid_label.all():
            invalid_label = np.asarray(y)[~is_valid_label][0]
            raise ValueError(f"`y` must contain only 1 (passable) and 0 (blocked), got {invalid_label}")
        cases = _to_dataset(X, blocked=1 - np.asarray(y, float))
        training_config, config = self._build_configs()
        self.model_ = train_model(cases, training_config, config)
        self.classes_ = np.array([0, 1])
        return self

    def judge(self, X: ImageRoutePairs) -> Verdicts:
        """Classify routes as passable, blocked or unknown.

        Parameters
        ----------
        X : list of (image, points), of length n_routes
            The routes to classify.

        Returns
        -------
        Verdicts
            A named tuple of arrays with one row per route: ``verdict``, the ``probability`` of being blocked, the
            maximum ``margin``, its position ``worst`` (x, y), and the ``reason`` why a route is not fully visible.

        Raises
        ------
        ValueError
            If the estimator is not fitted, ``X`` is malformed, or no image is compatible with the model.
        OSError
            If no image can be opened.
        """
        check_is_fitted(self)
        cases = _to_dataset(X, blocked=np.full(len(X), np.nan))
        training_config, config = self._build_configs()
        return classify_routes(self.model_, cases, training_config.raster, config)

    def predict(self, X: ImageRoutePairs) -> NDArray[np.int64]:
        """Predict whether each route is passable.

        Parameters
        ----------
        X : list of (image, points), of length n_routes
            The routes to classify.

        Returns
        -------
        ndarray of shape (n_routes,)
            1 for a route that is fully visible and classified as passable, otherwise 0.

        Raises
        ------
        ValueError, OSError
            As for `judge`.
        """
        return (self.judge(X).verdict == PASSABLE).astype(np.int64)

    def predict_proba(self, X: ImageRoutePairs) -> NDArray[np.float64]:
        """Predict the class probabilities of each route.

        Parameters
        ----------
        X : list of (image, points), of length n_routes
            The routes to classify.

        Returns
        -------
        ndarray of shape (n_routes, 2)
            The probabilities of not passable and of passable. A route with an unknown verdict has (1, 0).

        Raises
        ------
        ValueError, OSError
            As for `judge`.
        """
        verdicts = self.judge(X)
        blocked_probabilities = np.where(verdicts.verdict == UNKNOWN, 1, verdicts.probability)
        return np.column_stack([blocked_probabilities, 1 - blocked_probabilities])

    def _build_configs(self) -> tuple[PassabilityTrainingConfig, ExecutionConfig]:
        for name in ("method", "patch", "bands", "full_scale", "resolution"):
            value = getattr(self, name)
            if value is not None:
                validate_option(name, value, RoadMethod if name == "method" else None)
        raster_config = RasterConfig(bands=self.bands, full_scale=self.full_scale, resolution=self.resolution)
        training_config = PassabilityTrainingConfig(method=self.method, patch_size=self.patch, raster=raster_config)
        return training_config, ExecutionConfig(seed=self.random_state, jobs=self.n_jobs)


def _to_dataset(pairs: ImageRoutePairs, blocked: NDArray[np.float64]) -> RouteDataset:
    lines = [np.asarray(points, float) for _, points in pairs]
    for line in lines:
        if line.ndim != 2 or line.shape[1] != 2 or not len(line):
            raise ValueError(f"`X` must contain (image, points) with points of shape (n, 2), got shape {line.shape}")
    if lines and not np.isfinite(np.concatenate(lines)).all():
        raise ValueError("the points in `X` contain NaN or infinity")
    empty_strings = np.full(len(lines), "", object)
    return RouteDataset(
        images=[image for image, _ in pairs],
        lines=[[line] for line in lines],
        blocked=blocked,
        groups=empty_strings,
        events=empty_strings,
    )
