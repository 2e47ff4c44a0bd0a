"""Options that every pipeline shares: how a job runs, and how overhead images are interpreted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from sipcv._compute.threads import get_thread_count
from sipcv.errors import OptionError
from sipcv.pipelines.options import ProgressCallback


@dataclass(frozen=True)
class ExecutionConfig:
    """How a job runs. The same inputs and `seed` give the same model for any value of `jobs`."""

    seed: int = 0
    jobs: int | None = None
    device: str = "cpu"
    progress: ProgressCallback | None = None
    scheduler: str | None = None
    use_cache: bool = False  # Cache the outputs of frozen networks on disk.

    def __post_init__(self) -> None:
        get_thread_count(self.jobs)  # Validates `jobs`.

    def enable_caching(self) -> Self:
        return replace(self, use_cache=True)

    def disable_progress(self) -> Self:
        return replace(self, progress=None)

    def split_threads(self, item_count: int) -> tuple[Self, Self]:
        """Return the configs across items and within one item. With few items, the threads go to the second."""
        serial_config = replace(self, jobs=1)
        if item_count >= 2 * get_thread_count(self.jobs):
            return self, serial_config
        return serial_config, self

    def require_cpu(self, task_name: str) -> None:
        if self.device != "cpu":
            raise OptionError(f"{task_name} does not run on the GPU; omit `device`")


@dataclass(frozen=True)
class RasterConfig:
    """The user's description of overhead images. It overrides the metadata of the files and of the model."""

    bands: Sequence[int | str] | None = None
    full_scale: float | None = None
    resolution: float | None = None
