"""The `scoreband` command, sent a signal in mid-stage: SIGNAL STAGE ARGUMENTS...

The stage "publish" is the writing of the run's folder.
"""

import os
import signal
import sys
import threading

from scoreband.cli import main as cli
from scoreband.tasks.cache import records, store
from scoreband.tasks.release import publish as run_folder

TASKS = {"compute_sems": "sem", "tabulate_form": "statistics"}
number, target, *arguments = sys.argv[1:]
once, current = threading.Lock(), threading.local()


def signalling(function, when):
    def wrapper(*args, **kwargs):
        if when() and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.Signals[number])
        return function(*args, **kwargs)

    return wrapper


def recall(call, recall=records.Call._recall):
    current.stage = TASKS.get(call.function.__name__)
    if current.stage == target:
        raise OSError("not cached")
    return recall(call)


def in_target():
    return getattr(current, "stage", None) == target


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
records.Call._recall = recall
# Each of these is called when a draft has been written, and not yet renamed.
store.file_sha256 = signalling(
    store.file_sha256, lambda: in_target() and sys._getframe(2).f_code.co_name == "_keep"
)
run_folder._flush = signalling(run_folder._flush, lambda: target == "publish")
sys.exit(cli.main(arguments))
