"""Tune the Fisher codebooks' projections and Gaussians by gradient descent (Sydorov, Sakurada and Lampert, 2014).

A codebook that is tuned to the task ranks better than an unsupervised one of twice the size.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from numpy import float32
from numpy.typing import NDArray
from torch import nn

from recipes.calibration import CONCEPTS
from recipes.dataset import DistillationDataset
from recipes.distillation import Distiller
from recipes.workspace import Workspace
from sipcv._compute.image_conversion import resize_to_area
from sipcv.bow.fisher import FisherCodebook
from sipcv.deep.training import Trainer
from sipcv.features._dense.colour_sipf import ALL_COLUMNS, COLOUR_COLUMNS, SHAPE_COLUMNS
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.encoders.presets import Channel, get_preset
from sipcv.pipelines.photos.training.fitting import fit_codebook

_PRESET = "dense"
_CHANNELS = (Channel(0, SHAPE_COLUMNS, 64, 32), Channel(0, COLOUR_COLUMNS, 64, 16), Channel(1, ALL_COLUMNS, 64, 48))
_DESCRIPTORS_PER_LEVEL = (640, 400)  # Sampled at random in each step, which is faster and reduces overfitting.
_INITIAL_PHOTO_COUNT = 1000
_INITIAL_DESCRIPTORS_PER_PHOTO = 120
_EMBEDDING_LENGTH = 64
_MIN_VIEW_SCALE = 0.7
_EPOCHS = 12
_LEARNING_RATE = 1.2e-2
_HEAD_LEARNING_RATE = 2e-3
_DROPOUT = 0.3


def tune_encoder(dataset: DistillationDataset, workspace: Workspace) -> ClassicalEncoder:
    """Fit unsupervised codebooks, and tune them by distillation. The held-out rows are excluded from both steps."""
    train_rows = np.flatnonzero(~dataset.is_held_out)
    initial_rows = np.random.default_rng(0).permutation(train_rows)[:_INITIAL_PHOTO_COUNT]
    layers = [FisherLayer(codebook) for codebook in _fit_initial_codebooks(dataset.select_rows(initial_rows).images)]
    model = _FisherModel(layers)
    groups = [(list(model.layers.parameters()), _LEARNING_RATE), (list(model.head.parameters()), _HEAD_LEARNING_RATE)]
    distiller = Distiller(
        module=torch.compile(model),
        preprocess=_sample_descriptors,
        dataset=dataset,
        embedding_length=_EMBEDDING_LENGTH,
        min_scale=_MIN_VIEW_SCALE,
    )
    trainer = Trainer(model, 0, workspace.get_checkpoint("vocabulary"))
    trainer.run_stage(distiller.make_stage("vocabulary", train_rows, _EPOCHS, groups))
    codebooks = tuple(layer.to_codebook() for layer in layers)
    return ClassicalEncoder(_PRESET, codebooks, tuple(channel.level for channel in _CHANNELS))


def _sample_descriptors(pixels: NDArray[np.uint8]) -> NDArray[float32]:
    """Return a random sample of each level's descriptors, concatenated. The pixels seed the sampling."""
    preset = get_preset(_PRESET)
    levels = preset.compute_descriptors(resize_to_area(pixels, preset.area))
    rng = np.random.default_rng(pixels[0, :8].ravel())
    samples = []
    for level, sample_count in zip(levels, _DESCRIPTORS_PER_LEVEL, strict=True):
        indices = np.resize(rng.permutation(len(level.descriptors)), sample_count)
        samples.append(level.descriptors[indices])
    return np.concatenate(samples)


def _fit_initial_codebooks(images: list[NDArray[np.uint8]]) -> list[FisherCodebook]:
    descriptors = np.array([_sample_descriptors(image) for image in images])
    levels = np.split(descriptors, np.cumsum(_DESCRIPTORS_PER_LEVEL)[:-1], axis=1)
    samples = [level[:, :_INITIAL_DESCRIPTORS_PER_PHOTO].reshape(-1, level.shape[2]) for level in levels]
    return [
        cast(FisherCodebook, fit_codebook(samples[channel.level], channel, ExecutionConfig())) for channel in _CHANNELS
    ]


class FisherLayer(nn.Module):
    """A differentiable `FisherCodebook.encode`.

    The trainable parameters are offsets from the initial codebook, in units of each quantity's own spread.
    """

    def __init__(self, codebook: FisherCodebook) -> None:
        super().__init__()
        self.initial_codebook = codebook
        self.min_energy = float(codebook.tables.min_energy)
        self.pca_mean = torch.tensor(codebook.pca_mean)
        self.std = torch.tensor(codebook.variances.mean(axis=0) + codebook.means.var(axis=0)).sqrt()
        arrays = (codebook.pca_axes, codebook.priors, codebook.means, codebook.variances)
        self.initial_values = [torch.tensor(array) for array in arrays]
        self.offsets = nn.ParameterList(map(torch.zeros_like, self.initial_values))

    def compute_parameters(self) -> tuple[torch.Tensor, ...]:
        """Return the current projection axes, priors, means and variances."""
        axes, priors, means, variances = self.initial_values
        axis_offsets, prior_offsets, mean_offsets, variance_offsets = self.offsets
        return (
            axes + axis_offsets * self.std,
            torch.softmax(priors.log() + 4 * prior_offsets, dim=0),
            means + mean_offsets * self.std,
            variances * variance_offsets.exp(),
        )

    def to_codebook(self) -> FisherCodebook:
        axes, priors, means, variances = (tensor.detach().contiguous().numpy() for tensor in self.compute_parameters())
        return replace(self.initial_codebook, pca_axes=axes, priors=priors, means=means, variances=variances)

    def forward(self, descriptors: torch.Tensor) -> torch.Tensor:
        """Map descriptors of shape (n_images, n_descriptors, n_features) to one Fisher vector per image."""
        codebook = self.initial_codebook
        axes, priors, means, variances = self.compute_parameters()
        projected = descriptors[..., codebook.first_column : codebook.descriptor_length] @ axes - self.pca_mean @ axes
        powers = torch.cat([projected, projected * projected], dim=2)

        bias = priors.log() - (variances.log() + means**2 / variances).sum(dim=1) / 2
        weights = torch.cat([means / variances, -0.5 / variances], dim=1)
        log_likelihoods = nn.functional.linear(powers, weights / codebook.softness, bias / codebook.softness)
        log_ratios = log_likelihoods - log_likelihoods.max(dim=2, keepdim=True).values
        responsibilities = (log_ratios.clamp(min=-20).exp() - codebook.sparsity_threshold).relu()
        responsibilities = responsibilities / responsibilities.sum(dim=2, keepdim=True)

        counts = responsibilities.sum(dim=1)[..., None]
        first_moments, second_moments = (responsibilities.transpose(1, 2) @ powers).chunk(2, dim=2)
        mean_gradients = first_moments - counts * means
        variance_gradients = (second_moments - means * (first_moments + mean_gradients)) / variances - counts
        vectors = torch.cat([mean_gradients / variances.sqrt(), variance_gradients * math.sqrt(0.5)], dim=2)
        energies = vectors.square().sum(dim=2, keepdim=True) + self.min_energy
        return (vectors / (energies * len(priors)).sqrt()).flatten(1)


class _FisherModel(nn.Module):
    """A linear head on the concatenated Fisher vectors of all channels."""

    def __init__(self, layers: list[FisherLayer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        vector_length = sum(layer.initial_codebook.output_length for layer in layers)
        self.head = nn.Linear(vector_length, len(CONCEPTS) + _EMBEDDING_LENGTH)
        self.target_scales = torch.tensor([4.0] * len(CONCEPTS) + [0.15] * _EMBEDDING_LENGTH)

    def forward(self, descriptors: torch.Tensor) -> tuple[torch.Tensor, None]:
        levels = descriptors.split(_DESCRIPTORS_PER_LEVEL, dim=1)
        parts = [layer(levels[channel.level]) for layer, channel in zip(self.layers, _CHANNELS, strict=True)]
        vectors = nn.functional.dropout(torch.cat(parts, dim=1), _DROPOUT, self.training)
        return self.head(vectors) * self.target_scales, None
