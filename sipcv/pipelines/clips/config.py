"""The options of training a clip model."""

from dataclasses import dataclass

from sipcv.errors import OptionError


@dataclass(frozen=True)
class ClipTrainingConfig:
    """The options of `train` that determine the model. ``modalities`` is the expansion of its ``inputs``."""

    method: str
    modalities: tuple[str, ...]
    epochs: int | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.weights and self.is_pretrained:
            raise OptionError(f"`weights` requires `method` mhgsa or mhsa, got {self.method}")

    @property
    def is_pretrained(self) -> bool:
        """Whether the extractors are frozen pretrained networks, so that only the head is trained."""
        return self.method == "pretrained"
