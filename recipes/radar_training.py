"""Training of one radar ensemble, on a loss for cells and a loss for routes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from recipes.radar_dataset import CellDataset
from sipcv.water.radar_features import compute_features
from sipcv.water.radar_model import UNIT_BLOCK_SIZE, RadarModel


@dataclass(frozen=True)
class RadarTrainingConfig:
    member_count: int = 2
    hidden_sizes: tuple[int, int] = (32, 16)
    step_count: int = 600
    cell_batch_size: int = 192
    route_batch_size: int = 128
    learning_rate: float = 0.01
    weight_decay: float = 0.8
    flooded_route_weight: float = 4
    route_loss_exponent: float = 0.4
    """The exponent of the generalised cross-entropy, which bounds the loss of water that is invisible to radar."""
    event_size_exponent: float = 0.5
    """An event is sampled in proportion to its size to this power, so that no event dominates."""
    gain_deviation: float = 0.8
    """The standard deviation of a random calibration error, in decibels."""
    whitening_regularisation: float = 2
    seed: int = 0


def train_ensemble(
    dataset: CellDataset, polarisations: tuple[str, ...], event_indices: list[int], config: RadarTrainingConfig
) -> RadarModel:
    """Train on the events in ``event_indices``. The thresholds of the result are not calibrated."""
    torch.manual_seed(config.seed)
    rng = np.random.default_rng(config.seed)
    batch_shape = (config.step_count, config.member_count, -1)
    batch_count = config.step_count * config.member_count
    cells = _sample_rows(dataset.cell_events, event_indices, batch_count * config.cell_batch_size, config, rng)
    routes = _sample_rows(dataset.route_events, event_indices, batch_count * config.route_batch_size, config, rng)
    cell_batches = torch.from_numpy(cells).view(batch_shape)
    route_batches = torch.from_numpy(routes).view(batch_shape)
    features = torch.from_numpy(dataset.features)
    water_fractions = torch.from_numpy(dataset.water_fractions)
    route_cells = torch.from_numpy(dataset.route_cells)
    is_route_flooded = torch.from_numpy(dataset.is_route_flooded).float()

    mean, whitening = _fit_whitening(features[cells[:50_000]].float(), config.whitening_regularisation)
    gain_response = _compute_gain_response(polarisations) * config.gain_deviation
    layers = _initialise_layers((len(mean), *config.hidden_sizes, 2), config.member_count)

    def predict_logits(indices: torch.Tensor) -> torch.Tensor:
        """Map indices of shape (n_members, n_groups, n_cells) to logits. A group shares one calibration error."""
        gain_shape = (*indices.shape[:2], 1)
        gains = torch.randn(*gain_shape, 1) + 0.5 * torch.randn(*gain_shape, len(polarisations))
        inputs = features.index_select(0, indices.ravel()).view(*indices.shape, -1) + (gains @ gain_response - mean)
        values = torch.baddbmm(layers[0][:, -1:], inputs.flatten(1, 2), whitening @ layers[0][:, :-1])
        for layer in layers[1:]:
            values = torch.baddbmm(layer[:, -1:], values.relu(), layer[:, :-1])
        return values.view(*indices.shape, 2)

    optimiser = torch.optim.AdamW(layers, config.learning_rate, weight_decay=config.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, config.learning_rate, total_steps=config.step_count)
    for cell_batch, route_batch in zip(cell_batches, route_batches, strict=True):
        water_logits = predict_logits(cell_batch[..., None])[..., 0, 0]
        # A route is passable only if all its cells are dry, so its logit is their maximum.
        route_logits = predict_logits(route_cells[route_batch])[..., 1].amax(dim=-1)
        cell_loss = binary_cross_entropy_with_logits(water_logits, water_fractions[cell_batch])
        route_loss = _compute_route_loss(route_logits, is_route_flooded[route_batch], config)
        optimiser.zero_grad()
        torch.autograd.backward(cell_loss + route_loss)
        optimiser.step()
        schedule.step()
    return _export_model([layer.detach() for layer in layers], mean, whitening)


def _compute_route_loss(logits: torch.Tensor, targets: torch.Tensor, config: RadarTrainingConfig) -> torch.Tensor:
    cross_entropies = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    losses = -torch.expm1(-config.route_loss_exponent * cross_entropies) / config.route_loss_exponent
    return (losses * (1 + (config.flooded_route_weight - 1) * targets)).mean()


def _sample_rows(
    row_events: NDArray[np.int8],
    event_indices: list[int],
    count: int,
    config: RadarTrainingConfig,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    event_rows = [np.flatnonzero(row_events == index) for index in event_indices]
    weights = np.array([len(rows) for rows in event_rows]) ** config.event_size_exponent
    event_counts = rng.multinomial(count, weights / weights.sum())
    samples = [rng.choice(rows, event_count) for rows, event_count in zip(event_rows, event_counts, strict=True)]
    return rng.permutation(np.concatenate(samples))


def _fit_whitening(features: torch.Tensor, regularisation: float) -> tuple[torch.Tensor, torch.Tensor]:
    eigenvalues, eigenvectors = torch.linalg.eigh(torch.cov(features.T))
    return features.mean(dim=0), eigenvectors / (eigenvalues + regularisation).sqrt()


def _compute_gain_response(polarisations: tuple[str, ...]) -> torch.Tensor:
    """Return the change in each feature for a gain of 1 dB in each polarisation. It is the same for every image."""
    baseline = compute_features({name: np.zeros((2, 2), np.float32) for name in polarisations})
    responses = []
    for raised in polarisations:
        samples = {name: np.full((2, 2), name == raised, np.float32) for name in polarisations}
        responses.append((compute_features(samples) - baseline).ravel())
    return torch.from_numpy(np.stack(responses))


def _initialise_layers(sizes: tuple[int, ...], member_count: int) -> list[torch.Tensor]:
    layers = []
    for input_count, output_count in pairwise(sizes):
        bound = input_count**-0.5
        layers.append(torch.empty(member_count, input_count + 1, output_count).uniform_(-bound, bound))
    return [layer.requires_grad_() for layer in layers]


def _export_model(layers: list[torch.Tensor], mean: torch.Tensor, whitening: torch.Tensor) -> RadarModel:
    """Merge the whitening into the first layer, and pad the last one to `UNIT_BLOCK_SIZE` outputs."""
    input_weights = whitening @ layers[0][:, :-1]
    input_biases = layers[0][:, -1:] - mean[None] @ input_weights
    input_layer = torch.cat([input_weights, input_biases], dim=1)
    output_layer = torch.nn.functional.pad(layers[2], (0, UNIT_BLOCK_SIZE - layers[2].shape[2]))
    return RadarModel(input_layer.numpy(), layers[1].numpy(), output_layer.numpy())
