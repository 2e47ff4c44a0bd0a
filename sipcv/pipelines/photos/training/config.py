"""The training options of the photo pipeline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PhotoTrainingConfig:
    """The type of photo model to train.

    ``backbone`` applies only to the "deep" preset. ``crop_count`` is the number of random crops per photo, and applies
    only to training with a teacher.
    """

    preset: str = "dense"
    backbone: str | None = None
    crop_count: int = 0
