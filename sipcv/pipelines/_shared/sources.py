"""The inputs of a photo pipeline: files and in-memory images."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from sipcv._compute.gpu import is_on_gpu
from sipcv._compute.image_conversion import ImageLike
from sipcv._types import FilePath
from sipcv.io.files.discovery import FileEntry
from sipcv.sip.spiral_image import SpiralImage

PhotoInputs = FilePath | ImageLike | Iterable[FilePath | ImageLike]
Source = FileEntry | ImageLike


def to_input_iterable(inputs: Any) -> Iterable[FilePath | ImageLike]:
    """Wrap a single path or image in a list. A 4-D array is a batch, and any other iterable is returned unconsumed."""
    if isinstance(inputs, SpiralImage):
        return inputs if inputs.batch else [inputs]
    if is_on_gpu(inputs) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "buif"):
        return inputs if inputs.ndim == 4 else [inputs]
    return [inputs] if isinstance(inputs, str | os.PathLike | Image.Image) else inputs
