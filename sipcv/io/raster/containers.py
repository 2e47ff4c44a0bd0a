"""Uniform access to the files of a product in a directory, a zip archive or a tar archive.

The path of an archive's member includes the archive, as in ``scene.tar/B3.TIF``.
"""

import itertools
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from sipcv._types import FilePath
from sipcv.io.files import archives
from sipcv.io.files.file_types import read_header
from sipcv.io.files.system_files import exclude_system_paths

MAX_FILES = 20_000
_MAX_METADATA_BYTES = 50_000_000
_MAX_TAR_PADDING_BYTES = 1 << 22
_ZIP_SIGNATURE = b"PK\3\4"
_TAR_PATTERN = re.compile(rb".{257}ustar", re.DOTALL)
_COMPRESSED_TAR_PATTERN = re.compile(rb"\x1f\x8b|BZh|\xfd7zXZ")
_SIDECAR_SUFFIXES = (".hdr", ".aux.xml", ".tfw", ".j2w", ".msk")  # GDAL finds these by the name of their raster.


class Container:
    """The file system. Subclasses provide the same methods for an archive."""

    def list_files(self, directory: Path) -> list[Path]:
        """Return the files under ``directory``, recursively."""
        paths = list(itertools.islice(directory.rglob("*"), MAX_FILES + 1))
        _check_file_count(directory, len(paths))
        return sorted(exclude_system_paths(filter(Path.is_file, paths), directory), key=Path.as_posix)

    def list_siblings(self, path: Path) -> list[Path]:
        return sorted(path.parent.iterdir())

    def has_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def read_metadata(self, path: Path) -> bytes:
        return read_metadata_file(path)

    def get_gdal_path(self, path: Path) -> str:
        return str(path)


class _Archive(Container):
    def __init__(self, path: Path, gdal_paths: dict[Path, str]) -> None:
        _check_file_count(path, len(gdal_paths))
        self._gdal_paths = {member: gdal_paths[member] for member in exclude_system_paths(gdal_paths, path)}

    def list_files(self, directory: Path) -> list[Path]:
        return sorted(self._gdal_paths, key=Path.as_posix)

    def list_siblings(self, path: Path) -> list[Path]:
        return sorted(member for member in self._gdal_paths if member.parent == path.parent)

    def has_file(self, path: Path) -> bool:
        return path in self._gdal_paths

    def get_gdal_path(self, path: Path) -> str:
        return self._gdal_paths[path]


class _ZipArchive(_Archive):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._infos = {path / name: info for name, info in archives.list_members(str(path)).items()}
        archives.close_archives()
        super().__init__(path, {member: f"/vsizip/{{{path}}}/{info.filename}" for member, info in self._infos.items()})

    def read_metadata(self, path: Path) -> bytes:
        try:
            return archives.read_zip_member(self._path, self._infos[path], _MAX_METADATA_BYTES)
        except OSError as error:
            raise ValueError(f"{self._path}: {error}") from error


class _TarArchive(_Archive):
    """Members are read in situ if possible. Otherwise they are extracted, and deleted with this object."""

    def __init__(self, path: Path) -> None:
        self._extents: dict[Path, tuple[Path, int, int]] = {}  # The file, offset and size of each member's data.
        gdal_paths = {}
        with tarfile.open(path) as archive:
            members = _iter_tar_members(archive, path)
            needs_extraction = not _TAR_PATTERN.match(read_header(path))  # It is compressed.
            if not needs_extraction:
                listing = list(members)
                members = iter(listing)
                needs_extraction = any(name.endswith(_SIDECAR_SUFFIXES) or info.sparse for name, info in listing)
            directory = self._make_temporary_directory() if needs_extraction else None
            for name, info in members:
                if directory is None:
                    self._extents[path / name] = (path, info.offset_data, info.size)
                    gdal_paths[path / name] = f"/vsisubfile/{info.offset_data}_{info.size},{path}"
                else:
                    _extract_content(archive, info, directory / name)
                    self._extents[path / name] = (directory / name, 0, info.size)
                    gdal_paths[path / name] = str(directory / name)
        super().__init__(path, gdal_paths)

    def _make_temporary_directory(self) -> Path:
        directory = tempfile.mkdtemp(prefix="sipcv-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)

    def read_metadata(self, path: Path) -> bytes:
        file_path, offset, size = self._extents[path]
        with file_path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(min(size, _MAX_METADATA_BYTES))


def _iter_tar_members(archive: tarfile.TarFile, path: Path) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Yield the non-empty regular files, by names that cannot escape. Limits apply before a member is decompressed."""
    max_bytes = archives.compute_unpacked_size_limit(path.stat().st_size)
    total_bytes = 0
    for member_count, info in enumerate(archive, 1):
        _check_file_count(path, member_count)
        total_bytes += abs(info.size)
        if total_bytes > max_bytes:
            raise ValueError(f"{path} would unpack to more than {max_bytes:,} bytes, and is not read")
        if info.isreg() and info.size > 0:
            name = re.sub(r"[:\0]", "_", info.name)  # A colon would select a drive on Windows.
            yield archives.sanitise_member_name(name), info
    _check_tar_end(archive)


def _check_tar_end(archive: tarfile.TarFile) -> None:
    """Raise `tarfile.ReadError` unless the last member is followed by the end-of-archive marker and its padding.

    `tarfile` takes any invalid header for the end, which would drop the later members, such as a cloud mask. It also
    stops before the checksum of a compressed stream, which is verified by reading to the end.
    """
    stream = cast(IO[bytes], archive.fileobj)
    stream.seek(archive.offset)
    tail = stream.read(_MAX_TAR_PADDING_BYTES + 1)
    if not tail.startswith(bytes(tarfile.BLOCKSIZE)) or b"ustar" in tail:
        raise tarfile.ReadError(f"invalid header at offset {archive.offset}")
    # The padding completes a record of the default size, or of a power of two. An incomplete download has more zeros.
    size = archive.offset + len(tail)
    record_bytes = max(tarfile.RECORDSIZE, size & -size)
    if len(tail) > min(2 * tarfile.BLOCKSIZE + record_bytes, _MAX_TAR_PADDING_BYTES):
        raise tarfile.ReadError(f"no member in the data after offset {archive.offset}")


def _extract_content(archive: tarfile.TarFile, info: tarfile.TarInfo, target: Path) -> None:
    """Copy a regular file's content, without the owner and mode that `TarFile.extract` would apply."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as stream:
        shutil.copyfileobj(cast(IO[bytes], archive.extractfile(info)), stream)


def _check_file_count(path: Path, file_count: int) -> None:
    if file_count > MAX_FILES:
        raise ValueError(f"{path} contains more than {MAX_FILES:,} files; pass the directory or files of one product")


def is_archive(path: FilePath) -> bool:
    """Return whether the file has the signature of a zip archive, or of a tar archive that may be compressed."""
    header = read_header(path)
    return header.startswith(_ZIP_SIGNATURE) or any(
        pattern.match(header) for pattern in (_TAR_PATTERN, _COMPRESSED_TAR_PATTERN)
    )


def open_archive(path: Path) -> Container:
    if read_header(path).startswith(_ZIP_SIGNATURE):
        try:
            return _ZipArchive(path)
        except OSError as error:
            raise ValueError(f"{path}: {error}") from error
    try:
        return _TarArchive(path)
    except (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is corrupt, truncated or not a tar file"
        raise ValueError(f"{path} cannot be unpacked: {cause}") from error


def read_metadata_file(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(min(_MAX_METADATA_BYTES, os.fstat(stream.fileno()).st_size))
