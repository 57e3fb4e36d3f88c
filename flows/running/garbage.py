"""Keeping Python's cycle collector from slowing a run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 1_500_000  # the imports alone make most of this, and no garbage


@contextmanager
def rare_collections() -> Iterator[None]:
    """At its usual pace the collector takes an eighth of a small run."""
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        yield
    finally:
        gc.freeze()  # this pair marks every object as old, or all would be searched at once
        gc.unfreeze()
        gc.set_threshold(*usual)
