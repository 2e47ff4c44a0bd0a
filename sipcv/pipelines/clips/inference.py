"""Feature extraction and classification for one window of a clip. This module imports Torch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import resize_to_square
from sipcv._compute.threads import map_in_threads
from sipcv.deep.audio_encoder import embed_audio, load_whisper
from sipcv.deep.audio_features import SILENCE_THRESHOLD, compute_audio_features, select_active_frames
from sipcv.deep.backbones import load_backbone
from sipcv.deep.clip_networks import BRANCH_FEATURE_COUNT, ClassificationHead, TwoBranchExtractor
from sipcv.deep.devices import compute_probabilities, resolve_device, run_single_threaded, torch
from sipcv.io.media.video import ClipWindow, iter_windows
from sipcv.io.storage.checkpoints import load_tensors
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.clips.model import ClipModel

VISUAL_BACKBONE = "facebook/dinov2-small"
AUDIO_BACKBONE = "openai/whisper-base"
_BACKBONE_IMAGE_SIZE = 154
_WINDOW_SECONDS = 10
_FRAMES_PER_WINDOW = 10
_FRAME_SIZE = 224
_MAX_BLANK_RANGE = 4  # A frame is blank if no channel's values span more than this.
# For each method, the head's node width (0 for no graph) and dropout rate.
_HEAD_PARAMETERS = {"pretrained": (32, 0.5), "mhgsa": (128, 0.2), "mhsa": (0, 0.2)}

ModalityArrays = list[NDArray[Any] | None]
"""A window's input or features for each modality, with None for a missing modality."""


def build_network(model: ClipModel, device: str = "cpu", weights: str | None = None) -> torch.nn.ModuleDict:
    """Build the head and, for the published methods, each modality's extractor and unimodal head.

    ``weights`` names the extractors' initial weights. The keys of the result are part of the model file format.
    """
    class_counts = (len(model.coarse), len(model.fine))
    network = torch.nn.ModuleDict()
    if model.method != "pretrained":
        for modality in model.modalities:
            network[modality] = TwoBranchExtractor(3 if modality == "visual" else 2, weights)
            network[f"{modality}_alone"] = ClassificationHead(
                [BRANCH_FEATURE_COUNT], class_counts, *_HEAD_PARAMETERS["mhsa"]
            )
    # Built last, so that one seed initialises the extractors of MHSA and MHGSA identically.
    network["head"] = ClassificationHead(list(model.lengths), class_counts, *_HEAD_PARAMETERS[model.method])
    return network.to(resolve_device(device))


def read_windows(path: str, modalities: tuple[str, ...]) -> Iterator[ClipWindow]:
    """Yield the windows of a file, decoding only ``modalities``."""
    frame_count = _FRAMES_PER_WINDOW if "visual" in modalities else 0
    return iter_windows(path, _WINDOW_SECONDS, frame_count, 2 * _FRAME_SIZE**2, "audio" in modalities)


def has_content(window: ClipWindow, modality: str) -> bool:
    """Return whether the window has ``modality``. Blank frames and silence count as a missing track."""
    if modality == "visual":
        return any(np.ptp(frame, axis=(0, 1)).max() > _MAX_BLANK_RANGE for frame in window.frames)
    return len(window.audio) > 0 and float(np.ptp(window.audio)) > SILENCE_THRESHOLD


def describe_missing_content(modalities: tuple[str, ...]) -> str:
    """Return the error message for a window or a file that has none of ``modalities``."""
    return f"no {' or '.join(modalities)} content"


def prepare_extractor_input(window: ClipWindow, modality: str) -> NDArray[Any]:
    """Return uint8 frames of shape (n_frames, 224, 224, 3), or float16 audio features with a batch axis of 1."""
    if modality == "visual":
        return np.array([resize_to_square(frame, _FRAME_SIZE) for frame in window.frames])
    return compute_audio_features(window.audio)[None].astype(np.float16)


def to_batch(inputs: NDArray[Any], device: str) -> torch.Tensor:
    """Convert extractor inputs to a float tensor. Frames are also normalised and put in channels-first order."""
    batch = torch.as_tensor(inputs, device=device).float()
    return (batch / 64 - 2).permute(0, 3, 1, 2) if inputs.dtype == np.uint8 else batch


def extract_branch_features(extractor: torch.nn.Module, inputs: NDArray[Any], device: str) -> NDArray[np.float32]:
    """Return the coarse and the fine features, averaged over the frames, with shape (2, 1280)."""
    with run_single_threaded():
        return extractor(to_batch(inputs, device)).mean(dim=0).cpu().numpy()


def extract_pretrained_features(window: ClipWindow, modality: str, config: ExecutionConfig) -> NDArray[np.float32]:
    """Return a frozen backbone's features, repeated for both levels, with shape (2, n_features)."""
    if modality == "visual":
        backbone = load_backbone(VISUAL_BACKBONE, config.device)
        embed_frame = partial(backbone.embed_image, image_size=_BACKBONE_IMAGE_SIZE, use_cache=config.use_cache)
        features = np.mean(list(map_in_threads(embed_frame, window.frames, config.jobs)), axis=0)
    else:
        features = embed_audio(AUDIO_BACKBONE, select_active_frames(window.audio), config.device, config.use_cache)
    return np.stack([features, features])


def collate_features(
    rows: list[ModalityArrays], lengths: tuple[int, ...], device: str
) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Return the head's inputs: each modality's features, zero where missing, and a mask of the present modalities.

    The features have shape (n_rows, 2, length), and the mask has shape (n_rows, n_modalities).
    """
    features = []
    masks = []
    for column, length in zip(zip(*rows, strict=True), lengths, strict=True):
        zeros = np.zeros((2, length), np.float32)
        filled = np.array([zeros if array is None else array for array in column])
        features.append(torch.as_tensor(filled, device=device))
        masks.append(torch.tensor([array is not None for array in column], device=device))
    return features, torch.stack(masks, dim=1)


class WindowClassifier:
    """A `ClipModel` with its networks loaded. It is thread-safe."""

    def __init__(self, model: ClipModel, config: ExecutionConfig) -> None:
        self.model = model
        self.config = config
        self.network = load_tensors(build_network(model, config.device), model.tensors)
        # The unimodal heads are used only to train the extractors.
        self.trained_parameter_count = sum(
            parameter.numel() for name, parameter in self.network.named_parameters() if "_alone" not in name
        )
        self.frozen_parameter_count = 0
        if model.method == "pretrained":
            for modality in model.modalities:
                backbone = _load_backbone_network(modality, config.device)
                self.frozen_parameter_count += sum(parameter.numel() for parameter in backbone.parameters())

    def classify_window(self, window: ClipWindow) -> tuple[list[float], list[str]]:
        """Return the fine classes' probabilities and the modalities present. Both are empty if none is present."""
        present_modalities = [modality for modality in self.model.modalities if has_content(window, modality)]
        if not present_modalities:
            return [], []
        features = [
            self._extract_features(window, modality) if modality in present_modalities else None
            for modality in self.model.modalities
        ]
        with run_single_threaded():
            _, fine_logits = self.network["head"](*collate_features([features], self.model.lengths, self.config.device))
            return compute_probabilities(fine_logits[0]).tolist(), present_modalities

    def _extract_features(self, window: ClipWindow, modality: str) -> NDArray[np.float32]:
        if self.model.method == "pretrained":
            return extract_pretrained_features(window, modality, self.config)
        inputs = prepare_extractor_input(window, modality)
        return extract_branch_features(self.network[modality], inputs, self.config.device)


def _load_backbone_network(modality: str, device: str) -> torch.nn.Module:
    if modality == "visual":
        return load_backbone(VISUAL_BACKBONE, device).network
    return load_whisper(AUDIO_BACKBONE, device)[0]
