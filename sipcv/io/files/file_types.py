"""File type detection, by content and by name."""

import contextlib
import os
import re

from sipcv._types import FilePath
from sipcv.io.files.archives import open_binary

HEADER_BYTES = 600

# Stricter than Pillow's checks, which accept any text that starts with "BM" or "P1".
_IMAGE_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "AVIF": rb"....ftyp(?:....){0,10}avi[fs]",
    "HEIF": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "JPEG2000": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "PPM": rb"P[1-6]\s+(?:#|\d+\s+\d+\s)",
}
_IMAGE_PATTERN = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), signature) for name, signature in _IMAGE_SIGNATURES.items()), re.DOTALL
)
_VIDEO_PATTERN = re.compile(
    rb"....ftyp(?!M4[ABP] |crx )|[\x00-\x1f]...(?:moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01"
    rb"|\x00\x00\x01\xba|\x30\x26\xb2\x75|OggS.{24}\x80theora"
    rb"|G[\x00-\x1f\x40-\x5f].{186}(?:G.{187}){2}G|....G.{191}G.{191}G",
    re.DOTALL,
)
_BINARY_FORMATS = {
    rb"PK\x03\x04.*(?:Content_Types|_rels/|docProps/|xl/|spreadsheet)|\xd0\xcf\x11\xe0": "a workbook or document",
    rb"PK\x03\x04": "a zip file",
    rb"SQLite format 3\x00.{52}GP": "a GeoPackage",
    rb"SQLite format 3": "an SQLite database",
    rb"\x00\x00\x27\x0a": "a Shapefile",
    rb".{6}OSMHeader": "an OpenStreetMap extract",
    rb"%PDF-": "a PDF",
    rb"PAR1\x15": "a Parquet file",
    rb"\x1f\x8b": "a gzip file",
}
# Camera raw and JPEG XL cannot be decoded. They are listed so that such a photo gets an error row and is not skipped.
_SUFFIXES_BY_TYPE = {
    "image": "jpg jpeg jpe jfif mpo png apng webp gif tif tiff avif heic heif hif bmp jp2 j2k ppm pgm pbm pnm jxl",
    "raw": "dng cr2 cr3 crw nef nrw arw sr2 srf orf raf rw2 rwl pef srw x3f 3fr iiq erf kdc dcr mrw gpr",
    "video": "mp4 m4v mov avi mkv webm 3gp 3g2 mpg mpeg mts m2ts wmv flv",
    "audio": "wav mp3 m4a aac flac ogg oga opus amr wma aif aiff caf",
}
_TYPES_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES_BY_TYPE.items() for suffix in suffixes.split()}


def read_header(path: FilePath) -> bytes:
    """Return the first `HEADER_BYTES` of a file, or no bytes if it cannot be read."""
    with contextlib.suppress(OSError), open_binary(path, HEADER_BYTES) as stream:
        return stream.read(HEADER_BYTES)
    return b""


def detect_image_format(header: bytes) -> str | None:
    """Return Pillow's name for the format of a file that starts with ``header``, or None if it is not an image."""
    match = _IMAGE_PATTERN.match(header)
    return match.lastgroup if match else None


def get_file_type_by_name(path: str) -> str:
    """Return "image", "raw", "video", "audio" or "other". macOS's ``._`` sidecar files are always "other"."""
    name = os.path.basename(path)
    if name.startswith("._"):
        return "other"
    suffix = os.path.splitext(name)[1][1:].lower()
    return _TYPES_BY_SUFFIX.get(suffix, "other")


def detect_file_type(path: str) -> str:
    """Return the type that `get_file_type_by_name` gives, or detect it from the header if the suffix is unknown."""
    file_type = get_file_type_by_name(path)
    if file_type != "other":
        return file_type
    header = read_header(path)
    if detect_image_format(header):
        return "image"
    return "video" if is_video_header(header) else "other"


def is_image_file(path: str) -> bool:
    return detect_file_type(path) in ("image", "raw")


def is_video_header(header: bytes) -> bool:
    # A transport stream's signature is a "G" at every 188th byte, so require a null byte to exclude text.
    return bool(_VIDEO_PATTERN.match(header)) and b"\0" in header and not detect_image_format(header)


def describe_binary_format(header: bytes) -> str | None:
    """Return the name of a file's format for use in a message, or None if it is a text file."""
    if detect_image_format(header):
        return "an image"
    if is_video_header(header):
        return "a video"
    for signature, description in _BINARY_FORMATS.items():
        if re.match(signature, header, re.DOTALL):
            return description
    is_utf16 = header.startswith((b"\xff\xfe", b"\xfe\xff"))
    return "a binary file" if b"\0\0" in header and not is_utf16 else None
