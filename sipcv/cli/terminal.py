"""Messages, progress display and error handling. All of them write to standard error."""

import logging
import math
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import typer
from typer.core import TyperCommand, TyperOption

from sipcv import MissingExtra, OptionError

_PROGRESS_INTERVAL_SECONDS = 5
_MAX_CACHED_MESSAGES = 1000
_MAX_LISTED_FAILURES = 5
_PARAMETER_PATTERN = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`")
_option_names: set[str] = set()  # The parameter names of the running command.

Result = TypeVar("Result")
ProgressCallback = Callable[[int, int], None]


class _SingleValueCommand(TyperCommand):
    """A command that rejects a repeat of an option with one value. By default, the last would replace the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
                ctx.fail(f"{parameter.opts[0]} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


class _CommandGroup(typer.Typer):
    def command(self, *args: Any, **kwargs: Any) -> Any:
        return super().command(*args, cls=_SingleValueCommand, **kwargs)


def create_command_group(summary: str) -> typer.Typer:
    return _CommandGroup(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Importing Rich would use half of the time budget of --help.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_pipeline(function: Callable[..., Result], options: dict[str, Any], progress_label: str) -> Result:
    """Call ``function`` with a command's ``options`` as keyword arguments, and display its progress."""
    display_progress = _display_progress_bar if sys.stderr.isatty() else _display_progress_lines
    with display_progress(progress_label) as progress:
        return function(**register_options(options), progress=progress)


def register_options(options: dict[str, Any]) -> dict[str, Any]:
    """Record the names in ``options`` for `format_option_names`, and return ``options``."""
    _option_names.update(options)
    return options


def print_message(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def print_resumed_count(count: int, noun: str) -> None:
    if count:
        print_message(f"{format_count(count, noun)} already done.")


def print_run_summary(
    clauses: Sequence[str],
    *,
    non_image_count: int,
    resumed_count: int,
    failed_rows: Sequence[Mapping[str, object]],
    max_listed_failures: int | None = _MAX_LISTED_FAILURES,
) -> None:
    """Print ``clauses`` and the non-zero counts as one sentence, then the file and error of the first failed rows."""
    parts = list(clauses)
    if non_image_count:
        parts.append(f"skipped {format_count(non_image_count, 'file')} with no image")
    if resumed_count:
        parts.append(f"{format_count(resumed_count, 'file')} already done")
    print_message("; ".join(parts) + ".")
    for row in failed_rows[:max_listed_failures]:
        print_message(f"  {row['file']}: {row['error']}")


def exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print_message(f"Error: {message}")
    sys.exit(exit_code)


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, such as those in a file name, which a terminal would interpret."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_option_names(message: str) -> str:
    """Replace parameters in ``message``, such as `copy_to` and `bands=(4, 3, 2)`, with --copy-to and --bands 4,3,2."""
    return _PARAMETER_PATTERN.sub(_format_option, message)


def format_count(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print the library's log messages, and report an expected error as a single line.

    The exit code is 2 for an invalid option and 1 for any other error.
    """
    logger = logging.getLogger("sipcv")
    logger.handlers = [_DeduplicatingHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # The row of a corrupt file already contains the reason.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        yield
    except (ValueError, OSError, MissingExtra, MemoryError) as error:
        exit_with_error(_format_error(error), 2 if isinstance(error, OptionError) else 1)


class _DeduplicatingHandler(logging.Handler):
    """Logging handler that prints each distinct message once."""

    def __init__(self) -> None:
        super().__init__()
        self.printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message in self.printed_messages:
            return
        if len(self.printed_messages) > _MAX_CACHED_MESSAGES:  # Watch mode can run for days.
            self.printed_messages.clear()
        self.printed_messages.add(message)
        print_message(format_option_names(message))


def _format_option(match: re.Match[str]) -> str:
    if match["name"] not in _option_names:
        return match[0]
    name = "from" if match["name"] == "base" else match["name"]  # `from` is a Python keyword.
    value = (match["value"] or "").strip('"()').replace(", ", ",")
    return f"--{name.replace('_', '-')} {value}".strip()


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        reason = f"{error.filename}: {error.strerror}"
    else:
        reason = str(error) or "out of memory"
    return format_option_names(" ".join(reason.splitlines()))


@contextmanager
def _display_progress_bar(label: str) -> Iterator[ProgressCallback]:
    from rich import progress
    from rich.console import Console

    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)


@contextmanager
def _display_progress_lines(label: str) -> Iterator[ProgressCallback]:
    """Print a line of progress every few seconds, for when standard error is not a terminal."""
    next_print_time = math.inf

    def report_progress(completed: int, total: int) -> None:
        nonlocal next_print_time
        if completed >= total:  # Reset the timer: in watch mode, the next round may start hours later.
            next_print_time = math.inf
        elif next_print_time == math.inf:
            next_print_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        elif time.monotonic() >= next_print_time:
            print_message(f"{label}: {completed:,} of {total:,}")
            next_print_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    yield report_progress
