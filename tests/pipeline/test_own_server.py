"""Runs that start their own server, in real processes."""

import json
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def servers(home):
    """The ids of the processes that work in this home."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(home):
                found.append(process.name)
    return found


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
    assert servers(new_home.home) == []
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
from scoreband.flows import run_study, studies
studies.load_study, studies.flow_module = toy.load_study, lambda study: toy
for _ in range(2):
    run_study("study.toml")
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


def paused_in_report(desk, until):
    (desk.folder / "pause").touch()
    process = desk.start("run", "study.toml")
    until(lambda: (desk.folder / "paused").exists() or process.poll() is not None)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_an_interrupted_run_is_crashed_and_leaves_no_server(desk, used_home, until, number):
    desk.settings(name="interrupted")
    process = paused_in_report(desk, until)
    assert len(servers(used_home.home)) == 1
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Traceback" not in errors
    assert servers(used_home.home) == []
    assert used_home.run("interrupted") == [("CRASHED", "Crashed")]
    assert dict(used_home.tasks("interrupted"))["report"] == "Crashed"
    assert not (desk.results / "runs").exists()


def test_after_kill_9_the_next_run_marks_it_crashed_and_resumes(desk, used_home, until):
    desk.settings(name="killed")
    process = paused_in_report(desk, until)
    until(lambda: ("report", "Running") in used_home.tasks("killed"))
    process.kill()
    process.communicate()
    until(lambda: not servers(used_home.home))
    assert used_home.run("killed") == [("RUNNING", "Running")]

    (desk.folder / "pause").unlink()
    desk.settings(name="next")
    manifest = json.loads(desk.command("run", "study.toml", "--json").stdout)
    assert [stage["state"] for stage in manifest["stages"]] == ["cached"] * 3 + ["computed"]
    assert used_home.run("killed") == [("CRASHED", "Crashed")]
    assert dict(used_home.tasks("killed"))["report"] == "Crashed"


def test_a_live_run_is_not_taken_for_a_dead_one(desk, toy, history, until):
    desk.settings(name="alive")
    process = paused_in_report(desk, until)
    desk.settings(name="beside")
    assert toy(desk.study)["status"] == "released"
    assert history.run("alive") == [("RUNNING", "Running")]
    (desk.folder / "pause").unlink()
    process.communicate(timeout=60)
    assert history.run("alive") == [("COMPLETED", "Completed")]
