"""Squiral (square-spiral) image processing: an image as one vector, ordered outwards from its centre."""

from sipcv.sip.addressing import address, from_base9, layer_for, offset, to_base9
from sipcv.sip.arithmetic import add, negate, neighbourhood, neighbours, scale, subtract
from sipcv.sip.conversion import from_spiral, from_tiles, to_spiral, to_tiles
from sipcv.sip.correlation import convolve, correlate, single_pass
from sipcv.sip.operators import box_sums, gaussian, laplacian, sobel
from sipcv.sip.plotting import plot_addresses
from sipcv.sip.pyramids import block_sums, pyramid

__all__ = [
    "add",
    "address",
    "block_sums",
    "box_sums",
    "convolve",
    "correlate",
    "from_base9",
    "from_spiral",
    "from_tiles",
    "gaussian",
    "laplacian",
    "layer_for",
    "negate",
    "neighbourhood",
    "neighbours",
    "offset",
    "plot_addresses",
    "pyramid",
    "scale",
    "single_pass",
    "sobel",
    "subtract",
    "to_base9",
    "to_spiral",
    "to_tiles",
]
