"""Rare collections must not turn into none."""

import gc
import weakref
from functools import partial

from scoreband.flows.garbage import rare_collections


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_garbage_of_repeated_runs_is_collected(request):
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)  # Python's own, which conftest.py raises
    left = []
    for _ in range(20):
        with rare_collections():
            cycles = [Cycle() for _ in range(5000)]
            left.append(weakref.ref(cycles[0]))
            del cycles
    assert gc.isenabled()
    assert [cycle() for cycle in left[:-1]] == [None] * 19
