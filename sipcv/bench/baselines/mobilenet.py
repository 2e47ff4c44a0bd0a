"""Baseline photo classifier: logistic regression on MobileNetV3-large embeddings from ONNX Runtime."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import get_thread_count
from sipcv.errors import import_optional

MOBILENET = "MobileNetV3-large script"
_WEIGHTS = "timm/mobilenetv3_large_100.ra_in1k"
_IMAGE_SIZE = 224
_C = 10


class MobileNetBaseline:
    """The network is exported by Torch's own ONNX exporter, and runs on one thread per core."""

    def __init__(self, temporary_directory: Path) -> None:
        import onnxruntime

        from sipcv.deep.backbones import create_backbone, torch

        import_optional("onnx", "dev", "Exporting the network")
        backbone = create_backbone(_WEIGHTS)
        path = temporary_directory / "mobilenet.onnx"
        with warnings.catch_warnings(action="ignore"):
            example = torch.zeros(1, 3, _IMAGE_SIZE, _IMAGE_SIZE)
            torch.onnx.export(backbone.network, (example,), path, input_names=["images"], dynamo=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._mean = [255 * channel_mean for channel_mean in backbone.mean]
        self._scale = 1 / (255 * np.array(backbone.std, np.float32)).reshape(3, 1, 1)

    def fit(self, files: Sequence[str], labels: NDArray[Any]) -> None:
        from sklearn.linear_model import LogisticRegression

        embeddings = self._embed_files(files, cv2.IMREAD_COLOR)
        self._classifier = LogisticRegression(C=_C, max_iter=1000).fit(embeddings, labels)

    def score_files(self, files: Sequence[str], imread_flags: int = cv2.IMREAD_COLOR) -> NDArray[np.float64]:
        return np.asarray(self._classifier.decision_function(self._embed_files(files, imread_flags)))

    def _embed_files(self, files: Sequence[str], imread_flags: int) -> NDArray[np.float32]:
        def embed_file(file: str) -> NDArray[np.float32]:
            bgr = cv2.imread(file, imread_flags)
            if bgr is None:
                raise ValueError(f"the MobileNet baseline cannot read {file}")
            batch = cv2.dnn.blobFromImage(bgr, 1, (_IMAGE_SIZE, _IMAGE_SIZE), self._mean, swapRB=True) * self._scale
            return np.asarray(self._session.run(None, {"images": batch})[0][0])

        with ThreadPoolExecutor(get_thread_count(-1)) as pool:
            embeddings = np.array(list(pool.map(embed_file, files)))
        return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))
