"""[schedule], {year} and the watch on bank and key, without a server."""

import os
import time
from datetime import UTC, date, datetime

import polars as pl
import pytest
from scoreband.cli import main as cli
from scoreband.flows.server.local import Ui
from scoreband.flows.server.process import find_objection
from scoreband.flows.serving import served as watch
from scoreband.flows.serving.served import Served
from scoreband.schemas.errors import InputError, SetupError
from scoreband.schemas.study import load_study
from scoreband.schemas.study.shared import MissingFiles

YEAR = date.today().year


def test_year_chooses_the_files_and_must_have_something_to_choose(desk):
    desk.item_test("2019")
    study = desk.write("study.toml", "maths-{year}", folder="{year}")
    loaded = load_study(study, 2019)
    assert (loaded.name, loaded.year) == ("maths-2019", 2019)
    assert loaded.responses.file == (desk.folder / "2019" / "responses.csv",)
    with pytest.raises(MissingFiles, match=f"files for {YEAR} are not there: .*responses.csv"):
        load_study(study)
    study.write_text(study.read_text().replace("responses.csv", "r*.csv"))
    assert load_study(study, 2019) == loaded
    with pytest.raises(MissingFiles, match=r"2020/r\*\.csv"):
        load_study(study, 2020)
    with pytest.raises(InputError, match=r"has no \{year\}"):
        load_study(desk.write("study.toml", "maths", "# {year}", folder="2019"), 2020)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('cron = "0 0 6 15 6 *"', "minute, hour, day, month and weekday"),
        ('cron = "0 6 30 2 *"', "Bad day-of-month"),
        ('timezone = "CST"', "America/Chicago"),
        ('timezon = "UTC"', "nearest known key is 'timezone'"),
    ],
)
def test_a_bad_schedule_is_found_before_the_years_files_arrive(desk, line, message):
    with pytest.raises(InputError, match=message):
        Served.at(desk.write("study.toml", "maths", f"[schedule]\n{line}", folder="{year}"))


def test_the_year_of_a_run_is_that_of_the_schedules_time_zone(desk):
    zone = '[schedule]\ntimezone = "pacific/auckland"'
    served = Served.at(desk.write("study.toml", "maths/{year}", zone, folder="{year}"))
    assert served.year_at(datetime(2030, 12, 31, 12, tzinfo=UTC)) == 2031
    assert "/" not in served.deployment_name


def test_the_calibrated_bands_estimates_are_watched_with_the_bank(desk):
    desk.item_test("now")
    more = '[scoring]\nband = "calibrated"'
    served = Served.at(desk.write("study.toml", "maths", more, folder="now"))
    saved = desk.folder / "bank.mixture.json"
    assert saved not in served.watched()[1]
    saved.write_text("{}")
    assert saved in served.watched()[1]


def test_one_change_is_offered_once_the_files_have_settled(desk, monkeypatch):
    desk.item_test(str(YEAR - 1))
    served = Served.at(desk.write("study.toml", "maths", folder="{year}"))
    bank, key = desk.folder / "bank.csv", desk.folder / str(YEAR - 1) / "items.csv"
    watching, clock = watch.Watch(served.path, desk.folder / "memory"), [0.0]
    monkeypatch.setattr(watch.time, "monotonic", lambda: clock[0])

    def after(seconds):
        watching.poll(served)
        clock[0] += seconds
        if change := watching.poll(served):
            watching.accept(change)
            return change.year, sorted(change.names)

    assert after(60) is None
    bank.write_text(bank.read_text())
    key.with_name("responses.csv").write_text("late records")
    assert after(60) is None, "neither the same contents nor new responses"

    bank.write_text("half")
    assert after(6) is None
    bank.unlink()
    assert after(60) is None
    bank.write_text("whole")
    assert after(6) is None
    key.write_text("corrected")
    assert after(6) is None
    assert after(6) == (YEAR - 1, ["bank.csv", "items.csv"])
    assert after(60) is None

    key.write_text("corrected while nothing was serving")
    watching = watch.Watch(served.path, desk.folder / "memory")
    assert after(60) == (YEAR - 1, ["items.csv"])

    desk.item_test(str(YEAR))
    assert after(60) is None, "the new year's files wait for their schedule"
    assert watching.is_arriving(served, YEAR)
    for path in desk.folder.rglob("*.csv"):
        os.utime(path, (time.time() - 60,) * 2)
    assert not watching.is_arriving(served, YEAR)
    bank.write_text("updated")
    assert after(60) == (YEAR, ["bank.csv"])


def test_a_stalled_copy_of_the_bank_starts_no_run(desk, monkeypatch, capsys):
    desk.item_test()
    served, bank = Served.at(desk.write("study.toml", "maths")), desk.folder / "bank.csv"
    lines, clock = bank.read_text().splitlines(keepends=True), [0.0]
    monkeypatch.setattr(watch.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(watch.time, "time", lambda: bank.stat().st_mtime + 60)

    def once_settled(kept):
        """Whether a rerun starts, and whether a scheduled run may. Each time serve is new."""
        bank.write_text("".join(kept).replace(",1.0,", ",1.7,"))
        watching = watch.Watch(served.path, desk.folder / "memory")
        watching.poll(served)
        clock[0] += 60
        if change := watching.poll(served):
            watching.accept(change)
        return bool(change), not watching.is_arriving(served, None)

    assert once_settled([*lines, "unused,1,1,0\n"]) == (False, True)
    assert once_settled(lines[:1]) == (True, True), "the run itself refuses a header alone"
    assert once_settled(lines[:-2]) == (False, False)
    assert "no longer has q8, q9" in capsys.readouterr().out
    assert once_settled(lines[:-1]) == (False, False)
    assert once_settled(lines) == (True, True)
    desk.write("study.toml", "maths", 'recalibrate = ["q9"]')
    assert once_settled(lines[:-1]) == (True, True)
    items = pl.read_csv(desk.folder / "items.csv")
    withdrawn = items.with_columns(key=pl.when(item_id="q8").then(pl.lit("ALL")))
    withdrawn.write_csv(desk.folder / "items.csv")
    assert once_settled(lines[:-2]) == (True, True), "no run would calibrate q8"


def test_a_bank_of_several_files_is_missing_one(desk):
    desk.item_test()
    header, *lines = (desk.folder / "bank.csv").read_text().splitlines(keepends=True)
    for name, own in (("part1.csv", lines[:8]), ("part2.csv", lines[8:])):
        (desk.folder / name).write_text("".join([header, *own]))
    served = Served.at(desk.write("study.toml", "maths", model='bank = "part*.csv"'))
    watching = watch.Watch(served.path, desk.folder / "memory")
    watching.poll(served)
    (desk.folder / "part2.csv").unlink()
    watching.poll(served)
    assert watching.lost == ["q8", "q9"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
@pytest.mark.parametrize("password", [None, "", "short"])
def test_beyond_loopback_needs_a_password(host, password):
    with pytest.raises(SetupError, match="requires a password"):
        Ui.checked(host, None, password)


def test_serve_refuses_before_it_starts_anything(desk, monkeypatch, capsys):
    def refused(*arguments):
        assert cli.main(["serve", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    monkeypatch.setenv("PREFECT_API_URL", "")
    monkeypatch.delenv("SCOREBAND_PASSWORD", raising=False)
    monkeypatch.setattr("scoreband.flows.serving.serve.prefect_server", None)
    one, two = desk.write("one.toml", "maths"), desk.write("two.toml", "maths-{year}")
    assert "SCOREBAND_PASSWORD" in refused(one, "--host", "0.0.0.0")
    assert "a `name` of its own" in refused(one, two)


def test_with_a_password_any_name_is_answered_but_no_other_origin():
    own = {b"host": b"scores.example", b"origin": b"https://scores.example"}
    assert find_objection("/api/hello", own, has_password=True) is None
    assert find_objection("/api/hello", own, has_password=False)
    assert find_objection(
        "/api/hello", own | {b"origin": b"https://other.example"}, has_password=True
    )
    assert find_objection("/api/hello", {b"host": b"[::1]:4270"}, has_password=False) is None
    assert find_objection("/api/collections/views/any", own, has_password=True)
