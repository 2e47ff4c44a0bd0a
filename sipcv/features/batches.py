"""Feature extraction from many images: multithreaded on the CPU, and batched on the GPU."""

import inspect
from collections.abc import Callable, Iterable

from sipcv._compute.gpu import is_gpu_requested, to_host
from sipcv._compute.image_conversion import ImageLike
from sipcv._compute.threads import map_in_threads
from sipcv.features._dense.extractors import dense_sipf, extract_dense_sipf_on_gpu
from sipcv.features._surf.extractors import extract_surf_on_gpu, sipf, surf
from sipcv.features._surf.options import SurfOptions
from sipcv.features.keypoints import Features


def extract_all(
    extract: Callable[..., Features],
    images: Iterable[ImageLike],
    *,
    n_jobs: int | None = 1,
    device: str | None = None,
    **options: object,
) -> list[Features]:
    """Apply a feature extractor to each image.

    On the GPU, `surf`, `sipf` and `dense_sipf` process the images in the largest batches that fit in free memory.

    Parameters
    ----------
    extract : callable
        An extractor such as `surf`, which maps an image to ``(keypoints, descriptors)``.
    images : iterable of arrays or Pillow images
        The images, which may differ in size.
    n_jobs : int or None, default=1
        Number of CPU threads over the images; -1 and None use all cores.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``images``.
    **options : dict
        Keyword arguments for ``extract``.

    Returns
    -------
    features : list of (keypoints, descriptors)
        Equivalent to ``[extract(image, **options) for image in images]``.

    Raises
    ------
    ValueError
        If the GPU is selected and ``extract`` has no ``device`` parameter, or if ``extract`` rejects its arguments.

    Examples
    --------
    >>> [len(keypoints) for keypoints, _ in extract_all(dense_sipf, [np.eye(49), np.eye(25)], cell=8)]
    [16, 1]
    """
    if device != "cpu":
        images = list(images)
    if device == "cpu" or not is_gpu_requested(device, *images):
        return list(map_in_threads(lambda image: extract(to_host(image), **options), images, n_jobs))
    signature = inspect.signature(extract)
    if "device" not in signature.parameters:
        raise ValueError(f'{extract.__name__} does not run on the GPU: `device` must be "cpu"')
    bound_arguments = signature.bind(None, **options)
    bound_arguments.apply_defaults()
    arguments = {name: value for name, value in bound_arguments.arguments.items() if name not in ("image", "device")}
    if extract in (surf, sipf):
        return extract_surf_on_gpu(list(images), SurfOptions(**arguments, resample_to_sipf=extract is sipf))
    if extract is dense_sipf:
        return extract_dense_sipf_on_gpu(list(images), **arguments)
    return [extract(image, device="cuda", **options) for image in images]
