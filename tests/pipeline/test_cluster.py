"""A real study on a local Dask cluster of two workers."""

import inspect
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from scoreband.flows import cluster as connection
from scoreband.flows import run_study
from scoreband.flows.progress import Progress
from scoreband.schemas.errors import SetupError
from scoreband.tasks.cache import remote
from scoreband.tasks.cache.keys import FilesRead, versions
from scoreband.tasks.cache.records import Call
from scoreband.tasks.cache.store import StoredFile, store_bytes
from scoreband.tasks.cache.task import cached_task

pytestmark = pytest.mark.usefixtures("prefect_server")


def test_the_same_tables_though_a_worker_is_killed_and_no_run_on_other_code(desk, until):
    from distributed import Client, LocalCluster

    desk.item_test()
    study = desk.write("study.toml", "on a cluster", model="")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor() as threads,
    ):
        (victim, pid), _ = client.run(os.getpid).items()

        def kill_when_busy():
            try:
                until(lambda: client.processing()[victim])
            finally:
                os.kill(pid, signal.SIGKILL)

        class Killer(Progress):
            def finished(self, title, state, seconds):
                if title == "validate":
                    os.kill(pid, signal.SIGSTOP)  # so that it dies with a job in hand
                    self.killing = threads.submit(kill_when_busy)

        address, killer = cluster.scheduler_address, Killer()
        there = run_study(study, desk.folder / "there", dask=address, progress=killer)
        killer.killing.result()
        assert there["outputs"] == run_study(study)["outputs"]
        chunks = [each for each in there["stages"] if each["name"] in ("tally", "score", "sem")]
        assert [(each["state"], each["on_cluster"]) for each in chunks] == [("computed", True)] * 6

        def age():
            from scoreband.tasks.cache import remote

            remote.LOADED_CODE = "last year's"

        client.run(age, workers=[*client.nthreads()][:1])
        with pytest.raises(SetupError, match="has other scoreband code"):
            run_study(study, desk.folder / "refused", dask=address)
        assert not list(desk.folder.glob("refused/cache/records/*"))


def test_a_scheduler_that_is_down(toy, desk, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match="Cannot use the Dask scheduler at"):
            toy(desk.study, dask=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


@cached_task("upgrade")
def upgraded_meanwhile(fault: str) -> StoredFile:
    if fault:
        raise ValueError(fault)
    remote.LOADED_CODE = "newer"
    return store_bytes(b"made by mixed code", ".bin")


def test_a_worker_unlike_the_run_records_nothing_and_sends_back_no_error_text(cache, monkeypatch):
    def work(fault="", code=remote.LOADED_CODE, lease=cache, **libraries):
        function = upgraded_meanwhile.fn.__wrapped__
        job = Call.of(function, inspect.signature(function).bind(fault), FilesRead())
        return remote.work(remote.Requirements(code, versions() | libraries, lease), job)

    monkeypatch.setattr(remote, "LOADED_CODE", remote.LOADED_CODE)
    assert "other scoreband code" in work(code="other").objection
    assert f"numpy {versions()['numpy']} (here 1.0)" in work(numpy="1.0").objection
    assert f"cannot see {cache}" in work(lease=cache / "leases" / "not-shared.run").objection
    assert work(fault="PLANTED-ada") == remote.Reply()
    assert work().state == "computed"
    assert not list(cache.glob("records/*"))
