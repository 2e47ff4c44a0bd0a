"""Rebuild the vocabulary of `sipcv.retrieval.ImageIndex` from the train split of DATA/photos.

python -m recipes.vocabulary DATA
"""

import csv
import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy import float32
from numpy.typing import NDArray

import sipcv
from sipcv import read_image, retrieval
from sipcv._compute.image_conversion import to_grey
from sipcv.bow.kmeans import fit_kmeans_codebook
from sipcv.io.files.atomic import open_atomic
from sipcv.retrieval.extraction import EXTRACTORS, extract_local_features, resize_grey
from sipcv.retrieval.quantisation import CENTRE_COUNT, SIGNATURE_BITS
from sipcv.retrieval.vocabulary import Vocabulary

EXTRACTOR = "sipf"
# The pixel count and the keypoint limit of an indexed image, and then those of a query.
PARAMETERS = {"sift": (50_000, 512, 80_000, 900), "sipf": (100_000, 540, 160_000, 1200)}
_PHOTO_COUNT = 500
_CODEBOOK_DEPTH = 18
_WHITENING_EXPONENT = 0.25  # Half of full whitening, which would amplify the noise in the last components.


def fit_vocabulary(images: Iterable[NDArray[np.uint8]], extractor: str = EXTRACTOR) -> Vocabulary:
    """Fit the principal components and the two codebooks to the descriptors of ``images``."""
    index_area, index_keypoints, _, _ = PARAMETERS[extractor]
    greys = (resize_grey(to_grey(image), index_area) for image in images)
    descriptors = np.concatenate(
        [extract_local_features(grey, EXTRACTORS[extractor], index_keypoints).descriptors for grey in greys]
    )
    variances, components = np.linalg.eigh(np.cov(descriptors, rowvar=False))
    components = (components / np.maximum(variances, 1e-9) ** _WHITENING_EXPONENT)[:, ::-1][:, :SIGNATURE_BITS]
    components = np.pad(components, ((0, 0), (0, SIGNATURE_BITS - components.shape[1])))
    # Alternating components give the two codebooks similar variances.
    leading = np.arange(2 * _CODEBOOK_DEPTH)
    components[:, leading] = components[:, np.concatenate([leading[::2], leading[1::2]])]
    projection = np.vstack([components, -descriptors.mean(axis=0) @ components]).astype(float32)
    halves = np.split(descriptors @ projection[:-1, leading] + projection[-1, leading], 2, axis=1)
    centres = [fit_kmeans_codebook(np.ascontiguousarray(half), CENTRE_COUNT, seed=0).centres for half in halves]
    rotation, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((SIGNATURE_BITS, SIGNATURE_BITS)))
    return Vocabulary(extractor, *PARAMETERS[extractor], projection, np.stack(centres), rotation.astype(float32))


def train_vocabulary(data_directory: Path, extractor: str = EXTRACTOR) -> Vocabulary:
    """Fit a vocabulary to the first `_PHOTO_COUNT` train photos. Their names are hashes, so the sample is random."""
    directory = data_directory / "photos"
    with (directory / "labels.csv").open(encoding="utf-8", newline="") as stream:
        files = sorted(row["file"] for row in csv.DictReader(stream) if row["split"] == "train")
    images = (read_image(directory / file, retrieval.DECODE_AREA) for file in files[:_PHOTO_COUNT])
    return fit_vocabulary(images, extractor)


def rebuild_vocabulary(data_directory: Path) -> None:
    arrays = dataclasses.asdict(train_vocabulary(data_directory))
    with open_atomic(Path(sipcv.__file__).parent / "models" / "vocabulary.npz") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    rebuild_vocabulary(Path(sys.argv[1]))
