"""Discovery of the raster files under the input paths, and their grouping into scenes."""

import itertools
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from sipcv._types import FilePath
from sipcv.errors import import_optional
from sipcv.io.raster.bands import parse_band_label, resolve_band_names
from sipcv.io.raster.containers import Container, is_archive, open_archive
from sipcv.io.raster.drivers import detect_driver, validate_vrt
from sipcv.io.raster.metadata import SceneMetadata, read_scene_metadata
from sipcv.io.raster.registry import PRODUCTS, QUALITY_MASKS, Product, SceneIdentity, identify_scene

MAX_SCENES = 200
_DRIVER_BY_SUFFIX = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG", ".img": "HFA"}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# A shell pattern such as `*` lists these with the rasters.
_SIDECAR_SUFFIXES = (".hdr", ".xml", ".txt", ".json", ".tfw", ".prj", ".ovr", ".h5")
_EXCLUDED_DIRECTORIES = {"__MACOSX", "preview", "tie_point_grids"}
_VARIANT_PATTERN = re.compile(r"(?<=/)R\d\dm/|_(\d\dm|db)(?=\.\w+$)")  # One band at another resolution, or in dB.
_SECONDARY_IMAGE_PATTERN = re.compile(r"_(slv|sec)\d")  # In SNAP's stacks, a band of another date.
_MAX_PASS_INTERVAL = timedelta(hours=12)
_MAX_OVERLAP_OF_DATES = 0.5  # Of the smaller scene. Adjacent tiles overlap by less.
_MAX_OVERLAP_OF_UNDATED_SCENES = 0.8  # Of the larger scene.


@dataclass(frozen=True)
class BandFile:
    """A raster file. ``label`` is the band that its name states, and ``is_listed`` whether it is an input path."""

    path: Path
    container: Container
    driver: str
    label: str
    identity: SceneIdentity | None
    is_listed: bool

    @property
    def is_mask(self) -> bool:
        return self.label in QUALITY_MASKS

    @property
    def is_product_file(self) -> bool:
        """Whether the file's own name, rather than its directory's, identifies its scene and its band."""
        return bool(self.label and self.identity and self.identity.scene_id in self.path.name)

    def open_dataset(self) -> Any:
        rasterio = import_optional("rasterio", "geo", "A satellite image")
        return rasterio.open(self.container.get_gdal_path(self.path), driver=self.driver)


@dataclass(frozen=True)
class SceneFiles:
    """The files of one acquisition on one footprint.

    ``name`` is for messages. ``mask_files`` are the quality masks that are not numbered among the scene's bands.
    """

    name: str
    files: tuple[BandFile, ...]
    mask_files: tuple[BandFile, ...]
    product: Product | None
    time: datetime | None
    metadata: SceneMetadata


@dataclass(frozen=True)
class _Header:
    file: BandFile
    crs: Any
    bounds: tuple[float, float, float, float]
    pixel_size: float
    band_count: int

    def has_same_footprint(self, other: "_Header") -> bool:
        tolerance = min(self.pixel_size, other.pixel_size) / 2
        differences = (abs(first - second) for first, second in zip(self.bounds, other.bounds, strict=True))
        return (not self.crs or max(differences) <= tolerance) and self.crs == other.crs


def find_scenes(paths: Sequence[FilePath]) -> list[SceneFiles]:
    """Group raster files, and those in directories and archives, into scenes: one for each footprint and identifier."""
    headers = []
    for path in paths:
        if len(paths) == 1 or not os.fspath(path).lower().endswith(_SIDECAR_SUFFIXES):
            headers += _read_input(Path(os.path.abspath(path)), is_only_input=len(paths) == 1)
    # A product's previews, angles and panchromatic band are not read, unless nothing else is listed.
    headers = [header for header in headers if not _is_auxiliary(header)] or headers
    if not headers:
        raise ValueError(f"{paths[0]} and the other inputs are metadata; pass the product's directory or band files")
    groups = [group for footprint in _group_by_footprint(headers) for group in _group_by_scene_id(footprint)]
    scenes = [_build_scene(group) for group in groups]
    if len(scenes) == 1:
        return [replace(scenes[0], name=os.fspath(paths[0]))] if len(paths) == 1 else scenes
    _validate_adjacency(scenes, [group[0] for group in groups])
    return scenes


def _read_input(path: Path, is_only_input: bool) -> list[_Header]:
    if path.suffix == ".dim":  # SNAP stores the bands in a sibling directory.
        path = path.with_suffix(".data")
    if not path.exists():
        raise ValueError(f"{path}: no such file")
    if path.is_dir():
        return _scan_container(Container(), path)
    driver = detect_driver(path)
    if driver == "VRT":
        validate_vrt(path)
    if driver:
        return [_read_header(_make_band_file(path, Container(), driver, is_listed=True))]
    if is_archive(path):
        return _scan_container(open_archive(path), path)
    if identify_scene(path.name) and path.suffix.lower() not in _DRIVER_BY_SUFFIX and not is_only_input:
        return []
    raise ValueError(f"{path} is neither a supported raster nor a valid zip or tar file")


def _scan_container(container: Container, root: Path) -> list[_Header]:
    """Return the files that are named after a band or, without those, the multi-band files or nested archives."""
    paths = [path for path in container.list_files(root) if not _is_excluded(path.relative_to(root))]
    files = []
    for path in paths:
        driver = _DRIVER_BY_SUFFIX.get(path.suffix.lower())
        if driver == "HFA" and container.has_file(path.with_suffix(".hdr")):
            driver = "ENVI"
        if driver:
            files.append(_make_band_file(path, container, driver, is_listed=False))
    headers = [_read_header(file) for file in files if file.label]
    if all(header.file.is_mask for header in headers):
        unlabelled_headers = [_read_header(file) for file in files if not file.label]
        headers = [header for header in unlabelled_headers if header.band_count > 1] + headers
    if all(header.file.is_mask for header in headers):
        archive_paths = [path for path in paths if path.name.lower().endswith(_ARCHIVE_SUFFIXES) and path.is_file()]
        headers = [header for path in archive_paths for header in _scan_container(open_archive(path), path)]
    if not headers:
        raise ValueError(
            f"{root} contains no raster that has several bands or is named after a band, such as B03.tif. "
            "Pass the raster files, and unpack an archive that is inside another"
        )
    return headers


def _is_excluded(relative_path: Path) -> bool:
    return any(part.startswith(".") or part in _EXCLUDED_DIRECTORIES for part in relative_path.parts)


def _make_band_file(path: Path, container: Container, driver: str, is_listed: bool) -> BandFile:
    identity = identify_scene(path.stem)
    label = parse_band_label(identity.suffix if identity else path.stem)
    if identity:
        suffix_labels = identity.product.label_by_suffix.items()
        label = next((label for prefix, label in suffix_labels if identity.suffix.startswith(prefix)), label)
    elif label and not _SECONDARY_IMAGE_PATTERN.search(path.stem):
        # SNAP and STAC clients name the directory after the scene, and each file after its band.
        identity = identify_scene(path.parent.name)
    return BandFile(path, container, driver, label, identity, is_listed)


def _read_header(file: BandFile) -> _Header:
    rasterio = import_optional("rasterio", "geo", "A satellite image")
    try:
        with file.open_dataset() as dataset:
            return _Header(file, dataset.crs, tuple(dataset.bounds), min(dataset.res), dataset.count)
    except rasterio.RasterioIOError as error:
        raise ValueError(f"{file.path} is corrupt or truncated") from error


def _is_auxiliary(header: _Header) -> bool:
    file = header.file
    if file.identity is None:
        return False
    if not file.label:
        return header.band_count == 1 or file.identity.suffix.startswith(("TCI", "PVI", "rgb"))
    return resolve_band_names([file.label], file.identity.product.band_names) == ("pan",)


def _group_by_footprint(headers: list[_Header]) -> list[list[_Header]]:
    groups: list[list[_Header]] = []
    for header in headers:
        group = next((group for group in reversed(groups) if header.has_same_footprint(group[0])), None)
        if group is not None:
            group.append(header)
        elif len(groups) < MAX_SCENES:
            groups.append([header])
        else:
            raise ValueError(
                f"the input has more than {MAX_SCENES} tiles; mosaic them with gdalbuildvrt, or pass fewer"
            )
    return groups


def _group_by_scene_id(headers: list[_Header]) -> list[list[_Header]]:
    """Separate the acquisitions of one footprint. A file without an identifier applies to each of them."""
    scene_ids = dict.fromkeys(header.file.identity.scene_id for header in headers if header.file.identity)
    groups = [
        [header for header in headers if not header.file.identity or header.file.identity.scene_id == scene_id]
        for scene_id in scene_ids
    ]
    return groups or [headers]


def _build_scene(headers: list[_Header]) -> SceneFiles:
    headers = _select_one_file_per_band(headers)
    first = next((header for header in headers if not header.file.is_mask), headers[0])
    identity = first.file.identity
    metadata = SceneMetadata()
    if identity or first.file.label:
        metadata = read_scene_metadata(first.file.container, first.file.path, identity)
    mask_headers = [header for header in headers if header.file.is_mask and header.band_count > 1]
    if len(mask_headers) == len(headers):
        mask_headers = []
    files = [header.file for header in headers if header not in mask_headers]
    mask_files = [header.file for header in mask_headers]
    if identity and first.file.is_listed and first.file.label:
        mask_files += _find_sibling_masks(first, identity.scene_id, {header.file.label for header in headers})
    return SceneFiles(
        name=str(first.file.path),
        files=tuple(files),
        mask_files=tuple(mask_files),
        product=metadata.product or (identity.product if identity else None),
        time=metadata.time or (identity.time if identity else None),
        metadata=metadata,
    )


def _select_one_file_per_band(headers: list[_Header]) -> list[_Header]:
    """Select each band at its highest resolution, in the preferred product. The order of the files is preserved."""
    best_by_label: dict[str, _Header] = {}
    selected = []
    for header in headers:
        file = header.file
        if file.is_listed and not file.is_product_file:
            selected.append(header)
            continue
        best = best_by_label.setdefault(file.label, header)
        is_same_product = file.is_product_file and best.file.is_product_file
        names = {_VARIANT_PATTERN.sub("", path.as_posix()) for path in (file.path, best.file.path)}
        if len(names) > 1 and not is_same_product:
            raise ValueError(
                f"{best.file.path} and {file.path} are more than one scene of the same area; "
                "pass the files of one scene, and a pre-flood scene as `before`"
            )
        best_by_label[file.label] = min(best, header, key=_rank_band_file)
    selected += best_by_label.values()
    return [header for header in headers if header in selected]


def _rank_band_file(header: _Header) -> tuple[int, float]:
    identity = header.file.identity
    return PRODUCTS.index(identity.product) if identity else 0, header.pixel_size


def _find_sibling_masks(header: _Header, scene_id: str, listed_labels: set[str]) -> list[BandFile]:
    """Find the product's quality masks in the directory of a listed band file."""
    mask_by_label = {}
    for path in header.file.container.list_siblings(header.file.path):
        driver = detect_driver(path) if path.suffix.lower() in _DRIVER_BY_SUFFIX and scene_id in str(path) else None
        if driver in (None, "VRT") or path.name.startswith("."):
            continue
        file = _make_band_file(path, header.file.container, str(driver), is_listed=False)
        if not file.is_mask or file.label in listed_labels:
            continue
        if _read_header(file).has_same_footprint(header):
            mask_by_label[file.label] = file
        else:
            logging.getLogger("sipcv").warning(f"{path} is not applied, because its bounds differ from the bands'.")
    return list(mask_by_label.values())


def _validate_adjacency(scenes: list[SceneFiles], headers: list[_Header]) -> None:
    """Raise unless the scenes are tiles of one observation. An earlier image of the same area would hide a flood."""
    for scene, header in zip(scenes, headers, strict=True):
        if not header.crs or all(file.is_mask for file in scene.files):
            raise ValueError(f"{scene.name} differs in CRS or bounds from the other files; pass the bands of one scene")
    warp = import_optional("rasterio.warp", "geo", "A satellite image")
    bounds = np.array([warp.transform_bounds(header.crs, headers[0].crs, *header.bounds) for header in headers])
    minima = np.minimum(bounds[:, :2], bounds[:, 2:])
    maxima = np.maximum(bounds[:, :2], bounds[:, 2:])
    areas = (maxima - minima).prod(axis=1)
    for indices in map(list, itertools.combinations(range(len(scenes)), 2)):
        first, second = (scenes[index] for index in indices)
        overlap = (maxima[indices].min(axis=0) - minima[indices].max(axis=0)).clip(0).prod()
        if first.time and second.time and first.time != second.time:
            is_same_pass = abs(first.time - second.time) <= _MAX_PASS_INTERVAL
            is_repeated = not is_same_pass and overlap > _MAX_OVERLAP_OF_DATES * areas[indices].min()
        else:
            is_repeated = overlap > _MAX_OVERLAP_OF_UNDATED_SCENES * areas[indices].max()
        if is_repeated:
            raise ValueError(
                f"{first.name} and {second.name} are more than one scene of the same area, as they differ in date, "
                "CRS or bounds; pass the files of one scene, and a pre-flood scene as `before`"
            )
