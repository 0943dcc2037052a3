"""Finding and opening a user's files, on a disk or in object storage."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from listing2vec.core.errors import InputError, Listing2VecError
from listing2vec.core.files import filesystem, is_url


class SourceUnreachable(Listing2VecError, ConnectionError):
    """Remote storage did not answer. A later try may succeed."""


@dataclass(frozen=True, order=True)
class Source:
    """One file. `size` and `modified` change when its contents do."""

    url: str
    size: int
    modified: str

    @property
    def compression(self) -> str | None:
        return "gzip" if self.url.lower().endswith(".gz") else None

    @property
    def ending(self) -> str:
        """The ending that tells the format: `.csv` for `a.CSV.gz`."""
        path = PurePosixPath(self.url.lower())
        return (path.with_suffix("") if self.compression else path).suffix


def find_sources(patterns: Sequence[str]) -> list[Source]:
    """The files that paths, folders, globs or URLs name, each once, in order of name.

    Within a folder, names that start with `.` or `_` are left out, as Spark and Hive do.
    """
    sources: set[Source] = set()
    for pattern in map(str, patterns):
        with _reaching(pattern):
            found = _matches(pattern)
        if not found:
            raise InputError(f"No file found at {pattern}. Check the path.")
        sources.update(found)
    return sorted(sources)


@contextmanager
def open_binary(source: Source) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed. A failure while reading names the file."""
    with _reaching(source.url):
        storage, path = _locate(source.url)
        try:
            with storage.open(path, "rb", compression=source.compression) as stream:
                yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(
                f"{source.url} is cut short or is not valid gzip ({error}). "
                "Copy or export it again, or wait until it is fully written."
            ) from None


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[IO[str]]:
    """The file's text, without a byte-order mark, and with every line end read as `\\n`."""
    with open_binary(source) as stream:
        try:
            utf8 = encoding.lower() in ("utf-8", "utf8")
            # UTF-16 without a byte-order mark would pass as UTF-8 that is full of NULs.
            if utf8 and b"\0" in stream.read(2):
                raise UnicodeError
            stream.seek(0)
            yield io.TextIOWrapper(stream, "utf-8-sig" if utf8 else encoding)
        except UnicodeError:
            raise InputError(
                f"{source.url} is not {encoding.upper()} text. Set events.encoding to the encoding "
                'it was saved in, such as "cp1252" or "utf-16" (listings.encoding, for a catalogue '
                "that differs from the events)."
            ) from None


def _matches(pattern: str) -> list[Source]:
    storage, path = _locate(pattern)
    if storage.exists(path):
        matched = {path: storage.info(path)}
    else:
        # Brackets are more often part of a name than a set of characters.
        matched = storage.glob(path.replace("[", "[[]"), detail=True) or storage.glob(
            path, detail=True
        )
        base = path.partition("*")[0].rpartition("/")[0]
        matched = {name: info for name, info in matched.items() if _visible(name, base)}
    return [source for name, info in matched.items() for source in _under(storage, name, info)]


def _under(storage: fsspec.AbstractFileSystem, name: str, info: dict[str, Any]) -> list[Source]:
    if info.get("islink"):
        info = storage.info(name)
    if info["type"] == "directory":
        inside = storage.find(name, detail=True)
        visible = (file for file in inside if file != name and _visible(file, name))
        return [source for file in visible for source in _under(storage, file, inside[file])]
    if isinstance(storage, LocalFileSystem):
        return [Source(name, info["size"], str(info["mtime"]))]
    stamp = info.get("ETag") or storage.ukey(name)
    return [Source(storage.unstrip_protocol(name), info["size"], str(stamp))]


def _visible(name: str, folder: str) -> bool:
    parts = name.removeprefix(folder).split("/")
    return bool(parts[-1]) and not any(p.startswith((".", "_")) and "=" not in p for p in parts)


def _locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    storage = filesystem(url) if is_url(url) else LocalFileSystem()
    return storage, storage._strip_protocol(url)


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {url}: {error}. Check the path and your access.") from None
    except Exception as error:
        # botocore is optional, so its errors are known by their module.
        if not type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp")):
            raise
        raise SourceUnreachable(
            f"Cannot reach {url}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials."
        ) from None
