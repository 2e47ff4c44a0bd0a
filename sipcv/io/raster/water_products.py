"""Published water maps in raster form: OPERA DSWx and Copernicus Global Flood Monitoring (GFM)."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sipcv.io.provenance import DataSource, parse_time
from sipcv.io.raster.water_map import WaterMap, read_class_raster, read_tiff_metadata
from sipcv.water.segmentation import DRY, NO_DATA, WATER

# The values of the WTR layer, from the source code of the two processors: nasa/PROTEUS and opera-adt/DSWX-SAR.
_DSWX_CLASSES = {
    "DSWx-HLS": {
        0: DRY,
        1: WATER,
        2: WATER,  # Partial surface water.
        252: NO_DATA,  # Snow or ice.
        253: NO_DATA,  # Cloud or its shadow.
        254: NO_DATA,  # Ocean.
        255: NO_DATA,
    },
    "DSWx-S1": {
        0: DRY,
        1: WATER,
        3: WATER,  # Inundated vegetation.
        250: NO_DATA,  # High above the nearest drainage, and not classified.
        251: NO_DATA,  # Layover or radar shadow.
        254: NO_DATA,  # Ocean.
        255: NO_DATA,
    },
}
_DSWX_WATER_LAYERS = ("WTR", "BWTR")  # In order of preference. The other layers are diagnostic or lack the masks.
_DSWX_PATTERN = re.compile(r"(?P<granule>OPERA_L3_(?P<product>DSWx-(?:HLS|S1))_.*)_B\d\d_(?P<layer>[A-Z]+(?:-\d)?)")

# The layer names and values of the GFM portal and of its STAC catalogue, stac.eodc.eu.
_GFM_PRODUCT = "Copernicus GFM"
_GFM_FLOOD = "ENSEMBLE_FLOOD"
_GFM_OBSERVED_WATER = "ENSEMBLE_OBSWATER"
_GFM_EXCLUSION = "ENSEMBLE_EXCLAYER"
_GFM_REFERENCE_WATER = "REFERENCE_WATER"  # 1 is permanent and 2 seasonal.
_GFM_PATTERN = re.compile(
    r"(?<![^_])(ENSEMBLE_(?:FLOOD|OBSWATER|EXCLAYER|UNCERTAINTY)|REFERENCE_WATER|ADVFLAG)(?![^_])"
)
_GFM_EXTENT_CLASSES = {0: DRY, 1: WATER, 255: NO_DATA}
_GFM_MASK_CLASSES = {0: DRY} | dict.fromkeys(range(1, 255), WATER) | {255: NO_DATA}
_EQUI7_TILE_PATTERN = re.compile(r"E\d{3}N\d{3}T\d")
_TIME_PATTERN = re.compile(r"\d{8}T\d{6}")  # The first in a name is the acquisition.


class _GfmFile(NamedTuple):
    path: Path
    layer: str
    tile: list[str]
    time: datetime | None


def is_water_product_file(path: Path) -> bool:
    """Return whether the name is that of any layer of DSWx or GFM."""
    is_tiff = path.suffix.lower() in (".tif", ".tiff")
    return is_tiff and bool(_DSWX_PATTERN.search(path.stem) or _GFM_PATTERN.search(path.stem))


def read_water_products(paths: Iterable[Path], requested_paths: Collection[Path]) -> Iterator[WaterMap]:
    """Read each product among ``paths`` that has a file in ``requested_paths``, or all if that is empty."""
    product_paths = list(filter(is_water_product_file, paths))
    yield from _read_dswx_granules(product_paths, requested_paths or product_paths)
    yield from _read_gfm_tiles(product_paths, requested_paths)


def read_renamed_dswx(path: Path) -> WaterMap | None:
    """Read a file whose tags identify it as DSWx, or return None."""
    metadata = read_tiff_metadata(path)
    product = metadata.tags.get("PRODUCT_TYPE", "")
    if product not in _DSWX_CLASSES:
        return None
    if metadata.description and not metadata.description.endswith("WTR)"):
        raise ValueError(f"{path} is the {product} layer {metadata.description!r:.80}; pass the WTR layer")
    time = _parse_name_time(metadata.tags.get("PRODUCT_ID", "")) or parse_time(metadata.tags.get("SENSING_TIME"))
    return _read_product_layer(path, _DSWX_CLASSES[product], f"OPERA {product}", time)


def _read_dswx_granules(paths: list[Path], requested_paths: Collection[Path]) -> Iterator[WaterMap]:
    matches = {path: match for path in paths if (match := _DSWX_PATTERN.search(path.stem))}
    path_by_layer = {(path.parent, match["granule"], match["layer"]): path for path, match in matches.items()}
    selected_paths = {}
    for path in filter(matches.__contains__, requested_paths):
        keys = [(path.parent, matches[path]["granule"], layer) for layer in _DSWX_WATER_LAYERS]
        candidates = [path] if matches[path]["layer"] == "WTR" else list(filter(None, map(path_by_layer.get, keys)))
        if not candidates:
            raise ValueError(f"{path} is not a water classification; pass the granule's layer B01_WTR")
        selected_paths[candidates[0]] = matches[path]
    for path, match in selected_paths.items():
        product = match["product"]
        yield _read_product_layer(path, _DSWX_CLASSES[product], f"OPERA {product}", _parse_name_time(match["granule"]))


def _read_gfm_tiles(paths: list[Path], requested_paths: Collection[Path]) -> Iterator[WaterMap]:
    files = [
        _GfmFile(path, match[1], _EQUI7_TILE_PATTERN.findall(path.stem)[:1], _parse_name_time(path.stem))
        for path in paths
        if (match := _GFM_PATTERN.search(path.stem))
    ]
    flood_scenes = {(*file.tile, file.time) for file in files if file.layer == _GFM_FLOOD}
    extents = [
        file
        for file in files
        if file.layer == _GFM_FLOOD
        or (file.layer == _GFM_OBSERVED_WATER and (*file.tile, file.time) not in flood_scenes)
    ]
    selected = extents
    if requested_paths:
        requested = [file for file in files if file.path in requested_paths]
        selected = [file for file in extents if file in requested]
        for file in requested:
            if file.layer == _GFM_OBSERVED_WATER and file not in selected:
                selected.append(file)
        if requested and not selected:
            raise ValueError(f"{requested[0].path} is not a flood extent; pass the GFM layer {_GFM_FLOOD} too")
    for extent in selected:
        yield _read_gfm_tile(extent, [file for file in files if file.tile == extent.tile])


def _read_gfm_tile(extent: _GfmFile, tile_files: list[_GfmFile]) -> WaterMap:
    """The flood layer is 0 also where radar cannot detect water, and on permanent or seasonal water."""
    water_map = _read_product_layer(extent.path, _GFM_EXTENT_CLASSES, _GFM_PRODUCT, extent.time)
    scene_files = [file for file in tile_files if file.time in (extent.time, None) and file != extent]
    exclusions = [file for file in scene_files if file.layer == _GFM_EXCLUSION]
    standing_water = [file for file in scene_files if file.layer in (_GFM_REFERENCE_WATER, _GFM_OBSERVED_WATER)]
    standing_water = standing_water or [file for file in tile_files if file.layer == _GFM_REFERENCE_WATER]
    logger = logging.getLogger("sipcv")
    if not exclusions:
        logger.warning(
            f"{extent.path.name} shows no road to be dry without its exclusion mask, since it is 0 also in towns and "
            f"forests; put its layer {_GFM_EXCLUSION} in the same directory."
        )
        for row in water_map.codes:
            row[row == DRY] = NO_DATA
        return water_map
    if extent.layer == _GFM_FLOOD and not standing_water:
        logger.warning(f"{extent.path.name} has no layer {_GFM_REFERENCE_WATER}, so rivers and lakes count as dry.")
    for file in exclusions + standing_water:
        mask = read_class_raster(file.path, _GFM_MASK_CLASSES, _GFM_PRODUCT).resample_codes(water_map)
        for row, mask_row in zip(water_map.codes, mask, strict=True):
            row[(row == DRY) & (mask_row == WATER)] = NO_DATA
    return water_map


def _read_product_layer(path: Path, classes: Mapping[int, int], product: str, time: datetime | None) -> WaterMap:
    water_map = read_class_raster(path, classes, product)
    water_map.source = DataSource(path.name, product, time)
    return water_map


def _parse_name_time(name: str) -> datetime | None:
    match = _TIME_PATTERN.search(name)
    with suppress(ValueError):
        return datetime.fromisoformat(match[0]).replace(tzinfo=UTC) if match else None
    return None
