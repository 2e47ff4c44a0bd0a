"""The OpenCV SURF baselines, as a script that reads one JSON request per line and writes one JSON response.

It runs in another Python interpreter, so it imports nothing from sipcv.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

_IMAGE_SIZE = 448
_WORD_COUNT = 500
_MAX_SAMPLES = 200_000


def _create_surf(upright: bool) -> Any:
    return cv2.xfeatures2d.SURF_create(100, 4, 3, False, upright)  # type: ignore[attr-defined]


class OpenCVServer:
    """The methods that a client can call."""

    def has_surf(self) -> bool:
        try:
            return _create_surf(upright=False) is not None
        except (AttributeError, cv2.error):
            return False

    def load_images(self, path: str) -> None:
        with np.load(path) as arrays:
            self.images = list(arrays.values())

    def detect_keypoints(self, upright: bool) -> None:
        self.keypoints = [_create_surf(upright).detect(image, None) for image in self.images]

    def describe_keypoints(self, upright: bool) -> None:
        for index, image in enumerate(self.images):
            _create_surf(upright).compute(image, self.keypoints[index])

    def detect_and_describe(self, upright: bool) -> None:
        for image in self.images:
            _create_surf(upright).detectAndCompute(image, None)

    def save_features(self, path: str, upright: bool) -> None:
        keypoints, descriptors = _create_surf(upright).detectAndCompute(self.images[0], None)
        if not keypoints:
            descriptors = np.empty((0, 64), np.float32)
        coordinates = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
        np.savez(path, coordinates=coordinates, descriptors=descriptors)

    def fit_pipeline(self, files: Any, labels: Any) -> None:
        """Fit a conventional pipeline: upright SURF at 448 pixels, a histogram of 500 visual words, an RBF SVM."""
        from sklearn.cluster import MiniBatchKMeans
        from sklearn.svm import SVC

        with ThreadPoolExecutor() as pool:
            descriptor_sets = list(pool.map(self._describe_file, files))
        samples = np.concatenate([descriptors[::10] for descriptors in descriptor_sets])
        samples = np.random.default_rng(0).permutation(samples)[:_MAX_SAMPLES]
        self.kmeans = MiniBatchKMeans(min(_WORD_COUNT, len(samples)), random_state=0, n_init=1).fit(samples)
        self.svm = SVC().fit([self._compute_histogram(descriptors) for descriptors in descriptor_sets], labels)

    def score_files(self, files: Any, thread_count: int) -> Any:
        from threadpoolctl import threadpool_limits

        def limit_openmp_threads() -> None:  # OpenMP's limit is thread-local.
            threadpool_limits(1, "openmp")

        with threadpool_limits(1), ThreadPoolExecutor(thread_count, initializer=limit_openmp_threads) as pool:
            histograms = list(pool.map(lambda file: self._compute_histogram(self._describe_file(file)), files))
        return self.svm.decision_function(histograms).tolist()

    def _describe_file(self, file: str) -> Any:
        grey: Any = cv2.imread(file, cv2.IMREAD_REDUCED_GRAYSCALE_2)
        if max(grey.shape) < _IMAGE_SIZE:
            grey = cv2.imread(file, cv2.IMREAD_GRAYSCALE)
        scale = _IMAGE_SIZE / max(grey.shape)
        resized = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        _, descriptors = _create_surf(upright=True).detectAndCompute(resized, None)
        return np.zeros((1, 64), np.float32) if descriptors is None else descriptors

    def _compute_histogram(self, descriptors: Any) -> Any:
        return np.bincount(self.kmeans.predict(descriptors), minlength=self.kmeans.n_clusters) / len(descriptors)


def serve_requests() -> None:
    cv2.setNumThreads(1)
    server = OpenCVServer()
    for line in sys.stdin:
        method_name, arguments = json.loads(line)
        try:
            response = {"result": getattr(server, method_name)(**arguments)}
        except Exception as error:
            response = {"error": str(error)}
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    serve_requests()
