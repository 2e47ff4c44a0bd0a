"""A frozen Whisper encoder as a feature extractor for general audio."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import gelu

from sipcv.deep.devices import resolve_device, run_single_threaded
from sipcv.networks.weights import (
    cache_loader,
    compute_cached,
    get_weights_key,
    import_transformers,
    resolve_weights_directory,
)

_SAMPLE_RATE = 16_000
_MIN_SAMPLES = _SAMPLE_RATE // 2
_MAX_SAMPLES = 30 * _SAMPLE_RATE


@cache_loader
def load_whisper(name: str, device: str) -> tuple[Any, Any]:
    """Return the encoder and its log-mel feature extractor."""
    transformers = import_transformers()
    directory = resolve_weights_directory(name)
    encoder = transformers.WhisperModel.from_pretrained(directory).encoder.to(resolve_device(device))
    return encoder, transformers.WhisperFeatureExtractor.from_pretrained(directory)


def embed_audio(name: str, samples: NDArray[np.float32], device: str, use_cache: bool) -> NDArray[np.float32]:
    """Return the temporal mean and standard deviation of the hidden states at layer 1 and at 2/3 of the depth."""
    compute = partial(_compute_embedding, name, device)
    return compute_cached(f"{get_weights_key(name)} layers", compute, samples) if use_cache else compute(samples)


def _compute_embedding(name: str, device: str, samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Run the layers directly: Whisper's forward pass pads to 30 s, and its last layers are specific to speech."""
    encoder, feature_extractor = load_whisper(name, device)
    normalised = samples / max(np.abs(samples).max(), 1e-4) / 2
    waveform = np.resize(normalised, np.clip(len(samples), _MIN_SAMPLES, _MAX_SAMPLES))
    last_depth = 2 * len(encoder.layers) // 3
    with run_single_threaded():
        inputs = feature_extractor(waveform, sampling_rate=_SAMPLE_RATE, padding="longest", return_tensors="pt")
        states = gelu(encoder.conv1(inputs.input_features.to(device)))
        states = gelu(encoder.conv2(states)).transpose(1, 2)
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        statistics = []
        for depth, layer in enumerate(encoder.layers[:last_depth], 1):
            output = layer(states, None)
            states = output[0] if isinstance(output, tuple) else output
            if depth in (1, last_depth):
                statistics += [states[0].mean(dim=0), states[0].std(dim=0)]
        return torch.cat(statistics).cpu().numpy()
