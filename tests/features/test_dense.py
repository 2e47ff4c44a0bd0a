"""The dense descriptors, compared with unoptimised reference implementations."""

import cv2
import numpy as np
import pytest
from helpers import CHINA, GREY
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sipcv import bow, features, sip
from sipcv.features._dense.colour_sipf import compute_colour_sipf
from sipcv.features._dense.grid import make_grid

IMAGE_SIZES = st.integers(30, 80)
RGB_TO_OPPONENT = np.array([[0.299, 1, 0.5], [0.587, -1, 0.5], [0.114, 0, -1]])


def crop_window(image, keypoint, padding=0):
    top, left = int(keypoint["y"] - keypoint["size"] / 2), int(keypoint["x"] - keypoint["size"] / 2)
    size = int(keypoint["size"]) + padding
    return image[top : top + size, left : left + size].astype(float)


def compute_reference_responses(patch):
    """Return the dx, dy, diagonal and antidiagonal Haar responses."""
    diagonal = patch[1:, 1:] - patch[:-1, :-1]
    antidiagonal = patch[:-1, 1:] - patch[1:, :-1]
    return np.array([(diagonal + antidiagonal) / 2**0.5, (diagonal - antidiagonal) / 2**0.5, diagonal, antidiagonal])


def compute_reference_sipf(patch, cell):
    dx, dy, diagonal, antidiagonal = compute_reference_responses(patch)
    responses = np.dstack([dx, dy, abs(dx), abs(dy), diagonal, antidiagonal, abs(diagonal), abs(antidiagonal)])
    cell_sums = responses.reshape(3, cell, 3, cell, 8).sum(axis=(1, 3))
    descriptor = sip.to_spiral(cell_sums).ravel()
    return descriptor / np.linalg.norm(descriptor)


def compute_reference_colour_sipf(rgb, cell):
    """Compute the descriptors one cell and one block at a time."""
    grid = make_grid(rgb.shape, cell)
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY) / 255
    opponent = rgb / 255 @ RGB_TO_OPPONENT
    shapes = np.zeros((grid.rows, grid.cols, 8))
    colours = np.zeros((grid.rows, grid.cols, 3))
    deviations = np.zeros((grid.rows, grid.cols, 3))
    for row, col in np.ndindex(grid.rows, grid.cols):
        top, left = grid.top + row * cell, grid.left + col * cell
        responses = compute_reference_responses(grey[top : top + cell + 1, left : left + cell + 1])
        responses /= np.sqrt(np.hypot(responses[2], responses[3]) + 0.1)
        signed = responses.mean(axis=(1, 2))
        absolute = np.abs(responses).mean(axis=(1, 2))
        sums = np.r_[0.7 * signed[:2], absolute[:2], 0.7 * signed[2:], absolute[2:]]
        shapes[row, col] = sums / np.sqrt(absolute.mean() + 0.01)
        pixels = opponent[top : top + cell, left : left + cell]
        colours[row, col] = pixels.mean(axis=(0, 1))
        deviations[row, col] = np.sqrt(pixels.std(axis=(0, 1)) + 0.01)
    colours -= colours.mean(axis=(0, 1)) * (0.5, 0.7, 0.7)
    colours[..., 1:] /= np.sqrt(abs(colours[..., 1:]) + 0.04)

    descriptors = []
    for row, col in np.ndindex(grid.rows - 2, grid.cols - 2):
        block = np.s_[row : row + 3, col : col + 3]
        shape = shapes[block]
        colour = colours[block]
        if shape[..., 0].sum() < 0:  # Mirroring negates dx, and swaps and negates the diagonals.
            shape = shape[:, ::-1][..., [0, 1, 2, 3, 5, 4, 7, 6]] * (-1, 1, 1, 1, -1, -1, 1, 1)
            colour = colour[:, ::-1]
        norm = np.linalg.norm(shape)
        colour = 2 / 3 * (0.6 * colour + 0.4 * colour.mean(axis=(0, 1)))
        parts = [
            sip.to_spiral(shape).ravel() * 2 / (norm + 0.25),
            [(row + 1.5) / grid.rows, 0.13 * norm],
            sip.to_spiral(colour).ravel(),
            2 * deviations[block].mean(axis=(0, 1)),
        ]
        descriptors.append(np.concatenate(parts))
    return descriptors


@given(IMAGE_SIZES, IMAGE_SIZES, st.integers(2, 9))
def test_dense_sipf_matches_per_keypoint_reference(height, width, cell):
    image = GREY[200 : 200 + height, 150 : 150 + width]
    keypoints, descriptors = features.dense_sipf(image, cell, diagonals=True)
    expected = [compute_reference_sipf(crop_window(image, keypoint, padding=1), cell) for keypoint in keypoints[::5]]
    assert len(keypoints) == ((height - 1) // cell - 2) * ((width - 1) // cell - 2)
    assert_allclose(descriptors[::5], expected, atol=1e-4)


@pytest.mark.parametrize(("cell", "diagonals"), [(3, False), (9, True)])
def test_dense_sipf_with_spiral_layout_matches_row_layout(cell, diagonals):
    expected_keypoints, expected_descriptors = features.dense_sipf(GREY, cell, diagonals=diagonals, layout="rows")
    keypoints, descriptors = features.dense_sipf(GREY, cell, diagonals=diagonals, layout="spiral")
    assert_array_equal(expected_keypoints, keypoints)
    assert_allclose(expected_descriptors, descriptors, atol=1e-4)


@given(IMAGE_SIZES, IMAGE_SIZES, st.integers(1, 9))
def test_local_colour_returns_window_mean_and_std(height, width, cell):
    image = CHINA[200 : 200 + height, 150 : 150 + width]
    opponent = image / 255 @ RGB_TO_OPPONENT
    keypoints, descriptors = features.local_colour(image, cell)
    windows = [crop_window(opponent, keypoint) for keypoint in keypoints[::9]]
    expected = [[*window.mean(axis=(0, 1)), *window.std(axis=(0, 1))] for window in windows]
    assert_allclose(descriptors[::9], expected, atol=1e-3)


def test_colour_sipf_is_invariant_to_horizontal_flip():
    image = np.ascontiguousarray(CHINA[150:251, 100:221])
    grid = make_grid(image.shape, 5)
    original = compute_colour_sipf(image, grid).reshape(grid.rows - 2, grid.cols - 2, -1)
    mirrored = compute_colour_sipf(np.ascontiguousarray(image[:, ::-1]), grid).reshape(original.shape)[:, ::-1]
    assert np.median(abs(original - mirrored)[..., :74].max(axis=2)) < 1e-4
    # Colour is summed over pixels and gradients between pixels, so the flip shifts the colour cells by one pixel.
    assert np.corrcoef(original[..., 74:].ravel(), mirrored[..., 74:].ravel())[0, 1] > 0.99


@pytest.mark.parametrize(("height", "width", "cell"), [(30, 47, 4), (61, 33, 5), (40, 80, 9)])
def test_colour_sipf_matches_reference(height, width, cell):
    image = CHINA[200 : 200 + height, 150 : 150 + width]
    (descriptors,) = bow.Descriptors("colour_sipf", options={"cell": cell}).transform([image])
    assert_allclose(descriptors, compute_reference_colour_sipf(image, cell), atol=1e-3)
