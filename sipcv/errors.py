"""Exception types and argument checks. Other invalid input raises a built-in ValueError or OSError.

Messages enclose parameter names in backticks. The CLI replaces them with the corresponding option names.
"""

import importlib
from numbers import Integral
from types import ModuleType


class OptionError(ValueError):
    """An argument has an invalid value or conflicts with another argument."""


class Unreadable(ValueError):
    """An input file cannot be read or scored. The message states the reason and omits the file name.

    Attributes
    ----------
    status : str
        The value of the ``status`` column for the file: "error".
    """

    status = "error"


class NotAPicture(Unreadable):
    """An input file is not in a supported image format.

    Attributes
    ----------
    status : str
        "error", as for `Unreadable`.
    """


class Unusable(Unreadable):
    """An image decodes, but is blank or too small to score.

    Parameters
    ----------
    reason : str
        The error message.
    status : {"blank", "tiny"}, default="blank"
        The value of the ``status`` column for the image.

    Attributes
    ----------
    status : {"blank", "tiny"}
        The ``status`` argument.
    """

    def __init__(self, reason: str, status: str = "blank") -> None:
        super().__init__(reason)
        self.status = status


class MissingExtra(ImportError):
    """An optional dependency is not installed. The message contains the install command."""


def check_integer(name: str, value: object, minimum: int, maximum: int) -> None:
    """Raise `OptionError` unless ``value``, the argument called ``name``, is an integer in the closed range."""
    if not (isinstance(value, (int, Integral)) and minimum <= int(value) <= maximum):
        raise OptionError(f"`{name}` must be an integer from {minimum:,} to {maximum:,}, got {value!r}")


def format_install_hint(extra: str) -> str:
    """Return the end of a message that tells the user how to install ``extra``."""
    return f"""needs the {extra} extra: run pip install ".[{extra}]" in sipcv's source directory"""


def import_optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import ``module``, or raise `MissingExtra` stating that ``purpose`` requires ``extra``."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{purpose} {format_install_hint(extra)}") from error
