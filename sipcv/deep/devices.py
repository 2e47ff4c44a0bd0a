"""Torch device selection and inference utilities."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def resolve_device(name: str) -> torch.device:
    """Return the device ``name``, or raise ValueError if Torch cannot allocate on it."""
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"Torch cannot use `device` {name!r}: {str(error).splitlines()[0]:.200}") from error
    return torch.device(name)


@contextmanager
def run_single_threaded() -> Iterator[None]:
    """Enter inference mode with one Torch thread.

    Callers parallelise over inputs instead, which is faster and makes results independent of the thread count.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(previous_thread_count)


def compute_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Apply softmax to a stored model's logits. Raise if they overflowed, so that they cannot become a score."""
    if not torch.isfinite(logits).all():
        raise ValueError("the model is corrupt: its values overflow")
    return logits.double().softmax(dim=-1)
