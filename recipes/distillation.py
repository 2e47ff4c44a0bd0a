"""Train a Torch module to predict the teacher's log-odds, embedding and tokens from random views."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy import float32
from numpy.typing import NDArray
from torch.nn import functional

from recipes.calibration import CONCEPTS
from recipes.dataset import DistillationDataset
from recipes.views import sample_view
from sipcv._compute.threads import map_in_threads
from sipcv.bow.svm_model import compute_sigmoid
from sipcv.deep.training import TrainingStage

_BATCH_SIZE = 32
_BATCHES_PER_EPOCH = 320
_BATCHES_PER_CHUNK = 16
_LABEL_WEIGHT = 0.35
_CONCEPT_WEIGHTS = (2.0, 0.7, 0.7)
_LOG_ODDS_WEIGHT = 0.08  # Cross-entropy alone would not rank the confidently classified photos.
_MAX_LOG_ODDS = 9.0
_EMBEDDING_WEIGHT = 2.0
_TOKEN_WEIGHT = 2.0
_WARM_UP_FRACTION = 0.06

ParameterGroups = list[tuple[list[torch.nn.Parameter], float]]
"""Lists of parameters, each with its peak learning rate."""


@dataclass(frozen=True, kw_only=True)
class Distiller:
    """``module`` maps a batch of preprocessed views to their outputs and their tokens.

    The outputs are the concepts' log-odds and ``embedding_length`` more values. The tokens have the shape
    (n_views, grid_size, grid_size, n), or are None. ``min_scale`` is the least side of a view, relative to its image's.
    """

    module: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor | None]]
    preprocess: Callable[[NDArray[np.uint8]], NDArray[float32]]
    dataset: DistillationDataset
    embedding_length: int
    min_scale: float
    grid_size: int = 1

    def make_stage(self, name: str, rows: NDArray[np.intp], epochs: int, groups: ParameterGroups) -> TrainingStage:
        """Return a stage with a one-cycle schedule: linear warm-up, then linear decay to zero. ``name`` seeds it."""
        options = [{"params": parameters, "lr": peak_rate} for parameters, peak_rate in groups]
        optimiser = torch.optim.AdamW(options, weight_decay=0.02, fused=True)
        targets = self._build_targets()

        def iter_losses(rng: np.random.Generator, progress: float) -> Iterator[torch.Tensor]:
            completed_steps = round(progress * (epochs - 1)) * _BATCHES_PER_EPOCH
            for step, (batch, inputs, tokens) in enumerate(self._iter_batches(rows, rng), completed_steps + 1):
                fraction = step / (epochs * _BATCHES_PER_EPOCH)
                rate_factor = min(fraction / _WARM_UP_FRACTION, (1 - fraction) / (1 - _WARM_UP_FRACTION))
                for group, (_, peak_rate) in zip(optimiser.param_groups, groups, strict=True):
                    group["lr"] = peak_rate * rate_factor
                outputs, predicted_tokens = self.module(inputs)
                loss = _compute_loss(outputs, *(target[batch] for target in targets))
                if predicted_tokens is not None:
                    loss = loss + _TOKEN_WEIGHT * (predicted_tokens - tokens).square().sum(dim=-1).mean()
                yield loss

        return TrainingStage(name, epochs, lambda: optimiser, iter_losses)

    def _iter_batches(
        self, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> Iterator[tuple[NDArray[np.intp], torch.Tensor, torch.Tensor]]:
        """Yield the row indices, the inputs and the teacher's tokens of each batch of an epoch."""
        batches = self.dataset.sample_rows(rows, _BATCHES_PER_EPOCH * _BATCH_SIZE, rng).reshape(-1, _BATCH_SIZE)
        generators = rng.spawn(len(batches))

        def prepare_batch(index: int) -> tuple[NDArray[np.intp], torch.Tensor, torch.Tensor]:
            inputs = []
            tokens = []
            for row in batches[index]:
                view = sample_view(self.dataset.images[row], self.min_scale, generators[index])
                inputs.append(self.preprocess(view.pixels))
                tokens.append(view.pool_tokens(self.dataset.tokens[row], self.grid_size))
            return batches[index], torch.from_numpy(np.stack(inputs)), torch.from_numpy(np.stack(tokens))

        # Preprocessing alternates with training instead of overlapping it, because Torch's idle threads busy-wait.
        for start in range(0, len(batches), _BATCHES_PER_CHUNK):
            indices = range(start, start + _BATCHES_PER_CHUNK)
            yield from list(map_in_threads(prepare_batch, indices, torch.get_num_threads()))

    def _build_targets(self) -> list[torch.Tensor]:
        """Return the arguments of `_compute_loss` that follow ``outputs``, for every row."""
        labels = self.dataset.labels
        log_odds = self.dataset.log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        teacher_probabilities = compute_sigmoid(log_odds)
        interpolated = teacher_probabilities + _LABEL_WEIGHT * (labels - teacher_probabilities)
        probabilities = np.where(np.isnan(labels), teacher_probabilities, interpolated)
        weights = np.tile(_CONCEPT_WEIGHTS, (len(labels), 1))
        weights[:, 2] *= probabilities[:, 0]  # people_in_flood is conditional on flood.
        embeddings = self.dataset.project_embeddings(self.embedding_length)
        return [torch.tensor(array, dtype=torch.float32) for array in (probabilities, log_odds, weights, embeddings)]


def _compute_loss(
    outputs: torch.Tensor,
    probabilities: torch.Tensor,
    log_odds: torch.Tensor,
    weights: torch.Tensor,
    embeddings: torch.Tensor,
) -> torch.Tensor:
    predicted_log_odds = outputs[:, : len(CONCEPTS)]
    predicted_embeddings = outputs[:, len(CONCEPTS) :]
    cross_entropies = functional.binary_cross_entropy_with_logits(predicted_log_odds, probabilities, reduction="none")
    log_odds_errors = functional.smooth_l1_loss(predicted_log_odds, log_odds, reduction="none")
    concept_loss = (weights * (cross_entropies + _LOG_ODDS_WEIGHT * log_odds_errors)).sum()
    embedding_loss = (predicted_embeddings - embeddings).square().sum()
    return (concept_loss + _EMBEDDING_WEIGHT * embedding_loss) / len(outputs)
