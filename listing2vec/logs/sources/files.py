"""Opening a user's file on disk or in object storage, and decompressing it."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from listing2vec.core.errors import InputError, Listing2VecError
from listing2vec.core.faults import is_storage_fault
from listing2vec.core.files import filesystem, is_url
from listing2vec.logs.sources.base import Source, SourceUnreachable

LONGEST_LINE = 16 << 20
_BYTES_A_PROBE = 1 << 16

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\\(\xb5/\xfd|[P-_]\\*M\x18": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
"""Decompressors by a pattern of the file's first bytes, since exports often lack an extension."""
_NOT_READ = {
    rb"ARROW1|FEA1": "an Arrow or Feather file",
    rb"ORC[\0-\x08\x0a-\x1f\x80-\xff]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"SQLite format 3\0": "a SQLite database",
    rb"(?s).{257}ustar {0,2}\0": "a tar archive",
}
"""Unsupported formats, by a pattern of their first bytes. Read as text, they would fail with a
misleading message about the encoding or the columns.
"""
_ENDING = re.compile(r"(\.\w+)?(\.(gz|bz2|xz|zst|zstd))?$")


@dataclass(frozen=True)
class File(Source):
    size: int
    modified: str
    """An ETag, modification time or checksum, which changes when the contents change."""
    path: str = field(repr=False)
    """Where the bytes are. For a `member` of a zip archive, this is the archive's path."""
    member: str | None = field(default=None, repr=False)
    row_groups: range | None = field(default=None, repr=False)
    """The only row groups to read, where a Parquet file is shared among tasks."""
    byte_range: range | None = field(default=None, repr=False)
    """Where a text file is shared among tasks, only the lines that start here are read."""

    @property
    def is_later_piece(self) -> bool:
        """Whether only lines after the start of a text file are read."""
        return bool(self.byte_range and self.byte_range.start)

    @property
    def ending(self) -> str:
        """The extension that names the format, in lower case: `.csv` for `a.CSV.gz`."""
        found = _ENDING.search(self.url.rpartition("/")[2].lower())
        return found[1] or "" if found else ""


class LaterLines(NamedTuple):
    """A piece of a text file, which a reader takes in place of the file's own rows."""

    stream: IO[str]
    first_line: int


@contextmanager
def open_binary(file: File, *, read_ahead: bool = True) -> Iterator[IO[bytes]]:
    """Open the file as decompressed bytes. An error while reading it names the file."""
    with reaching(file.url), ExitStack() as stack:
        storage, path = locate(file.path)
        options = {} if read_ahead else {"cache_type": "none"}
        stream = stack.enter_context(storage.open(path, "rb", **options))
        decompressor = None
        try:
            if file.member:
                stream = stack.enter_context(stack.enter_context(ZipFile(stream)).open(file.member))
            start = stream.read(16)
            stream.seek(0)
            decompressor = _decompressor(start)
            yield stack.enter_context(decompressor(stream)) if decompressor else stream
        except (EOFError, OSError, RuntimeError, BadZipFile, zlib.error, lzma.LZMAError) as error:
            # A decompressor's own errors have no `errno`, unlike those of a disk or a network.
            if not (decompressor or file.member) or getattr(error, "errno", None):
                raise
            raise InputError(
                f"{file.url} is cut short or cannot be decompressed ({error}). "
                "Copy or export it again, or wait until it is fully written."
            ) from None


def _decompressor(start: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((d for mark, d in _DECOMPRESSORS.items() if re.match(mark, start)), None)


def stored_start(file: File, size: int) -> bytes:
    """Return the file's first bytes, or none if it is compressed or in an archive."""
    storage, path = locate(file.path)
    with reaching(file.url):
        start = b"" if file.member else bytes(storage.cat_file(path, start=0, end=size))
    return b"" if _decompressor(start) else start


class _Lines(io.RawIOBase):
    """The bytes of the lines that start within a range of a file."""

    def __init__(self, stream: IO[bytes], file: File, span: range) -> None:
        with open_binary(file, read_ahead=False) as probe:
            start, stop = (self._line_from(probe, place) for place in (span.start, span.stop))
        self._stream, self._left = stream, stop - start
        stream.seek(start)

    @staticmethod
    def _line_from(stream: IO[bytes], position: int) -> int:
        """Return where the first line from this position on starts, or else the file's size."""
        if not position:
            return 0
        stream.seek(position - 1)
        while (block := stream.read(_BYTES_A_PROBE)) and b"\n" not in block:
            pass
        return stream.tell() - len(block) + block.find(b"\n") + 1

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


@contextmanager
def open_text(file: File, encoding: str, *, read_ahead: bool = True) -> Iterator[IO[str]]:
    """Open the file as text, without a byte-order mark, and with universal newlines."""
    with open_binary(file, read_ahead=read_ahead) as whole:
        stream = _Lines(whole, file, file.byte_range) if file.byte_range else whole
        try:
            utf8 = encoding.lower() in ("utf-8", "utf8")
            buffered = io.BufferedReader(stream)  # type: ignore[type-var]
            start = b"" if file.is_later_piece else buffered.peek(512)
            if start.startswith(b"PK\3\4"):
                raise InputError(
                    f"{file.url} is a zip archive or a workbook. End its name in .zip or .xlsx, "
                    'and leave events.format at "auto".'
                )
            for kind in (kind for mark, kind in _NOT_READ.items() if re.match(mark, start)):
                raise InputError(
                    f"{file.url} is {kind}, which cannot be read. Give its rows as files of CSV, "
                    "JSON Lines or Parquet."
                )
            # UTF-16 without a byte-order mark would pass as UTF-8 that is full of NULs.
            if utf8 and b"\0" in start[:2]:
                raise UnicodeError
            may_have_mark = utf8 and not file.is_later_piece
            yield io.TextIOWrapper(buffered, "utf-8-sig" if may_have_mark else encoding)
        except UnicodeError:
            raise InputError(
                f"{file.url} is not {encoding.upper()} text. Set events.encoding to the encoding "
                'it was saved in, such as "cp1252" or "utf-16".'
            ) from None


def whole_lines(stream: IO[str], characters: int) -> str:
    """Read this many characters, and on to the end of the line.

    A last line over `LONGEST_LINE` is replaced by a short note, so that it cannot fill the memory.
    """
    text = stream.read(characters)
    if not text or text.endswith("\n"):
        return text
    last_line, rest = text.rfind("\n") + 1, stream.readline(LONGEST_LINE)
    if len(text) - last_line + len(rest) <= LONGEST_LINE:
        return text + (rest.removesuffix("\n") + "\n")
    while rest and not rest.endswith("\n"):
        rest = stream.readline(LONGEST_LINE)
    return f"{text[:last_line]}(a line of over {LONGEST_LINE} characters)\n"


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    storage = filesystem(url) if is_url(url) else LocalFileSystem()
    return storage, storage._strip_protocol(url)


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn storage errors into `InputError` (a wrong path) or `SourceUnreachable` (no answer)."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {url}: {error}. Check the path and your access.") from None
    except Exception as error:
        if isinstance(error, Listing2VecError) or not (is_url(url) and is_storage_fault(error)):
            raise
        raise SourceUnreachable(
            f"Cannot reach {url}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials."
        ) from None
