import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sipcv import sip

LAYER_TWO_LABELS = """
22 23 24 32 33 34 42 43 44
21 20 25 31 30 35 41 40 45
28 27 26 38 37 36 48 47 46
12 13 14  2  3  4 52 53 54
11 10 15  1  0  5 51 50 55
18 17 16  8  7  6 58 57 56
82 83 84 72 73 74 62 63 64
81 80 85 71 70 75 61 60 65
88 87 86 78 77 76 68 67 66
"""
ADDRESSES = st.integers(0, 9**12)
FACTORS = st.integers(-30, 30)


def test_address_of_layer_two_matches_documented_labels():
    rows, cols = np.mgrid[-4:5, -4:5]
    assert sip.to_base9(sip.address(rows, cols)).ravel().tolist() == LAYER_TWO_LABELS.split()


@given(st.integers(0, 9**19 - 1))
def test_offset_and_label_conversions_round_trip(address):
    assert sip.address(*sip.offset(address)) == address
    assert int(sip.to_base9(address), 9) == sip.from_base9(sip.to_base9(address)) == address


@given(st.lists(st.integers(0, 9**19 - 1)))
def test_label_arrays_of_mixed_lengths_equal_base_repr(addresses):
    expected = [np.base_repr(address, 9) for address in addresses]
    assert sip.to_base9(addresses).tolist() == expected
    for dtype in (str, ">U19", object, np.uint64):
        assert sip.from_base9(np.array(expected, dtype)[::-1]).tolist() == addresses[::-1]


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 5, 8, 3)])
@pytest.mark.parametrize("addresses", [7, [], [[0, 13], [80, 9**5]]])
def test_neighbourhood_of_batch_equals_that_of_each_vector(shape, addresses):
    images = np.arange(1, np.prod(shape) + 1).reshape(shape)
    expected = np.array([sip.neighbourhood(sip.to_spiral(image), addresses) for image in images])
    actual = sip.neighbourhood(sip.SpiralImage.from_array(images, batch=True), addresses)
    np.testing.assert_array_equal(actual, expected, strict=True)


@given(ADDRESSES, ADDRESSES, ADDRESSES)
def test_add_forms_commutative_group(a, b, c):
    assert sip.add(a, b) == sip.add(b, a)
    assert sip.add(sip.add(a, b), c) == sip.add(a, sip.add(b, c))
    assert sip.add(a, 0) == a
    assert sip.add(a, sip.negate(a)) == 0
    assert sip.subtract(sip.add(a, b), b) == a


@given(ADDRESSES, ADDRESSES, FACTORS, FACTORS)
def test_scale_distributes_over_addition(a, b, j, k):
    assert sip.scale(sip.add(a, b), k) == sip.add(sip.scale(a, k), sip.scale(b, k))
    assert sip.scale(a, j + k) == sip.add(sip.scale(a, j), sip.scale(a, k))
    assert sip.scale(a, 3) == 9 * a


@given(st.integers(0, 728), st.integers(0, 2))
def test_neighbourhood_equals_crop_around_pixel(address, layer):
    image = np.arange(1, 730).reshape(27, 27)
    size = 3**layer
    row, col = np.add(sip.offset(address), 13)
    expected = np.pad(image, size // 2)[row : row + size, col : col + size]
    actual = sip.from_spiral(sip.neighbourhood(sip.to_spiral(image), address, layer))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: sip.offset(-1), "address must be"),
        (lambda: sip.offset(1.5), "address must be"),
        (lambda: sip.address(10**12, 0), "offset must be"),
        (lambda: sip.from_base9("19"), "digits from 0 to 8"),
        (lambda: sip.from_base9(["1", "", "2"]), "got ''$"),
        (lambda: sip.from_base9(["1" * 19, "1" * 20]), "got '1{20}'"),
        (lambda: sip.from_base9("1\x002"), "digits from 0 to 8"),
        (lambda: sip.from_base9([1, -1]), "got '-1'"),
        (lambda: sip.from_base9(1.0), "got '1.0'"),
        (lambda: sip.offset([0] * 99 + [9**19]), "address must be"),
        (lambda: sip.address(np.uint64(2**64 - 1), 0), "offset must be"),
        (lambda: sip.scale(9**18, 9), "offset must be"),
        (lambda: sip.neighbours(0, 12), "layer` must be"),
    ],
)
def test_invalid_argument_raises_descriptive_error(invalid_call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        invalid_call()
