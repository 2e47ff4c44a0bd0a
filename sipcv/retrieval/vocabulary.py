"""A product vocabulary (Babenko and Lempitsky 2012) with Hamming embedding (Jégou et al. 2008)."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.retrieval.extraction import EXTRACTORS
from sipcv.retrieval.quantisation import CENTRE_COUNT, SIGNATURE_BITS, quantise_descriptors

MAX_KEYPOINTS = 4096
_MAX_AREA = 4_000_000


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """65,536 visual words, and the extraction parameters of the images that are quantised with them.

    ``projection`` is an affine map, with the offset in its last row, from a descriptor to `SIGNATURE_BITS` values.
    ``centres`` has shape (2, `CENTRE_COUNT`, depth): one codebook for each of the first two runs of ``depth`` values.
    A word is a pair of centres, and a signature is the signs of the residual after ``rotation``.
    """

    extractor: str
    index_area: int
    index_keypoints: int
    query_area: int
    query_keypoints: int
    projection: NDArray[float32]
    centres: NDArray[float32]
    rotation: NDArray[float32]

    def __post_init__(self) -> None:
        if self.extractor not in EXTRACTORS:
            raise ValueError(f"`extractor` must be one of {sorted(EXTRACTORS)}, got {self.extractor!r}")
        for name in ("index_area", "index_keypoints", "query_area", "query_keypoints"):
            value = getattr(self, name)
            limit = _MAX_AREA if name.endswith("area") else MAX_KEYPOINTS
            if type(value) is not int or not 1 <= value <= limit:
                raise ValueError(f"`{name}` must be an integer from 1 to {limit}, got {value!r}")
        depth = np.shape(self.centres)[-1] if np.ndim(self.centres) else 0
        shapes = {
            "projection": (EXTRACTORS[self.extractor].descriptor_length + 1, SIGNATURE_BITS),
            "centres": (2, CENTRE_COUNT, min(max(depth, 1), SIGNATURE_BITS // 2)),
            "rotation": (SIGNATURE_BITS, SIGNATURE_BITS),
        }
        for name, shape in shapes.items():
            array = np.asarray(getattr(self, name))
            if array.dtype != float32 or array.shape != shape or not (np.abs(array) < 1e6).all():
                raise ValueError(
                    f"`{name}` must be finite float32 of shape {shape}, got {array.dtype} of shape {array.shape}"
                )

    def quantise(
        self, descriptors: NDArray[float32], centre_count: int = 1
    ) -> tuple[NDArray[np.uint16], NDArray[np.uint64]]:
        """Return words and signatures of shape (n_descriptors, ``centre_count``²), nearest word first.

        ``centre_count`` is the number of nearest centres that is used from each of the two codebooks.
        """
        return quantise_descriptors(np.ascontiguousarray(descriptors, float32), *self._tables, centre_count)

    @cached_property
    def _tables(self) -> tuple[NDArray[float32], NDArray[float32], NDArray[float32], NDArray[float32]]:
        """The projection, the affine maps to centre scores and to rotated values, and the rotated centres."""
        depth = self.centres.shape[2]
        scores = np.concatenate([self.centres, -0.5 * np.square(self.centres).sum(axis=2, keepdims=True)], axis=2)
        rotation = np.pad(self.rotation.copy(), ((0, 1), (0, 0)))
        rotated_centres = np.einsum("hcd,hdb->hcb", self.centres, self.rotation[: 2 * depth].reshape(2, depth, -1))
        return np.array(self.projection, order="C"), scores.transpose(0, 2, 1).copy(), rotation, rotated_centres.copy()


@cache
def load_bundled_vocabulary() -> Vocabulary:
    """Return the vocabulary that is described in sipcv/models/VOCABULARY.md."""
    with (resources.files("sipcv") / "models" / "vocabulary.npz").open("rb") as stream, np.load(stream) as arrays:
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    return Vocabulary(**values)
