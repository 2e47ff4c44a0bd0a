"""Model-label people in flood photos with DETR, however small they are in the frame."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from sipcv._compute.image_conversion import to_rgb
from sipcv.deep.devices import run_single_threaded
from sipcv.networks.weights import compute_cached, get_weights_key, import_transformers, resolve_weights_directory
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.pipelines.photos.training.extraction import map_photos

_DETR = "facebook/detr-resnet-50"
# A confidence between these two thresholds leaves the photo unlabelled.
_POSITIVE_THRESHOLD = 0.85
_NEGATIVE_THRESHOLD = 0.4
_AERIAL_EVENTS = ("aider_flood", "flood_area", "web_flood", "floodnet")
_IMAGE_AREA = 448 * 448
_PIXEL_MEAN = (0.485, 0.456, 0.406)
_PIXEL_STD = (0.229, 0.224, 0.225)


def add_person_labels(photos: PhotoDataset) -> PhotoDataset:
    """Fill in the missing ``person`` labels of ground-level flood photos. The original labels omit small people."""
    is_ground_level_flood = (photos.labels["flood"] == 1) & ~np.isin(photos.events, _AERIAL_EVENTS)
    rows = np.flatnonzero(is_ground_level_flood & np.isnan(photos.labels["person"]))
    confidences, _ = detect_people(photos.select_rows(rows))
    labels = photos.labels["person"].copy()
    labels[rows] = np.select([confidences >= _POSITIVE_THRESHOLD, confidences < _NEGATIVE_THRESHOLD], [1, 0], np.nan)
    return replace(photos, labels=photos.labels | {"person": labels})


def detect_people(photos: PhotoDataset) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each photo's highest person confidence, and the relative height of its tallest confident detection."""
    network = import_transformers().DetrForObjectDetection.from_pretrained(resolve_weights_directory(_DETR)).eval()
    network = network.to(memory_format=torch.channels_last)
    cache_key = get_weights_key(_DETR)

    def run_detector(rgb: NDArray[np.uint8]) -> tuple[float, float]:
        with run_single_threaded():
            normalised = (torch.tensor(rgb) / 255 - torch.tensor(_PIXEL_MEAN)) / torch.tensor(_PIXEL_STD)
            detections = network(pixel_values=normalised[None].permute(0, 3, 1, 2))
            confidences = detections.logits[0].softmax(dim=1)[:, network.config.label2id["person"]]
            heights = detections.pred_boxes[0, :, 3] * (confidences >= _POSITIVE_THRESHOLD)
            return float(confidences.max()), float(heights.max())

    def process_photo(_: int, pixels: NDArray[np.uint8]) -> tuple[float, float]:
        return compute_cached(cache_key, run_detector, to_rgb(pixels))

    results = np.array([result for _, result in map_photos(process_photo, photos, _IMAGE_AREA, ExecutionConfig())])
    return results[:, 0], results[:, 1]
