"""Speed of the deep model, compared with float32 SigLIP in transformers.

python -m benchmarks.performance.deep DATA
"""

import sys
from functools import partial
from pathlib import Path

import torch
from PIL import Image

import sipcv
from sipcv.bench.timing import SIPCV, Tools, time_tools
from sipcv.networks.weights import import_transformers, resolve_weights_directory
from sipcv.pipelines.photos.encoders.deep import SIGLIP
from sipcv.pipelines.photos.training.dataset import read_labels

PHOTO_COUNT = 48
BATCH_SIZE = 8


def main(data_directory):
    photos = read_labels(data_directory / "photos" / "labels.csv", ["flood"], "test", "test")
    files = photos.files[:PHOTO_COUNT].tolist()
    transformers = import_transformers()
    weights_directory = resolve_weights_directory(SIGLIP)
    network = transformers.SiglipVisionModel.from_pretrained(weights_directory)
    processor = transformers.AutoImageProcessor.from_pretrained(weights_directory)

    @torch.inference_mode()
    def embed_with_transformers():
        for start in range(0, len(files), BATCH_SIZE):
            images = [Image.open(file).convert("RGB") for file in files[start : start + BATCH_SIZE]]
            network(**processor(images, return_tensors="pt"))

    tools: Tools = {SIPCV: partial(sipcv.score, files, "deep"), "transformers": embed_with_transformers}
    for measure in time_tools("deep model", tools, len(files), min_rounds=1):
        print(f"{measure.tool}: {measure.value:.0f} ms per photo")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
