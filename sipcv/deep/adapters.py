"""Adapters: sipcv's features as Torch transforms, and Torch backbones as scikit-learn transformers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from sipcv._compute.image_conversion import ImageLike
from sipcv._compute.threads import map_in_threads
from sipcv.bow.descriptors import Descriptors
from sipcv.bow.encoders import FisherVector, WordHistogram, set_list_input_tags
from sipcv.bow.extraction import ImageSource, iter_image_sources, load_image
from sipcv.deep.backbones import load_backbone
from sipcv.features.keypoints import Features


class Encode:
    """A Torch transform from an image to its descriptors or, with an ``encoder``, to one vector.

    Parameters
    ----------
    method : str or callable, default="dense_sipf"
        The extractor, as for `sipcv.bow.Descriptors`.
    encoder : WordHistogram or FisherVector, optional
        A fitted encoder that pools the descriptors.
    area : int, optional
        The working size in pixels, as for `sipcv.bow.Descriptors`. By default, images are not resized.
    **options : dict
        Keyword arguments for the extractor.

    Attributes
    ----------
    extractor : Descriptors
    encoder : WordHistogram, FisherVector or None

    Notes
    -----
    The transform accepts paths, the same images as `sipcv.features`, and tensors of shape (channels, height, width).
    It is safe in forked and in spawned DataLoader workers.

    Examples
    --------
    >>> Encode("dense_sipf", cell=8)(torch.rand(3, 49, 49)).shape
    torch.Size([16, 36])
    """

    def __init__(
        self,
        method: str | Callable[..., Features] = "dense_sipf",
        encoder: WordHistogram | FisherVector | None = None,
        *,
        area: int | None = None,
        **options: object,
    ) -> None:
        self.extractor = Descriptors(method, options=options, area=area)
        self.encoder = encoder

    def __call__(self, image: ImageSource | torch.Tensor) -> torch.Tensor:
        descriptor_sets = self.extractor.transform([_to_image(image)])
        outputs = descriptor_sets if self.encoder is None else self.encoder.transform(descriptor_sets)
        return torch.from_numpy(outputs[0])


class ImageDataset(torch.utils.data.Dataset[object]):
    """A Torch dataset whose samples are ``transform(image)``, or ``(transform(image), label)``.

    Parameters
    ----------
    items : sequence
        Images, or paths for ``read`` or ``transform`` to decode. A pandas Series is indexed by position.
    transform : callable
        Applied to each image, such as an `Encode`.
    labels : sequence, optional
        One label per item. A pandas Series or DataFrame is indexed by position, whatever its index.
    read : callable, optional
        Loads the image of an item, such as `sipcv.read_image`.

    Raises
    ------
    ValueError
        If ``labels`` and ``items`` differ in length.

    Examples
    --------
    >>> descriptors, label = ImageDataset([np.eye(49)], Encode(cell=8), labels=[1])[0]
    >>> descriptors.shape, label
    (torch.Size([16, 36]), 1)
    """

    def __init__(
        self,
        items: Sequence[object],
        transform: Callable[..., object],
        *,
        labels: Sequence[object] | None = None,
        read: Callable[..., ImageLike] | None = None,
    ) -> None:
        if labels is not None and len(labels) != len(items):
            raise ValueError(f"`labels` must have the same length as `items`, {len(items)}, got {len(labels)}")
        self.items = _drop_index(items)
        self.transform = transform
        self.labels = _drop_index(labels)
        self.read = read

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> object:
        item = self.items[index]
        sample = self.transform(self.read(item) if self.read else item)
        return sample if self.labels is None else (sample, self.labels[index])


def collate_descriptors(samples: Sequence[Any]) -> tuple[Any, ...]:
    """Pad descriptor sets of different lengths to one batch. Pass it to a DataLoader as ``collate_fn``.

    Parameters
    ----------
    samples : sequence
        Tensors or arrays of shape (n_descriptors, n_features), or tuples of one and its label.

    Returns
    -------
    descriptors : tensor of shape (n_samples, max_descriptors, n_features)
        The descriptor sets, each padded with zeros at the end.
    mask : bool tensor of shape (n_samples, max_descriptors)
        True for a descriptor, and False for padding. The row of an image without descriptors is all False.
    labels : tensor or sequence
        The labels, collated as Torch does by default. Returned only if the samples have labels.

    Raises
    ------
    ValueError
        If ``samples`` is empty, or the sets are not 2-D with equal column counts.

    Examples
    --------
    >>> descriptors, mask, labels = collate_descriptors([(torch.ones(2, 36), 0), (torch.ones(1, 36), 1)])
    >>> descriptors.shape, mask.tolist(), labels.tolist()
    (torch.Size([2, 2, 36]), [[True, True], [True, False]], [0, 1])
    """
    if not len(samples):
        raise ValueError("`samples` must not be empty")
    arrays, *label_columns = zip(*samples, strict=True) if isinstance(samples[0], tuple | list) else (samples,)
    descriptor_sets = [torch.as_tensor(array) for array in arrays]
    for descriptors in descriptor_sets:
        if descriptors.ndim != 2 or descriptors.shape[1:] != descriptor_sets[0].shape[1:]:
            raise ValueError(
                "`samples` must contain descriptor sets of shape (n_descriptors, n_features) with equal n_features, "
                f"got shapes {tuple(descriptor_sets[0].shape)} and {tuple(descriptors.shape)}"
            )
    padded = torch.nn.utils.rnn.pad_sequence(descriptor_sets, batch_first=True)
    lengths = torch.tensor([len(descriptors) for descriptors in descriptor_sets], device=padded.device)
    mask = torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
    return (padded, mask, *(torch.utils.data.default_collate(list(labels)) for labels in label_columns))


class BackboneFeatures(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from images to a frozen network's unit-norm embeddings, for `sipcv.bow.SVM`.

    Parameters
    ----------
    name : str, default="google/siglip-base-patch16-224"
        A timm, SigLIP or DINOv2 model on the Hugging Face hub, or a directory that contains one.
    side : int, optional
        Images are resized to a square of this size, without cropping. By default, the network's input size.
    device : str, default="cpu"
        The Torch device.
    cache : bool, default=True
        Cache the embeddings on disk, so that a grid search runs the network once per image.
    n_jobs : int or None, default=-1
        The number of threads over the images; -1 uses all cores.

    Examples
    --------
    >>> BackboneFeatures("timm/resnet50.a1_in1k", cache=False).transform([np.eye(64)]).shape  # doctest: +SKIP
    (1, 2048)
    """

    def __init__(
        self,
        name: str = "google/siglip-base-patch16-224",
        *,
        side: int | None = None,
        device: str = "cpu",
        cache: bool = True,
        n_jobs: int | None = -1,
    ) -> None:
        self.name = name
        self.side = side
        self.device = device
        self.cache = cache
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        return replace(set_list_input_tags(super().__sklearn_tags__()), requires_fit=False)

    def fit(self, X: object, y: object = None) -> Self:
        """Do nothing: the network is frozen.

        Parameters
        ----------
        X : object
            Ignored.
        y : object, optional
            Ignored.

        Returns
        -------
        self : BackboneFeatures
        """
        return self

    def transform(self, X: Iterable[ImageSource | torch.Tensor]) -> NDArray[np.float32]:
        """Compute the embedding of each image.

        Parameters
        ----------
        X : iterable of paths, arrays, Pillow images or tensors
            The image files or images, which may differ in size. A tensor has shape (channels, height, width).

        Returns
        -------
        float32 array of shape (n_images, n_features)
            Each row has unit norm.

        Raises
        ------
        ValueError
            If the weights cannot be found or loaded, a file is unreadable, or Torch cannot use ``device``.
        MissingExtra
            If the network requires a package that is not installed.
        """
        backbone = load_backbone(self.name, self.device)

        def embed_image(source: ImageSource | torch.Tensor) -> NDArray[np.float32]:
            return backbone.embed_image(load_image(_to_image(source)), self.side, self.cache)

        return np.array(list(map_in_threads(embed_image, iter_image_sources(X), self.n_jobs)))


def _drop_index(values: Any) -> Any:
    """Convert a pandas object, whose ``[]`` looks up index labels, to an array. Return any other value unchanged."""
    return values.to_numpy(copy=True) if hasattr(values, "iloc") else values


def _to_image(image: ImageSource | torch.Tensor) -> ImageSource:
    """Convert a channels-first tensor to a channels-last array. Return any other image unchanged."""
    if not isinstance(image, torch.Tensor):
        return image
    tensor = image.detach().cpu()
    return tensor.movedim(0, -1).numpy() if tensor.ndim == 3 else tensor.numpy()
