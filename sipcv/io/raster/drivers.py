"""Detection of the inputs that are read with GDAL, and selection of their driver.

GDAL can follow references in a file to a URL. Each file is therefore opened with one driver, which is selected here,
and a VRT may reference only local files.
"""

import os
import re
from pathlib import Path

from sipcv._types import FilePath
from sipcv.io.files.file_types import detect_image_format, read_header
from sipcv.io.raster.containers import is_archive, read_metadata_file
from sipcv.io.raster.metadata import parse_xml

_MAX_VRT_DEPTH = 8
_DRIVER_BY_SIGNATURE = {
    rb"II[*+]\x00|MM\x00[*+]": "GTiff",
    rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51": "JP2OpenJPEG",
    rb"EHFA_HEADER_TAG": "HFA",
    rb"\s*(<\?xml[^>]*>\s*)?<VRTDataset": "VRT",
}
_ENVI_SUFFIXES = ("", ".img", ".dat", ".bin", ".bsq", ".bil", ".bip")
_VRT_SOURCE_KEYS = {"sourcefilename", "sourcedataset"}


def detect_driver(path: FilePath) -> str | None:
    """Return the name of the GDAL driver for ``path``, or None if the file is not read with GDAL."""
    header = read_header(path)
    image_format = detect_image_format(header)
    if image_format in ("PNG", "JPEG") and os.path.isfile(f"{os.fspath(path)}.aux.xml"):
        return image_format
    for signature, driver in _DRIVER_BY_SIGNATURE.items():
        if re.match(signature, header):
            return driver
    stem, suffix = os.path.splitext(path)
    if header and suffix.lower() in _ENVI_SUFFIXES:
        envi_headers = map(read_header, (f"{stem}.hdr", f"{stem}{suffix}.hdr"))
        if any(envi_header.startswith(b"ENVI") for envi_header in envi_headers):
            return "ENVI"
    return None


def is_product(path: FilePath) -> bool:
    """Return whether ``path`` is a directory, an archive, a SNAP product or a file that is read with GDAL."""
    return os.path.isdir(path) or is_archive(path) or Path(path).suffix == ".dim" or bool(detect_driver(path))


def validate_vrt(path: Path, depth: int = 0) -> None:
    """Raise unless the VRT, recursively, has only sourced bands and references only local raster files."""
    for element in parse_xml(path, read_metadata_file(path)).iter():
        attributes = {name.lower(): value for name, value in element.attrib.items()}
        if attributes.get("subclass", "VRTSourcedRasterBand") != "VRTSourcedRasterBand" or depth > _MAX_VRT_DEPTH:
            raise ValueError(
                f"{path} is an unsupported VRT: it must be as gdalbuildvrt writes it, and nested at most "
                f"{_MAX_VRT_DEPTH} deep; convert it with gdal_translate"
            )
        if attributes.keys() & _VRT_SOURCE_KEYS:
            raise ValueError(f"{path} references a source in an attribute; convert it with gdal_translate")
        local_tag = element.tag.lower().rpartition("}")[2]
        if local_tag not in _VRT_SOURCE_KEYS:
            continue
        name = element.text or ""
        source = path.parent / name if attributes.get("relativetovrt") == "1" else Path(name)
        is_local_file = os.path.isfile(source) and not re.match(r"/vsi|\w{2,}:|<", name)
        driver = detect_driver(source) if is_local_file else None
        if driver in (None, "ENVI"):  # GDAL selects a source's driver by its content, and ENVI data has no signature.
            raise ValueError(f"{path} references {name!r:.200}, which is not a local raster file")
        if driver == "VRT":
            validate_vrt(source, depth + 1)
