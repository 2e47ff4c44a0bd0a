"""Normalisation of band labels to canonical band names, such as green, nir, swir1 and vv."""

import itertools
import re
from collections.abc import Sequence

# Each instrument's bands, in the order of their numbers: Sentinel-2, Landsat 8 and 9, and Landsat 4 to 7.
MSI_BANDS = (
    "coastal", "blue", "green", "red", "rededge1", "rededge2", "rededge3", "nir", "vapour", "cirrus", "swir1", "swir2",
)  # fmt: skip
OLI_BANDS = ("coastal", "blue", "green", "red", "nir", "swir1", "swir2", "pan", "cirrus", "thermal1", "thermal2")
ETM_BANDS = ("blue", "green", "red", "nir", "swir1", "thermal1", "swir2", "pan")
_ALIASES = {
    "r": "red", "g": "green", "b": "blue", "nearinfrared": "nir", "nearir": "nir", "infrared": "nir", "nir1": "nir",
    "b8a": "nir08", "swir": "swir1", "rededge": "rededge1",
    # STAC's common names.
    "swir16": "swir1", "swir22": "swir2", "nir09": "vapour",
    # The band descriptions of HLS and PlanetScope.
    "nirnarrow": "nir08", "coastalblue": "coastal", "greeni": "green1", "thermalinfrared": "thermal1",
    # Quality masks.
    "qapixel": "qa", "layovershadow": "layover", "layovershadowmask": "layover",
}  # fmt: skip
_MASK_NAMES = ("scl", "qa", "qa60", "bqa", "fmask", "udm2", "lsmap")
_CANONICAL_NAMES = {*MSI_BANDS, *OLI_BANDS, *_MASK_NAMES, "nir08", "vv", "vh", "hh", "hv"}
_BAND_NUMBER_PATTERN = re.compile(r"(?<![a-z0-9])b(\d\d?|8a)(?![a-z0-9])")
# Auxiliary layers whose names contain the name of a band or of a quality mask.
_AUXILIARY_PATTERN = re.compile(
    r"(?<![a-z0-9])(msk_|gm_b\d|qa_(radsat|aerosol)|(st|cloud|pixel|radsat|aerosol)_qa(?![a-z0-9]))"
)


def parse_band_label(text: str) -> str:
    """Extract a band number, such as "b3", or a canonical name from a description or file name; "" if it has none."""
    text = text.casefold()
    if text == "msk_classi_b00":
        return "classi"
    if _AUXILIARY_PATTERN.search(text):
        return ""
    numbers = _BAND_NUMBER_PATTERN.findall(text)
    if numbers:
        return "b" + numbers[-1].lstrip("0")
    tokens = re.findall(r"[a-z0-9]+", text)
    bigrams = [first + second for first, second in itertools.pairwise(tokens)]
    words = [token for token in tokens if len(token) > 1]
    for candidate in ["".join(tokens), *reversed(bigrams), *reversed(words)]:
        if candidate in _ALIASES or candidate in _CANONICAL_NAMES:
            return _ALIASES.get(candidate, candidate)
    return ""


def resolve_band_names(labels: Sequence[str], instrument_bands: Sequence[str]) -> tuple[str, ...]:
    """Return the canonical name of each band, or its case-folded label if that is not recognised."""
    name_by_label = {f"b{number}": name for number, name in enumerate(instrument_bands, 1)} | {"b8a": "nir08"}
    return tuple(
        name_by_label.get(parsed, parsed) or label.casefold()
        for parsed, label in zip(map(parse_band_label, labels), labels, strict=True)
    )


def is_standard_band_order(labels: Sequence[str]) -> bool:
    """Return whether the labelled bands are in their sensor's order or, for a colour image, in RGB order."""
    parsed_labels = list(map(parse_band_label, labels))
    numbered_labels = filter(_BAND_NUMBER_PATTERN.fullmatch, parsed_labels)
    numbers = [8.5 if label == "b8a" else int(label[1:]) for label in numbered_labels]
    if numbers:
        return numbers == sorted(numbers)
    if len(parsed_labels) <= 4 and {"red", "green", "blue"} <= set(parsed_labels):
        return parsed_labels[:3] == ["red", "green", "blue"]
    indices = [MSI_BANDS.index(label) for label in parsed_labels if label in MSI_BANDS]
    return indices == sorted(indices)
