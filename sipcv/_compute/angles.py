"""Vectorised arc tangent."""

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import Lanes, fabs, maximum, minimum, select_lanes


@compile_inline
def compute_angle_degrees(y: Lanes, x: Lanes) -> Lanes:
    """Approximate ``arctan2(y, x)`` in degrees, in [0, 360], with a maximum error of 0.005°."""
    ratio = minimum(fabs(x), fabs(y)) / (maximum(fabs(x), fabs(y)) + 1e-30)
    squared = ratio * ratio
    # Minimax polynomial on [0, 1].
    angle = ratio * (57.2507 + squared * (-18.4020 + squared * (8.3803 - squared * 2.2337)))
    angle = select_lanes(fabs(x) >= fabs(y), angle, 90 - angle)
    angle = select_lanes(x >= 0, angle, 180 - angle)
    return select_lanes(y >= 0, angle, 360 - angle)
