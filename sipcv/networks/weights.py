"""The lookup of pretrained weights, and the disk cache for the outputs of frozen networks."""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from sipcv.errors import import_optional

_WEIGHTS_FILE = "model.safetensors"
# Only configuration and safetensors files, neither of which can run code.
_DOWNLOAD_PATTERNS = ["config.json", "*token*.json", "preprocessor_config.json", "*.model", "vocab.*", _WEIGHTS_FILE]
_loader_lock = threading.RLock()

Value = TypeVar("Value")
Result = TypeVar("Result")


def resolve_weights_directory(name: str) -> Path:
    """Return the directory of the weights ``name``.

    The search order is the path ``name``, ``name`` under ``SIPCV_WEIGHTS``, the Hugging Face hub's local cache, and a
    download from the hub.
    """
    candidates = [Path(name)]
    weights_root = os.environ.get("SIPCV_WEIGHTS")
    if weights_root:
        candidates.append(Path(weights_root, name))
    for directory in candidates:
        if (directory / _WEIGHTS_FILE).is_file():
            return directory
    hub = import_optional("huggingface_hub", "deep", "Pretrained weights")
    with suppress(FileNotFoundError, ValueError):  # Not cached, or an invalid name, which the download reports.
        return _fetch_snapshot(hub, name, local_files_only=True)
    try:
        return _fetch_snapshot(hub, name, local_files_only=False)
    except Exception as error:  # The hub client raises many unrelated exception types.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise ValueError(
            f"the weights {name} were not found locally and could not be downloaded ({cause:.300}); on a computer "
            f"with internet access run: hf download {name} --local-dir weights/{name}, copy that directory here, "
            "and set SIPCV_WEIGHTS=weights"
        ) from error


def _fetch_snapshot(hub: ModuleType, name: str, local_files_only: bool) -> Path:
    # Parallel downloads raise OverflowError if HF_HUB_ETAG_TIMEOUT is very large. Only one of the files is large.
    snapshot = hub.snapshot_download(
        name, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=local_files_only, max_workers=1
    )
    for file_name in (_WEIGHTS_FILE, "config.json"):
        if not Path(snapshot, file_name).is_file():
            raise FileNotFoundError(f"the repository has no {file_name}")
    return Path(snapshot)


def get_weights_key(name: str) -> str:
    """Return a cache key that changes when the weights file does."""
    file_stat = (resolve_weights_directory(name) / _WEIGHTS_FILE).stat()
    return f"{name} {file_stat.st_size} {file_stat.st_mtime_ns}"


def import_transformers() -> ModuleType:
    transformers = import_optional("transformers", "deep", "This network")
    transformers.logging.set_verbosity_error()  # Otherwise loading one tower logs every weight of the other.
    transformers.logging.disable_progress_bar()
    return transformers


def cache_loader(load: Callable[..., Result]) -> Callable[..., Result]:
    """Cache the results of ``load`` under a lock, so that concurrent threads load each result only once."""
    load_cached = cache(load)

    @wraps(load)
    def load_with_lock(*arguments: Hashable) -> Result:
        with _loader_lock:
            return load_cached(*arguments)

    return load_with_lock


def compute_cached(key: str, compute: Callable[[Value], Result], value: Value) -> Result:
    """Return ``compute(value)``, cached by ``key`` and ``value`` in the directory ``SIPCV_CACHE``."""
    return _create_cached_function(os.environ.get("SIPCV_CACHE"))(key, value, compute)


def _call_function(key: str, value: Value, compute: Callable[[Value], Result]) -> Result:
    # joblib hashes `key` in place of `compute`. Editing this function invalidates existing caches.
    return compute(value)


@cache_loader
def _create_cached_function(directory: str | None) -> Callable[..., Any]:
    import joblib

    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sipcv")
    location = None if directory == "off" else directory or default_directory
    try:
        return joblib.Memory(location, verbose=0).cache(_call_function, ignore=["compute"])
    except OSError:  # The directory is not writable.
        return _call_function
