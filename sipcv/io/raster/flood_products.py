"""Reading of flood maps of every supported type, from files, directories and zip archives."""

import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files import archives
from sipcv.io.files.system_files import exclude_system_paths, is_system_path
from sipcv.io.provenance import DataSource, describe_source
from sipcv.io.raster.water_map import MAX_WATER_MAP_PIXELS, WaterMap, read_water_map
from sipcv.io.raster.water_products import is_water_product_file, read_renamed_dswx, read_water_products
from sipcv.io.vector import ems
from sipcv.io.vector.flood_polygons import FloodPolygons, read_flood_polygons, read_polygons
from sipcv.io.vector.layer import Layer
from sipcv.io.vector.readers import is_vector_file, split_layer_name

_MAX_FILES = 20_000
_MAP_SUFFIXES = (".shp", ".geojson", ".gpkg", ".fgb", ".tif", ".tiff")

FloodMap = WaterMap | FloodPolygons
WaterSource = FilePath | WaterMap
WaterSources = WaterSource | Sequence[WaterSource]


def list_water_sources(water: WaterSources | None) -> list[WaterSource]:
    if water is None:
        return []
    return [water] if isinstance(water, str | os.PathLike | WaterMap) else list(water)


def get_data_source(flood_map: FloodMap) -> DataSource:
    if isinstance(flood_map, WaterMap):
        return flood_map.source or DataSource(Path(flood_map.name).name)
    return flood_map.source


def read_flood_maps(water: WaterSources, area: FilePath | None = None) -> list[FloodMap]:
    """Read one or more sources, and log the products that are recognised. ``area`` bounds the maps of polygons."""
    flood_maps = []
    pixel_count = 0
    for flood_map in _read_sources(list_water_sources(water), read_polygons(area, is_area=True) if area else None):
        flood_maps.append(flood_map)
        pixel_count += flood_map.codes.size if isinstance(flood_map, WaterMap) else 0
        if pixel_count > MAX_WATER_MAP_PIXELS:
            raise ValueError(f"the maps of `water` have more than {MAX_WATER_MAP_PIXELS:,} pixels; crop or omit some")
        source = get_data_source(flood_map)
        if source.product:
            logging.getLogger("sipcv").info(f"Read {describe_source(source)}.")
    if area and all(isinstance(flood_map, WaterMap) for flood_map in flood_maps):
        raise OptionError("`area` requires polygons as `water`; a water map has its own no-data mask")
    return flood_maps


def _read_sources(sources: list[WaterSource], area: Layer | None) -> Iterator[FloodMap]:
    """A file of a product is read with the product's other layers, from its directory or from ``sources``."""
    product_paths = []
    for source in sources:
        if isinstance(source, WaterMap):
            yield source
            continue
        path, _ = split_layer_name(source)
        if not path.exists():
            raise ValueError(f"{path}: no such file")
        if path.is_dir():
            yield from _read_directory(path, area)
        elif archives.is_zip_name(path.name):
            yield from _read_archive(path, area)
        elif _is_product_file(path) and _is_complete_product_request(source):
            product_paths.append(path.absolute())
        else:
            yield _read_single_file(source, area)
    if product_paths:
        directories = dict.fromkeys(path.parent for path in product_paths)
        siblings = [path for directory in directories for path in sorted(directory.iterdir())]
        yield from _read_products(siblings, product_paths, area)


def _is_product_file(path: Path) -> bool:
    return not path.name.startswith(".") and (ems.is_ems_file(path) or is_water_product_file(path))


def _is_complete_product_request(source: FilePath) -> bool:
    """A file that is named like a Copernicus EMS package, but is not a theme or a package, is an ordinary file."""
    path, layer_name = split_layer_name(source)
    if layer_name and not ems.is_theme_name(layer_name):
        return False
    return is_water_product_file(path) or bool(ems.find_packages([path], ()))


def _read_single_file(source: FilePath, area: Layer | None) -> FloodMap:
    if is_vector_file(source):
        return read_flood_polygons(source, area)
    return read_renamed_dswx(Path(source)) or read_water_map(source)


def _read_products(paths: list[Path], requested_paths: Collection[Path], area: Layer | None) -> Iterator[FloodMap]:
    paths = list(filter(_is_product_file, paths))
    for package in ems.find_packages(paths, requested_paths):
        if package.has_observed_event:
            yield ems.read_package(package, area)
        elif requested_paths:
            raise ValueError(f"{package.name} has no layer observedEventA in the same directory")
        else:
            logging.getLogger("sipcv").warning(f"Skipped {package.name}, which has no layer observedEventA.")
    yield from read_water_products(paths, requested_paths)


def _read_directory(directory: Path, area: Layer | None) -> Iterator[FloodMap]:
    """Read every product in a directory and its archives or, if it has none, its only map."""
    paths = _list_files(directory)
    map_count = 0
    for flood_map in _read_products(paths, (), area):
        map_count += 1
        yield flood_map
    for path in paths:
        if archives.is_zip_name(path.name) and _contains_products(path):
            map_count += 1
            yield from _read_archive(path, area)
    if map_count:
        return
    candidates = [path for path in paths if path.suffix.lower() in _MAP_SUFFIXES]
    if len(candidates) != 1 or any(map(_is_product_file, paths)):
        raise ValueError(
            f"{directory} contains no flood extent of Copernicus EMS, GFM or OPERA DSWx, and {len(candidates)} other "
            "map files; pass each file of water as `water`"
        )
    yield _read_single_file(candidates[0], area)


def _list_files(directory: Path) -> list[Path]:
    paths = []
    for entry_count, path in enumerate(directory.rglob("*")):
        if entry_count >= _MAX_FILES:
            raise ValueError(f"{directory} contains more than {_MAX_FILES:,} files; pass the product's own directory")
        if path.is_file() and not path.name.startswith("."):
            paths.append(path)
    return sorted(exclude_system_paths(paths, directory))


def _contains_products(archive_path: Path) -> bool:
    return any(_is_product_file(Path(name)) for name in _list_members(archive_path))


def _list_members(archive_path: Path) -> list[str]:
    try:
        return [name for name in archives.list_members(str(archive_path)) if not is_system_path(name)]
    except OSError as error:
        raise ValueError(f"{archive_path}: {error}") from error


def _read_archive(path: Path, area: Layer | None) -> Iterator[FloodMap]:
    """Extract the archive, so that GDAL receives only local files whose signature has been checked."""
    names = _list_members(path)
    product_names = [name for name in names if _is_product_file(Path(name)) or archives.is_zip_name(name)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "members")
        directory.mkdir()
        try:
            for name in product_names or names:
                # Without colons, a name cannot denote a drive on Windows.
                destination = directory.joinpath(*PurePosixPath(name.replace(":", "_")).parts)
                destination.parent.mkdir(parents=True, exist_ok=True)
                with archives.open_binary(f"{path}/{name}") as member, destination.open("wb") as stream:
                    shutil.copyfileobj(member, stream)
            yield from _read_directory(directory, area)
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror or error}") from error
        except ValueError as error:
            raise ValueError(str(error).replace(str(directory), str(path))) from error
        finally:
            archives.close_archives()
