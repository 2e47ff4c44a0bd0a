"""The input of a suite: photos, labels, a temporary directory and the OpenCV baseline."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import to_rgb
from sipcv._types import FilePath
from sipcv.bench.baselines.opencv_client import OpenCVClient
from sipcv.bench.timing import Measure, Tools, time_tools
from sipcv.errors import Unreadable
from sipcv.io.files.discovery import find_files
from sipcv.io.media.image import read_image

# The image size in Jing et al. (2016).
PAPER_WIDTH = 1024
PAPER_HEIGHT = 680


@dataclass(frozen=True)
class SuiteContext:
    """The inputs that all suites share.

    ``photos`` are the RGB pixels of ``files``. ``opencv_client`` is None if no OpenCV with SURF is available.
    ``photo_directory`` contains ``files``, and may contain more photos. ``fewer_rounds`` shortens the timing loops and
    keeps the inputs. ``smoke_test`` is for the tests: the inputs are too small for the times to be meaningful.
    """

    photos: list[NDArray[np.uint8]]
    files: list[str]
    temporary_directory: Path
    opencv_client: OpenCVClient | None = None
    labels: Sequence[FilePath] = ()
    target: str = "flood"
    fewer_rounds: bool = False
    photo_directory: Path | None = None
    smoke_test: bool = False

    def time_tools(
        self,
        task: str,
        tools: Tools,
        item_count: float = 1,
        min_rounds: int = 2,
        min_seconds: float = 1,
        warm_up: Iterable[Callable[[], object]] | None = None,
    ) -> list[Measure]:
        """Call `timing.time_tools`, with limits reduced according to ``fewer_rounds`` and ``smoke_test``."""
        if self.smoke_test:
            return time_tools(task, tools, item_count, min_rounds=1, min_seconds=0, warm_up=())
        if self.fewer_rounds:
            return time_tools(task, tools, item_count, min_rounds=1, min_seconds=min_seconds / 10, warm_up=warm_up)
        return time_tools(task, tools, item_count, min_rounds, min_seconds, warm_up)


def write_sample_photos(output_directory: Path) -> Path:
    """Create ``output_directory`` with scikit-learn's two sample images, as JPEG files of the paper's size."""
    from sklearn.datasets import load_sample_images

    output_directory.mkdir()
    for index, rgb in enumerate(load_sample_images().images):
        bgr = cv2.resize(rgb[..., ::-1], (PAPER_WIDTH, PAPER_HEIGHT))
        cv2.imwrite(str(output_directory / f"{index}.jpg"), bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return output_directory


def load_photos(directory: Path, max_count: int) -> tuple[list[NDArray[np.uint8]], list[str]]:
    """Return the RGB pixels and the absolute paths of the first readable photos in ``directory``."""
    photos: list[NDArray[np.uint8]] = []
    files = []
    for entry in find_files([directory]):
        if len(photos) < max_count and not entry.error:
            try:
                photos.append(to_rgb(read_image(entry.path)))
            except Unreadable:
                continue
            files.append(os.path.abspath(entry.path))
    if not photos:
        raise ValueError(f"found no photos in {directory}")
    return photos, files


def make_mosaic(photos: list[NDArray[np.uint8]], height: int, width: int) -> NDArray[np.uint8]:
    """Tile centre crops of ``photos`` into an image of any size, which preserves their density of detail."""
    mosaic = np.empty((height, width, *photos[0].shape[2:]), np.uint8)
    tile_height = min(photo.shape[0] for photo in photos)
    tile_width = min(photo.shape[1] for photo in photos)
    tile_index = 0
    for top in range(0, height, tile_height):
        for left in range(0, width, tile_width):
            tile = mosaic[top : top + tile_height, left : left + tile_width]
            photo = photos[tile_index % len(photos)]
            y, x = (photo.shape[0] - tile.shape[0]) // 2, (photo.shape[1] - tile.shape[1]) // 2
            tile[:] = photo[y : y + tile.shape[0], x : x + tile.shape[1]]
            tile_index += 1
    return mosaic
