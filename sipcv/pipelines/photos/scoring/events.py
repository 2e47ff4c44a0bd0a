"""File system events for watch mode, which continue after a watched directory is replaced or remounted."""

import logging
import os
import time
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

_POLL_INTERVAL_MILLISECONDS = 250


class Changes(NamedTuple):
    """The real paths that changed in one poll interval. With ``needs_rescan``, events may have been lost."""

    paths: set[str]
    needs_rescan: bool = False


def iter_changes(paths: list[Path]) -> Generator[Changes, None, None]:
    """Yield the changes at every poll. The first follows the start of watching, so no event is lost."""
    real_paths = sorted({os.path.realpath(path) for path in paths})
    while True:
        file_ids = list(map(_get_file_id, real_paths))
        existing_paths = [path for path, file_id in zip(real_paths, file_ids, strict=True) if file_id]
        needs_rescan = True
        with closing(_iter_changed_paths(existing_paths)) as events:
            for changed_paths in events:
                # The system watches inodes, not paths. A recreated directory may reuse its inode number.
                if any(map(os.path.isdir, changed_paths.intersection(real_paths))):
                    break
                if list(map(_get_file_id, real_paths)) != file_ids:
                    break
                yield Changes(changed_paths, needs_rescan)
                needs_rescan = False
        if needs_rescan:  # Roots that change at every poll must not stop the updates.
            yield Changes(set(), needs_rescan=True)


def _get_file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _iter_changed_paths(real_paths: list[str]) -> Generator[set[str], None, None]:
    import watchfiles

    if real_paths:
        with suppress(OSError, RuntimeError):  # The system's limit on watches may be too low.
            for changes in watchfiles.watch(
                *real_paths,
                watch_filter=None,
                debounce=_POLL_INTERVAL_MILLISECONDS,
                rust_timeout=_POLL_INTERVAL_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                modified = watchfiles.Change.modified
                yield {path for change, path in changes if change != modified or not os.path.isdir(path)}
        message = "File system events are unavailable, so the directories are rescanned periodically."
        logging.getLogger("sipcv").warning(message)
    while True:
        time.sleep(_POLL_INTERVAL_MILLISECONDS / 1000)
        yield set()
