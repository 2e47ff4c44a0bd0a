"""The satellite products and quality masks that are recognised, as data. Each entry names its reference."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.raster.bands import ETM_BANDS, MSI_BANDS, OLI_BANDS, parse_band_label

Units = tuple[float, float]
"""The scale and offset: a physical value is ``stored * scale + offset``."""

BackscatterScale = Literal["dB", "power", "amplitude"]

_MIN_LANDSAT_RESOLUTION_METRES = 22  # Between Sentinel-2's 20 m and Landsat's 30 m.


@dataclass(frozen=True)
class QualityMask:
    """A band that marks unusable pixels, either by ``invalid_bits`` or by a value outside ``valid_values``.

    ``band_count`` is the number of leading bands of a mask file that apply. A mask that has ``has_cloud_shadow``
    replaces the estimate of cloud and shadow; any other adds to it.
    """

    name: str
    reference: str
    invalid_bits: int = 0
    valid_values: tuple[int, ...] = ()
    band_count: int = 1
    has_cloud_shadow: bool = False

    def find_invalid_pixels(self, plane: NDArray[Any]) -> NDArray[np.bool_]:
        if plane.dtype.kind == "f":  # A stack has one dtype for all bands.
            plane = np.where(np.abs(plane) <= 0xFFFF, plane, 0xFFFF).astype(np.int32)
        codes = plane.astype(np.uint16, copy=False)
        if self.invalid_bits:
            return np.asarray(codes & self.invalid_bits != 0)
        is_invalid = np.ones(1 << 16, bool)
        is_invalid[list(self.valid_values)] = False
        return is_invalid.take(codes)


# By canonical band name.
QUALITY_MASKS = {
    # Invalid: 0 no data, 1 defective, 3 cloud shadow, 8 and 9 cloud, 10 cirrus, 11 snow.
    "scl": QualityMask(
        "SCL", "Open Data Cube, s2_l2a product definition", valid_values=(2, 4, 5, 6, 7), has_cloud_shadow=True
    ),
    # One band each for opaque cloud, cirrus and snow.
    "classi": QualityMask("MSK_CLASSI", "Sentinel-2 processing baseline 04.00", valid_values=(0,), band_count=3),
    # Bit 10 opaque cloud, 11 cirrus.
    "qa60": QualityMask("QA60", "Earth Engine catalogue, COPERNICUS/S2_SR", invalid_bits=0b11 << 10),
    # Bit 0 fill, 1 dilated cloud, 2 cirrus, 3 cloud, 4 cloud shadow, 5 snow.
    "qa": QualityMask("QA_PIXEL", "stactools-packages/landsat", invalid_bits=0b111111, has_cloud_shadow=True),
    # Bit 0 fill, 1 terrain occlusion, 4 cloud.
    "bqa": QualityMask("BQA", "Earth Engine catalogue, Landsat Collection 1", invalid_bits=0b10011),
    # Bit 1 cloud, 2 adjacent to cloud or shadow, 3 cloud shadow, 4 snow. The fill value 255 has all of them.
    "fmask": QualityMask(
        "Fmask", "Earth Engine catalogue, NASA/HLS/HLSL30/v002", invalid_bits=0b11110, has_cloud_shadow=True
    ),
    # The first of its eight bands is 1 where a pixel is clear.
    "udm2": QualityMask("UDM2", "Planet documentation, PSScene", valid_values=(1,), has_cloud_shadow=True),
    # 0 is not tested, and values above 1 are layover or shadow.
    "lsmap": QualityMask("ls_map", "ASF, README of the RTC data package", valid_values=(1,)),
    # 1 shadow, 2 layover, 3 both, 255 fill.
    "layover": QualityMask("layover and shadow", "ASF, OPERA RTC-S1 Product Guide; SNAP", valid_values=(0,)),
}


@dataclass(frozen=True)
class Product:
    """The properties of a product that its raster files do not declare.

    Attributes
    ----------
    identifier : str
        A pattern for the part of a file name that identifies a scene. Its group ``time`` has ``time_format``. A product
        without one is recognised by `identify_stack`.
    band_names : tuple of str
        The canonical names of the bands B1, B2 and so on.
    stacked_band_names : mapping
        The canonical names of the bands of a multi-band file, by its number of bands.
    units : tuple or None
        The conversion of stored integers to reflectance, or None if it differs between scenes.
    label_by_suffix : mapping
        The labels of the files whose name, after the identifier, starts with a word that is not a band name.
    has_optional_offset : bool
        Whether stored values may include an offset of 1,000, depending on the processor and the distributor.
    needs_sun_elevation : bool
        Whether the result of ``units`` must be divided by the sine of the sun's elevation.
    """

    name: str
    reference: str
    identifier: str = ""
    time_format: str = "%Y%m%dT%H%M%S"
    band_names: tuple[str, ...] = ()
    stacked_band_names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    units: Units | None = None
    fill_value: float | None = 0
    label_by_suffix: Mapping[str, str] = field(default_factory=dict)
    metadata_format: Literal["SAFE", "MTL", "Planet"] | None = None
    backscatter_scale: BackscatterScale | None = None
    has_optional_offset: bool = False
    needs_sun_elevation: bool = False


LANDSAT_LEVEL_1_UNITS = (2e-5, -0.1)
LANDSAT_LEVEL_2_UNITS = (2.75e-5, -0.2)
_LANDSAT_SCENE = r"_\d{6}_(?P<time>\d{8})_\d{8}"
_HLS_SCENE = r"\.T\d\d[A-Z]{3}\.(?P<time>\d{7}T\d{6})\.v2\.\d"
_PLANET_SCENE = r"(?P<time>\d{8}_\d{6})(_\d{1,2})?_[0-9a-f]{4}_3B"
_TIME = r"(?P<time>\d{8}T\d{6})"

SENTINEL_2 = Product(
    "Sentinel-2",
    "MTD_MSIL2A.xml; Element84/earth-search on the offset",
    band_names=MSI_BANDS,
    metadata_format="SAFE",
    has_optional_offset=True,
)
SENTINEL_2_L1C = replace(SENTINEL_2, name="Sentinel-2 L1C", identifier=rf"S2[A-D]_MSIL1C_{_TIME}(_N\d+_R\d+_T\w{{5}})?")
SENTINEL_2_L2A = replace(SENTINEL_2, name="Sentinel-2 L2A", identifier=rf"S2[A-D]_MSIL2A_{_TIME}(_N\d+_R\d+_T\w{{5}})?")
_OLI = Product("Landsat 8-9", "USGS, MTL file of Collection 2", time_format="%Y%m%d", band_names=OLI_BANDS)
_ETM = replace(_OLI, name="Landsat 4-7", band_names=ETM_BANDS)
_OLI_LEVEL_1 = replace(
    _OLI,
    name="Landsat 8-9 Level 1",
    identifier=rf"L[CO]0[89]_L1[A-Z]{{2}}{_LANDSAT_SCENE}_02_(T1|T2|RT)",
    units=LANDSAT_LEVEL_1_UNITS,
    metadata_format="MTL",
    needs_sun_elevation=True,
)
_OLI_LEVEL_2 = replace(
    _OLI,
    name="Landsat 8-9 Level 2",
    identifier=rf"L[CO]0[89]_L2S[PR]{_LANDSAT_SCENE}_02_(T1|T2|RT)",
    units=LANDSAT_LEVEL_2_UNITS,
    metadata_format="MTL",
)
_ETM_LEVEL_2 = replace(
    _OLI_LEVEL_2,
    name="Landsat 4-7 Level 2",
    identifier=rf"L[TE]0[457]_L2S[PR]{_LANDSAT_SCENE}_02_(T1|T2|RT)",
    band_names=ETM_BANDS,
)
_HLS_L30 = Product(
    "HLS L30",
    "Earth Engine catalogue, NASA/HLS/HLSL30/v002; NASA-IMPACT/hls-vi",
    identifier=rf"HLS\.L30{_HLS_SCENE}",
    time_format="%Y%jT%H%M%S",
    band_names=OLI_BANDS,
    units=(1e-4, 0),
    fill_value=-9999,
)
_HLS_S30 = replace(_HLS_L30, name="HLS S30", identifier=rf"HLS\.S30{_HLS_SCENE}", band_names=MSI_BANDS)
_PLANETSCOPE = Product(
    "PlanetScope surface reflectance",
    "Planet documentation, PSScene",
    identifier=rf"{_PLANET_SCENE}(?=_AnalyticMS_SR|_udm2)",
    time_format="%Y%m%d_%H%M%S",
    stacked_band_names={
        4: ("blue", "green", "red", "nir"),
        8: ("coastal", "blue", "green1", "green", "yellow", "red", "rededge1", "nir"),
    },
    units=(1e-4, 0),
    label_by_suffix={"AnalyticMS_DN_udm": "", "AnalyticMS": "analytic"},
)
_HYP3_SCALES: dict[str, BackscatterScale] = {"p": "power", "a": "amplitude", "d": "dB"}

# The first match applies. Of two products of one scene, the earlier entry is read.
PRODUCTS = (
    SENTINEL_2_L2A,
    SENTINEL_2_L1C,
    # The band files of a SAFE product, whose names include the resolution at Level 2A only.
    replace(SENTINEL_2_L2A, identifier=rf"T\d\d[A-Z]{{3}}_{_TIME}(?=_\w{{3}}_\d0m)"),
    replace(SENTINEL_2, identifier=rf"T\d\d[A-Z]{{3}}_{_TIME}"),
    # Earth Search's item names.
    replace(SENTINEL_2_L2A, identifier=r"S2[A-D]_\d\d?[A-Z]{3}_(?P<time>\d{8})_\d+_L2A", time_format="%Y%m%d"),
    _OLI_LEVEL_2,
    _ETM_LEVEL_2,
    _OLI_LEVEL_1,
    replace(_OLI_LEVEL_1, identifier=rf"L[CO]08_L1[A-Z]{{2}}{_LANDSAT_SCENE}_01_(T1|T2|RT)(?!_sr_)", units=None),
    replace(
        _OLI_LEVEL_1,
        name="Landsat 4-7 Level 1",
        identifier=rf"L[TE]0[457]_L1[A-Z]{{2}}{_LANDSAT_SCENE}_0[12]_(T1|T2|RT)(?!_sr_)",
        band_names=ETM_BANDS,
        units=None,
    ),
    _HLS_L30,
    _HLS_S30,
    _PLANETSCOPE,
    replace(
        _PLANETSCOPE,
        name="PlanetScope radiance",
        identifier=rf"{_PLANET_SCENE}(?=_AnalyticMS)",
        units=None,
        metadata_format="Planet",
    ),
    *(
        Product(
            "Sentinel-1 RTC (HyP3)",
            "ASF, Sentinel-1 RTC Product Guide",
            identifier=rf"S1[A-D]_[A-Z0-9]{{2}}_{_TIME}_[A-Z]{{3}}_RTC\d\d_G_[gs]{letter}[a-z]{{4}}_[0-9A-F]{{4}}",
            backscatter_scale=scale,
        )
        for letter, scale in _HYP3_SCALES.items()
    ),
    Product(
        "Sentinel-1 RTC (OPERA)",
        "ASF, OPERA RTC-S1 Product Guide",
        identifier=rf"OPERA_L2_RTC-S1_T\d{{3}}-\d{{6}}-[A-Z]W\d_{_TIME}Z_\d{{8}}T\d{{6}}Z_S1[A-D]_\d+_v\d+\.\d+",
        label_by_suffix={"mask": "layover"},
        backscatter_scale="power",
    ),
    # SNAP names its output after the source product, and its bands after their scale, as in Sigma0_VV_db.
    Product("Sentinel-1", "ESA's product names", identifier=rf"S1[A-D]_[A-Z0-9]{{2}}_(GRD.|SLC_)_1S[SD][HV]_{_TIME}"),
)


class SceneIdentity(NamedTuple):
    """A recognised name. ``suffix`` is the text after the identifier ``scene_id``."""

    product: Product
    scene_id: str
    time: datetime
    suffix: str


def identify_scene(name: str) -> SceneIdentity | None:
    """Find a product's scene identifier in the name of a file or directory."""
    for product in PRODUCTS:
        match = re.search(rf"(?<![A-Za-z0-9]){product.identifier}", name)
        if not match:
            continue
        try:
            time = datetime.strptime(match["time"], product.time_format).replace(tzinfo=UTC)
        except ValueError:
            continue
        return SceneIdentity(product, match[0], time, name[match.end() :].lstrip("_.-"))
    return None


def identify_stack(labels: Sequence[str], file_name: str = "", resolution: float | None = None) -> Product | None:
    """Identify the product of numbered bands, or return None if it is ambiguous.

    B5 is red edge on Sentinel-2, NIR on Landsat 8 and SWIR on Landsat 7. The labels take precedence over ``file_name``,
    in which only a complete word, such as LT05, is evidence.
    """
    parsed_labels = list(map(parse_band_label, labels))
    numbers = {int(label[1:]) for label in parsed_labels if label[1:].isdecimal()}
    text = " ".join(labels)
    is_level_2 = _has_word(text, r"SR_B\d")
    is_consecutive = numbers == set(range(1, len(numbers) + 1))
    if "b8a" in parsed_labels or 12 in numbers:
        return None if 13 in numbers else _HLS_S30 if "fmask" in parsed_labels else SENTINEL_2
    if not numbers or (is_consecutive and len(labels) == len(numbers) in (3, 4) and not is_level_2):
        return None  # Generic numbering, not a sensor's.

    names = f"{text} {file_name}"
    is_etm = _has_word(names, r"L[TE]0[457]|Landsat[ _-]?[457]|ST_B6|B6_VCID|SR_ATMOS_OPACITY") and max(numbers) <= 8
    is_oli = _has_word(names, r"L[CO]0[89]|Landsat[ _-]?[89]|ST_B10|SR_QA_AEROSOL|L30")
    is_landsat = is_level_2 or not {"qa", "bqa"}.isdisjoint(parsed_labels)
    is_coarse = resolution is not None and resolution > _MIN_LANDSAT_RESOLUTION_METRES
    if not (is_etm or is_oli or is_landsat):
        if _has_word(file_name, r"S2[A-D]?|Sentinel[ _-]?2") or not {"scl", "qa60"}.isdisjoint(parsed_labels):
            return SENTINEL_2
        has_thermal_bands = numbers == set(range(1, 12)) or (10 in numbers and 8 not in numbers)
        if not has_thermal_bands and (not is_coarse or numbers & {8, 11}):
            return None if is_coarse and numbers >= {5, 6, 7} and 11 not in numbers else SENTINEL_2
    if not (is_etm or is_oli) and 7 in numbers and 6 not in numbers and max(numbers) == 7:
        if 1 not in numbers:  # Either TM without blue, or OLI without its first SWIR band.
            return None
        is_etm = True
    if is_etm:
        return _ETM_LEVEL_2 if is_level_2 else _ETM
    if "fmask" in parsed_labels:
        return _HLS_L30
    return _OLI_LEVEL_2 if is_level_2 else _OLI


def _has_word(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", text, re.IGNORECASE))


def parse_backscatter_scale(text: str) -> BackscatterScale | None:
    """Return the scale that a band's label or file name states, as in Sigma0_VV_db or vh_amplitude."""
    patterns: dict[BackscatterScale, str] = {"dB": "db|decibels?", "amplitude": "amp|amplitude", "power": "power|pwr"}
    return next((scale for scale, pattern in patterns.items() if _has_word(text, pattern)), None)
