"""Writing files that only their owner can read, with a plain message when the disk refuses."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile, mkstemp

from ...schemas.errors import SetupError

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn an OSError in the block into a SetupError that names the folder."""
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Cannot write to {folder}: {error.strerror or error}.\n"
            "Check that it is a folder you may write to, on a disk with free space."
        ) from error


def private_folder(folder: Path) -> Path:
    """Create the folder if need be, for its owner only, and return it."""
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    return folder


def require_writable(folder: Path) -> None:
    """Create the folder if need be. Raises SetupError if no file can be written in it."""
    with writing_to(folder):
        TemporaryFile(dir=private_folder(folder)).close()


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An empty private file to fill and rename. It is removed if it is not renamed."""
    with writing_to(folder):
        descriptor, name = mkstemp(dir=private_folder(folder), suffix=".draft")
        os.close(descriptor)
        try:
            yield Path(name)
        finally:
            Path(name).unlink(missing_ok=True)


def is_locked(path: Path) -> bool:
    """Whether a live process holds this lock file."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(path, mode=PRIVATE_FILE, blocking=False):
            return False
    except Timeout:
        return True


def file_sha256(path: Path) -> str:
    """The SHA-256 of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> tuple[int, ...]:
    """A file's times in ns (modified first), size and inode, which show a change cheaply."""
    status = path.stat()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
