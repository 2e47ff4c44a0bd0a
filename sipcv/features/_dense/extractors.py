"""Public dense feature extractors, with dispatch to the CPU or the GPU."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import get_namespace, is_gpu_requested, is_on_gpu, match_device, move_to_device, to_host
from sipcv._compute.image_conversion import ImageLike, to_grey, to_mask, to_rgb
from sipcv.errors import check_integer
from sipcv.features._dense.colour import compute_colour_cells
from sipcv.features._dense.colour_sipf import compute_colour_sipf
from sipcv.features._dense.grid import Grid, make_grid
from sipcv.features._dense.haar import assemble_descriptors, compute_haar_cells, compute_spiral_haar_cells
from sipcv.features._dense.histograms import compute_histograms
from sipcv.features._gpu_batches import extract_in_gpu_batches
from sipcv.features.keypoints import Features

if TYPE_CHECKING:
    from sipcv.features._dense.cuda import GridBatch

_GPU_BYTES_PER_PIXEL = 56


def dense_sipf(
    image: ImageLike, cell: int = 6, *, diagonals: bool = False, layout: str = "rows", device: str | None = None
) -> Features:
    """Compute a SIPF descriptor for every 3×3 block of cells on a regular grid.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    cell : int, default=6
        Cell size in pixels, from 1 to 1,024. This is also the spacing of the descriptors.
    diagonals : bool, default=False
        Append the same four sums along the diagonals, for 72 values instead of 36.
    layout : {"rows", "spiral"}, default="rows"
        Memory layout in which the sums are computed. "spiral" filters and pools on Squiral tiles; it runs only on
        the CPU and requires ``cell`` to be a power of 3. The results agree, and "rows" is faster.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        Block centres in row-major order, the same as for `local_colour`. ``size`` is ``3 * cell``.
    descriptors : float32 array of shape (n_keypoints, 36) or (n_keypoints, 72)
        Nine cells in spiral order, each with the sums of dx, dy, |dx| and |dy| along the image axes. Rows have unit
        norm, or are zero in a uniform region. A uniform or very small image has no keypoints.

    Raises
    ------
    ValueError
        If the shape or values of ``image`` are invalid, or if ``cell`` or ``layout`` is invalid.

    Examples
    --------
    >>> keypoints, descriptors = dense_sipf(np.eye(49), cell=8)
    >>> descriptors.shape, keypoints["x"][:4].tolist()
    ((16, 36), [12.0, 20.0, 28.0, 36.0])
    """
    if layout not in ("rows", "spiral"):
        raise ValueError(f'`layout` must be "rows" or "spiral", got {layout!r}')
    if is_gpu_requested(device, image):
        return extract_dense_sipf_on_gpu([image], cell, diagonals, layout)[0]
    grey = to_grey(to_host(image))
    grid = make_grid(grey.shape, cell)
    if layout == "rows":
        cells = compute_haar_cells(grey, grid)
    else:
        cells = compute_spiral_haar_cells(grey, grid, 8 if diagonals else 4)
    keypoints, descriptors = assemble_descriptors(cells, grid, diagonals)
    return keypoints, match_device(descriptors, image)


def extract_dense_sipf_on_gpu(images: Sequence[ImageLike], cell: int, diagonals: bool, layout: str) -> list[Features]:
    """Return the result of `dense_sipf` for each image, computed in GPU batches."""
    from sipcv.features._dense import cuda

    if layout != "rows":
        raise ValueError(f'`layout` must be "rows" on the GPU, got {layout!r}')
    extract_batch = partial(cuda.extract_dense_sipf, cell_size=cell, diagonals=diagonals)
    return extract_in_gpu_batches(extract_batch, images, _GPU_BYTES_PER_PIXEL)


def local_colour(image: ImageLike, cell: int = 6, *, device: str | None = None) -> Features:
    """Compute colour statistics around each point of the `dense_sipf` grid.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    cell : int, default=6
        Cell size in pixels, from 1 to 1,024. This is also the spacing of the descriptors.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        Block centres in row-major order. A uniform or very small image has no keypoints.
    descriptors : float32 array of shape (n_keypoints, 6)
        The means of lightness, R − G and (R + G)/2 − B over the 3×3 cells, for intensities in 0..1, followed by
        their standard deviations.

    Raises
    ------
    ValueError
        If the shape or values of ``image`` are invalid, or if ``cell`` is out of range.

    Examples
    --------
    >>> red = np.zeros((20, 20, 3))
    >>> red[..., 0] = np.arange(20) % 2
    >>> local_colour(red)[1].round(2)
    array([[0.15, 0.5 , 0.25, 0.15, 0.5 , 0.25]], dtype=float32)
    """
    rgb = move_to_device(to_rgb(image), device)
    grid = make_grid(rgb.shape, cell)
    xp = get_namespace(rgb)
    cells = _make_gpu_batch([rgb], [grid]).compute_colour_cells() if is_on_gpu(rgb) else compute_colour_cells(rgb, grid)
    moments = xp.ascontiguousarray(cells.reshape(-1, 6).T, float).reshape(2, 3, grid.rows, grid.cols)
    # Second moments can be averaged over cells, unlike standard deviations.
    moments[1] = moments[1] ** 2 + moments[0] ** 2
    moments = moments[..., :-2, :] + moments[..., 1:-1, :] + moments[..., 2:, :]
    moments = (moments[..., :-2] + moments[..., 1:-1] + moments[..., 2:]) / 9
    moments[1] = xp.sqrt(xp.maximum(moments[1] - moments[0] ** 2, 0))
    descriptors = xp.ascontiguousarray(moments.reshape(6, grid.descriptor_count).T, float32)
    return _make_features(rgb, grid, match_device(descriptors, image))


def colour_sipf(image: ImageLike, cell: int = 5, *, device: str | None = None) -> Features:
    """Describe shape, colour and vertical position at each point of the `dense_sipf` grid.

    This is the descriptor of the classical model, which resizes a photo to about 256×170 pixels and describes it with
    ``cell=5``, and again at half that size with ``cell=4``. The default model uses only the latter.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    cell : int, default=5
        Cell size in pixels, from 1 to 1,024. This is also the spacing of the descriptors.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        Block centres in row-major order. A uniform or very small image has no keypoints.
    descriptors : float32 array of shape (n_keypoints, 104)
        72 shape values, the vertical position, the contrast, 27 per-cell colour values and 3 colour deviations.
        The descriptor is invariant to a horizontal flip of its block.

    Raises
    ------
    ValueError
        If the shape or values of ``image`` are invalid, or if ``cell`` is out of range.

    Examples
    --------
    >>> colour_sipf(np.eye(21))[1].shape
    (4, 104)
    """
    rgb = move_to_device(to_rgb(image), device)
    grid = make_grid(rgb.shape, cell)
    descriptors = compute_colour_sipf_on_gpu([rgb], [grid]) if is_on_gpu(rgb) else compute_colour_sipf(rgb, grid)
    return _make_features(rgb, grid, match_device(descriptors, image))


def compute_colour_sipf_on_gpu(images: Sequence[NDArray[np.uint8]], grids: Sequence[Grid]) -> NDArray[float32]:
    """Return the concatenated `colour_sipf` descriptors of all images."""
    return _make_gpu_batch(images, grids).compute_colour_sipf()


def patch_histograms(
    image: ImageLike, points: ArrayLike, size: int = 50, *, mask: ArrayLike | None = None, device: str | None = None
) -> NDArray[float32]:
    """Compute 16-bin red, green and blue histograms of the square patch around each point.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    points : array-like of shape (n_points, 2)
        Patch centres as (x, y) in pixels. Each patch is clipped to the image.
    size : int, default=50
        Patch width and height in pixels, from 1 to 10,000.
    mask : array-like of shape (height, width) or None, default=None
        If given, only pixels with a non-zero mask value are counted.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``.

    Returns
    -------
    histograms : float32 array of shape (n_points, 48)
        The bins of each channel sum to 1, or to 0 if no pixel of the patch is counted.

    Raises
    ------
    ValueError
        If the shape or values of ``image`` or ``points`` are invalid, if ``mask`` does not match ``image``, or if
        ``size`` is out of range.

    Examples
    --------
    >>> patch_histograms(np.zeros((99, 99, 3), np.uint8), [(40, 40)]).nonzero()[1]
    array([ 0, 16, 32])
    """
    rgb = move_to_device(to_rgb(image), device)
    centres = np.asarray(to_host(points), float)
    if centres.size and (centres.ndim != 2 or centres.shape[1] != 2 or not np.isfinite(centres).all()):
        raise ValueError(f"`points` must be finite (x, y) pairs of shape (n_points, 2), got shape {centres.shape}")
    check_integer("size", size, 1, 10_000)
    height, width = rgb.shape[:2]
    corners = np.floor(centres.reshape(-1, 2) + 0.5) - size // 2
    boxes = np.hstack([corners, corners + size]).clip(0, (width, height, width, height)).astype(np.int64)
    pixel_mask = None if mask is None else to_mask(mask, (height, width))
    if is_on_gpu(rgb):
        from sipcv.features._dense import cuda

        return match_device(cuda.compute_histograms(rgb, pixel_mask, boxes), image)
    return match_device(compute_histograms(rgb, pixel_mask, boxes), image)


def _make_gpu_batch(images: Sequence[NDArray[np.uint8]], grids: Sequence[Grid]) -> "GridBatch":
    from sipcv.features._dense.cuda import GridBatch

    return GridBatch(images, grids)


def _make_features(rgb: NDArray[np.uint8], grid: Grid, descriptors: NDArray[float32]) -> Features:
    """Pair ``descriptors`` with the keypoints of ``grid``. Both are empty if ``rgb`` is uniform."""
    has_detail = grid.descriptor_count and ((rgb[0] != rgb[0, 0]).any() or (rgb[1:] != rgb[:-1]).any())
    keypoint_count = grid.descriptor_count if has_detail else 0
    return grid.make_keypoints()[:keypoint_count], descriptors[:keypoint_count]
