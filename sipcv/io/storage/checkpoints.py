"""Storage for Torch training: a checkpoint next to the output, and NumPy arrays for the model file."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.io.files.atomic import open_atomic
from sipcv.io.files.discovery import stat_file

if TYPE_CHECKING:
    from torch.nn import Module

Network = TypeVar("Network", bound="Module")


@register_schema("Tensor")
@dataclass(frozen=True, eq=False)
class NamedTensor:
    """One entry of a network's ``state_dict``."""

    name: str
    values: NDArray[Any]


def to_tensors(network: "Module") -> tuple[NamedTensor, ...]:
    return tuple(NamedTensor(name, values.cpu().numpy()) for name, values in network.state_dict().items())


def load_tensors(network: Network, tensors: tuple[NamedTensor, ...]) -> Network:
    """Load ``tensors`` into ``network``, and return it in evaluation mode."""
    import torch

    try:
        network.load_state_dict({tensor.name: torch.from_numpy(tensor.values) for tensor in tensors})
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError("the model's weights do not match its network") from error
    return network.eval()


def _format_file_identity(path: str) -> str:
    """Describe a training file. The template is part of the checkpoint format."""
    if not path:
        return ascii(path)
    entry = stat_file(path)
    return f"Entry(path={entry.path!a}, stamp={entry.signature!a}, named=True, problem={entry.error!a})"


class Checkpoint:
    """A training state, which only a run with the same ``description`` and unmodified ``files`` resumes.

    The text of ``description`` is part of the checkpoint format.
    """

    def __init__(self, output: Path, description: str, files: Iterable[str]) -> None:
        self.path = output.with_suffix(".sipcv-checkpoint")
        file_identities = ", ".join(map(_format_file_identity, files))
        self.identity = hashlib.sha256(f"[{description}, [{file_identities}]]".encode()).hexdigest()

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none for this run."""
        if not self.path.exists():
            return None
        import torch

        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            return state if state["identity"] == self.identity else None
        except Exception as error:  # Torch and pickle raise many exception types.
            raise ValueError(f"{self.path} is corrupt or not a checkpoint; remove it to restart training") from error

    def save_state(self, state: dict[str, Any]) -> None:
        import torch

        with open_atomic(self.path) as stream:
            torch.save(state | {"identity": self.identity}, stream)

    def delete_file(self) -> None:
        self.path.unlink(missing_ok=True)
