"""The stored form of a clip model. Loading one does not import Torch."""

from dataclasses import dataclass
from typing import get_args

from sipcv._schema import register_schema
from sipcv.io.storage.checkpoints import NamedTensor
from sipcv.pipelines.options import ClipMethod

MODALITIES = ("visual", "audio")
_MAX_FEATURE_LENGTH = 10_000
_MAX_FINE_CLASSES = 1000


@register_schema("ClipModel")
@dataclass(frozen=True, eq=False, repr=False)
class ClipModel:
    """A trained clip classifier with a two-level class hierarchy.

    Attributes
    ----------
    method : {"pretrained", "mhgsa", "mhsa"}
        Architecture of the network.
    modalities : tuple of str
        The inputs that the network uses: "visual", "audio", or both in that order.
    lengths : tuple of int
        Length of each modality's feature vector.
    coarse : tuple of str
        Names of the coarse classes.
    fine : tuple of str
        Names of the fine classes.
    parents : tuple of int
        For each fine class, the index of its coarse class.
    tensors : tuple of NamedTensor
        The network's ``state_dict``, as NumPy arrays.
    """

    method: str
    modalities: tuple[str, ...]
    lengths: tuple[int, ...]
    coarse: tuple[str, ...]
    fine: tuple[str, ...]
    parents: tuple[int, ...]
    tensors: tuple[NamedTensor, ...] = ()

    def __post_init__(self) -> None:
        if self.method not in get_args(ClipMethod):
            raise ValueError(f"`method` must be one of {', '.join(get_args(ClipMethod))}, got {self.method!r}")
        if self.modalities not in (MODALITIES, MODALITIES[:1], MODALITIES[1:]):
            raise ValueError(f"`modalities` must be visual, audio or both in that order, got {self.modalities}")
        if len(self.fine) > _MAX_FINE_CLASSES:
            raise ValueError(f"`fine` must have at most {_MAX_FINE_CLASSES:,} classes, got {len(self.fine):,}")
        if len(self.parents) != len(self.fine) or set(self.parents) != set(range(len(self.coarse))):
            raise ValueError(
                f"`parents` must map {len(self.fine)} fine classes onto all {len(self.coarse)} coarse classes, "
                f"got {len(self.parents)} indices of {len(set(self.parents))} classes"
            )
        are_lengths_in_range = all(0 < length <= _MAX_FEATURE_LENGTH for length in self.lengths)
        if len(self.lengths) != len(self.modalities) or not are_lengths_in_range:
            raise ValueError(
                f"`lengths` must have one value from 1 to {_MAX_FEATURE_LENGTH:,} per modality, got {self.lengths}"
            )
