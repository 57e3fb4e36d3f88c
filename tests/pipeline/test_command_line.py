import json
import os
import pty
import resource
import socket
from contextlib import suppress
from importlib import metadata

import pytest
from scoreband.cli import main as cli


@pytest.fixture
def main(toy, desk, capsys, monkeypatch):
    monkeypatch.chdir(desk.folder)
    return lambda *arguments: (cli.main(arguments), *capsys.readouterr())


def imported(desk, code):
    done = desk.command(f"import sys\n{code}\nprint(*sys.modules)", script="-c")
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_help_imports_nothing_heavy(desk):
    code = "from scoreband.cli import main; main.build_parser().format_help()"
    assert not imported(desk, code) & {"prefect", "scipy", "polars", "numpy", "pydantic"}


def test_check_starts_no_server_and_leaves_nothing(desk, new_home):
    desk.environment |= {"TMPDIR": desk.folder}
    done = desk.command("check", "study.toml")
    assert (done.returncode, done.stdout) == (0, "toy: the input is valid\n  4 examinees\n")
    assert set(desk.folder.iterdir()) == {desk.study, desk.people}


def test_version_and_usage(capsys):
    for arguments, status in [(["--version"], 0), ([], 2), (["run"], 2)]:
        with pytest.raises(SystemExit) as stop:
            cli.main(arguments)
        assert stop.value.code == status
    assert capsys.readouterr().out == f"scoreband {metadata.version('scoreband')}\n"


def test_json_is_the_manifest_and_nothing_else(main, desk):
    status, out, errors = main("run", "study.toml", "--json", "--out", "elsewhere")
    [run] = (desk.folder / "elsewhere" / "runs").iterdir()
    assert status == 0
    assert json.loads(out) == json.loads((run / "manifest.json").read_text())
    assert "validate: computed" in errors


def test_a_held_run_says_why_in_the_users_own_words(main, desk):
    desk.settings(name="[red]", fault="hold")
    status, out, _ = main("run", "study.toml")
    [run] = (desk.results / "runs").iterdir()
    assert status == 3
    assert out.splitlines() == [
        "[red]: held, no scores released",
        "  4 examinees",
        "  Note: [/red] PLANTED-ada",
        "  Hold: [bold]PLANTED-ada[/bold] did not converge",
        f"Diagnostics are in {run}",
    ]


@pytest.mark.parametrize("command", ["run", "check"])
def test_bad_input_is_one_message(main, desk, command):
    desk.people.write_text("person_id,x\nada,[/b]\n")
    status, out, errors = main(command, "study.toml")
    assert (status, out) == (2, "")
    assert errors.count("ada: [/b]") == 1
    assert "Traceback" not in errors


def test_an_out_folder_that_cannot_be_made(main):
    status, _, errors = main("run", "study.toml", "--out", "people.csv/results")
    assert status == 2
    assert errors.startswith("Cannot write to ")


def test_a_server_named_by_the_profile_that_is_down(main, desk, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/api"
        profiles = desk.folder / "profiles.toml"
        profiles.write_text(f'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{url}"\n')
        monkeypatch.delenv("PREFECT_API_URL")
        monkeypatch.setenv("PREFECT_HOME", str(desk.folder))
        status, _, errors = main("run", "study.toml")
    assert status == 2
    assert errors.startswith(f"Cannot use the Prefect server at {url}")


def test_a_wrong_password(main, monkeypatch):
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "wrong:password")
    status, _, errors = main("run", "study.toml")
    assert status == 2
    assert "401 Unauthorized" in errors


@pytest.mark.parametrize(("room", "folder"), [(20_000, "data"), (1_000_000, "results")])
def test_a_full_disk_publishes_nothing_and_the_next_run_resumes(main, desk, room, folder):
    """The ids are alike, so Parquet fits where CSV does not."""
    rows = "".join(f"{'x' * 100}{n},{n}\n" for n in range(20_000))
    desk.people.write_text(f"person_id,x\n{rows}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status, _, errors = main("run", "study.toml")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert f"{folder}: File too large" in errors
    assert [path.name for path in desk.results.iterdir()] == ["cache"]
    assert not list(desk.results.rglob("*.draft"))
    assert main("run", "study.toml")[0] == 0


@pytest.mark.usefixtures("prefect_server")
def test_on_a_terminal_a_bug_ends_the_spinner_with_its_traceback(desk):
    desk.settings(fault="bug")
    desk.environment = {"TERM": "xterm", "TTY_INTERACTIVE": "1", "PYTHON_COLORS": "0"}
    screen, terminal = pty.openpty()
    process = desk.start("run", "study.toml", stderr=terminal)
    os.close(terminal)
    shown = b""
    # Linux raises OSError once the other end has closed.
    with os.fdopen(screen, "rb", 0) as file, suppress(OSError):
        while chunk := file.read(4096):
            shown += chunk
    process.communicate()
    assert process.returncode == 1
    for part in (b"starting Prefect", b"Traceback", b'toy.py", line', b"PLANTED-ada"):
        assert part in shown
    assert b"Task run" not in shown
