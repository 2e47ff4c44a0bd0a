"""scikit-learn transformers from sets of descriptors to vectors."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from sipcv._compute.gpu import is_gpu_requested, is_on_gpu, match_device, move_to_device, to_host
from sipcv.bow.descriptor_sets import (
    encode_descriptor_sets,
    is_descriptor_set_list,
    sample_descriptors,
    validate_descriptors,
)
from sipcv.bow.fisher import fit_fisher_codebook
from sipcv.bow.kmeans import fit_kmeans_codebook

RandomStateLike = int | np.random.RandomState | None


def set_list_input_tags(tags: Tags) -> Tags:
    """Declare that ``X`` contains an image or an array per sample and is not a 2-D array. Return ``tags``."""
    tags.input_tags.two_d_array = False
    tags.input_tags.three_d_array = True
    return tags


class _BaseCodebookEstimator(TransformerMixin, BaseEstimator):
    """Base class of the estimators that fit a codebook to a random sample of descriptors."""

    max_samples: int
    random_state: RandomStateLike

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags if type(self) is Vocabulary else set_list_input_tags(tags)

    def _validate_array(self, X: Any, reset: bool) -> NDArray[float32]:
        """Validate one array of descriptors as scikit-learn does. A GPU array stays on the GPU."""
        if X is None or is_on_gpu(X):
            return validate_descriptors(X, None if reset else self.n_features_in_)
        return validate_data(self, X, reset=reset, dtype=float32, order="C", ensure_min_samples=int(reset))

    def _draw_sample(self, X: Any, **count_parameters: int) -> tuple[NDArray[float32], int]:
        """Validate ``count_parameters``, and return at most ``max_samples`` descriptors and the seed."""
        for name, value in {**count_parameters, "max_samples": self.max_samples}.items():
            check_scalar(value, name, (int, np.integer), min_val=1)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        descriptor_sets = X if is_descriptor_set_list(X) else [self._validate_array(X, reset=True)]
        sample = sample_descriptors(descriptor_sets, self.max_samples, seed)
        self.n_features_in_ = sample.shape[1]
        return sample, seed


class Vocabulary(_BaseCodebookEstimator):
    """A visual vocabulary, fitted by k-means to a bounded, seeded sample of the descriptors.

    Parameters
    ----------
    n_words : int, default=500
        The number of visual words.
    max_samples : int, default=200000
        The maximum number of descriptors to sample for fitting.
    random_state : int, RandomState or None, default=0
        The seed of the sampling and of k-means++.
    n_jobs : int or None, default=1
        The number of threads; -1 uses all cores. The result does not depend on it.
    device : {"cpu", "cuda"}, optional
        Where to compute. By default, the device of the input.

    Attributes
    ----------
    cluster_centers_ : float32 array of shape (n_words, n_features)
        The visual words.
    inertia_ : float
        The sum of squared distances from the sampled descriptors to their nearest words.
    n_features_in_ : int
        The descriptor length.

    Examples
    --------
    >>> Vocabulary(2).fit(np.array([[0.0], [0.2], [5.0]])).cluster_centers_.max()
    np.float32(5.0)
    """

    def __init__(
        self,
        n_words: int = 500,
        *,
        max_samples: int = 200_000,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = 1,
        device: str | None = None,
    ) -> None:
        self.n_words = n_words
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the visual words.

        Parameters
        ----------
        X : array of shape (n_descriptors, n_features), or list of such arrays
            All descriptors, or one array (or None) per image.
        y : object, optional
            Ignored.

        Returns
        -------
        self : Vocabulary

        Raises
        ------
        ValueError
            If there are fewer than ``n_words`` descriptors, a sampled one is not finite, or a parameter is invalid.
        """
        sample, seed = self._draw_sample(X, n_words=self.n_words)
        first_array = None
        if getattr(X, "ndim", 0) == 2:
            first_array = X
        elif isinstance(X, list):
            first_array = X[0]
        device_sample = move_to_device(sample, "cuda" if is_gpu_requested(self.device, first_array) else "cpu")
        self.codebook_ = fit_kmeans_codebook(device_sample, self.n_words, seed, self.n_jobs)
        self.cluster_centers_ = self.codebook_.centres
        assignments = to_host(self.codebook_.assign_words(device_sample, self.n_jobs))
        residuals = sample - self.cluster_centers_[assignments]
        self.inertia_ = float(np.einsum("nk,nk->", residuals, residuals, dtype=float))
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """Find the nearest word of each descriptor.

        Parameters
        ----------
        X : array of shape (n_descriptors, n_features)
            The descriptors.

        Returns
        -------
        integer array of shape (n_descriptors,)
            Row indices into ``cluster_centers_``.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or ``X`` has the wrong shape or is not finite.
        """
        check_is_fitted(self)
        descriptors = move_to_device(self._validate_array(X, reset=False), self.device)
        return match_device(self.codebook_.assign_words(descriptors, self.n_jobs), X)

    def transform(self, X: Any) -> NDArray[float32]:
        """Compute the Euclidean distance from each descriptor to each word.

        Parameters
        ----------
        X : array of shape (n_descriptors, n_features)
            The descriptors.

        Returns
        -------
        float32 array of shape (n_descriptors, n_words)

        Raises
        ------
        ValueError
            If the estimator is not fitted, or ``X`` has the wrong shape or is not finite.
        """
        from sklearn.metrics import euclidean_distances

        check_is_fitted(self)
        descriptors = to_host(self._validate_array(X, reset=False))
        return match_device(euclidean_distances(descriptors, self.cluster_centers_), X)


class WordHistogram(Vocabulary):
    """Encode each image's descriptors as a normalised histogram over the words of a `Vocabulary`.

    Parameters
    ----------
    n_words : int, default=500
        The number of visual words, and so of histogram bins.
    max_samples : int, default=200000
        The maximum number of descriptors to sample for fitting.
    random_state : int, RandomState or None, default=0
        The seed of the sampling and of k-means++.
    n_jobs : int or None, default=1
        The number of threads; -1 uses all cores. The result does not depend on it.
    device : {"cpu", "cuda"}, optional
        Where to compute. By default, the device of the input.

    Attributes
    ----------
    cluster_centers_ : float32 array of shape (n_words, n_features)
        The visual words.
    inertia_ : float
        The sum of squared distances from the sampled descriptors to their nearest words.
    n_features_in_ : int
        The descriptor length.

    Examples
    --------
    >>> images = [np.array([[0.0], [0.1]]), np.array([[0.0], [5.0]]), np.empty((0, 1))]
    >>> np.sort(WordHistogram(2).fit_transform(images)).tolist()
    [[0.0, 1.0], [0.5, 0.5], [0.0, 0.0]]
    """

    def transform(self, X: Iterable[ArrayLike | None]) -> NDArray[float32]:
        """Compute the word histogram of each image.

        Parameters
        ----------
        X : iterable of arrays of shape (n_descriptors, n_features)
            One array (or None) per image.

        Returns
        -------
        float32 array of shape (n_images, n_words)
            Each row sums to 1, or is zero for an image without descriptors.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or an array has the wrong shape or is not finite.
        """
        check_is_fitted(self)
        return encode_descriptor_sets(self.codebook_, X, self.n_jobs, self.device)


class FisherVector(_BaseCodebookEstimator):
    """Encode each image's descriptors as a Fisher vector, which suits a linear SVM.

    Parameters
    ----------
    n_gaussians : int, default=64
        The number of mixture components.
    n_components : int, default=64
        PCA reduces the descriptors to at most this many dimensions.
    softness : float, default=3.0
        The temperature that divides the log-likelihoods. Above 1, a descriptor is assigned to more Gaussians.
    max_samples : int, default=100000
        The maximum number of descriptors to sample for fitting.
    random_state : int, RandomState or None, default=0
        The seed of the sampling and of the initialisation.
    n_jobs : int or None, default=1
        The number of threads; -1 uses all cores. The result does not depend on it.
    device : {"cpu", "cuda"}, optional
        Where to encode. By default, the device of the input. Fitting always runs on the CPU.

    Attributes
    ----------
    n_features_in_ : int
        The descriptor length.

    Examples
    --------
    >>> images = list(np.random.default_rng(0).random((3, 100, 36)))
    >>> FisherVector(4, n_components=16).fit_transform(images).shape
    (3, 128)
    """

    def __init__(
        self,
        n_gaussians: int = 64,
        *,
        n_components: int = 64,
        softness: float = 3.0,
        max_samples: int = 100_000,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = 1,
        device: str | None = None,
    ) -> None:
        self.n_gaussians = n_gaussians
        self.n_components = n_components
        self.softness = softness
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the PCA and the Gaussian mixture.

        Parameters
        ----------
        X : array of shape (n_descriptors, n_features), or list of such arrays
            All descriptors, or one array (or None) per image.
        y : object, optional
            Ignored.

        Returns
        -------
        self : FisherVector

        Raises
        ------
        ValueError
            If there are fewer than ``n_gaussians`` descriptors, a sampled one is not finite, or a parameter is invalid.
        """
        check_scalar(self.softness, "softness", (int, float), min_val=0, include_boundaries="neither")
        sample, seed = self._draw_sample(X, n_gaussians=self.n_gaussians, n_components=self.n_components)
        codebook = fit_fisher_codebook(sample, self.n_gaussians, self.n_components, seed, self.n_jobs)
        self.codebook_ = replace(codebook, softness=float(self.softness))
        return self

    def transform(self, X: Iterable[ArrayLike | None]) -> NDArray[float32]:
        """Compute the Fisher vector of each image.

        Parameters
        ----------
        X : iterable of arrays of shape (n_descriptors, n_features)
            One array (or None) per image.

        Returns
        -------
        float32 array of shape (n_images, 2 * n_gaussians * min(n_components, n_features))
            Each row has a norm of at most 1, and is zero for an image without descriptors.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or an array has the wrong shape or is not finite.
        """
        check_is_fitted(self)
        return encode_descriptor_sets(self.codebook_, X, self.n_jobs, self.device)
