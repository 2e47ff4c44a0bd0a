"""Invariance of the default model to a photo's format, size and aspect ratio; and duplicate detection on the copies.

python -m benchmarks.accuracy.robustness DATA [-o results.json]
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

import sipcv
from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import Measure
from sipcv.bow import average_precision
from sipcv.pipelines.photos.training.dataset import read_labels

# For each EXIF orientation, the transposition that a reader has to undo.
INVERSE_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_with_orientation(image, path):
    """Save with an EXIF orientation that cycles with the number in the file name."""
    orientation = 2 + int(path.stem) % 7
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.transpose(INVERSE_TRANSPOSITIONS[orientation]).save(path, exif=exif, quality=90)


def save_16_bit(image, path):
    cv2.imwrite(str(path), np.asarray(image, np.uint16)[..., ::-1] * 257)


def scale_image(image, factor):
    return image.resize((round(image.width * factor), round(image.height * factor)))


def crop_margins(image, fraction):
    return image.crop(np.multiply(image.size * 2, (fraction, fraction, 1 - fraction, 1 - fraction)).tolist())


# For each type of copy, its suffix and the function that writes it.
COPY_TYPES = {
    "PNG": ("png", lambda image, path: image.save(path, compress_level=1)),
    "16-bit TIFF": ("tif", save_16_bit),
    "JPEG 90": ("jpg", lambda image, path: image.save(path, quality=90)),
    "WebP 80": ("webp", lambda image, path: image.save(path, quality=80)),
    "CMYK JPEG 90": ("jpg", lambda image, path: image.convert("CMYK").save(path, quality=90)),
    "EXIF orientations": ("jpg", save_with_orientation),
    "doubled": ("jpg", lambda image, path: scale_image(image, 2).save(path, quality=90)),
    "halved, JPEG 60": ("jpg", lambda image, path: scale_image(image, 0.5).save(path, quality=60)),
    "JPEG 30": ("jpg", lambda image, path: image.save(path, quality=30)),
    "5% off each side": ("jpg", lambda image, path: crop_margins(image, 0.05).save(path)),
    "all 320×320, JPEG 70": ("jpg", lambda image, path: image.resize((320, 320)).save(path, quality=70)),
}


def evaluate_copies(photos, copy_type, suffix, write_copy):
    """Yield the 95th percentile of the change in each score, the copies' AP, and the recall of duplicate detection."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.{suffix}") for index in range(len(photos))]
        for file, path in zip(photos.files, paths, strict=True):
            write_copy(Image.open(file).convert("RGB"), path)
        rows = sipcv.score([*photos.files, *paths])

    scored_indices = [index for index in range(len(photos)) if rows[len(photos) + index]["status"] == "ok"]
    pairs = [(rows[index], rows[len(photos) + index]) for index in scored_indices]
    for concept in ("flood", "person"):
        differences = [abs(original[concept] - copy[concept]) for original, copy in pairs]
        yield Measure(f"{concept} change, 95th percentile", copy_type, float(np.quantile(differences, 0.95)), "score")
    precision = average_precision(photos.labels["flood"][scored_indices], [copy["flood"] for _, copy in pairs])
    yield Measure("flood", copy_type, float(precision), "AP")
    grouped_fraction = np.mean([original["group"] == copy["group"] for original, copy in pairs])
    yield Measure("grouped", copy_type, 100 * float(grouped_fraction), "%")


def evaluate_robustness(data_directory):
    photos = read_labels(data_directory / "photos" / "labels.csv", ["flood"], "test", "test")
    rows = sipcv.score(photos.files)
    precision = average_precision(photos.labels["flood"], [row["flood"] for row in rows])
    yield Measure("flood", "original", float(precision), "AP")

    labelled_groups: dict[int, set[int]] = {}
    for row, labelled_group in zip(rows, photos.groups, strict=True):
        labelled_groups.setdefault(row["group"], set()).add(labelled_group)
    false_merge_count = sum(len(groups) - 1 for groups in labelled_groups.values())
    yield Measure(f"distinct photos grouped, of {len(photos)}", "original", false_merge_count, "photos")

    for copy_type, (suffix, write_copy) in COPY_TYPES.items():
        yield from evaluate_copies(photos, copy_type, suffix, write_copy)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    report_results({"robustness": list(evaluate_robustness(options.data))}, "accuracy.robustness DATA", options.output)


if __name__ == "__main__":
    main()
