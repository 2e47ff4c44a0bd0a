"""Heat maps, which attribute a photo's score to its regions."""

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.image_conversion import ImageLike, resize_to_area
from sipcv._types import FilePath
from sipcv.networks._native.mobilenet import compute_contributions
from sipcv.networks.mobilenet import MobileNet
from sipcv.pipelines._shared.preprocessing import PreprocessedImage
from sipcv.pipelines.photos.encoders.classical import JointEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.encoders.descriptors import DescriptorLevel
from sipcv.pipelines.photos.model.ontology import resolve_concept_name
from sipcv.pipelines.photos.model.photo_model import PhotoModel, PhotoModelLike, load_photo_model, preprocess_photo


def heat_map(
    image: FilePath | ImageLike, concept: str | None = None, model: PhotoModelLike = None
) -> tuple[NDArray[float32], float]:
    """Attribute the log-odds of a photo's score to its pixels.

    Parameters
    ----------
    image : path, array or Pillow image
        The photo.
    concept : str, optional
        A concept that the model was trained for. By default, its first concept.
    model : {"default", "classical", "sift"}, PhotoModel or path, optional
        By default, the default model. The deep model is not supported.

    Returns
    -------
    heat : float32 ndarray of shape (height, width)
        The contribution of each pixel of the upright photo, scaled so that its content has the model's working size.
        Positive values are evidence for the concept. Borders that the model cropped are zero.
    baseline : float
        The biases and any corrections, so that ``heat.sum() + baseline`` is the log-odds of the score. The
        decomposition is exact for Fisher vectors and the networks. For visual words, it uses the local gradient.

    Raises
    ------
    OptionError
        If the model has no such ``concept``.
    Unreadable
        If the image cannot be decoded, or is blank or too small.
    ValueError
        If ``model`` is a deep model or is not a valid photo model.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> heat, baseline = heat_map(load_sample_image("china.jpg"), "flood")
    >>> heat.shape
    (171, 255)
    """
    photo_model = load_photo_model(model)
    concept_names = list(photo_model.thresholds)
    name = resolve_concept_name(concept or concept_names[0], concept_names)
    return compute_heat_maps(preprocess_photo(image, photo_model), photo_model)[name]


def compute_heat_maps(image: PreprocessedImage, model: PhotoModel) -> dict[str, tuple[NDArray[float32], float]]:
    """Return the heat map and the baseline of every concept, as defined in `heat_map`."""
    encoder = model.first_encoder
    if isinstance(encoder, DeepEncoder):
        raise ValueError("the deep model has no heat maps")
    pixels = image.get_pixels(model.trims)
    shape = (resize_to_area(pixels, encoder.area) if encoder.area else pixels).shape[:2]
    levels = encoder.extract_descriptors(pixels)
    vector = encoder.encode_descriptors(levels)
    networks: tuple[MobileNet, ...] = ()
    if isinstance(model.encoder, JointEncoder):
        networks = model.encoder.networks
        vector = model.encoder.append_coarse_embedding(vector, pixels)
        vector = model.encoder.append_embedding(vector, pixels)
    passes_gate = bool(model.passes_gate(vector[None])[0])
    embedding_starts = np.cumsum([encoder.output_length, *(network.output_length for network in networks)])[:-1]

    heat_maps: dict[str, NDArray[np.float64]] = {}
    for concept in model.concepts_in_dependency_order:
        svm = concept.select_stage(passes_gate).svm
        gradient = svm.compute_gradient(vector[: svm.feature_count])
        classical_weights, *network_weights = np.split(gradient, embedding_starts)
        codebook_weights = encoder.backpropagate_weights(vector, classical_weights)
        heat = heat_maps[concept.prerequisite].copy() if concept.prerequisite else np.zeros(shape)
        for codebook, level, weights in zip(encoder.codebooks, levels, codebook_weights, strict=True):
            contributions = codebook.compute_contributions(level.descriptors, weights)
            heat += _rasterise_contributions(level, contributions, shape)
        for network, weights in zip(networks, network_weights, strict=True):
            if len(weights):  # A first-stage SVM has no weights for the full network.
                heat += _upsample_contributions(compute_contributions(network, pixels, weights), shape)
        heat_maps[concept.name] = heat

    results = {}
    for name, log_odds in model.log_odds_at(vector[None], passes_gate).items():
        baseline = float(log_odds[0] - heat_maps[name].sum())
        results[name] = (_pad_cropped_borders(heat_maps[name], image, model.trims), baseline)
    return results


def _rasterise_contributions(
    level: DescriptorLevel, contributions: NDArray[float32], shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """Distribute each contribution uniformly over its keypoint's square, by integrating a 2-D difference array."""
    keypoints = level.get_keypoints()
    height, width = shape

    def compute_edges(axis: str, relative_offset: float, limit: int) -> NDArray[np.intp]:
        positions = (keypoints[axis] + relative_offset * keypoints["size"]) * level.downscale_factor
        return np.floor(positions + 0.5).astype(int).clip(0, limit)

    top = compute_edges("y", -0.5, height)
    bottom = compute_edges("y", 0.5, height)
    left = compute_edges("x", -0.5, width)
    right = compute_edges("x", 0.5, width)
    densities = contributions / ((bottom - top) * (right - left))
    differences = np.zeros((height + 1, width + 1))
    for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(differences, (rows, columns), sign * densities)
    return differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]


def _upsample_contributions(contributions: NDArray[float32], shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Resize a grid of contributions to ``shape`` by bilinear interpolation, preserving their sum."""
    heat = np.asarray(cv2.resize(contributions, shape[::-1]), float)
    return (heat - heat.mean() + contributions.mean()) * (contributions.size / heat.size)


def _pad_cropped_borders(heat: NDArray[np.float64], image: PreprocessedImage, is_cropped: bool) -> NDArray[float32]:
    """Pad ``heat`` with zeros, so that it covers the uncropped image."""
    height, width = image.uncropped.shape[:2]
    box = image.box
    border_widths = np.array([[box.top, height - box.bottom], [box.left, width - box.right]]) * is_cropped
    scale_factor = (heat.size / box.area) ** 0.5
    return np.pad(heat.astype(float32), np.rint(border_widths * scale_factor).astype(int))
