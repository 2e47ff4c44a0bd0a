"""Reading of text files, and escaping of untrusted text for output."""

import json
import os
import re
from pathlib import Path
from typing import Any

from sipcv.io.files.file_types import HEADER_BYTES, describe_binary_format

MAX_TEXT_BYTES = 500_000_000

# Control characters, which XML and terminals do not accept, and the surrogates of a file name that is not UTF-8.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@＝＋－＠]")  # noqa: RUF001
_SIGNED_NUMBER_PATTERN = re.compile(r"[+-]\d+([.,]\d+)?")
_JSON_START_PATTERN = re.compile(r"[^\s\x1e]")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a UTF-8 file of at most ``limit`` bytes. Raise ValueError for any other file."""
    with path.open("rb") as stream:
        binary_format = describe_binary_format(stream.peek(HEADER_BYTES)[:HEADER_BYTES])
        if binary_format:
            raise ValueError(f"{path} is {binary_format}, but a text file is required; save a table as 'CSV UTF-8'")
        # A pipe reports no size, so the read is limited as well.
        data = b"" if os.fstat(stream.fileno()).st_size > limit else stream.read(limit + 1)
        if len(data) > limit or stream.read(1):
            raise ValueError(f"{path} is larger than the limit of {limit / 1e6:g} MB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path} is not UTF-8 text (line {line_number}); save it as UTF-8, in Excel as 'CSV UTF-8'"
        ) from error


def escape_unprintable(text: str, keep: str = "") -> str:
    """Replace unprintable characters, except those in ``keep``, with escapes such as ``\\u001b``.

    Path resolution reverses the escapes in a file name.
    """
    return _UNPRINTABLE_PATTERN.sub(lambda match: match[0] if match[0] in keep else f"\\u{ord(match[0]):04x}", text)


def truncate_text(text: str, max_length: int) -> str:
    """Return at most ``max_length`` characters, of which the last is an ellipsis if ``text`` is longer."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def escape_formula(text: str, is_path: bool) -> str:
    """Prevent a spreadsheet from evaluating ``text``. A path gets the prefix ``./``, so that it remains valid."""
    if is_path:
        text = escape_unprintable(text)
        return "./" + text if _FORMULA_PATTERN.match(text) or text.startswith(" ") else text
    text = escape_unprintable(text, keep="\t\r\n")
    return "'" + text if _FORMULA_PATTERN.match(text) and not _SIGNED_NUMBER_PATTERN.fullmatch(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` inserts."""
    return cell[1:] if cell[:1] == "'" and _FORMULA_PATTERN.match(cell, 1) else cell


def parse_json_values(text: str) -> list[Any]:
    """Parse a sequence of concatenated JSON values. NaN and the infinities become None."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    values = []
    offset = 0
    while match := _JSON_START_PATTERN.search(text, offset):
        value, offset = decoder.raw_decode(text, match.start())
        values.append(value)
    return values
