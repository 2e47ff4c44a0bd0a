"""Pretrained image networks: any timm model, SigLIP, or another vision encoder from transformers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sipcv._compute.image_conversion import ImageLike, resize_to_square
from sipcv.deep.devices import resolve_device, run_single_threaded
from sipcv.errors import import_optional
from sipcv.networks.weights import (
    cache_loader,
    compute_cached,
    get_weights_key,
    import_transformers,
    resolve_weights_directory,
)

_DEFAULT_IMAGE_SIZE = 224


@dataclass(frozen=True)
class Backbone:
    """A network and its input normalisation. ``forward`` maps a normalised batch to pooled features."""

    network: Any
    forward: Callable[[torch.Tensor], torch.Tensor]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int
    device: torch.device
    cache_key: str

    def to_input_tensor(self, images: NDArray[np.uint8]) -> torch.Tensor:
        """Convert uint8 images of shape (n, size, size, 3) to a normalised tensor of shape (n, 3, size, size)."""
        pixels = torch.as_tensor(images, device=self.device).float() / 255
        normalised = (pixels - pixels.new_tensor(self.mean)) / pixels.new_tensor(self.std)
        return normalised.permute(0, 3, 1, 2)

    def embed_image(
        self, image: ImageLike, image_size: int | None = None, use_cache: bool = False
    ) -> NDArray[np.float32]:
        """Return the unit-norm embedding of ``image``, which is resized to a square without cropping."""
        resized = resize_to_square(image, image_size or self.image_size)
        if use_cache:
            return compute_cached(self.cache_key, self._compute_embedding, resized)
        return self._compute_embedding(resized)

    def _compute_embedding(self, image: NDArray[np.uint8]) -> NDArray[np.float32]:
        with run_single_threaded():
            features = self.forward(self.to_input_tensor(image[None]))
            return torch.nn.functional.normalize(features, dim=1)[0].cpu().numpy()


def create_backbone(name: str, device: str = "cpu") -> Backbone:
    """Load a new instance of the network ``name``. Unlike that of `load_backbone`, the caller may train it."""
    directory = resolve_weights_directory(name)
    torch_device = resolve_device(device)
    try:
        config = json.loads((directory / "config.json").read_text(encoding="utf-8"))
        if "architecture" in config:
            backbone = _load_timm_backbone(name, directory, torch_device)
        else:
            backbone = _load_transformers_backbone(name, directory, torch_device, config["model_type"])
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{name} is not an image network that sipcv can load ({error!s:.200})") from error
    backbone.network.eval().to(torch_device)
    return backbone


load_backbone = cache_loader(create_backbone)


def _load_timm_backbone(name: str, directory: Path, device: torch.device) -> Backbone:
    timm = import_optional("timm", "deep", name)
    network = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0)
    preprocessing = network.pretrained_cfg
    return Backbone(
        network=network,
        forward=network,
        mean=tuple(preprocessing["mean"]),
        std=tuple(preprocessing["std"]),
        image_size=preprocessing["input_size"][-1],
        device=device,
        cache_key=get_weights_key(name),
    )


def _load_transformers_backbone(name: str, directory: Path, device: torch.device, model_type: str) -> Backbone:
    transformers = import_transformers()
    preprocessing = json.loads((directory / "preprocessor_config.json").read_text(encoding="utf-8"))
    is_siglip = model_type.startswith("siglip")
    model_class = transformers.SiglipVisionModel if is_siglip else transformers.AutoModel
    network = model_class.from_pretrained(directory)
    forward_options = {"interpolate_pos_encoding": True} if is_siglip else {}

    def compute_features(pixels: torch.Tensor) -> torch.Tensor:
        return network(pixel_values=pixels, **forward_options).pooler_output.flatten(1)

    return Backbone(
        network=network,
        forward=compute_features,
        mean=tuple(preprocessing["image_mean"]),
        std=tuple(preprocessing["image_std"]),
        image_size=network.config.image_size if is_siglip else _DEFAULT_IMAGE_SIZE,
        device=device,
        cache_key=get_weights_key(name),
    )
