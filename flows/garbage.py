"""Keeping Python's cycle collector from slowing a run."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 1_500_000  # the imports alone make most of this, and no garbage
MANY_MODULES = 100
_USUAL = gc.get_threshold()


@contextmanager
def rare_collections() -> Iterator[None]:
    """At its usual pace the collector takes an eighth of a small run."""
    before, modules = gc.get_threshold(), len(sys.modules)
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, *before[1:])
    try:
        yield
    finally:
        # This pair marks every object as old, or all that was imported would be searched at once.
        # It resets the collector's counts too, so after every run it would leave the garbage.
        if len(sys.modules) > modules + MANY_MODULES:
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*before)


def usual_collections() -> None:
    """For a command that stays up after it has started."""
    gc.set_threshold(*_USUAL)
