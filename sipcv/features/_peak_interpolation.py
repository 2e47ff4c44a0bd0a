"""Sub-sample localisation of scale-space extrema, for SURF and SIFT."""

from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline


@compile_inline
def interpolate_peak(cube: NDArray[float32]) -> tuple[float, float, float]:
    """Return the (x, y, layer) offset −H⁻¹∇ of the peak of a quadratic fitted to 3×3×3 responses, by Cramer's rule.

    ``cube`` is indexed by (layer, y, x). The offsets are infinite or NaN if the Hessian is singular.
    """
    twice_centre = 2.0 * cube[1, 1, 1]
    # The negative gradient.
    gx = (cube[1, 1, 0] - cube[1, 1, 2]) / 2
    gy = (cube[1, 0, 1] - cube[1, 2, 1]) / 2
    gs = (cube[0, 1, 1] - cube[2, 1, 1]) / 2
    dxx = cube[1, 1, 0] - twice_centre + cube[1, 1, 2]
    dyy = cube[1, 0, 1] - twice_centre + cube[1, 2, 1]
    dss = cube[0, 1, 1] - twice_centre + cube[2, 1, 1]
    dxy = (cube[1, 2, 2] - cube[1, 2, 0] - cube[1, 0, 2] + cube[1, 0, 0]) / 4
    dxs = (cube[2, 1, 2] - cube[2, 1, 0] - cube[0, 1, 2] + cube[0, 1, 0]) / 4
    dys = (cube[2, 2, 1] - cube[2, 0, 1] - cube[0, 2, 1] + cube[0, 0, 1]) / 4
    cofactor_xx = dyy * dss - dys * dys
    cofactor_xy = dxs * dys - dxy * dss
    cofactor_xs = dxy * dys - dxs * dyy
    cofactor_yy = dxx * dss - dxs * dxs
    cofactor_ys = dxy * dxs - dxx * dys
    cofactor_ss = dxx * dyy - dxy * dxy
    scale = 1 / (dxx * cofactor_xx + dxy * cofactor_xy + dxs * cofactor_xs)
    return (
        (cofactor_xx * gx + cofactor_xy * gy + cofactor_xs * gs) * scale,
        (cofactor_xy * gx + cofactor_yy * gy + cofactor_ys * gs) * scale,
        (cofactor_xs * gx + cofactor_ys * gy + cofactor_ss * gs) * scale,
    )
