"""The scikit-learn transformer from image files or images to local descriptors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

from numpy import float32
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from sipcv import features
from sipcv._compute.gpu import is_gpu_requested, to_host
from sipcv._compute.threads import map_in_threads
from sipcv.bow.encoders import set_list_input_tags
from sipcv.bow.extraction import (
    Extractor,
    ImageSource,
    get_extractor,
    iter_image_sources,
    load_image,
    validate_area,
    validate_option_names,
)

_OPTION_PREFIX = "options__"


class Descriptors(TransformerMixin, BaseEstimator):
    """Extract an array of local descriptors from each image, so that a Pipeline can start from files or pixels.

    Parameters
    ----------
    method : str or callable, default="sipf"
        The name of an extractor in `sipcv.features`, or any function that returns (keypoints, descriptors).
        The default model uses "colour_sipf".
    options : dict, optional
        Keyword arguments for the extractor. `set_params`, and so a grid search, also sets them individually.
    area : int, optional
        The working size: each image is resized to about this many pixels, at least 1,600, and keeps its aspect ratio.
        A large file is decoded at a reduced size, which is faster. By default, images are not resized.
    n_jobs : int or None, default=1
        The number of threads over the images; -1 uses all cores.
    device : {"cpu", "cuda"}, optional
        Where to compute. By default, the device of the input.

    Examples
    --------
    >>> import numpy as np
    >>> Descriptors("dense_sipf", options={"cell": 8}).transform([np.eye(49)])[0].shape
    (16, 36)
    """

    def __init__(
        self,
        method: str | Extractor = "sipf",
        *,
        options: dict[str, object] | None = None,
        area: int | None = None,
        n_jobs: int | None = 1,
        device: str | None = None,
    ) -> None:
        self.method = method
        self.options = options
        self.area = area
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        return replace(set_list_input_tags(super().__sklearn_tags__()), requires_fit=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters of the transformer.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include each entry of ``options``, as ``options__<name>``.

        Returns
        -------
        dict
        """
        parameters = super().get_params(deep)
        if deep and isinstance(self.options, Mapping):
            parameters |= {_OPTION_PREFIX + name: value for name, value in self.options.items()}
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters of the transformer, and individual options of its extractor.

        Parameters
        ----------
        **params : dict
            Parameters of the constructor, or entries of ``options`` such as ``cell=8``. The name of an entry may have
            the prefix ``options__``. The other entries are retained.

        Returns
        -------
        self : Descriptors

        Raises
        ------
        ValueError
            If a name is neither a parameter nor an option of the extractor.
        """
        parameter_names = self.get_params(deep=False)
        parameters = {name: value for name, value in params.items() if name in parameter_names}
        options = {name.removeprefix(_OPTION_PREFIX): value for name, value in params.items() if name not in parameters}
        if options:
            validate_option_names(get_extractor(parameters.get("method", self.method)), options)
            # A new dict, because the caller and other transformers may refer to the current one.
            parameters["options"] = {**(parameters.get("options", self.options) or {}), **options}
        return super().set_params(**parameters)

    def fit(self, X: object, y: object = None) -> Self:
        """Do nothing: the transformer is stateless.

        Parameters
        ----------
        X : object
            Ignored.
        y : object, optional
            Ignored.

        Returns
        -------
        self : Descriptors
        """
        return self

    def transform(self, X: Iterable[ImageSource]) -> list[NDArray[float32]]:
        """Extract the descriptors of each image.

        Parameters
        ----------
        X : iterable of paths, arrays or Pillow images
            Image files, which `sipcv.read_image` decodes, or grey, RGB or RGBA images. They may differ in size.
            A pandas Series or a single-column table is read by position.

        Returns
        -------
        list of float32 arrays of shape (n_keypoints, n_features)
            One array per image.

        Raises
        ------
        Unreadable
            If a file is missing or cannot be decoded. The message contains its path.
        ValueError
            If a parameter or an image is invalid.
        """
        extractor = get_extractor(self.method)
        options: dict[str, Any] = self.options or {}
        validate_option_names(extractor, options)
        validate_area(self.area)
        sources = list(iter_image_sources(X))
        if is_gpu_requested(self.device, *sources):
            images = map_in_threads(partial(load_image, area=self.area), sources, self.n_jobs)
            results = features.extract_all(extractor, images, device=self.device, **options)
            return [descriptors for _, descriptors in results]

        def extract_descriptors(source: ImageSource) -> NDArray[float32]:
            # Decoding in the task keeps only one image per thread in memory.
            _, descriptors = extractor(load_image(to_host(source), self.area), **options)
            return descriptors

        return list(map_in_threads(extract_descriptors, sources, self.n_jobs))
