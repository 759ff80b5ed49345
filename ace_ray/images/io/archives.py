"""The members of a zip or tar, as files that can be read in any order."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from ace_ray.errors import InputError
from ace_ray.images.io.cache import Spool, spooled
from ace_ray.images.io.files import File, is_clutter, open_holder

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)
_UTF8_NAMES, _ENCRYPTED = 0x800, 0x1
_EXTENDED_HEADERS = (b"L", b"K", b"x", b"X", b"g")
_LARGEST_HEADER = 16 << 20


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the archive's end, and reads a name of any size."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from error

    def _proc_member(self, tar: tarfile.TarFile) -> Self:
        if self.type in _EXTENDED_HEADERS and self.size > _LARGEST_HEADER:
            raise InputError(f"The archive has a header of {self.size:,} bytes, past the limit.")
        return super()._proc_member(tar)  # type: ignore[misc]


def is_archive(file: File) -> bool:
    return file.suffix in {"zip", "tar", "tgz", "gz", "bz2", "tbz2", "xz", "txz"}


def list_archive(archive: File, cache: Path) -> list[File]:
    def fill(spool: Spool) -> Iterator[File]:
        try:
            with open_holder(archive) as stream:
                is_zip = stream.read_at(4, archive.offset) in (b"PK\x03\x04", b"PK\x05\x06")
                stream.seek(archive.offset)
                yield from (_unzip if is_zip else _untar)(archive, stream, spool)
        except (*_DAMAGE, NotImplementedError, MemoryError) as error:
            cause = str(error).partition("\n")[0].rstrip(":") or type(error).__name__
            raise InputError(
                f"{archive.name} cannot be read as a zip or tar archive: {cause}. "
                "Is the copy complete?"
            ) from error

    return spooled(archive, cache, fill)


def _unzip(archive: File, stream: IO[bytes], spool: Spool) -> Iterator[File]:
    with zipfile.ZipFile(stream) as zipped:
        members = zipped.infolist()
        spool.expect(sum(member.file_size for member in members), len(members))
        for member in members:
            name = member.filename
            if not member.flag_bits & _UTF8_NAMES:  # macOS writes UTF-8 and does not say so.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if not (path := _member_path(archive, name)):
                continue
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{archive.name} needs a password. Unpack it and give the folder.")
            if name.endswith(("/", "\\")):
                yield File(f"{path}/")
            else:
                with zipped.open(member) as content:
                    yield spool.add(path, content)


def _untar(archive: File, stream: IO[bytes], spool: Spool) -> Iterator[File]:
    files: dict[str, File] = {}  # A later member replaces an earlier one, as in tar itself.
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream, tarinfo=_CheckedHeader, errors="backslashreplace") as tar:
        for member in tar:
            spool.charge(member.size)
            if not (path := _member_path(archive, member.name)):
                continue
            if member.isdir():
                files[path] = File(f"{path}/")
            elif member.issym() or member.islnk():
                base = posixpath.dirname(path) if member.issym() else ""
                links[path] = posixpath.normpath(posixpath.join(base, member.linkname))
            elif member.isfile() and tar.fileobj is stream and not member.issparse():
                # Not compressed, so it can be read where it lies.
                files[path] = archive._replace(
                    path=path, offset=member.offset_data, length=member.size, digest=""
                )
            elif content := tar.extractfile(member):
                files[path] = spool.add(path, content)
        tar.fileobj.read(1 << 20)  # Reaching the end makes the decompressor verify its checksum.
    yield from files.values()
    for path, target in links.items():
        linked = files.get(target, File(path))
        if linked.path.endswith("/"):
            raise InputError(
                f"{path} in {archive.name} is a link to a folder. Unpack it and give the folder."
            )
        yield linked._replace(path=path)


def _member_path(archive: File, name: str) -> str:
    """The member's path in normal form, or "" for clutter."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"{archive.name} holds {name!r}, a path that leads outside the archive.")
    return "" if any(map(is_clutter, parts)) else "/".join(parts)
