"""The sidecar files that GDAL reads with a raster, and that can change its georeference, mask or units."""

import bisect
import itertools
import os
import re

# The end of a sidecar's name, which starts with the raster's name, with or without its extension.
_SIDECAR_PATTERN = re.compile(
    r"""\.(
        [a-z0-9]{2,4}w | wld   # World files: .tfw, .jgw, .pgw, .j2w, .tifw, .jpegw.
        | prj | tab            # Esri and MapInfo georeferences.
        | xml | aux | hdr      # Metadata, including .aux.xml.
        | msk | ovr | rrd      # Masks and overviews.
        | ige                  # The pixels of a large .img file.
    )$""",
    re.VERBOSE | re.IGNORECASE,
)


def has_world_file(raster_path: str) -> bool:
    """Return whether a world file, such as .pgw, .pngw or .wld for a .png, gives the raster a ground scale."""
    stem, suffix = os.path.splitext(raster_path)
    world_suffixes = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]
    spellings = [*map(str.lower, world_suffixes), *map(str.upper, world_suffixes)]
    return any(os.path.isfile(stem + spelling) for spelling in spellings)


class SidecarIndex:
    """Finds the sidecars of rasters. Each directory is listed once, so the time is linear in the number of files."""

    def __init__(self) -> None:
        self._names_by_directory: dict[str, list[str]] = {}

    def find_paths(self, raster_path: str) -> list[str]:
        """Return the sorted paths of the sidecars of ``raster_path``. Like GDAL, ignore the case of names.

        Raises OSError if the directory cannot be listed.
        """
        directory, raster_name = os.path.split(os.path.abspath(raster_path))
        if directory not in self._names_by_directory:
            sidecar_names = filter(_SIDECAR_PATTERN.search, sorted(os.listdir(directory)))
            self._names_by_directory[directory] = sorted(sidecar_names, key=str.casefold)
        names = self._names_by_directory[directory]
        prefix = os.path.splitext(raster_name)[0].casefold() + "."
        start = bisect.bisect_left(names, prefix, key=str.casefold)
        candidates = (names[index] for index in range(start, len(names)))
        matches = itertools.takewhile(lambda name: name.casefold().startswith(prefix), candidates)
        return [os.path.join(directory, name) for name in matches]
