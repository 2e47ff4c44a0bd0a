"""The names under which systems and sync clients store temporary files, deleted files, old versions and thumbnails."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

VERSION_IMAGE_SUFFIX = ".sipcv-version"  # Of the sibling that an open review page polls.


class SystemNames(NamedTuple):
    """Case-insensitive patterns for complete names. ``source`` is the program that writes them."""

    source: str
    files: str = ""
    directories: str = ""


# No pattern may match a name that a camera or a person gives to a photo. A conflict copy is such a photo.
SYSTEM_NAMES = (
    SystemNames(
        "Android (MediaProvider's FileUtils.PATTERN_EXPIRES_FILE)",
        files=r"\.(pending|trashed)-\d+-.+",
        directories=r"\.trashed-\d+-.+|\.trash-storage",
    ),
    SystemNames("rsync (TMPNAME_SUFFIX)", files=r"\..+\.[a-z0-9]{6}", directories=r"\.~tmp~|\.rsync-partial"),
    SystemNames("Syncthing (lib/fs/tempname.go)", files=r"(\.syncthing\.|~syncthing~).+", directories=r"\.stversions"),
    SystemNames(
        "Resilio Sync (manual, 'What is .sync directory') and BitTorrent Sync",
        files=r".+\.(!sync|Sync(Part|Temp|Old))",
        directories=r"\.sync(Archive|Trash)?",
    ),
    SystemNames("Nextcloud and ownCloud (createDownloadTmpFileName)", files=r"\..+\.~[0-9a-f]{1,8}"),
    SystemNames("sipcv", files=r".+\.sipcv-(digest|version)"),
    SystemNames("Dropbox", directories=r"\.dropbox\.cache"),
    SystemNames("OneDrive", files=r"~tmp[0-9a-f]{1,4}_.+", directories="OneDriveTemp"),
    SystemNames("Google Drive", directories=r"\.tmp\.drive(download|upload)"),
    SystemNames(
        "Browsers, transfer programs and editors (partly from Nextcloud's sync-exclude.lst)",
        files=r".+\.(part|partial|filepart|crdownload|opdownload|download|tmp)|.+\.\w+~",
        directories=r".+\.(jpe?g|png|webp|gif|tiff?|avif|hei[cf]|mp4|mov|zip)\.download",  # Safari.
    ),
    SystemNames(
        "NAS devices", directories=r"@eaDir|\.?@__thumb|\.wdmc|[@#]recycle|\.recycle|#snapshot|@Recently-Snapshot"
    ),
    SystemNames("macOS", directories=r"\.AppleDouble|__MACOSX|\.Spotlight-V100"),
    SystemNames("Windows", directories=r"System Volume Information|\$RECYCLE\.BIN|RECYCLER"),
    SystemNames("Desktops and phones", directories=r"\.thumb(nail)?s?|\.d?Trash(es|-\d+)?"),
)
_FILE_PATTERN = re.compile("|".join(names.files for names in SYSTEM_NAMES if names.files), re.IGNORECASE)
_DIRECTORY_PATTERN = re.compile("|".join(names.directories for names in SYSTEM_NAMES if names.directories), re.I)


def is_system_file(name: str) -> bool:
    return _FILE_PATTERN.fullmatch(name) is not None


def is_system_directory(name: str) -> bool:
    return _DIRECTORY_PATTERN.fullmatch(name) is not None


def is_system_path(relative_path: str | PurePath) -> bool:
    """Return whether a file is a system file or in a system directory. The path starts below the searched directory."""
    path = PurePath(relative_path)
    return is_system_file(path.name) or any(map(is_system_directory, path.parts[:-1]))


def exclude_system_paths(paths: Iterable[Path], root: Path) -> list[Path]:
    """Return the other ``paths``, which are files under ``root``, and log the number of excluded ones."""
    is_excluded = {path: is_system_path(path.relative_to(root)) for path in paths}
    log_skipped_files([str(path) for path in is_excluded if is_excluded[path]])
    return [path for path in is_excluded if not is_excluded[path]]


def log_skipped_files(paths: Sequence[str]) -> None:
    paths = [path for path in paths if not path.endswith((".sipcv-digest", VERSION_IMAGE_SUFFIX))]  # Of outputs.
    if paths:
        logging.getLogger("sipcv").info(
            f"Skipped {len(paths):,} temporary, deleted or thumbnail file{'s' if len(paths) > 1 else ''}, such as "
            f"{paths[0]}. Name such a file or its directory as an input to read it."
        )
