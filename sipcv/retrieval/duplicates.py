"""Near-duplicate detection in near-linear time.

A fingerprint is a 24×24 grey thumbnail. Its signature, the lowest DCT frequencies, is robust to slight cropping, so
sorting by random-hyperplane hashes of the signatures makes duplicates adjacent. The most similar neighbours of each
image are then aligned to it, and are duplicates if their gradients correlate.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar

import cv2
import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.image_conversion import to_grey
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, load, reduce_add

THUMBNAIL_SIZE = 24
_FREQUENCY_COUNT = 7
_SIGNATURE_LENGTH = 3 * LANES  # 7×7 frequencies without the DC term.
_HASH_COUNT = 24
_HASH_BITS = 24
_WINDOW_SIZE = 8
_CANDIDATE_COUNT = 2
_MIN_COSINE_SIMILARITY = 0.65
_MAX_ALIGNMENT_ITERATIONS = 6
_MAX_DISPLACEMENT = 4.0  # In thumbnail pixels at any edge, which is a sixth of the image.
_MIN_GRADIENT_CORRELATION = 0.93
_BATCH_SIZE = 512
_MAX_EXHAUSTIVE_QUERIES = 10_000  # Up to this many new fingerprints are compared with every stored fingerprint.

Key = TypeVar("Key")


def compute_fingerprint(pixels: NDArray[np.uint8]) -> bytes:
    """Return the fingerprint of an image that has been downscaled to a few hundred pixels in width and height."""
    oversampled = cv2.resize(to_grey(pixels), (6 * THUMBNAIL_SIZE, 6 * THUMBNAIL_SIZE), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(oversampled, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA).tobytes()


def group_duplicates(fingerprints: Sequence[bytes]) -> NDArray[np.intp]:
    """Return the group label of each fingerprint. Groups are numbered from 0 in order of first occurrence."""
    unique_indices: dict[bytes, int] = {}
    inverse = np.array(
        [unique_indices.setdefault(fingerprint, len(unique_indices)) for fingerprint in fingerprints], np.intp
    )
    if len(unique_indices) < 2:
        return inverse
    thumbnails = np.frombuffer(b"".join(unique_indices), np.uint8).reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    signatures = _compute_signatures(thumbnails)
    candidates, similarities = _initialise_candidates(len(thumbnails))
    mean_signature = signatures.mean(axis=0)
    bit_values = 2 ** np.arange(_HASH_BITS, dtype=float32)
    rng = np.random.default_rng(0)
    for hyperplanes in rng.standard_normal((_HASH_COUNT, _SIGNATURE_LENGTH, _HASH_BITS), float32):
        hash_bits = signatures @ hyperplanes > mean_signature @ hyperplanes
        order = np.argsort(hash_bits @ bit_values, kind="stable")
        _compare_neighbours(signatures[order], order, candidates, similarities)
    if (candidates < 0).all():  # A first run need not compile `_merge_duplicates`.
        return inverse
    _, labels = np.unique(_merge_duplicates(thumbnails, candidates), return_inverse=True)
    return labels[inverse]


def find_duplicate_candidates(
    stored_entries: Iterable[tuple[Key, bytes]], new_fingerprints: Sequence[bytes]
) -> list[tuple[Key, bytes]]:
    """Return the stored (key, fingerprint) entries that may be duplicates of one of ``new_fingerprints``.

    ``stored_entries`` is read in batches, and only the current candidates stay in memory.
    """
    if len(new_fingerprints) > _MAX_EXHAUSTIVE_QUERIES:
        return list(stored_entries)
    new_signatures = _compute_signatures(np.frombuffer(b"".join(new_fingerprints), np.uint8))
    candidates, similarities = _initialise_candidates(len(new_fingerprints))
    selected: dict[int, tuple[Key, bytes]] = {}
    indexed_entries = enumerate(stored_entries)
    while batch := dict(itertools.islice(indexed_entries, _BATCH_SIZE)):
        thumbnails = np.frombuffer(b"".join(fingerprint for _, fingerprint in batch.values()), np.uint8)
        _compare_all_pairs(new_signatures, _compute_signatures(thumbnails), min(batch), candidates, similarities)
        selected |= batch
        selected = {index: selected[index] for index in np.unique(candidates[candidates >= 0]).tolist()}
    return list(selected.values())


def _initialise_candidates(image_count: int) -> tuple[NDArray[np.intp], NDArray[float32]]:
    """Return empty candidate indices (-1) and their initial cosine similarities."""
    shape = (image_count, _CANDIDATE_COUNT)
    return np.full(shape, -1), np.full(shape, _MIN_COSINE_SIMILARITY, float32)


def _compute_signatures(thumbnails: NDArray[np.uint8]) -> NDArray[float32]:
    """Return the low-frequency DCT coefficients of each thumbnail, scaled to unit norm."""
    flattened = thumbnails.reshape(-1, THUMBNAIL_SIZE * THUMBNAIL_SIZE)
    signatures = np.empty((len(flattened), _SIGNATURE_LENGTH), float32)
    for start in range(0, len(flattened), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        spectra = flattened[batch].astype(float32) @ _make_dct_basis()
        signatures[batch] = spectra / np.maximum(np.linalg.norm(spectra, axis=1, keepdims=True), 1)
    return signatures


@cache
def _make_dct_basis() -> NDArray[float32]:
    """Return the 2-D DCT basis, weighted by frequency so that a bright sky over dark ground does not dominate."""
    frequencies = np.arange(_FREQUENCY_COUNT)
    basis_1d = np.cos(np.pi * np.outer(np.arange(THUMBNAIL_SIZE) + 0.5, frequencies) / THUMBNAIL_SIZE)
    weights = np.hypot(frequencies[:, None], frequencies).ravel() ** 0.6
    return (np.kron(basis_1d, basis_1d) * weights)[:, 1:].astype(float32)


@compile_inline
def _compute_similarity(signatures1: NDArray[float32], row1: int, signatures2: NDArray[float32], row2: int) -> float32:
    """Return the cosine similarity of two signatures."""
    start1 = row1 * _SIGNATURE_LENGTH
    start2 = row2 * _SIGNATURE_LENGTH
    return reduce_add(
        load(signatures1, start1) * load(signatures2, start2)
        + load(signatures1, start1 + LANES) * load(signatures2, start2 + LANES)
        + load(signatures1, start1 + 2 * LANES) * load(signatures2, start2 + 2 * LANES)
    )


@compile_inline
def _insert_candidate(
    index: int, similarity: float32, candidates: NDArray[np.intp], similarities: NDArray[float32]
) -> None:
    """Replace the least similar of one image's candidates, if ``index`` is new and more similar."""
    worst_slot = 0
    for slot in range(_CANDIDATE_COUNT):
        if candidates[slot] == index:
            return
        worst_slot = slot if similarities[slot] < similarities[worst_slot] else worst_slot
    if similarity > similarities[worst_slot]:
        candidates[worst_slot] = index
        similarities[worst_slot] = similarity


@compile_kernel
def _compare_neighbours(
    signatures: NDArray[float32], order: NDArray[np.intp], candidates: NDArray[np.intp], similarities: NDArray[float32]
) -> None:
    """Compare the sorted signatures within a sliding window.

    The candidates of an image are all earlier images, so that a large group of duplicates forms a single tree.
    """
    for i in range(len(order)):
        for j in range(i + 1, min(i + 1 + _WINDOW_SIZE, len(order))):
            similarity = _compute_similarity(signatures, i, signatures, j)
            if similarity > _MIN_COSINE_SIMILARITY:
                later = max(order[i], order[j])
                earlier = min(order[i], order[j])
                _insert_candidate(earlier, similarity, candidates[later], similarities[later])


@compile_kernel
def _compare_all_pairs(
    new_signatures: NDArray[float32],
    stored_signatures: NDArray[float32],
    index_offset: int,
    candidates: NDArray[np.intp],
    similarities: NDArray[float32],
) -> None:
    for i in range(len(new_signatures)):
        for j in range(len(stored_signatures)):
            similarity = _compute_similarity(new_signatures, i, stored_signatures, j)
            if similarity > _MIN_COSINE_SIMILARITY:
                _insert_candidate(index_offset + j, similarity, candidates[i], similarities[i])


@compile_inline
def _smooth_and_standardise(thumbnail: NDArray[np.uint8], out: NDArray[float32]) -> None:
    """Apply a 2×2 box filter and scale to zero mean and unit variance. The last row and column are unused."""
    value_sum = 0.0
    square_sum = 0.0
    for y in range(THUMBNAIL_SIZE - 1):
        for x in range(THUMBNAIL_SIZE - 1):
            value = thumbnail[y, x] + thumbnail[y, x + 1] + thumbnail[y + 1, x] + thumbnail[y + 1, x + 1]
            out[y, x] = value
            value_sum += value
            square_sum += value * value
    mean = value_sum / (THUMBNAIL_SIZE - 1) ** 2
    scale = 1 / math.sqrt(square_sum / (THUMBNAIL_SIZE - 1) ** 2 - mean * mean + 1)
    for y in range(THUMBNAIL_SIZE - 1):
        for x in range(THUMBNAIL_SIZE - 1):
            out[y, x] = (out[y, x] - mean) * scale


@compile_inline
def _map_coordinate(index: int, shift: float, stretch: float) -> tuple[uintp, float32]:
    """Return the integer and fractional parts of the source coordinate of pixel ``index``."""
    position = index + shift + stretch * (index * (2 / (THUMBNAIL_SIZE - 2)) - 1)
    position = min(max(position, 0), THUMBNAIL_SIZE - 2.001)
    return uintp(int(position)), float32(position - int(position))


@compile_inline
def _warp_image(
    image: NDArray[float32],
    transform: NDArray[np.float64],
    fraction: float,
    buffer: NDArray[float32],
    out: NDArray[float32],
) -> None:
    """Resample ``image`` bilinearly by ``fraction * transform``.

    ``transform`` is (x shift, x stretch, y shift, y stretch), where a stretch is the displacement at the edges.
    """
    for x in range(THUMBNAIL_SIZE - 1):
        col, weight = _map_coordinate(x, fraction * transform[0], fraction * transform[1])
        for y in range(THUMBNAIL_SIZE - 1):
            buffer[y, x] = image[y, col] + weight * (image[y, col + uintp(1)] - image[y, col])
    for y in range(THUMBNAIL_SIZE - 1):
        row, weight = _map_coordinate(y, fraction * transform[2], fraction * transform[3])
        for x in range(THUMBNAIL_SIZE - 1):
            out[y, x] = buffer[row, x] + weight * (buffer[row + uintp(1), x] - buffer[row, x])


@compile_inline
def _refine_alignment(image1: NDArray[float32], image2: NDArray[float32], transform: NDArray[np.float64]) -> float:
    """Update ``transform`` by one Lucas-Kanade step, and return the gradient correlation before the update."""
    dot_product = squared_norm1 = squared_norm2 = 0.0
    for axis in range(2):
        dx, dy = 1 - axis, axis
        # The normal equations H p = b, for p = (shift, stretch).
        h00 = h01 = h11 = b0 = b1 = 1e-6
        for y in range(2, THUMBNAIL_SIZE - 3):
            for x in range(2, THUMBNAIL_SIZE - 3):
                gradient1 = image1[uintp(y + dy), uintp(x + dx)] - image1[uintp(y - dy), uintp(x - dx)]
                gradient2 = image2[uintp(y + dy), uintp(x + dx)] - image2[uintp(y - dy), uintp(x - dx)]
                dot_product += gradient1 * gradient2
                squared_norm1 += gradient1 * gradient1
                squared_norm2 += gradient2 * gradient2
                residual = image2[y, x] - image1[y, x]
                shift_derivative = (gradient1 + gradient2) * 0.25
                stretch_derivative = shift_derivative * ((y if axis else x) * (2 / (THUMBNAIL_SIZE - 2)) - 1)
                h00 += shift_derivative * shift_derivative
                h01 += shift_derivative * stretch_derivative
                h11 += stretch_derivative * stretch_derivative
                b0 += shift_derivative * residual
                b1 += stretch_derivative * residual
        determinant = h00 * h11 - h01 * h01 + 1e-6
        transform[2 * axis] += (h11 * b0 - h01 * b1) / determinant
        transform[2 * axis + 1] += (h00 * b1 - h01 * b0) / determinant
    return dot_product / math.sqrt(squared_norm1 * squared_norm2 + 1e-9)


@compile_inline
def _is_duplicate_pair(
    thumbnail1: NDArray[np.uint8],
    thumbnail2: NDArray[np.uint8],
    buffers: NDArray[float32],
    transform: NDArray[np.float64],
) -> bool:
    """Align two thumbnails, warping each by half the transform, and test the correlation of their gradients."""
    _smooth_and_standardise(thumbnail1, buffers[0])
    _smooth_and_standardise(thumbnail2, buffers[1])
    transform[:] = 0
    for iteration in range(_MAX_ALIGNMENT_ITERATIONS):
        for k in range(2):
            _warp_image(buffers[k], transform, 0.5 - k, buffers[4], buffers[2 + k])
        correlation = _refine_alignment(buffers[2], buffers[3], transform)
        if correlation > _MIN_GRADIENT_CORRELATION:
            return True
        displacement = max(abs(transform[0]) + abs(transform[1]), abs(transform[2]) + abs(transform[3]))
        if correlation < 0.35 + 0.12 * iteration or not displacement < _MAX_DISPLACEMENT:
            break
    return False


@compile_inline
def _find_root(parents: NDArray[np.intp], node: int) -> int:
    """Return the root of ``node`` in a union-find forest, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compile_kernel
def _merge_duplicates(thumbnails: NDArray[np.uint8], candidates: NDArray[np.intp]) -> NDArray[np.intp]:
    """Verify the candidate pairs, and return the lowest index in the group of each image."""
    parents = np.arange(len(candidates))
    buffers = np.zeros((5, THUMBNAIL_SIZE, THUMBNAIL_SIZE), float32)
    transform = np.zeros(4)
    for index in range(len(candidates)):
        for candidate in candidates[index]:
            if candidate >= 0:
                root1 = _find_root(parents, index)
                root2 = _find_root(parents, candidate)
                if root1 != root2 and _is_duplicate_pair(thumbnails[index], thumbnails[candidate], buffers, transform):
                    parents[max(root1, root2)] = min(root1, root2)
    for index in range(len(parents)):
        parents[index] = _find_root(parents, index)
    return parents
