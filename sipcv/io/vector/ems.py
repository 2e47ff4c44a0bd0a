"""The vector packages of Copernicus EMS Rapid Mapping.

A package has one file or GeoPackage layer per theme, such as ``EMSR773_AOI01_DEL_PRODUCT_observedEventA_v1.shp``.
Older packages spell it ``..._v1_observed_event_a.shp``.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sipcv.io.provenance import DataSource
from sipcv.io.vector.flood_polygons import (
    FloodPolygons,
    Polygons,
    find_not_analysed,
    read_polygons,
    resolve_mapped_area,
)
from sipcv.io.vector.layer import Layer, find_column, to_rows
from sipcv.io.vector.readers import list_layer_names, read_attributes

PRODUCT_NAME = "Copernicus EMS"

# Themes, in lower case and without underscores.
_OBSERVED_EVENT = "observedeventa"  # Flooded areas, flood traces and mudflows all block a road.
_AREA_OF_INTEREST = "areaofinteresta"
_IMAGE_FOOTPRINT = "imagefootprinta"
_NOT_ANALYSED = "notanalyseda"
_SOURCE_TABLE = "source"
_SUSPECT_THEMES = ("hydrographya", "flooddeptha", "modelledeventa")
_THEMES = (_OBSERVED_EVENT, _AREA_OF_INTEREST, _IMAGE_FOOTPRINT, _NOT_ANALYSED, _SOURCE_TABLE, *_SUSPECT_THEMES)

_THEME_PATTERN = "|".join("_?".join(theme) for theme in _THEMES)
_LAYER_PATTERN = re.compile(rf"(?:(?P<package>.*)_)?(?P<theme>{_THEME_PATTERN})(?P<version>(?:_[rv]\d+)*)", re.I)
_PACKAGE_PATTERN = re.compile(r"EMS[RN]\d+_", re.I)
_SUFFIXES = (".shp", ".geojson", ".json", ".gpkg")  # In order of preference, as a package repeats each theme.


class _ThemeFile(NamedTuple):
    """``source`` is as `read_layer` takes it. Of several files of one theme, that of highest ``priority`` is read."""

    path: Path
    source: str
    package: str
    theme: str
    priority: tuple[list[int], int]


class EmsPackage(NamedTuple):
    name: str
    sources_by_theme: dict[str, list[str]]

    @property
    def has_observed_event(self) -> bool:
        return _OBSERVED_EVENT in self.sources_by_theme


def is_ems_file(path: Path) -> bool:
    """Return whether the name is that of a theme that is read, of one of its sidecar files, or of a GeoPackage."""
    is_theme = path.suffix.lower() == ".gpkg" or _LAYER_PATTERN.fullmatch(path.stem)
    return bool(is_theme and _PACKAGE_PATTERN.match(path.name))


def is_theme_name(layer_name: str) -> bool:
    return bool(_LAYER_PATTERN.fullmatch(layer_name))


def find_packages(paths: Iterable[Path], requested_paths: Collection[Path]) -> list[EmsPackage]:
    """Return the packages among ``paths`` that have a file in ``requested_paths``, or all if that is empty."""
    files_by_package: dict[tuple[Path, str], list[_ThemeFile]] = {}
    for path in filter(is_ems_file, paths):
        for file in _list_themes(path):
            files_by_package.setdefault((path.parent, file.package), []).append(file)
    packages = []
    for (_, name), files in files_by_package.items():
        requested_files = [file for file in files if file.path in requested_paths]
        if requested_paths and not requested_files:
            continue
        sources_by_theme = {file.theme: [file.source] for file in sorted(files, key=lambda file: file.priority)}
        for theme in {file.theme for file in requested_files}:
            sources_by_theme[theme] = [file.source for file in requested_files if file.theme == theme]
        packages.append(EmsPackage(name, sources_by_theme))
    return packages


def _list_themes(path: Path) -> Iterator[_ThemeFile]:
    suffix = path.suffix.lower()
    if suffix == ".gpkg" and not _LAYER_PATTERN.fullmatch(path.stem):
        source_by_name = {name: f"{path}:{name}" for name in list_layer_names(path)}
    else:
        source_by_name = {path.stem: str(path)}
    for name, source in source_by_name.items():
        match = _LAYER_PATTERN.fullmatch(name)
        if not match:
            continue
        theme = match["theme"].lower().replace("_", "")
        suffixes = (".dbf", *_SUFFIXES[1:]) if theme == _SOURCE_TABLE else _SUFFIXES
        if suffix in suffixes:
            package = match["package"] or re.sub(r"(_[rv]\d+)+$", "", path.stem)
            version = list(map(int, re.findall(r"\d+", match["version"])))
            yield _ThemeFile(path, source, package, theme, (version, -suffixes.index(suffix)))


def read_package(package: EmsPackage, area: Layer | None) -> FloodPolygons:
    """Read a package. Its mapped area is the intersection of its area of interest, its footprints and ``area``."""

    def read_theme(*themes: str) -> list[Layer]:
        return [
            read_polygons(source, is_area=theme in (_AREA_OF_INTEREST, _IMAGE_FOOTPRINT))
            for theme in themes
            for source in package.sources_by_theme.get(theme, ())
        ]

    events = read_theme(_OBSERVED_EVENT)
    time_by_image, excluded_images = _select_images(package, events)
    footprints = [_remove_footprints(layer, excluded_images) for layer in read_theme(_IMAGE_FOOTPRINT)]
    areas = read_theme(_AREA_OF_INTEREST) + ([] if area is None else [area])
    water = np.concatenate([layer.geometries for layer in events])
    mapped, not_analysed = resolve_mapped_area(package.name, water, footprints + areas)

    times = [image_time for image_time in time_by_image.values() if image_time]
    is_dated = bool(times) and len(times) == len(time_by_image)
    return FloodPolygons(
        water,
        mapped,
        DataSource(package.name, PRODUCT_NAME, min(times) if is_dated else None),
        not_analysed=np.concatenate([not_analysed, *(layer.geometries for layer in read_theme(_NOT_ANALYSED))]),
        suspect=np.concatenate([water[:0], *map(_remove_islands, read_theme(*_SUSPECT_THEMES))]),
        latest_time=max(times) if is_dated else None,
        is_area_derived=not (footprints or areas),
    )


def _select_images(package: EmsPackage, events: list[Layer]) -> tuple[dict[Any, datetime | None], set[Any]]:
    """Return the time of each image that was searched for water, and the IDs of the other images.

    The source table also lists pre-event images and, in a monitoring product, the images of earlier products. Those are
    older than every image that the water polygons cite.
    """
    rows = [
        {name.lower(): value for name, value in row.items()}
        for source in package.sources_by_theme.get(_SOURCE_TABLE, ())
        for row in to_rows(read_attributes(source))
    ]
    row_by_image = {_normalise_id(row.get("src_id", f"row {index}")): row for index, row in enumerate(rows)}
    phase_by_image = {image: str(row.get("eventphase")).strip().lower() for image, row in row_by_image.items()}
    time_by_image = {
        image: _parse_time(row.get("src_date"), row.get("source_tm"))
        for image, row in row_by_image.items()
        if phase_by_image[image].startswith("post")
    }
    excluded_images = {image for image, phase in phase_by_image.items() if phase.startswith("pre")}
    cited_images = {value for layer in events for value in find_column(layer.columns, "dmg_src_id") or ()}
    cited_times = list(filter(None, map(time_by_image.get, map(_normalise_id, cited_images))))
    if cited_times:
        excluded_images |= {image for image, value in time_by_image.items() if value and value < min(cited_times)}
    return {image: value for image, value in time_by_image.items() if image not in excluded_images}, excluded_images


def _normalise_id(value: object) -> str:
    """The formats of one package store an ID as an integer, a real number or text."""
    return str(value).strip().removesuffix(".0")


def _parse_time(date_cell: object, time_cell: object) -> datetime | None:
    """Parse ``src_date``, as 31/10/2024 or in ISO format, and ``source_tm``, as T10:22:00Z."""
    date_text = str(date_cell).strip()[:10]
    iso_text = "-".join(reversed(date_text.split("/")))
    try:
        day = date.fromisoformat(iso_text)
        return datetime.combine(day, time.fromisoformat(str(time_cell or "00:00").strip("TZ ")), UTC)
    except ValueError:
        return None


def _remove_footprints(layer: Layer, images: set[Any]) -> Layer:
    image_ids = find_column(layer.columns, "or_src_id") or [None] * len(layer)
    is_excluded = np.array([_normalise_id(value) in images for value in image_ids], bool)
    return layer.select_features(~is_excluded | find_not_analysed(layer))


def _remove_islands(layer: Layer) -> Polygons:
    object_types = find_column(layer.columns, "obj_type") or [None] * len(layer)
    return layer.geometries[np.array(["island" not in str(value).lower() for value in object_types], bool)]
