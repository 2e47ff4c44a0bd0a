"""The training options of the posts pipeline."""

import importlib.util
from dataclasses import dataclass

from sipcv._types import FilePath
from sipcv.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class PostTrainingConfig:
    """What to train. Each field is the option of the same name of `train`."""

    method: str
    epochs: int | None = None
    vectors: FilePath | None = None
    centre_crop: bool = False

    def __post_init__(self) -> None:
        if self.vectors and self.method != "inception-bilstm":
            raise OptionError(f"`vectors` requires `method` inception-bilstm, got {self.method}")
        if self.centre_crop and self.method != "resnet50":
            raise OptionError(f"`centre_crop` requires `method` resnet50, got {self.method}")


def get_default_method() -> str:
    return "fusion" if importlib.util.find_spec("torch") else "tfidf"
