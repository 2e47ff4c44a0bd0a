"""Candidate selection: a scan of the inverted files, weighted votes, and a consensus on a similarity transform."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import Intrinsic, Lowering, prefetch_element
from sipcv.retrieval.photometry import QueryImage
from sipcv.retrieval.quantisation import SIGNATURE_BITS
from sipcv.retrieval.records import decode_frames
from sipcv.retrieval.segments import Segment

MAX_DISTANCE = 11
"""The largest Hamming distance between the signatures of a tentative correspondence."""

# These bound the time and memory of a query in a large index, or of one whose logo is in every indexed image.
_MAX_SCANNED_POSTINGS = 5_000_000
_MAX_HITS_PER_PROBE = 512
# Integers, so that sums do not depend on the order of the hits and hence on the division into segments.
_DISTANCE_WEIGHTS = np.rint(1024 * np.exp(-np.square(np.arange(MAX_DISTANCE + 1) / 8)))
_SHORTLIST_LENGTH = 60
_HYPOTHESIS_COUNT = 12
_MAX_ANGLE_ERROR = math.radians(30)
_MAX_LOG_SIZE_ERROR = 0.6
_POSITION_TOLERANCE = 0.02  # As a fraction of the square root of the indexed image's area.
_RELATIVE_TOLERANCE = 0.25  # As a fraction of the distance from the hypothesis, to allow for perspective.
_PREFETCH_DISTANCE = 6


class Query(NamedTuple):
    """The features of an image, followed by those of its mirror image. Each has one row of probes."""

    image: QueryImage
    frames: NDArray[float32]
    words: NDArray[np.uint16]
    signatures: NDArray[np.uint64]

    @property
    def keypoint_count(self) -> int:
        """The number of keypoints, without the mirrored ones."""
        return len(self.frames) // 2


class Candidate(NamedTuple):
    """An indexed image and its tentative correspondences, by descending weight."""

    image: int
    is_mirrored: bool
    query_frames: NDArray[float32]
    indexed_frames: NDArray[float32]
    weights: NDArray[np.float64]


def find_candidates(
    query: Query,
    segments: Sequence[Segment],
    aspect_ratios: NDArray[float32],
    is_removed: NDArray[np.bool_],
    min_consensus: int,
    top: int,
) -> Iterator[Candidate]:
    """Yield the images with at least ``min_consensus`` consistent correspondences, by descending total weight."""
    features, images, distances, geometry = _find_hits(query, segments, is_removed)
    weights = _DISTANCE_WEIGHTS[distances]
    # Burstiness (Jégou et al. 2009): a feature with n equal hits gives each 1/sqrt(n) of a vote.
    weights *= np.sqrt(weights / np.bincount(features, weights)[features])
    keys = 2 * images.astype(np.intp) + (features >= query.keypoint_count)
    scores = np.bincount(keys, weights)
    shortlist = np.flatnonzero(np.bincount(keys) >= min_consensus)
    shortlist = shortlist[np.argsort(-scores[shortlist], kind="stable")[: _SHORTLIST_LENGTH + 2 * top]]
    is_listed = np.zeros(len(scores), bool)
    is_listed[shortlist] = True
    hits = np.flatnonzero(is_listed[keys])
    hits = hits[np.argsort((keys[hits] << 32) - (weights[hits] * 2**20).astype(np.intp), kind="stable")]

    shortlist.sort()
    bounds = np.append(np.searchsorted(keys[hits], shortlist), len(hits))
    query_frames = query.frames.take(features[hits], axis=0)
    indexed_frames = decode_frames(geometry[hits], aspect_ratios[images[hits]])
    weights = weights[hits]
    is_consistent = find_consensus(query_frames, indexed_frames, weights, bounds)
    groups = np.repeat(np.arange(len(shortlist)), np.diff(bounds))
    counts = np.bincount(groups, is_consistent)
    order = np.argsort(-np.bincount(groups, weights * is_consistent), kind="stable")
    for group in order[counts[order] >= min_consensus]:
        rows = slice(bounds[group], bounds[group + 1])
        image, is_mirrored = divmod(int(shortlist[group]), 2)
        yield Candidate(image, bool(is_mirrored), query_frames[rows], indexed_frames[rows], weights[rows])


def _find_hits(query: Query, segments: Sequence[Segment], is_removed: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Return four rows: the query feature, the image, the Hamming distance and the geometry of each hit."""
    order = np.argsort(query.words, axis=None, kind="stable")
    words = query.words.ravel()[order]
    ranges = [_find_ranges(words, segment.words, segment.offsets, len(segment.codes)) for segment in segments]
    totals = functools.reduce(np.add, ranges)[: len(words)]
    lengths = totals[:, 1] - totals[:, 0]
    # The longest lists are the least informative, so they are skipped first.
    capacities = np.minimum(lengths, _MAX_HITS_PER_PROBE)
    if lengths.sum() > _MAX_SCANNED_POSTINGS:
        by_length = np.argsort(lengths, kind="stable")
        capacities[by_length[lengths[by_length].cumsum() > _MAX_SCANNED_POSTINGS]] = 0
    probes = query.signatures.ravel()[order], order // query.words.shape[1], capacities
    hits = np.empty((capacities.sum(), 4), np.uint32)
    hit_count = 0
    first_image = 0
    for segment, segment_ranges in zip(segments, ranges, strict=True):
        postings = segment_ranges, segment.codes, segment.geometry
        segment_is_removed = is_removed[first_image : first_image + len(segment)]
        hit_count += _scan_segment(*probes, *postings, segment_is_removed, first_image, hits[hit_count:])
        first_image += len(segment)
    return hits[:hit_count].T


def _lower_bit_count(_: object, value: types.Integer) -> Lowering:
    return value(value), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


_count_bits: Intrinsic = intrinsic(_lower_bit_count)


@compile_kernel
def _find_ranges(
    probe_words: NDArray[np.uint16], words: NDArray[np.uint16], offsets: NDArray[np.uint32], posting_count: int
) -> NDArray[np.intp]:
    """Return the start and stop of the postings of each of the sorted ``probe_words``, then padding to prefetch."""
    ranges = np.zeros((len(probe_words) + _PREFETCH_DISTANCE, 2), np.intp)
    position = 0
    for probe in range(len(probe_words)):
        while position < len(words) and words[np.uintp(position)] < probe_words[probe]:
            position += 1
        if position < len(words) and words[position] == probe_words[probe]:
            # The bound matters if a mapped file was overwritten after its validation.
            ranges[probe, 1] = min(int(offsets[position + 1]), posting_count)
            ranges[probe, 0] = min(int(offsets[position]), ranges[probe, 1])
    return ranges


@compile_kernel
def _scan_segment(
    probe_signatures: NDArray[np.uint64],
    probe_features: NDArray[np.intp],
    capacities: NDArray[np.intp],
    ranges: NDArray[np.intp],
    codes: NDArray[np.uint64],
    geometry: NDArray[np.uint32],
    is_removed: NDArray[np.bool_],
    first_image: int,
    hits: NDArray[np.uint32],
) -> int:
    """Write the nearest posting of each probe in each image to ``hits``, and return the number of rows written.

    Each hit decrements its probe's element of ``capacities``, whose sum must not exceed the length of ``hits``.
    """
    count = 0
    for probe in range(len(probe_signatures)):
        next_start = ranges[probe + _PREFETCH_DISTANCE, 0]
        for posting in range(next_start, min(ranges[probe + _PREFETCH_DISTANCE, 1], next_start + 48), 8):
            prefetch_element(codes, posting)
        if capacities[probe] == 0:
            continue
        signature = probe_signatures[probe]
        previous_image = -1
        for posting in range(ranges[probe, 0], ranges[probe, 1]):
            code = codes[np.uintp(posting)]
            distance = np.intp(_count_bits((code ^ signature) << np.uint64(64 - SIGNATURE_BITS)))
            if distance > MAX_DISTANCE:
                continue
            image = int(np.intp(code >> np.uint64(SIGNATURE_BITS)))
            if image >= len(is_removed) or is_removed[image]:
                continue
            if image != previous_image:
                if capacities[probe] == 0:
                    break
                capacities[probe] -= 1
                count += 1
                previous_image = image
            elif distance >= hits[count - 1, 2]:
                continue
            hits[count - 1, 0] = probe_features[probe]
            hits[count - 1, 1] = first_image + image
            hits[count - 1, 2] = distance
            hits[count - 1, 3] = geometry[posting]
    return count


@compile_kernel
def find_consensus(
    source: NDArray[float32], target: NDArray[float32], weights: NDArray[np.float64], bounds: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Mark the heaviest set of correspondences in each group that agrees with the similarity implied by one of them.

    Group k is the rows ``bounds[k]:bounds[k + 1]``, by descending weight. A target position counts once.
    """
    result = np.zeros(len(weights), np.bool_)
    is_consistent = np.zeros(len(weights), np.bool_)
    last_seeds = np.full(1 << 14, -1, np.int32)  # A hash table of the last hypothesis that used each target position.
    for group in range(len(bounds) - 1):
        start = bounds[group]
        stop = bounds[group + 1]
        best_weight = 0.0
        for seed in range(start, min(stop, start + _HYPOTHESIS_COUNT)):
            log_scale = target[seed, 2] - source[seed, 2]
            angle = target[seed, 3] - source[seed, 3]
            scale = math.exp(log_scale * math.log(2.0))
            cosine = scale * math.cos(angle)
            sine = scale * math.sin(angle)
            total_weight = 0.0
            for row in range(start, stop):
                is_consistent[row] = False
                if abs(target[row, 2] - source[row, 2] - log_scale) > _MAX_LOG_SIZE_ERROR:
                    continue
                turns = (target[row, 3] - source[row, 3] - angle) / math.tau
                if abs(turns - np.rint(turns)) > _MAX_ANGLE_ERROR / math.tau:
                    continue
                source_x = source[row, 0] - source[seed, 0]
                source_y = source[row, 1] - source[seed, 1]
                target_x = target[row, 0] - target[seed, 0]
                target_y = target[row, 1] - target[seed, 1]
                error_x = cosine * source_x - sine * source_y - target_x
                error_y = sine * source_x + cosine * source_y - target_y
                tolerance = _POSITION_TOLERANCE + _RELATIVE_TOLERANCE * math.sqrt(target_x**2 + target_y**2)
                slot = (int(target[row, 0] * 256) * 373 + int(target[row, 1] * 256)) & (len(last_seeds) - 1)
                if error_x**2 + error_y**2 <= tolerance**2 and last_seeds[slot] != seed:
                    last_seeds[slot] = seed
                    is_consistent[row] = True
                    total_weight += weights[row]
            if total_weight > best_weight:
                best_weight = total_weight
                for row in range(start, stop):
                    result[row] = is_consistent[row]
    return result
