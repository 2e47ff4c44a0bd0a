"""Conversion of other colour spaces to sRGB, on which every model was trained."""

import io
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

# The codes of the HDR transfer functions in ITU-T H.273.
PQ = 16
HLG = 18

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408.
_HLG_PEAK_NITS = 1000
_KNEE = 0.9  # Light above this fraction of reference white is compressed instead of clipped.
_SRGB_TOLERANCE = 2  # 8-bit levels.
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def get_profile_transform(image: Image.Image) -> "ImageCmsTransform | None":
    """Return the transform from the image's ICC profile to sRGB, or None if the profile is absent, corrupt or sRGB."""
    profile = image.info.get("icc_profile")
    if not profile:
        return None
    return _build_transform(profile, "CMYK" if image.mode == "CMYK" else "RGB")


def from_hdr(signal: NDArray[np.uint16], transfer_function: int) -> NDArray[np.uint8]:
    """Convert 16-bit BT.2020 RGB to 8-bit sRGB, with the transfer functions of ITU-R BT.2100."""
    linear = _build_linearisation_table(transfer_function)[signal]
    if transfer_function == HLG:
        luminance = (linear @ _BT2020_LUMA)[..., None]
        linear *= luminance**0.2 * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS)
    linear = np.maximum(linear @ _BT2020_TO_SRGB.T, 0)
    excess = np.maximum(linear - _KNEE, 0) / (1 - _KNEE)
    linear = np.minimum(linear, _KNEE) + (1 - _KNEE) * excess / (1 + excess)
    srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.rint(255 * srgb).astype(np.uint8)


@lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    return None if mode == "RGB" and _is_identity(transform) else transform


def _is_identity(transform: "ImageCmsTransform") -> bool:
    """Return whether ``transform`` preserves a 4 × 4 × 4 grid of RGB colours."""
    colours = (np.indices((4, 4, 4)).reshape(3, 8, 8).T * 70 + 20).astype(np.uint8)
    transformed = np.asarray(transform.apply(Image.fromarray(colours)))
    return bool(np.abs(transformed - colours.astype(int)).max() <= _SRGB_TOLERANCE)


@cache
def _build_linearisation_table(transfer_function: int) -> NDArray[np.float32]:
    """Map each 16-bit signal to a fraction of reference white for PQ, or to scene light in [0, 1] for HLG."""
    signal = np.linspace(0, 1, 65536)
    if transfer_function == HLG:
        upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, upper_segment)
    else:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        linear = ratio ** (16384 / 2610) * 1e4 / _REFERENCE_WHITE_NITS
    return linear.astype(np.float32)
