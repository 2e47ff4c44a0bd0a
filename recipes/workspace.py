"""The directory in which a training run stores its finished stages, so that an interrupted run resumes."""

import logging
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sipcv.io.files.atomic import open_atomic
from sipcv.io.storage.checkpoints import Checkpoint

_logger = logging.getLogger("sipcv")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Workspace:
    """A stage is identified by its name alone, so the directory must be deleted after a change of data or recipe."""

    directory: Path

    def activate(self) -> None:
        """Create the directory, and cache the outputs of the pretrained networks in it, photo by photo."""
        self.directory.mkdir(parents=True, exist_ok=True)
        os.environ["SIPCV_CACHE"] = str(self.directory / "cache")

    def run_stage(self, name: str, compute: Callable[[], Result]) -> Result:
        """Return the stored result of the stage, or compute and store it."""
        path = self.directory / f"{name}.pickle"
        if not path.exists():
            _logger.info("Starting stage %r.", name)
            result = compute()
            with open_atomic(path) as stream:
                pickle.dump(result, stream)
        return _load_result(path)

    def get_checkpoint(self, name: str) -> Checkpoint:
        """Return the checkpoint in which the stage ``name`` stores each epoch."""
        return Checkpoint(self.directory / name, name, [])


@cache
def _load_result(path: Path) -> Any:
    """Cached, so that stages share one copy of the images."""
    with path.open("rb") as stream:
        return pickle.load(stream)
