"""Sample images, paths and command runners that several test modules share."""

import contextlib
import csv
import io
import logging
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy import ndimage
from sklearn.datasets import load_sample_image

from sipcv.cli import app
from sipcv.cli.terminal import handle_errors

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("SIPCV_DATA", ROOT.parent / "shared" / "data"))
requires_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the development data is missing; set SIPCV_DATA to its directory"
)

PREVIOUS_OUTPUT = "file,status,flood,group,error\nearlier.jpg,ok,0.5,1,\n"
CHINA = load_sample_image("china.jpg")
FLOWER = load_sample_image("flower.jpg")
GREY = np.asarray(Image.fromarray(CHINA).convert("L"))

_SUBPROCESS_TIMEOUT_SECONDS = 600


def make_texture(seed, height=120, width=160):
    """Return a greyscale image with blobs at several scales."""
    rng = np.random.default_rng(seed)
    noise = sum(ndimage.gaussian_filter(rng.normal(size=(height, width)), sigma) * sigma for sigma in (1.5, 4, 10))
    return np.clip(128 + 90 * noise, 0, 255).astype(np.uint8)


def make_scene(seed, flooded=False, height=120, width=160):
    """Return a synthetic RGB photo. If it is `flooded`, its lower half contains horizontal ripples."""
    tint = np.random.default_rng(seed).uniform(0.6, 1, 3)
    rgb = np.dstack([make_texture(seed, height, width)] * 3) * tint
    if flooded:
        noise = np.random.default_rng(seed).normal(size=(height - height // 2, width))
        ripples = ndimage.gaussian_filter(noise, (0.7, 8))
        rgb[height // 2 :] = np.clip((130, 115, 90) + 150 * ripples[..., None], 0, 255)
    return rgb.astype(np.uint8)


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def save_dated_image(path, pixels, capture_time):
    """Save a JPEG whose EXIF has `capture_time`, such as 2013:06:02 10:00:00."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_time
    return save_image(path, pixels, exif=exif, quality=90)


def build_command(*arguments):
    return [sys.executable, "-m", "sipcv", *map(str, arguments)]


def run_cli(*arguments, exit_code=0, **options):
    """Run sipcv in a subprocess, and assert that it exits with `exit_code` and prints no traceback."""
    result = subprocess.run(
        build_command(*arguments), capture_output=True, encoding="utf-8", timeout=_SUBPROCESS_TIMEOUT_SECONDS, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == exit_code, result.stderr
    return result


def invoke_cli(*arguments, exit_code=0):
    """Like `run_cli`, but in the current process, which avoids importing scikit-learn and Torch again."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        mock.patch.multiple(logging.getLogger("sipcv"), handlers=[], propagate=True),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as exc_info,
        handle_errors(),
    ):
        app(list(map(str, arguments)), prog_name="sipcv")
    assert exc_info.value.code == exit_code, stderr.getvalue()
    return subprocess.CompletedProcess(arguments, exit_code, stdout.getvalue(), stderr.getvalue())


def run_python(code, **options):
    """Run `code` in a new interpreter, assert that it succeeds, and return its standard output."""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=_SUBPROCESS_TIMEOUT_SECONDS, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_csv_rows(source):
    """Parse a CSV file, or the standard output of a completed process, into dicts."""
    text = source.read_text(encoding="utf-8-sig") if isinstance(source, Path) else source.stdout
    return list(csv.DictReader(io.StringIO(text)))


def require_weights(*names):
    """Download pretrained weights if they are not cached. Skip the test without Torch or a connection."""
    pytest.importorskip("torch")
    from sipcv.networks.weights import resolve_weights_directory

    try:
        for name in names:
            resolve_weights_directory(name)
    except ValueError as error:
        pytest.skip(str(error))
