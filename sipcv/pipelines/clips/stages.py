"""The training stages of a clip model: batching, augmentation, loss and learning rate schedule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.deep.audio_features import MIN_FRAME_COUNT
from sipcv.deep.clip_networks import ClassificationHead, compute_hierarchical_loss
from sipcv.deep.training import TrainingStage, sample_balanced, split_batches, torch
from sipcv.pipelines.clips.inference import to_batch

_BATCH_SIZE = 64
# With a few hundred windows, the full batch size would give too few optimiser steps.
_SMALL_DATASET_SIZE = 2000
_SMALL_BATCH_SIZE = 16
_LEARNING_RATE = 0.001
_PLATEAU_EPOCHS = 5
_EARLY_STOPPING_EPOCHS = 12
_MODALITY_DROPOUT = 0.3
_LABEL_SMOOTHING = 0.1

LogitsFunction = Callable[[NDArray[np.intp], np.random.Generator | None], list[torch.Tensor]]
"""Returns the coarse and fine logits for a batch of row indices. With a random generator, it augments the batch."""


class WindowLabels(NamedTuple):
    """For each window, its class indices and whether it is held out for validation."""

    coarse: NDArray[np.int64]
    fine: NDArray[np.int64]
    is_validation: NDArray[np.bool_]


def make_extractor_stage(
    network: torch.nn.ModuleDict,
    modality: str,
    inputs: dict[int, NDArray[Any]],
    labels: WindowLabels,
    epochs: int,
    device: str,
) -> TrainingStage:
    """Return the stage that trains one modality's extractor with its unimodal head. ``inputs`` is by row index."""
    extractor = network[modality]
    head = network[f"{modality}_alone"]

    def compute_logits(rows: NDArray[np.intp], rng: np.random.Generator | None) -> list[torch.Tensor]:
        batch = to_batch(np.array([_sample_excerpt(inputs[row], modality, rng) for row in rows]), device)
        return head([extractor(batch)], torch.ones(len(rows), 1, device=batch.device))

    return _make_stage(modality, epochs, [extractor, head], compute_logits, labels, np.array(list(inputs)))


def _sample_excerpt(window_input: NDArray[Any], modality: str, rng: np.random.Generator | None) -> NDArray[Any]:
    """Return one frame, or four seconds of audio: from a random position with ``rng``, and else from the middle."""
    position = 0.5 if rng is None else rng.random()
    if modality == "visual":
        column_step = 1 if rng is None else rng.choice([1, -1])  # A random horizontal flip.
        return window_input[int(position * len(window_input)), :, ::column_step]
    shift = int(position * window_input.shape[-1])
    return np.roll(window_input[0], shift, axis=-1)[..., :MIN_FRAME_COUNT]


def make_head_stage(
    head: ClassificationHead, features: list[torch.Tensor], is_present: torch.Tensor, labels: WindowLabels, epochs: int
) -> TrainingStage:
    """Return the stage that trains the head on fixed features, as returned by `collate_features`."""

    def compute_logits(rows: NDArray[np.intp], rng: np.random.Generator | None) -> list[torch.Tensor]:
        mask = is_present[rows].clone()
        if rng is not None:  # Modality dropout makes the head robust to a missing modality.
            is_sampled = torch.as_tensor(rng.random(len(rows)) < _MODALITY_DROPOUT, device=mask.device)
            is_dropped = is_sampled & (mask.sum(dim=1) > 1)
            dropped_modalities = torch.randint(len(features), (int(is_dropped.sum()),), device=mask.device)
            mask[is_dropped, dropped_modalities] = False
        return head([modality_features[rows] for modality_features in features], mask)

    stage = _make_stage("head", epochs, [head], compute_logits, labels, np.arange(len(is_present)))
    return replace(stage, prepare=partial(head.fit_standardisation, features, is_present))


def _make_stage(
    name: str,
    epochs: int,
    modules: list[torch.nn.Module],
    compute_logits: LogitsFunction,
    labels: WindowLabels,
    rows: NDArray[np.intp],
) -> TrainingStage:
    """Return a stage that trains ``modules`` on ``rows``. The validation loss covers only the fine classes."""
    train_rows = rows[~labels.is_validation[rows]]
    validation_rows = rows[labels.is_validation[rows]]
    batch_size = _BATCH_SIZE if len(train_rows) > _SMALL_DATASET_SIZE else _SMALL_BATCH_SIZE
    # Without early stopping, the regularisation is balanced sampling, label smoothing and one late decay of the rate.
    has_validation = labels.is_validation.any()
    smoothing = 0 if has_validation else _LABEL_SMOOTHING
    decay_epoch = None if has_validation else round(0.7 * epochs)

    def iter_losses(rng: np.random.Generator, progress: float) -> Iterator[torch.Tensor]:
        order = rng.permutation(train_rows) if has_validation else sample_balanced(train_rows, labels.fine, rng)
        for batch in split_batches(order, batch_size):
            logits = compute_logits(batch, rng)
            yield compute_hierarchical_loss(logits, labels.coarse[batch], labels.fine[batch], progress, smoothing)

    def compute_validation_loss() -> float:
        weighted_losses = []
        for batch in split_batches(validation_rows, batch_size):
            loss = compute_hierarchical_loss(compute_logits(batch, None), labels.coarse[batch], labels.fine[batch], 1)
            weighted_losses.append(len(batch) * loss)
        return float(sum(weighted_losses) / len(validation_rows))

    parameters = list(torch.nn.ModuleList(modules).parameters())
    return TrainingStage(
        name,
        epochs,
        partial(torch.optim.Adam, parameters, _LEARNING_RATE, fused=True),
        iter_losses,
        compute_validation_loss if len(validation_rows) else None,
        early_stopping_epochs=_EARLY_STOPPING_EPOCHS,
        plateau_epochs=_PLATEAU_EPOCHS,
        decay_epoch=decay_epoch,
    )
