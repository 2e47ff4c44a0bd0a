"""Baselines for copy detection: pHash, PDQ, and a script of OpenCV's SIFT with faiss.

Each has ``extract(path)``, ``add(records)`` and ``search(path)``, which returns up to `TOP` accepted pairs of an
indexed photo's position and its score, best first. Needs ``pip install imagehash pdqhash faiss-cpu``.
"""

import pickle

import cv2
import faiss
import imagehash
import numpy as np
import pdqhash
from PIL import Image

TOP = 5


class HashSearch:
    """Linear search by Hamming distance. The score is the distance."""

    max_distance: int

    def add(self, records):
        self.hashes = np.packbits(np.array(records, bool), axis=1)

    def search_hashes(self, query_hashes):
        packed = np.packbits(np.array(query_hashes, bool), axis=1)
        distances = np.bitwise_count(packed[:, None] ^ self.hashes).sum(axis=2).min(axis=0)
        nearest = np.argsort(distances)[:TOP]
        return [(int(index), int(distances[index])) for index in nearest if distances[index] <= self.max_distance]


class PhashSearch(HashSearch):
    max_distance = 10

    def extract(self, path):
        return imagehash.phash(Image.open(path)).hash.ravel()

    def search(self, path):
        return self.search_hashes([self.extract(path)])


class PdqSearch(HashSearch):
    max_distance = 80

    def extract(self, path):
        return pdqhash.compute(np.asarray(Image.open(path).convert("RGB")))[0]

    def search(self, path):
        return self.search_hashes(pdqhash.compute_dihedral(np.asarray(Image.open(path).convert("RGB")))[0])


def extract_root_sift(path, max_area, feature_count):
    """Return the positions and 8-bit RootSIFT descriptors of a file, reduced to at most ``max_area`` pixels."""
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    scale = (max_area / image.size) ** 0.5
    if scale < 1:
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.SIFT_create(feature_count).detectAndCompute(image, None)
    if descriptors is None:
        return np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8)
    descriptors = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1))
    return cv2.KeyPoint_convert(keypoints), (descriptors * 512).clip(0, 255).astype(np.uint8)


def mirror_features(points, descriptors):
    """Return the features of the mirrored image, by a permutation that saves a second detection."""
    mirrored = descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)]
    return points * np.float32([-1, 1]), mirrored.reshape(-1, 128)


def count_inliers(query, candidate):
    """Return the number of ratio-test matches that agree with one homography, with each position counted once."""
    query_points, query_descriptors = query
    points, descriptors = candidate
    distances, neighbours = faiss.knn(np.float32(descriptors), np.float32(query_descriptors), 2)
    is_distinctive = distances[:, 0] < 0.8**2 * distances[:, 1]
    if is_distinctive.sum() < 8:
        return 0
    matched_points = query_points[neighbours[is_distinctive, 0]]
    _, mask = cv2.findHomography(points[is_distinctive], matched_points, cv2.USAC_MAGSAC, 4, maxIters=1000)
    if mask is None:
        return 0
    return len(np.unique(matched_points[mask.ravel() > 0], axis=0))


class SiftFaissSearch:
    """RootSIFT in an inverted file, voting by descriptor, and MAGSAC. The score is the number of inliers."""

    list_count = 4096
    min_inlier_count = 12

    def __init__(self):
        self.index = faiss.index_factory(128, f"IVF{self.list_count},SQ8")
        self.index.nprobe = 2
        self.records = []

    def extract(self, path):
        return extract_root_sift(path, 448 * 336, 300)

    def train(self, records):
        descriptors = np.concatenate([descriptors for _, descriptors in records])
        self.index.train(np.float32(np.random.default_rng(0).permutation(descriptors)[: 40 * self.list_count]))

    def add(self, records):
        for start in range(0, len(records), 500):
            batch = [descriptors for _, descriptors in records[start : start + 500]]
            photo_indices = len(self.records) + start + np.arange(len(batch))
            self.index.add_with_ids(np.float32(np.concatenate(batch)), photo_indices.repeat(list(map(len, batch))))
        self.records += records

    def count_votes(self, descriptors):
        """Give each descriptor's nearest neighbours a vote, weighted by their margin over the tenth."""
        distances, photo_indices = self.index.search(np.float32(descriptors), 10)
        is_complete = photo_indices[:, -1] >= 0
        weights = 1 - distances[is_complete] / distances[is_complete, -1:].clip(1)
        return np.bincount(photo_indices[is_complete].ravel(), weights.ravel() ** 2, len(self.records))

    def search(self, path):
        # A query has more pixels and features than an indexed photo, since the copy may be a small part of it.
        # With 1,000 features, the text of a screenshot displaces all those of its photo.
        features = extract_root_sift(path, 800 * 600, 3000)
        if len(features[0]) < self.min_inlier_count:
            return []
        queries = [features, mirror_features(*features)]
        votes = np.stack([self.count_votes(descriptors) for _, descriptors in queries])
        matches = [
            (int(index), count_inliers(queries[votes[:, index].argmax()], self.records[index]))
            for index in np.argsort(-votes.max(axis=0))[:10]
            if len(self.records[index][0])
        ]
        matches.sort(key=lambda match: -match[1])
        return [match for match in matches[:TOP] if match[1] >= self.min_inlier_count]


def load_baseline(tool, cache_directory, paths):
    """Return a baseline that has indexed ``paths``. The script's index takes minutes, so it is cached."""
    baseline = {"script": SiftFaissSearch, "pdq": PdqSearch, "phash": PhashSearch}[tool]()
    cache_path = cache_directory / "script.pickle"
    if tool == "script" and cache_path.exists():
        return pickle.loads(cache_path.read_bytes())
    records = [baseline.extract(path) for path in paths]
    if tool == "script":
        baseline.train(records)
    baseline.add(records)
    if tool == "script":
        cache_path.write_bytes(pickle.dumps(baseline))
    return baseline
