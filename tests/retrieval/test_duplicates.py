import io

import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, FLOWER, make_scene, requires_data
from PIL import Image

from sipcv.retrieval.duplicates import compute_fingerprint, find_duplicate_candidates, group_duplicates


def reencode_jpeg(image, quality=40):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return Image.open(stream)


TRANSFORMS = {
    "re-encoded": reencode_jpeg,
    "half size": lambda image: reencode_jpeg(image.reduce(2), 70),
    "centre crop": lambda image: image.crop(np.multiply(image.size * 2, (0.04, 0.04, 0.96, 0.96)).tolist()),
    "left crop": lambda image: image.crop((0.07 * image.width, 0, *image.size)),
}


def evaluate_grouping(images, transform):
    """Return the fraction of images that are grouped with their copy, and the number of groups among the originals."""
    copies = [TRANSFORMS[transform](image) for image in images]
    groups = group_duplicates([compute_fingerprint(np.asarray(image)) for image in images + copies])
    original_groups, copy_groups = np.split(groups, 2)
    return np.mean(original_groups == copy_groups), len(set(original_groups))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_group_duplicates_on_synthetic_images_groups_only_copies(transform):
    scenes = [make_scene(seed, seed % 2) for seed in range(100)]
    images = [Image.fromarray(pixels) for pixels in [CHINA, FLOWER, *scenes]]
    recall, group_count = evaluate_grouping(images, transform)
    assert recall >= 0.95
    assert group_count == len(images)


@requires_data
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_group_duplicates_on_real_photos_groups_copies(transform):
    paths = sorted((DATA_DIRECTORY / "photos" / "images").iterdir())[:300]
    images = [Image.open(path).convert("RGB") for path in paths]
    recall, group_count = evaluate_grouping(images, transform)
    assert recall >= 0.95
    assert group_count >= 0.99 * len(images)


def test_group_duplicates_numbers_groups_by_first_occurrence():
    fingerprints = [compute_fingerprint(make_scene(seed)) for seed in (1, 0, 1, 2, 0)]
    assert group_duplicates(fingerprints).tolist() == [0, 1, 0, 2, 1]
    assert group_duplicates([]).tolist() == []


def test_find_duplicate_candidates_across_batches_returns_originals():
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 255, (6, 8, 3), np.uint8)).resize((160, 120)) for _ in range(1300)]
    original_indices = [0, 511, 512, 1299]
    copies = [TRANSFORMS["left crop"](images[index]) for index in original_indices]
    new_fingerprints = [compute_fingerprint(np.asarray(image)) for image in copies]
    stored_entries = ((index, compute_fingerprint(np.asarray(image))) for index, image in enumerate(images))
    candidate_indices = [index for index, _ in find_duplicate_candidates(stored_entries, new_fingerprints)]
    assert set(original_indices) <= set(candidate_indices)
    assert len(candidate_indices) <= 2 * len(new_fingerprints)
