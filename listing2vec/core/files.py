"""Writing a file, here or in object storage, so that no reader sees half of it."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from platformdirs import user_cache_path

from listing2vec.core.errors import InputError


def cache_root() -> Path:
    """This user's folder for files that can be made again."""
    return Path(os.environ.get("LISTING2VEC_CACHE") or user_cache_path("listing2vec"))


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def holds_password(url: str) -> bool:
    """Errs towards yes: an unescaped `/` or `?` in a password must not hide it."""
    return bool(re.search(r"://[^@]*:[^@]*@|[?&]\w*password=", unquote(url), re.IGNORECASE))


def filesystem(url: str) -> Any:
    """The fsspec file system of a URL. It lists afresh each time, as other machines write too."""
    import fsspec

    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)[0]
    except ImportError as error:
        remedy = "pip install 'listing2vec[s3]'" if url.startswith("s3://") else error
        raise InputError(f"Cannot reach {url} without another package: {remedy}") from None
    except ValueError as error:
        raise InputError(f"Cannot reach {url}: {error}. Give a path or an s3:// URL.") from None


@contextmanager
def written_atomically(location: str | Path) -> Iterator[Path]:
    """Yield a local path to fill, which replaces `location` once the block ends without error."""
    if is_url(location):
        remote = filesystem(str(location))
        with tempfile.TemporaryDirectory(prefix="listing2vec-") as folder:
            draft = Path(folder, Path(location).name)
            yield draft
            try:
                remote.put_file(str(draft), str(location))
            except Exception as error:  # each file system has errors of its own
                raise OSError(
                    f"Cannot write {location}: {error}. Check the URL, credentials and network"
                ) from error
        return

    target = Path(location).expanduser()
    if target.exists() and not target.is_file():
        raise InputError(f"{location} is a folder or a device. Name a file to write.")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
