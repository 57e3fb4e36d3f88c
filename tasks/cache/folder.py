"""Which cache folder is in force. It holds `data/` (contents) and `records/` (stage results)."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ..files.disk import private_folder, writing_to

_folder: ContextVar[Path] = ContextVar("cache folder")


@contextmanager
def using_cache(folder: Path | str) -> Iterator[Path]:
    folder = Path(folder).absolute()
    with writing_to(folder):
        private_folder(folder)
    token = _folder.set(folder)
    try:
        yield folder
    finally:
        _folder.reset(token)


def cache_folder() -> Path:
    try:
        return _folder.get()
    except LookupError:
        raise RuntimeError("No cache is in force: use `with using_cache(folder):`.") from None
