"""Conversion of columns and geometries to Arrow arrays, which GDAL writes without a Python call for each cell."""

import json
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import import_optional
from sipcv.io.tables.writers import VerbatimNumber

_WKB_LINE_HEADER = np.dtype([("byte_order", "u1"), ("geometry_type", "<u4"), ("point_count", "<u4")])
_WKB_LITTLE_ENDIAN = 1
_WKB_LINE_STRING = 2
_WKB_POINT_BYTES = 16


def build_arrow_table(columns: Mapping[str, list[Any]], geometry_name: str, geometries: NDArray[np.object_]) -> Any:
    """Return an Arrow stream of ``columns`` and of the WKB of ``geometries``, in a column named ``geometry_name``."""
    nanoarrow = _import_nanoarrow()
    arrays = {name: _build_field_array(values) for name, values in columns.items()}
    arrays[geometry_name] = _build_wkb_array(geometries)
    schema = nanoarrow.struct({name: array.schema for name, array in arrays.items()})
    batch = nanoarrow.c_array_from_buffers(schema, len(geometries), [None], children=arrays.values())
    return nanoarrow.Array(batch)


def _import_nanoarrow() -> ModuleType:
    return import_optional("nanoarrow", "geo", "A GeoPackage")


def _build_field_array(values: list[Any]) -> Any:
    """Return a Boolean, integer, real or text array. A column of mixed or nested values becomes JSON text."""
    nanoarrow = _import_nanoarrow()
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool}:
        return nanoarrow.c_array(values, nanoarrow.bool_())
    if value_types and value_types <= {int, float, VerbatimNumber}:
        with suppress(OverflowError):
            return _build_number_array(values, np.int64 if value_types == {int} else np.float64)
    if value_types - {str}:
        values = [item if item is None or isinstance(item, str) else json.dumps(item, default=str) for item in values]
    return nanoarrow.c_array(values, nanoarrow.large_string())


def _build_number_array(values: list[Any], dtype: type) -> Any:
    """Raise OverflowError if a value is out of range for ``dtype``."""
    nanoarrow = _import_nanoarrow()
    objects = np.fromiter(values, object, len(values))
    is_valid = np.not_equal(objects, np.array(None))
    numbers: np.ndarray = np.where(is_valid, objects, 0).astype(dtype)
    schema = nanoarrow.int64() if dtype is np.int64 else nanoarrow.float64()
    return nanoarrow.c_array_from_buffers(schema, len(values), [np.packbits(is_valid, bitorder="little"), numbers])


def _build_wkb_array(geometries: NDArray[np.object_]) -> Any:
    """Encode 2D line strings from their coordinates, which is several times faster than GEOS's WKB writer."""
    nanoarrow = _import_nanoarrow()
    shapely = import_optional("shapely", "geo", "A GeoPackage")
    is_line = shapely.get_type_id(geometries) == shapely.GeometryType.LINESTRING
    if not is_line.all() or shapely.has_z(geometries).any():
        return nanoarrow.c_array(shapely.to_wkb(geometries).tolist(), nanoarrow.large_binary())

    point_counts = shapely.get_num_points(geometries).astype(np.int64)
    headers = np.empty(len(geometries), _WKB_LINE_HEADER)
    headers["byte_order"] = _WKB_LITTLE_ENDIAN
    headers["geometry_type"] = _WKB_LINE_STRING
    headers["point_count"] = point_counts
    section_sizes = np.column_stack([np.full_like(point_counts, headers.itemsize), _WKB_POINT_BYTES * point_counts])
    is_header = np.tile([True, False], len(geometries)).repeat(section_sizes.ravel())
    data = np.empty(len(is_header), np.uint8)
    data[is_header] = headers.view(np.uint8)
    data[~is_header] = shapely.get_coordinates(geometries).astype("<f8", copy=False).ravel().view(np.uint8)
    offsets = np.r_[0, np.cumsum(section_sizes.sum(axis=1))]
    return nanoarrow.c_array_from_buffers(nanoarrow.large_binary(), len(geometries), [None, offsets, data])
