"""The student networks: MobileNetV3 models, fine-tuned to predict the teacher's log-odds, embedding and tokens."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from numpy import float32
from numpy.typing import NDArray
from torch import nn

from recipes.calibration import CONCEPTS
from recipes.dataset import TOKEN_LENGTH, DistillationDataset
from recipes.distillation import Distiller, ParameterGroups
from recipes.workspace import Workspace
from sipcv.deep.training import Trainer
from sipcv.networks._onnx.graph import Session
from sipcv.networks._onnx.mobilenet import build_trunk_graph
from sipcv.networks.mobilenet import Convolution, MobileNet, MobileNetBlock, prepare_input
from sipcv.networks.weights import resolve_weights_directory

LOG_ODDS_SCALE = 0.2
"""The first outputs are the concepts' log-odds times this factor, so that they do not outweigh the embedding."""

_EMBEDDING_SCALE = 4.0  # Relative to the Fisher vector, for the concepts that users add.
_EMBEDDING_TARGET_SCALE = 0.04
_TOKEN_TARGET_SCALE = 0.04
_OUTPUT_STRIDE = 32
_OUTPUT_RATE_FACTOR = 2
_ONNX_ACTIVATIONS = {"ReLU": "Relu", "Hardswish": "HardSwish", "Identity": ""}


class Schedule(NamedTuple):
    """One training stage. Its views are crops, in which objects are larger, so it uses a smaller ``image_size``."""

    image_size: int
    min_scale: float
    epochs: int
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class StudentConfig:
    """The first ``frozen_block_count`` blocks have the largest feature maps, and would dominate the training time."""

    name: str
    pretrained_weights: str
    image_size: int
    embedding_length: int
    frozen_block_count: int
    drop_path_rate: float
    first_stage: Schedule
    last_stage: Schedule


class TrainedStudent(NamedTuple):
    """The network that was trained without the held-out rows, and the same after a last stage on all rows."""

    validation_network: MobileNet
    final_network: MobileNet


FULL_STUDENT = StudentConfig(
    name="network",
    pretrained_weights="timm/mobilenetv3_large_100.ra_in1k",
    image_size=208,
    embedding_length=253,
    frozen_block_count=7,
    drop_path_rate=0.1,
    first_stage=Schedule(image_size=160, min_scale=0.55, epochs=14, learning_rate=9e-4),
    last_stage=Schedule(image_size=176, min_scale=0.7, epochs=6, learning_rate=4.5e-4),
)
COARSE_STUDENT = StudentConfig(
    name="coarse network",
    pretrained_weights="timm/mobilenetv3_small_100.lamb_in1k",
    image_size=128,
    embedding_length=61,
    frozen_block_count=3,
    drop_path_rate=0.0,
    first_stage=Schedule(image_size=128, min_scale=0.7, epochs=11, learning_rate=1e-3),
    last_stage=Schedule(image_size=128, min_scale=0.78, epochs=6, learning_rate=6e-4),
)


def train_student(config: StudentConfig, dataset: DistillationDataset, workspace: Workspace) -> TrainedStudent:
    """Run both stages, resuming after the last finished epoch."""
    student = Student(config)
    module = torch.compile(student, dynamic=False)
    trainer = Trainer(student, 0, workspace.get_checkpoint(config.name))

    def run_stage(name: str, schedule: Schedule, rows: NDArray[np.intp]) -> MobileNet:
        frozen_blocks = student.export_blocks(config.frozen_block_count)
        frozen_trunk = Session(*build_trunk_graph(schedule.image_size, student.pixel_mean, frozen_blocks))

        def compute_feature_maps(pixels: NDArray[np.uint8]) -> NDArray[float32]:
            batch = frozen_trunk(prepare_input(pixels, schedule.image_size))[0]
            return np.ascontiguousarray(batch[0].transpose(1, 2, 0))

        distiller = Distiller(
            module=module,
            preprocess=compute_feature_maps,
            dataset=dataset,
            embedding_length=config.embedding_length,
            min_scale=schedule.min_scale,
            grid_size=math.ceil(schedule.image_size / _OUTPUT_STRIDE),
        )
        groups = student.group_parameters(schedule.learning_rate)
        trainer.run_stage(distiller.make_stage(name, rows, schedule.epochs, groups))
        return student.export_network()

    def run_stored_stage(name: str, schedule: Schedule, is_used: NDArray[np.bool_]) -> MobileNet:
        return workspace.run_stage(name, lambda: run_stage(name, schedule, np.flatnonzero(is_used)))

    return TrainedStudent(
        run_stored_stage(f"{config.name}, first stage", config.first_stage, ~dataset.is_held_out),
        run_stored_stage(f"{config.name}, last stage", config.last_stage, np.ones(len(dataset), bool)),
    )


class Student(nn.Module):
    """The trainable part of a network. Its input is the frozen blocks' feature maps, in channels-last order."""

    def __init__(self, config: StudentConfig) -> None:
        super().__init__()
        self.config = config
        source = f"local-dir:{resolve_weights_directory(config.pretrained_weights)}"
        network: Any = timm.create_model(source, pretrained=True, num_classes=0, drop_path_rate=config.drop_path_rate)
        self.network = network.to(memory_format=torch.channels_last)
        self.trunk = nn.Sequential(*(block for stage in self.network.blocks for block in stage))
        for name, parameter in self.trunk.named_parameters():
            parameter.requires_grad_("conv_dw" not in name)  # Depthwise filters have few weights and are slow to train.
        self.output = nn.Linear(self.network.head_hidden_size, len(CONCEPTS) + config.embedding_length)
        self.token_output = nn.Linear(self.network.num_features, TOKEN_LENGTH)
        for parameter in self._list_output_parameters():
            nn.init.zeros_(parameter)
        self.target_scales = torch.tensor([1.0] * len(CONCEPTS) + [_EMBEDDING_TARGET_SCALE] * config.embedding_length)
        self.pixel_mean = 255 * np.array(self.network.pretrained_cfg["mean"], float32)

    def forward(self, feature_maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk[self.config.frozen_block_count :](feature_maps.permute(0, 3, 1, 2))
        outputs = self.output(self.network.forward_head(features, pre_logits=True)) * self.target_scales
        return outputs, self.token_output(features.permute(0, 2, 3, 1)) * _TOKEN_TARGET_SCALE

    def group_parameters(self, learning_rate: float) -> ParameterGroups:
        trainable_blocks = self.trunk[self.config.frozen_block_count :]
        pretrained = [*trainable_blocks.parameters(), *self.network.conv_head.parameters()]
        return [(pretrained, learning_rate), (self._list_output_parameters(), learning_rate * _OUTPUT_RATE_FACTOR)]

    def export_blocks(self, block_count: int | None = None) -> tuple[MobileNetBlock, ...]:
        """Return the stem and the first ``block_count`` blocks of the trunk, as arrays."""
        pixel_std = 255 * torch.tensor(self.network.pretrained_cfg["std"]).view(1, 3, 1, 1)
        stem = _fold_batch_norm(self.network.conv_stem, self.network.bn1, input_scale=1 / pixel_std)
        return (MobileNetBlock((stem,)), *map(_export_block, self.trunk[:block_count]))

    def export_network(self) -> MobileNet:
        output_scales = [LOG_ODDS_SCALE] * len(CONCEPTS) + [_EMBEDDING_SCALE] * self.config.embedding_length
        scales = self.target_scales * torch.tensor(output_scales)
        output = _to_convolution((self.output.weight * scales[:, None])[..., None, None], self.output.bias * scales)
        hidden = _to_convolution(self.network.conv_head.weight, self.network.conv_head.bias, activation="HardSwish")
        return MobileNet(self.config.image_size, self.pixel_mean, self.export_blocks(), hidden, output)

    def _list_output_parameters(self) -> list[nn.Parameter]:
        return [*self.output.parameters(), *self.token_output.parameters()]


def _export_block(block: Any) -> MobileNetBlock:
    if hasattr(block, "conv"):  # A single convolution.
        return MobileNetBlock((_fold_batch_norm(block.conv, block.bn1),))
    if hasattr(block, "conv_pwl"):  # An inverted residual block.
        input_layers = [_fold_batch_norm(block.conv_pw, block.bn1), _fold_batch_norm(block.conv_dw, block.bn2)]
        output_layer = _fold_batch_norm(block.conv_pwl, block.bn3)
    else:  # A depthwise separable block.
        input_layers = [_fold_batch_norm(block.conv_dw, block.bn1)]
        output_layer = _fold_batch_norm(block.conv_pw, block.bn2)
    gate_layers: tuple[Convolution, ...] = ()
    if not isinstance(block.se, nn.Identity):
        gate_layers = (
            _to_convolution(block.se.conv_reduce.weight, block.se.conv_reduce.bias, activation="Relu"),
            _to_convolution(block.se.conv_expand.weight, block.se.conv_expand.bias, activation="HardSigmoid"),
        )
    return MobileNetBlock(tuple(input_layers), gate_layers, (output_layer,), block.has_skip)


def _fold_batch_norm(convolution: Any, batch_norm: Any, input_scale: Any = 1) -> Convolution:
    """Return one convolution that is equivalent to ``convolution`` followed by ``batch_norm`` and its activation."""
    factors = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
    weights = convolution.weight * factors.view(-1, 1, 1, 1) * input_scale
    bias = batch_norm.bias - batch_norm.running_mean * factors
    return _to_convolution(weights, bias, convolution.stride[0], _ONNX_ACTIVATIONS[type(batch_norm.act).__name__])


def _to_convolution(weights: torch.Tensor, bias: torch.Tensor, stride: int = 1, activation: str = "") -> Convolution:
    return Convolution(
        weights.detach().numpy().astype(np.float16, order="C"), bias.detach().numpy().copy(), stride, activation
    )
