"""The training options of the passability classifier."""

from dataclasses import dataclass, field

from sipcv.pipelines._shared.config import RasterConfig


@dataclass(frozen=True)
class PassabilityTrainingConfig:
    """The method to train, and how its images are read.

    ``patch_size`` is in pixels and applies only to the "route" method. If None, it is derived from the resolution.
    """

    method: str = "route"
    patch_size: int | None = None
    raster: RasterConfig = field(default_factory=RasterConfig)
