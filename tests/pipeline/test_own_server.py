"""Runs that start their own server, in real processes."""

import json
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from scoreband.flows import run_study
from scoreband.tasks.cache.prune import prune, usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def test_two_runs_at_once_on_a_new_home_lose_nothing_and_leave_nothing(desk, new_home):
    desk.settings(name="many", parts=60)
    both = [desk.start("run", "study.toml", "--json") for _ in range(2)]
    outputs = [process.communicate(timeout=240) for process in both]
    assert [process.returncode for process in both] == [0, 0], outputs
    for _, errors in outputs:
        assert len(errors.splitlines()) == 1 + 62 + 4, "the stray print, stages and summary only"
    first, second = (json.loads(out) for out, _ in outputs)
    assert first["run_dir"] != second["run_dir"]
    assert first["outputs"] == second["outputs"]
    assert new_home.servers() == []
    assert new_home.run("many") == [("COMPLETED", "Completed")] * 2
    assert new_home.rows("select state_type, count(*) from task_run group by 1") == [
        ("COMPLETED", 124)
    ]
    assert new_home.rows("select count(*) from log where message like 'Finished%'") == [(126,)]
    assert new_home.mentions("PLANTED") == []
    assert not (desk.folder / "users-own-prefect").exists()


def test_python_can_run_twice_behind_a_proxy_and_keeps_its_own_prefect_settings(desk, used_home):
    desk.settings(name="twice")
    code = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import toy
from scoreband.flows import run_study
toy.install()
import os
before = dict(os.environ)
for _ in range(2):
    run_study("study.toml")
assert dict(os.environ) == before
from prefect.settings import get_current_settings
print(get_current_settings().home, get_current_settings().api.url)
"""
    theirs = desk.folder / "their.db"
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{dead_proxy.getsockname()[1]}"
        desk.environment |= {
            "http_proxy": f"http://{address}",
            "https_proxy": f"http://{address}",
            "all_proxy": f"socks5://{address}",
            "no_proxy": "intranet",
            "PREFECT_API_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{theirs}",
        }
        done = desk.command(code, script="-c")
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"{desk.folder / 'users-own-prefect'} None\n")
    states = sorted(state for _, state in used_home.tasks("twice"))
    assert states == ["Cached"] * 4 + ["Completed"] * 4
    assert not theirs.exists()
    assert not (desk.folder / "users-own-prefect").exists()


def test_a_real_study_cut_short_three_ways_resumes_to_the_same_result(
    desk, used_home, history, until
):
    desk.item_test()
    study = desk.write("study.toml", "cut short")

    def published():
        return {p: p.is_file() and p.read_bytes() for p in (desk.results / "runs").rglob("*")}

    first = run_study(study)
    before = published()
    shutil.rmtree(desk.results / "cache")

    def cut_short(signal_name, stage):
        script = Path(__file__).with_name("signalled_command.py")
        done = desk.command(signal_name, stage, "run", study, script=script)
        assert "Traceback" not in done.stderr
        assert published() == before
        return done.returncode

    assert cut_short("SIGKILL", "sem") == -signal.SIGKILL
    until(lambda: not used_home.servers())
    assert used_home.run("cut short")[-1] == ("RUNNING", "Running")
    assert list(desk.results.rglob("*.draft"))

    assert cut_short("SIGTERM", "statistics") == 143
    assert used_home.servers() == []
    assert used_home.run("cut short") == [("CRASHED", "Crashed")] * 2
    assert not {"Pending", "Running"} & {state for _, state in used_home.tasks("cut short")}

    desk.environment = {}  # the session's server, which saves starting one
    assert cut_short("SIGINT", "publish") == 130
    assert ("CRASHED", "Crashed") in history.run("cut short")
    assert {path.name for path in desk.results.iterdir()} == {"cache", "runs"}

    last = run_study(study)
    assert {stage["state"] for stage in last["stages"]} == {"cached"}
    assert last["outputs"] == first["outputs"]
    assert not [p for p in [desk.results, *desk.results.rglob("*")] if p.stat().st_mode & 0o077]


def test_a_live_run_is_neither_taken_for_a_dead_one_nor_pruned(desk, toy, history, until):
    desk.settings(name="before", factor=5.0)
    toy(desk.study)
    desk.settings(name="alive")
    (desk.folder / "pause").touch()
    process = desk.start("run", "study.toml")
    until(lambda: (desk.folder / "paused").exists() or process.poll() is not None)
    assert prune(desk.results / "cache", max_bytes=0) > 0
    left = usage(desk.results / "cache")
    assert (left.results, left.runs_in_progress) == (3, 1), "validate, and its own two parts"
    desk.settings(name="beside")
    assert toy(desk.study)["status"] == "released"
    assert history.run("alive") == [("RUNNING", "Running")]
    (desk.folder / "pause").unlink()
    process.communicate(timeout=60)
    assert history.run("alive") == [("COMPLETED", "Completed")]
