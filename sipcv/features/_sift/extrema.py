"""Detection and sub-pixel localisation of difference-of-Gaussians (DoG) extrema (Lowe 2004, sections 3.1 and 4)."""

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import Lanes, count_trailing_zeros, load_8_lanes, maximum, minimum, store_vector
from sipcv.features._peak_interpolation import interpolate_peak
from sipcv.features._sift.scale_space import LAYER_COUNT, RING_ROWS, Octave, get_row_offset
from sipcv.features._sift.vectors import fill_lanes, find_lanes_outside

BORDER_WIDTH = 5
_MAX_ROW_DISPLACEMENT = 7  # The ring buffers contain only this many additional rows for refinement.
_MAX_ITERATIONS = 5
_GROUPS_PER_BLOCK = 16  # Each group has 4 bits of a 64-bit mask.


@compile_inline
def _load_dog(rings: NDArray[float32], offset: int, level_stride: int) -> Lanes:
    """Return the difference of Gaussians at 8 consecutive columns (equation 1)."""
    return load_8_lanes(rings, offset + level_stride) - load_8_lanes(rings, offset)


@compile_inline
def find_candidates(
    octave: Octave, row: int, threshold: float32, lane_masks: NDArray[np.int64], candidates: NDArray[np.int32]
) -> int:
    """Write ``4 * col + layer`` of each extremum in ``row`` to ``candidates``, and return the count.

    A test of the contrast and the two neighbours in scale rejects most groups of 8 columns. It has no branches, which
    would be mispredicted: it sets one bit for each remaining group and layer of a block of columns.
    """
    rings, row_stride, _, width = octave
    level_stride = RING_ROWS * row_stride
    current_row = get_row_offset(octave, 0, row)
    row_offsets = (get_row_offset(octave, 0, row - 1), current_row, get_row_offset(octave, 0, row + 1))
    count = 0
    for start in range(0, width - BORDER_WIDTH, 8 * _GROUPS_PER_BLOCK):
        group_mask = 0
        for group in range(min(_GROUPS_PER_BLOCK, (width - start + 7) >> 3)):
            offset = current_row + start + 8 * group
            finer = _load_dog(rings, offset, level_stride)
            centre = _load_dog(rings, offset + level_stride, level_stride)
            for layer in range(1, LAYER_COUNT + 1):
                coarser = _load_dog(rings, offset + (layer + 1) * level_stride, level_stride)
                lower_bound = minimum(minimum(finer, coarser), -threshold)
                upper_bound = maximum(maximum(finer, coarser), threshold)
                lane_mask = find_lanes_outside(centre, lower_bound, upper_bound)
                lane_masks[uintp(4 * group + layer)] = lane_mask
                group_mask |= int(lane_mask != 0) << (4 * group + layer)
                finer = centre
                centre = coarser

        while group_mask:
            index = count_trailing_zeros(group_mask)
            group_mask &= group_mask - 1
            layer = index & 3
            col = start + 8 * (index >> 2)
            lane_mask = lane_masks[uintp(index)]
            centre = _load_dog(rings, current_row + col + layer * level_stride, level_stride)
            lower_bound = fill_lanes(centre, -threshold)
            upper_bound = fill_lanes(centre, threshold)
            for neighbour_layer in (layer, layer - 1, layer + 1):
                offset = col + neighbour_layer * level_stride
                for row_index in range(3):
                    left = _load_dog(rings, row_offsets[row_index] + offset - 1, level_stride)
                    middle = _load_dog(rings, row_offsets[row_index] + offset, level_stride)
                    right = _load_dog(rings, row_offsets[row_index] + offset + 1, level_stride)
                    lower_bound = minimum(lower_bound, minimum(minimum(left, right), middle))
                    upper_bound = maximum(upper_bound, maximum(maximum(left, right), middle))
                lane_mask &= find_lanes_outside(centre, lower_bound, upper_bound)
                if not lane_mask:
                    break
            while lane_mask:
                lane_col = col + count_trailing_zeros(lane_mask)
                lane_mask &= lane_mask - 1
                if BORDER_WIDTH <= lane_col < width - BORDER_WIDTH:
                    candidates[uintp(count)] = 4 * lane_col + layer
                    count += 1
    return count


@compile_inline
def refine_extremum(
    octave: Octave,
    layer: int,
    row: int,
    col: int,
    contrast_threshold: float,
    edge_threshold: float,
    cube: NDArray[float32],
) -> tuple[int, int, int, float, float, float, float]:
    """Localise an extremum by fitting a quadratic (equation 2).

    Return its layer, row and column, the sub-sample offsets on those three axes, and its response. The layer is 0 if
    the extremum is rejected. ``cube`` is a buffer of shape (3, 3, 8).
    """
    rings, row_stride, height, width = octave
    initial_row = row
    for _ in range(_MAX_ITERATIONS):
        for index in range(9):
            offset = get_row_offset(octave, layer + index // 3 - 1, row + index % 3 - 1) + col - 1
            store_vector(cube, 8 * index, _load_dog(rings, offset, RING_ROWS * row_stride))
        x_offset, y_offset, layer_offset = interpolate_peak(cube)  # Equation 3.
        max_offset = max(abs(x_offset), abs(y_offset), abs(layer_offset))
        if max_offset < 0.5:
            centre = cube[1, 1, 1]
            dx = (cube[1, 1, 2] - cube[1, 1, 0]) / 2
            dy = (cube[1, 2, 1] - cube[1, 0, 1]) / 2
            ds = (cube[2, 1, 1] - cube[0, 1, 1]) / 2
            response = abs(centre + (dx * x_offset + dy * y_offset + ds * layer_offset) / 2) / 255
            # Equation 4, on the spatial Hessian.
            dxx = cube[1, 1, 2] + cube[1, 1, 0] - 2 * centre
            dyy = cube[1, 2, 1] + cube[1, 0, 1] - 2 * centre
            dxy = (cube[1, 2, 2] - cube[1, 2, 0] - cube[1, 0, 2] + cube[1, 0, 0]) / 4
            determinant = dxx * dyy - dxy * dxy
            is_corner = determinant > 0 and (dxx + dyy) ** 2 * edge_threshold < (edge_threshold + 1) ** 2 * determinant
            is_accepted = is_corner and response * LAYER_COUNT >= contrast_threshold
            return layer * is_accepted, row, col, layer_offset, y_offset, x_offset, response
        if not max_offset < width + height:
            break
        layer += round(layer_offset)
        row += round(y_offset)
        col += round(x_offset)
        is_inside = BORDER_WIDTH <= row < height - BORDER_WIDTH and BORDER_WIDTH <= col < width - BORDER_WIDTH
        if not (is_inside and 1 <= layer <= LAYER_COUNT and abs(row - initial_row) <= _MAX_ROW_DISPLACEMENT):
            break
    return 0, 0, 0, 0.0, 0.0, 0.0, 0.0
