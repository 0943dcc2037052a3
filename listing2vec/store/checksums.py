"""Recording the checksums of a version's files, and detecting damage with them.

The manifest holds each file's checksum. The manifest's own checksum, its seal, is a separate file.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from pydantic import ValidationError

from listing2vec.core.errors import DamagedVersion, StoreError
from listing2vec.store.manifest import FORMAT_VERSION, Manifest, StoredFile

MANIFEST_FILE = "manifest.json"
SEAL_FILE = "manifest.sha256"
_FILES_REMEMBERED = 4096
"""How many verified files are remembered: a hundred versions' worth, at a few hundred bytes each.
"""


class NewerFormat(StoreError):
    """The version was written by a later release, in a format that this one cannot read."""


def sealed(folder: Path, manifest: Manifest) -> Manifest:
    """Return the manifest in this release's format, with the size and checksum of every file."""
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    names = [
        n for n, path in paths.items() if path.is_file() and n not in (MANIFEST_FILE, SEAL_FILE)
    ]

    def describe(name: str) -> StoredFile:
        return StoredFile(size=paths[name].stat().st_size, sha256=_sha256(paths[name]))

    with ThreadPoolExecutor() as pool:
        files = dict(zip(names, pool.map(describe, names), strict=True))
    return manifest.model_copy(update={"files": files, "format_version": FORMAT_VERSION})


def manifest_files(manifest: Manifest | bytes) -> dict[str, bytes]:
    """Return the contents of the seal and the manifest by file name, in the order to write them."""
    if isinstance(manifest, Manifest):
        manifest = manifest.model_dump_json(indent=1).encode() + b"\n"
    return {SEAL_FILE: _seal(manifest), MANIFEST_FILE: manifest}


def read_manifest(version: str, text: bytes, seal: bytes | None) -> Manifest:
    """Parse a manifest and check it against its seal. Raises `DamagedVersion` or `NewerFormat`."""
    try:
        stored_format = int(json.loads(text)["format_version"])
    except (ValueError, KeyError, TypeError):
        raise damage(version, MANIFEST_FILE, "cannot be read") from None
    # The format is checked first, since a newer format may seal its manifest in another way.
    if stored_format > FORMAT_VERSION:
        raise NewerFormat(
            f"Version {version} has store format {stored_format}, and this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade listing2vec."
        )
    # The seal has two lines, old and new, while a manifest is being replaced.
    if _seal(text) not in (seal or b""):
        raise damage(version, MANIFEST_FILE, f"does not match {SEAL_FILE}")
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        raise damage(version, MANIFEST_FILE, f"has a bad {error.errors()[0]['loc']}") from None
    if manifest.version != version:
        raise damage(version, MANIFEST_FILE, f"belongs to version {manifest.version}")
    return manifest


def verify(folder: Path, manifest: Manifest) -> None:
    """Raise `DamagedVersion`, naming the first file that is not as it was published.

    A file that this process has verified is not read again while it stays unchanged.
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_verify_file, folder, manifest), manifest.files))


def _verify_file(folder: Path, manifest: Manifest, name: str) -> None:
    path, stored = folder / name, manifest.files[name]
    if not path.is_file():
        raise damage(manifest.version, name, "is missing")
    stat = path.stat()
    if (size := stat.st_size) != stored.size:
        raise damage(manifest.version, name, f"has {size} bytes instead of {stored.size}")
    state = _FileState(path, stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
    _verify_once(state, manifest.version, name, stored.sha256)


def verified_bytes(data: bytes | None, manifest: Manifest, name: str) -> bytes:
    if data is None:
        raise damage(manifest.version, name, "is missing")
    if hashlib.sha256(data).hexdigest() != manifest.files[name].sha256:
        raise damage(manifest.version, name, "does not match its checksum")
    return data


def damage(version: str, file: str, fault: str) -> DamagedVersion:
    return DamagedVersion(
        f"Version {version} is damaged: {file} {fault}. "
        "Serve another with `listing2vec rollback`, or publish one with `listing2vec run`."
    )


@dataclass(frozen=True)
class _FileState:
    """Identifies a file's contents cheaply, since any write changes one of these fields.

    The path is not compared, because a download is verified and then moved.
    """

    path: Path = field(compare=False)
    device: int
    inode: int
    modified: int
    changed: int


@lru_cache(_FILES_REMEMBERED)
def _verify_once(file: _FileState, version: str, name: str, sha256: str) -> None:
    """Check a file's checksum. Only successes are cached, so a damaged file is always reread."""
    if _sha256(file.path) != sha256:
        raise damage(version, name, "does not match its checksum")


def _seal(text: bytes) -> bytes:
    return f"{hashlib.sha256(text).hexdigest()}  {MANIFEST_FILE}\n".encode()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
