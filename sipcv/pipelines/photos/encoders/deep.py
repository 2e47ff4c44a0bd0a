"""The encoder that embeds a photo with a frozen deep network. Torch is imported only if the network requires it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import resize_to_square
from sipcv._schema import register_schema
from sipcv.networks.siglip import QuantisedSiglip
from sipcv.networks.weights import cache_loader, compute_cached, get_weights_key, resolve_weights_directory
from sipcv.pipelines._shared.config import ExecutionConfig

SIGLIP = "google/siglip-base-patch16-224"
_SIGLIP_IMAGE_SIZE = 176  # Of the deep preset: 121 patches instead of 196, which trades a little accuracy for speed.
_MIN_IMAGE_SIZE = 32
_MAX_IMAGE_SIZE = 1024

EmbeddingFunction = Callable[[NDArray[np.uint8]], NDArray[np.float32]]


@register_schema("DeepEncoder", image_size="side", output_length="length")
@dataclass(frozen=True)
class DeepEncoder:
    """Encoder of a photo as the embedding of a pretrained ``backbone``.

    With ``quantised``, the backbone must be SigLIP, which then runs on the CPU with 8-bit products and without Torch.
    """

    backbone: str
    image_size: int
    output_length: int
    quantised: bool = False

    preset = "deep"

    def __post_init__(self) -> None:
        if not _MIN_IMAGE_SIZE <= self.image_size <= _MAX_IMAGE_SIZE:
            raise ValueError(f"`image_size` must be from {_MIN_IMAGE_SIZE} to {_MAX_IMAGE_SIZE}, got {self.image_size}")
        if self.quantised and self.backbone != SIGLIP:
            raise ValueError(f"`quantised` requires the backbone {SIGLIP}, got {self.backbone!r}")

    @property
    def area(self) -> int:
        return 2 * self.image_size**2

    def load_network(self, config: ExecutionConfig) -> EmbeddingFunction:
        """Return the function that embeds a photo. The weights are loaded once per process."""
        if not (self.quantised and config.device == "cpu"):
            from sipcv.deep.backbones import load_backbone

            backbone = load_backbone(self.backbone, config.device)
            return partial(backbone.embed_image, image_size=self.image_size, use_cache=config.use_cache)
        embed_image: EmbeddingFunction = _load_quantised_siglip(self.image_size)
        if config.use_cache:
            embed_image = partial(compute_cached, f"{_get_siglip_key()} quantised", embed_image)
        return lambda pixels: embed_image(resize_to_square(pixels, self.image_size))

    def encode(self, pixels: NDArray[np.uint8], config: ExecutionConfig) -> NDArray[np.float32]:
        """Return the embedding of one photo."""
        embed_image = self.load_network(config)
        return embed_image(pixels)


def create_deep_encoder(backbone: str | None, device: str) -> DeepEncoder:
    """Return an encoder for ``backbone`` at its native input size or, by default, for quantised SigLIP."""
    if backbone:
        from sipcv.deep.backbones import load_backbone

        encoder = DeepEncoder(backbone, load_backbone(backbone, device).image_size, output_length=0)
    else:
        encoder = DeepEncoder(SIGLIP, _SIGLIP_IMAGE_SIZE, output_length=0, quantised=True)
    blank_image = np.zeros((encoder.image_size, encoder.image_size), np.uint8)
    embedding = encoder.encode(blank_image, ExecutionConfig(device=device))
    return replace(encoder, output_length=len(embedding))


@cache_loader
def _load_quantised_siglip(image_size: int) -> QuantisedSiglip:
    return QuantisedSiglip(resolve_weights_directory(SIGLIP), image_size)


@cache_loader
def _get_siglip_key() -> str:
    return get_weights_key(SIGLIP)
