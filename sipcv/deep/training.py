"""The training loop of all networks: stages of epochs, with early stopping, learning-rate decay and checkpoints."""

import copy
import logging
import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

_logger = logging.getLogger("sipcv")

_LEARNING_RATE_DIVISOR = 10


@dataclass(frozen=True)
class TrainingStage:
    """A sequence of epochs with one optimiser.

    Attributes
    ----------
    name : str
        Identifies the stage in a checkpoint, and is part of each epoch's seed.
    epochs : int
        The maximum number of epochs.
    create_optimiser : callable
    iter_losses : callable
        ``iter_losses(rng, progress)`` yields the batch losses of one epoch; ``progress`` runs from 0 to 1.
    validate : callable, optional
        Returns the validation loss. If it is given, the stage ends with the weights of the best epoch.
    early_stopping_epochs : int, optional
        Stop after this many epochs without an improvement of the validation loss.
    plateau_epochs : int, optional
        Divide the learning rate by 10 after every this many epochs without an improvement.
    decay_epoch : int, optional
        Divide the learning rate by 10 once, after this epoch. For a stage without ``validate``.
    prepare : callable, optional
        Called before the first epoch, but not on resuming.
    """

    name: str
    epochs: int
    create_optimiser: Callable[[], torch.optim.Optimizer]
    iter_losses: Callable[[np.random.Generator, float], Iterable[torch.Tensor]]
    validate: Callable[[], float] | None = None
    early_stopping_epochs: int | None = None
    plateau_epochs: int | None = None
    decay_epoch: int | None = None
    prepare: Callable[[], object] | None = None


class CheckpointStore(Protocol):
    def load_state(self) -> dict[str, Any] | None: ...
    def save_state(self, state: dict[str, Any]) -> None: ...


class Trainer:
    """Runs stages in sequence. Each epoch has its own seed, so a resumed run equals an uninterrupted one.

    The keys of ``state`` are part of the checkpoint format.
    """

    def __init__(self, network: torch.nn.Module, seed: int, checkpoint: CheckpointStore | None = None) -> None:
        self.network = network
        self.seed = seed
        self.checkpoint = checkpoint
        saved_state = checkpoint.load_state() if checkpoint else None
        self.state: dict[str, Any] = saved_state or {"finished": {}}
        if "network" in self.state:
            _logger.info("Resuming after epoch %d of stage %r.", self.state["epoch"], self.state["stage"])
            network.load_state_dict(self.state["network"])

    def run_stage(self, stage: TrainingStage) -> int:
        """Train, and return the number of the epoch whose weights the network ends with."""
        state = self.state
        if stage.name in state["finished"]:
            return state["finished"][stage.name]
        if state.get("stage") != stage.name:
            if stage.prepare:
                stage.prepare()
            state.update(stage=stage.name, epoch=0, optimiser=None, best=None, best_epoch=0, best_loss=None)
        optimiser = stage.create_optimiser()
        if state["optimiser"]:
            optimiser.load_state_dict(state["optimiser"])
        early_stopping_epochs = stage.early_stopping_epochs or stage.epochs
        while state["epoch"] < stage.epochs and state["epoch"] - state["best_epoch"] < early_stopping_epochs:
            self._run_epoch(stage, optimiser)
            if self.checkpoint:
                state_dicts = {"network": self.network.state_dict(), "optimiser": optimiser.state_dict()}
                self.checkpoint.save_state(state | state_dicts)
        if state["best"]:
            self.network.load_state_dict(state["best"])
        self.network.eval()
        state["finished"][stage.name] = state["best_epoch"]
        return state["best_epoch"]

    def _run_epoch(self, stage: TrainingStage, optimiser: torch.optim.Optimizer) -> None:
        state = self.state
        batch_losses = self._train_batches(stage, optimiser)
        state["epoch"] += 1
        self.network.eval()
        with torch.no_grad():
            validation_loss = stage.validate() if stage.validate else None

        should_decay = state["epoch"] == stage.decay_epoch
        if validation_loss is None or state["best_loss"] is None or validation_loss < state["best_loss"]:
            best_weights = None if validation_loss is None else copy.deepcopy(self.network.state_dict())
            state.update(best=best_weights, best_epoch=state["epoch"], best_loss=validation_loss)
        elif stage.plateau_epochs:
            should_decay = (state["epoch"] - state["best_epoch"]) % stage.plateau_epochs == 0
        if should_decay:
            for group in optimiser.param_groups:
                group["lr"] /= _LEARNING_RATE_DIVISOR

        validation_text = "" if validation_loss is None else f", validation {validation_loss:.3f}"
        _logger.info("%s, epoch %d: loss %.3f%s", stage.name, state["epoch"], np.mean(batch_losses), validation_text)

    def _train_batches(self, stage: TrainingStage, optimiser: torch.optim.Optimizer) -> list[float]:
        """Take one optimiser step per batch of the current epoch, and return the batch losses."""
        epoch = self.state["epoch"]
        rng = np.random.default_rng([self.seed, zlib.crc32(stage.name.encode()), epoch])
        torch.manual_seed(int(rng.integers(2**31)))
        self.network.train()
        batch_losses = []
        for loss in stage.iter_losses(rng, epoch / max(stage.epochs - 1, 1)):
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            batch_losses.append(loss.item())
        if not np.isfinite(batch_losses).all():
            raise ValueError(f"training diverged in stage {stage.name!r}")
        return batch_losses


def split_batches(indices: NDArray[np.intp], batch_size: int) -> list[NDArray[np.intp]]:
    """Split into batches of nearly equal size, because batch normalisation cannot train on a single sample."""
    return np.array_split(indices, math.ceil(len(indices) / batch_size)) if len(indices) else []


def sample_balanced(indices: NDArray[np.intp], labels: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Resample ``indices`` with replacement so that all classes are equally probable."""
    selected_labels = labels[indices]
    weights = 1 / np.bincount(selected_labels)[selected_labels]
    return rng.choice(indices, len(indices), p=weights / weights.sum())


def compute_cross_entropy(logits: torch.Tensor, labels: NDArray[np.int64]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits, torch.as_tensor(labels, device=logits.device))
