"""Image decoding, with EXIF orientation and optional downsampling."""

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from sipcv._compute.image_conversion import MAX_PIXELS, check_image_size, to_grey, to_uint8
from sipcv._types import FilePath
from sipcv.errors import MissingExtra, NotAPicture, Unreadable, import_optional
from sipcv.io.files.archives import get_file_size, open_binary, read_bytes
from sipcv.io.files.file_types import HEADER_BYTES, detect_image_format, get_file_type_by_name
from sipcv.io.media import jpeg
from sipcv.io.media.colour import get_profile_transform

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

MAX_CONCURRENT_PIXELS = 60_000_000
"""The maximum number of pixels that all threads together decode at once. A larger image is decoded alone."""

_MAX_JPEG_REDUCTION = 8
_MAX_READ_BYTES = 1 << 24
_STRIP_PIXELS = 1 << 20
_SCALE_SAMPLE_SIZE = (512, 512)
_16_BIT_COLOUR_RAW_MODE = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_RAW_ERROR = "camera raw is not supported; export it as a JPEG"
_SUBFILE_TYPE_TAG = 254
_SUB_IFDS_TAG = 330
_DNG_TAGS = (50706, 50740)  # DNGVersion and DNGPrivateData.
_GREY_LAST_PIXEL_KEY = "sipcv: grey last pixel"
# Pillow's defaults reject a 200 MP phone photo, and a PNG that contains Photoshop's edit history.
_PILLOW_LIMITS = {
    (Image, "MAX_IMAGE_PIXELS"): MAX_PIXELS,
    (PngImagePlugin, "MAX_TEXT_CHUNK"): 1 << 27,
    (PngImagePlugin, "MAX_TEXT_MEMORY"): 1 << 28,
}
# EXIF orientation: (transpose, row step, column step).
_ORIENTATION_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def read_image(path: FilePath, area: int | None = None, *, approximate: bool = False) -> NDArray[np.uint8]:
    """Decode an image file to a grey or sRGB array.

    The EXIF orientation is applied, and transparency is composited over white. The format is detected from the
    content, never from the name.

    Parameters
    ----------
    path : str or path-like
        The file, which may be inside a zip archive, as in ``day1.zip/a.jpg``.
    area : int, default=None
        If set, the image is downsampled by the largest power of two that leaves at least this many pixels. A JPEG is
        decoded directly at that size.
    approximate : bool, default=False
        Whether to skip the scans of a progressive JPEG that add little at the reduced size. Pixels then differ by about
        2 levels. It has no effect on an image that is not downsampled.

    Returns
    -------
    pixels : uint8 array of shape (height, width) or (height, width, 3)
        The grey or RGB image.

    Raises
    ------
    Unreadable
        If the file cannot be decoded completely, or has 16-bit samples of a lower bit depth. The message is the
        reason.
    """
    with _translate_errors(), open_binary(path) as stream:
        header = stream.read(HEADER_BYTES)
        image_format = detect_image_format(header)
        if image_format in (None, "TIFF") and get_file_type_by_name(os.fspath(path)) == "raw":
            raise Unreadable(_RAW_ERROR)
        if image_format == "JPEG" and area:
            pixels = _decode_well_formed_jpeg(stream, area, approximate)
            if pixels is not None:
                return pixels
        with _LIMITER.override_pillow_limits():
            image = _open_stream(stream, header)
            if _is_camera_raw(image):
                raise Unreadable(_RAW_ERROR)
            if isinstance(image, JpegImagePlugin.JpegImageFile):
                return _decode_jpeg(image, path, area)
            return _decode_image(image, area, get_file_size(path))


@contextmanager
def open_image(path: FilePath) -> Iterator[Image.Image]:
    """Yield an image whose header has been read. Any exception, including one in the block, becomes `Unreadable`."""
    with _translate_errors(), open_binary(path) as stream, _LIMITER.override_pillow_limits():
        yield _open_stream(stream, stream.read(HEADER_BYTES))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(f"too large: the limit is {MAX_PIXELS // 10**6} million pixels") from error
    except UnidentifiedImageError as error:
        raise Unreadable("corrupt, or an unsupported variant of its format") from error
    except Exception as error:  # Decoders raise many exception types for corrupt files.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise Unreadable(reason) from error


def load_full_image(image: Image.Image) -> None:
    """Decode ``image`` within the pixel limits, to read the metadata that follows its pixel data."""
    check_image_size(image.height, image.width)
    with _LIMITER.reserve_pixels(image.width * image.height):
        image.load()


def compute_reduction_factor(width: int, height: int, area: int | None) -> int:
    """Return the largest power of two by which both dimensions can be divided to leave at least ``area`` pixels."""
    factor = 1
    while area and width * height >= area * (2 * factor) ** 2:
        factor *= 2
    return factor


def to_oriented_array(image: Image.Image, factor: int) -> NDArray[np.uint8]:
    """Downsample ``image`` by ``factor``, and apply its EXIF orientation."""
    pixels = downsample_image(image, factor)
    return _apply_orientation(pixels, _read_orientation(image))


def _apply_orientation(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    transpose, row_step, column_step = _ORIENTATION_TRANSFORMS.get(orientation, (False, 1, 1))
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def downsample_image(image: Image.Image, factor: int) -> NDArray[np.uint8]:
    """Average blocks of ``factor`` × ``factor`` pixels as reduced JPEG decoding does, so that all formats agree."""
    transform = get_profile_transform(image)
    is_cmyk = image.mode == "CMYK"
    if image.mode in ("RGB", "L") and not image.has_transparency_data:
        pixels = np.asarray(image if factor == 1 else image.reduce(factor))
    else:
        pixels = _downsample_strips(image, factor, transform if is_cmyk else None)
    return pixels if is_cmyk else _apply_rgb_transform(pixels, transform)


def _apply_rgb_transform(pixels: NDArray[np.uint8], transform: "ImageCmsTransform | None") -> NDArray[np.uint8]:
    if transform and pixels.ndim == 3:
        return np.asarray(transform.apply(Image.fromarray(pixels)))
    return pixels


def _downsample_strips(image: Image.Image, factor: int, transform: "ImageCmsTransform | None") -> NDArray[np.uint8]:
    """Convert and downsample one strip at a time, because converting the full image would triple the memory."""
    strip_height = max(_STRIP_PIXELS // (image.width * factor), 1) * factor
    strips = []
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        pixels = to_uint8(transform.apply(strip) if transform else strip)
        strips.append(np.asarray(Image.fromarray(pixels).reduce(factor)))
    return np.concatenate(strips)


def _decode_well_formed_jpeg(stream: IO[bytes], area: int, approximate: bool) -> NDArray[np.uint8] | None:
    """Decode a JPEG at reduced size, or return None if it needs Pillow and the checks for missing data."""
    from sipcv.io.media import jpeg_reduced  # It imports Numba, which a full-size read does not need.

    file_size = stream.seek(0, os.SEEK_END)
    if file_size > _MAX_READ_BYTES:
        return None
    stream.seek(0)
    data = stream.read(file_size)
    parsed = jpeg_reduced.parse_jpeg(data)
    if parsed is None or jpeg.has_trailing_zeros(io.BytesIO(data)):
        return None
    check_image_size(parsed.height, parsed.width)
    factor = compute_reduction_factor(parsed.width, parsed.height, area)
    decoder_factor = min(factor, _MAX_JPEG_REDUCTION)
    pixel_count = parsed.width * parsed.height
    with _LIMITER.reserve_pixels(pixel_count if parsed.is_progressive else pixel_count // decoder_factor**2):
        pixels = jpeg_reduced.decode_reduced(parsed, decoder_factor, approximate)
    if pixels is None:
        return None
    if factor > decoder_factor:
        pixels = np.asarray(Image.fromarray(pixels).reduce(factor // decoder_factor))
    if not parsed.has_metadata:
        return pixels
    with _LIMITER.override_pillow_limits(), Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        pixels = _apply_rgb_transform(pixels, get_profile_transform(image))
        return _apply_orientation(pixels, _read_orientation(image))


def _decode_jpeg(image: JpegImagePlugin.JpegImageFile, path: FilePath, area: int | None) -> NDArray[np.uint8]:
    """Decode a JPEG, and run the slow truncation check only if there is a sign of missing data."""
    full_pixel_count = image.width * image.height
    is_progressive = image.info.get("progressive")
    is_suspect = jpeg.has_trailing_zeros(image.fp)
    try:
        pixels = _decode_image(image, area, get_file_size(path))
        is_suspect |= image.info[_GREY_LAST_PIXEL_KEY]
    except OSError:
        data = jpeg.append_end_marker(read_bytes(path))
        pixels = _decode_image(Image.open(io.BytesIO(data), formats=["JPEG"]), area, len(data))
        is_suspect = True
    if is_suspect or (is_progressive and not jpeg.parse_scans(read_bytes(path)).has_final_scan):
        with _LIMITER.reserve_pixels(full_pixel_count if is_progressive else 1):
            if jpeg.is_truncated(read_bytes(path)):
                raise Unreadable("truncated: part of the image is missing")
    return pixels


def _decode_image(image: Image.Image, area: int | None, file_size: int) -> NDArray[np.uint8]:
    check_image_size(image.height, image.width)
    full_width = image.width
    pixel_count = image.width * image.height
    factor = compute_reduction_factor(image.width, image.height, area)
    is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
    if is_jpeg:
        draft_factor = min(factor, _MAX_JPEG_REDUCTION)
        image.draft(None, (max(image.width // draft_factor, 1), max(image.height // draft_factor, 1)))
        factor //= 2 ** round(np.log2(full_width / image.width))
        if not image.info.get("progressive"):  # A progressive decoder buffers every coefficient at full size.
            pixel_count = image.width * image.height
    with _LIMITER.reserve_pixels(pixel_count):
        image.decodermaxblock = min(file_size, _MAX_READ_BYTES)  # type: ignore[attr-defined]
        check_integer_scale(image)
        image.load()
        image.info[_GREY_LAST_PIXEL_KEY] = is_jpeg and jpeg.has_grey_last_pixel(image)
        pixels = to_oriented_array(image, factor)
        image.close()  # Free the decoded pixels before the reservation ends.
    return pixels


def check_integer_scale(image: Image.Image) -> None:
    """Raise ValueError for values of ambiguous scale, such as 12 bits in 16, which decode as nearly black.

    Call it before loading ``image``: Pillow keeps the high bytes of 16-bit colour, and then discards the bit depth.
    """
    if image.mode.startswith("I"):
        to_grey(image.resize(_SCALE_SAMPLE_SIZE, Image.Resampling.NEAREST))
    elif any(_16_BIT_COLOUR_RAW_MODE.search(str(tile.args)) for tile in getattr(image, "tile", ())):
        high_bytes = np.asarray(image.resize(_SCALE_SAMPLE_SIZE, Image.Resampling.NEAREST))
        to_grey(high_bytes.astype(np.uint16) << 8)


def _is_camera_raw(image: Image.Image) -> bool:
    """Return whether a TIFF is a raw file. Most raw formats are TIFFs whose first image is a preview."""
    tags = getattr(image, "tag_v2", {})
    return any(tag in tags for tag in _DNG_TAGS) or (tags.get(_SUBFILE_TYPE_TAG) == 1 and _SUB_IFDS_TAG in tags)


def _open_stream(stream: IO[bytes], header: bytes) -> Image.Image:
    image_format = detect_image_format(header)
    if image_format is None:
        raise NotAPicture("not an image in a known format" if header else "empty file")
    if image_format == "HEIF":
        _register_heif_opener()
    # An explicit format stops Pillow from trying others, such as EPS, which starts an external program.
    return Image.open(stream, formats=[image_format])


@cache
def _register_heif_opener() -> None:
    try:
        import_optional("pillow_heif", "heic", "HEIC").register_heif_opener()
    except MissingExtra as error:
        raise Unreadable(str(error)) from error


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation. Call it after loading, because Pillow rotates a TIFF itself and removes the tag."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Corrupt EXIF is common, and viewers show such a photo unrotated.
        return 1


class _DecodingLimiter:
    """Enforces `MAX_CONCURRENT_PIXELS` across threads, and overrides Pillow's global limits during reads."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self._condition = threading.Condition()
        self._queue_lock = threading.Lock()
        self._reserved_pixels = 0
        self._reader_count = 0

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        """Block until ``pixel_count`` more pixels may be decoded."""
        with self._queue_lock, self._condition:  # Small images queue behind a large one, so that it is not starved.
            self._condition.wait_for(
                lambda: self._reserved_pixels == 0 or self._reserved_pixels + pixel_count <= MAX_CONCURRENT_PIXELS
            )
            self._reserved_pixels += pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_pixels -= pixel_count
                self._condition.notify()

    @contextmanager
    def override_pillow_limits(self) -> Iterator[None]:
        """Raise Pillow's limits when the first reader enters, and restore them when the last one exits."""
        with self._condition:
            if self._reader_count == 0:
                self._original_limits = {(module, name): getattr(module, name) for module, name in _PILLOW_LIMITS}
                for (module, name), limit in self._original_limits.items():
                    if limit:  # None disables a limit.
                        setattr(module, name, max(limit, _PILLOW_LIMITS[module, name]))
            self._reader_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._reader_count -= 1
                if self._reader_count == 0:
                    for (module, name), limit in self._original_limits.items():
                        setattr(module, name, limit)


_LIMITER = _DecodingLimiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMITER.reset_state)
