"""Transformations between coordinate reference systems, and ground distances."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv.errors import import_optional

LON_LAT = "EPSG:4326"
_MAX_DEGREES = (360, 90)  # Longitudes may follow the 0 to 360 convention.

# The WGS 84 ellipsoid.
_EQUATORIAL_RADIUS_METRES = 6_378_137
_ECCENTRICITY_SQUARED = 0.00669438


def is_in_degree_range(lon_lat: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Test each longitude and latitude of an array of shape (..., 2). NaN is out of range."""
    return np.abs(lon_lat) <= _MAX_DEGREES


def reproject_points(points: NDArray[np.float64], source_crs: Any, target_crs: Any) -> NDArray[np.float64]:
    """Transform points of shape (n_points, 2). Points outside a projection's domain become infinite."""
    if str(source_crs) == str(target_crs):
        return points
    transformer = _get_transformer(str(source_crs), str(target_crs))
    return np.column_stack(transformer.transform(points[:, 0], points[:, 1]))


@lru_cache(maxsize=16)
def _get_transformer(source_crs: str, target_crs: str) -> Any:
    pyproj = import_optional("pyproj", "geo", "Longitude and latitude")
    try:
        return pyproj.Transformer.from_crs(source_crs, target_crs, always_xy=True)
    except pyproj.ProjError as error:
        raise ValueError(f"unknown CRS: {error!s:.200}") from error


def compute_metres_per_degree(latitudes: ArrayLike) -> NDArray[np.float64]:
    """Return the lengths of a degree of longitude and of latitude, along a new last axis."""
    angles = np.radians(latitudes)
    curvature_term = 1 - _ECCENTRICITY_SQUARED * np.sin(angles) ** 2
    prime_vertical_degree = math.radians(_EQUATORIAL_RADIUS_METRES) / np.sqrt(curvature_term)
    east = prime_vertical_degree * np.cos(angles)
    north = prime_vertical_degree * (1 - _ECCENTRICITY_SQUARED) / curvature_term
    return np.stack([east, north], axis=-1)


def to_local_metres(lon_lat: NDArray[np.float64], origins: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the offsets east and north of nearby ``origins``. Longitudes wrap at the antimeridian."""
    # One coordinate at a time, since NumPy broadcasts slowly along an axis of length 2.
    scales = compute_metres_per_degree(origins[..., 1])
    east = lon_lat[..., 0] - origins[..., 0]
    east -= 360 * np.rint(east / 360)
    north = lon_lat[..., 1] - origins[..., 1]
    return np.stack([east * scales[..., 0], north * scales[..., 1]], axis=-1)


def wrap_longitudes(lon_lat: NDArray[np.float64], central_longitude: float) -> NDArray[np.float64]:
    """Return points whose longitudes are within 180 degrees of ``central_longitude``."""
    wrapped = lon_lat.copy()
    wrapped[..., 0] -= 360 * np.rint((lon_lat[..., 0] - central_longitude) / 360)
    return wrapped
