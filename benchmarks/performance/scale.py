"""Time and peak memory of complete commands, on typical and on very large inputs.

python -m benchmarks.performance.scale DATA [score] [train] [surf] [roads]
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.process import measure_command, measure_python

LARGE_SURF_SCRIPT = """
import sys, numpy, sipcv
from sipcv.bench.context import make_mosaic
photos = [sipcv.read_image(path)[..., 1] for path in sys.argv[1:]]
sipcv.features.surf(make_mosaic(photos, 6000, 8400))
"""
PHOTOS_PER_DIRECTORY = 2000
SCENE_SIZE = 20_000


def write_distinct_photos(source_directory, output_directory, photo_count):
    """Write random crops at 320×240, so that duplicate detection has a realistic workload."""
    rng = np.random.default_rng(0)
    sources = [path for path in sorted(source_directory.iterdir()) if min(Image.open(path).size) > 200]
    for source_index, source in enumerate(sources):
        image = Image.open(source).convert("RGB")
        for index in range(source_index, photo_count, len(sources)):
            crop_size = np.multiply(image.size, rng.uniform(0.4, 1))
            left, top = (image.size - crop_size) * rng.random(2)
            box = (left, top, left + crop_size[0], top + crop_size[1])
            subdirectory = output_directory / str(index // PHOTOS_PER_DIRECTORY)
            subdirectory.mkdir(parents=True, exist_ok=True)
            image.resize((320, 240), Image.Resampling.BILINEAR, box).save(subdirectory / f"{index}.jpg")


def benchmark_scoring(data_directory, temporary_directory):
    photo_directory = temporary_directory / "photos"
    scores_path = temporary_directory / "all.csv"
    write_distinct_photos(data_directory / "photos" / "images", photo_directory, 100_000)
    measure_command("one photo, including any compilation", "score", *(photo_directory / "0").glob("[01].jpg"))
    measure_command("one photo", "score", photo_directory / "0" / "0.jpg")
    measure_command("2,000 photos", "score", photo_directory / "0", "-o", temporary_directory / "subset.csv")
    for label in ("100,000 photos", "100,000 photos, resumed"):
        measure_command(label, "score", photo_directory, "-o", scores_path)
    with scores_path.open(encoding="utf-8-sig") as stream:
        files = [row["file"] for row in csv.DictReader(stream)]
    print(f"{len(files):,} rows for {len(set(files)):,} files")
    measure_command("report of 100,000 photos", "report", scores_path, "-o", temporary_directory / "all.html")


def benchmark_training(data_directory, temporary_directory):
    photo_directory = data_directory / "photos"
    with (photo_directory / "labels.csv").open(encoding="utf-8") as stream:
        rows = [
            [(photo_directory / record["file"]).resolve(), record["event"], record["flood"], record["person"]]
            for record in csv.DictReader(stream)
            if record["split"] == "train" and record["flood"]
        ]
    labels_path = temporary_directory / "labels.csv"
    options = ["--target", "flood", "--target", "person", "-o", temporary_directory / "model.npz"]
    for repeat_count in (1, 10):
        with labels_path.open("w") as stream:
            csv.writer(stream).writerows([["file", "event", "flood", "person"], *rows * repeat_count])
        measure_command(f"train on {repeat_count * len(rows):,} rows", "train", labels_path, *options)


def benchmark_surf(data_directory, temporary_directory):
    measure_python("oriented SURF on 50 MP", "-c", LARGE_SURF_SCRIPT, *(data_directory / "timing" / "web").iterdir())


def write_scene(tile_directory, path):
    """Write a tiled, compressed 20,000×20,000 GeoTIFF by repeating a strip of satellite images."""
    import rasterio

    tiles = [np.asarray(Image.open(tile_path)) for tile_path in sorted(tile_directory.iterdir())[:53]]
    tile_rows = [np.hstack(tiles[offset:] + tiles[:offset])[:, :SCENE_SIZE] for offset in (0, 9)]
    strip = np.moveaxis(np.vstack(tile_rows), 2, 0)
    transform = rasterio.Affine(0.5, 0, 250_000, 0, -0.5, 3_300_000)
    options = {"tiled": True, "compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"}
    with (
        rasterio.Env(GDAL_CACHEMAX=50 << 20),
        rasterio.open(
            path, "w", "GTiff", SCENE_SIZE, SCENE_SIZE, 3, "EPSG:32615", transform, "uint8", **options
        ) as file,
    ):
        for top in range(0, SCENE_SIZE, 256):
            file.write(strip[:, : SCENE_SIZE - top], window=((top, min(top + 256, SCENE_SIZE)), (0, SCENE_SIZE)))


def benchmark_passability(data_directory, temporary_directory):
    """Predict 10,000 segments of 300 pixels, and train on 4,000 of 2,000 pixels, in one large scene."""
    scene_path = temporary_directory / "scene.tif"
    segments_path = temporary_directory / "cases.csv"
    routes_path = temporary_directory / "long.csv"
    model_path = temporary_directory / "model.npz"
    write_scene(data_directory / "satellite" / "images", scene_path)

    rng = np.random.default_rng(0)
    starts = rng.uniform(2000, 18_000, (10_000, 2))
    angles = rng.uniform(0, 7, 10_000)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    segments = np.hstack([starts, starts + 300 * directions])
    np.savetxt(segments_path, segments, "%.1f", ",", header="x1,y1,x2,y2", comments="")
    routes = np.column_stack([starts, starts + 2000 * directions, angles > 3.5])[:4000]
    np.savetxt(routes_path, routes, "%.0f", ",", header="x1,y1,x2,y2,passable", comments="")

    commands = {
        "train route on 700 cases": ["train", data_directory / "satellite" / "train.csv", "-o", model_path],
        "10,000 segments": ["predict", segments_path, "--image", scene_path, "--model", model_path],
        "train route on 4,000 routes of 2,000 pixels": ["train", routes_path, "--image", scene_path, "-o", model_path],
    }
    for label, arguments in commands.items():
        measure_command(label, "passability", *arguments)


BENCHMARKS = {
    "score": benchmark_scoring,
    "train": benchmark_training,
    "surf": benchmark_surf,
    "roads": benchmark_passability,
}


def main(data_directory, names):
    for name, benchmark in BENCHMARKS.items():
        if name in names or not names:
            with tempfile.TemporaryDirectory() as temporary_directory:
                benchmark(data_directory, Path(temporary_directory))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
