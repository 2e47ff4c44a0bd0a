"""The permitted values of options, shared by the pipeline functions and the commands. It has no slow imports."""

import functools
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from sipcv.errors import OptionError, check_integer

Device = Literal["cpu", "cuda"]
PresetName = Literal["dense", "paper", "surf", "sift", "deep"]
RoadMethod = Literal["route", "concat", "sep", "join"]
PostMethod = Literal["fusion", "tfidf", "counts", "inception-bilstm", "resnet50"]
PostInputs = Literal["both", "text", "photo"]
ClipMethod = Literal["pretrained", "mhgsa", "mhsa"]
ClipInputs = Literal["both", "visual", "audio"]

RepeatedOption = str | Sequence[str] | None
"""The value of an option that may be repeated."""
ProgressCallback = Callable[[int, int], None]
"""Called with the completed count and the total count. The count restarts at each stage of a pipeline."""

_INTEGER_RANGES = {
    "crops": (0, 10),
    "epochs": (1, 1000),
    "folds": (2, 100),
    "patch": (8, 256),
    "rerank": (1, 10**9),
    "sample": (20, 20_000),
    "seed": (0, 2**31 - 1),
    "top": (1, 10**9),
}
_REAL_RANGES = {
    "full_scale": (1e-9, 1e30),
    "max_megabytes": (0.001, 1000),
    "min_score": (0, 1),
    "resolution": (0.001, 1e6),
    "timeout": (0.1, 3600),
}
_MAX_INDEX = 10**9

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def to_list(values: RepeatedOption) -> list[str]:
    return [values] if isinstance(values, str) else list(values or ())


def validate_options(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate ``function`` to apply `validate_option` to each keyword argument that is not None."""

    @functools.wraps(function)
    def call_with_validation(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name, value in kwargs.items():
            if value is not None:
                validate_option(name, value, function.__annotations__.get(name))
        return function(*args, **kwargs)

    return call_with_validation


def validate_option(name: str, value: Any, annotation: object = None) -> None:
    """Raise `OptionError` if ``value`` is outside the range for ``name``, or not a literal of ``annotation``."""
    literal_types = [member for member in (annotation, *get_args(annotation)) if get_origin(member) is Literal]
    if literal_types:
        choices = get_args(literal_types[0])
        if value not in choices:
            raise OptionError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}")
    if name in _INTEGER_RANGES:
        check_integer(name, value, *_INTEGER_RANGES[name])
    elif name in _REAL_RANGES:
        _check_real(name, value, *_REAL_RANGES[name])
    elif name == "window":
        _check_window(value)
    elif name == "bands":
        _check_bands(value)


def _check_real(name: str, value: object, minimum: float, maximum: float) -> None:
    if not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        raise OptionError(f"`{name}` must be a number from {minimum:g} to {maximum:g}, not {value!r}")


def _check_window(window: Sequence[object]) -> None:
    if isinstance(window, str) or len(window) != 4:
        raise OptionError(f"`window` takes 4 integers, not {window!r}")
    for coordinate in window:
        check_integer("window", coordinate, 0, _MAX_INDEX)


def _check_bands(bands: Sequence[object]) -> None:
    if isinstance(bands, str):
        raise OptionError(f"`bands` takes a list of numbers or names, not {bands!r}")
    for band in bands:
        if not isinstance(band, str):
            check_integer("bands", band, 1, _MAX_INDEX)
