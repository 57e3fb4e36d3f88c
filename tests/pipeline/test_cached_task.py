"""The keys and records of `@cached_task`, outside any flow."""

import json
import math
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from prefect import Task
from pydantic import BaseModel
from scoreband.schemas.errors import InputError, SetupError
from scoreband.schemas.study.items import Missing
from scoreband.tasks.cache import keys, records
from scoreband.tasks.cache.store import StoredFile, store_bytes
from scoreband.tasks.cache.task import RunLog, cached_task, logging_to, unmapped
from scoreband.tasks.validation.forms import Booklet, Item

pytestmark = pytest.mark.usefixtures("cache")


def run(task, *args, **kwargs):
    with logging_to(RunLog()) as log:
        value = task(*args, **kwargs)
    return SimpleNamespace(value=value, state=log.tasks[0].state)


class Source(BaseModel):
    files: dict[str, list[Path]]


@dataclass(frozen=True)
class Fit:
    parts: list[StoredFile]
    se: float
    by_score: dict[int, float]


@cached_task("echo")
def echo(value, other=0) -> str:
    return repr(value)


@cached_task("echo")
def shout(value, other=0) -> str:
    return repr(value).upper()


@cached_task("read")
def read(source: Source) -> str:
    path = source.files["a"][0]
    return path.read_text() if path.exists() else "missing"


@cached_task("fit")
def fit() -> Fit | None:
    return Fit(parts=[store_bytes(b"part", ".bin")], se=math.inf, by_score={1: 0.1 + 0.2})


def source(path):
    return Source(files={"a": [path]})


def test_outside_a_flow_a_task_needs_no_server():
    assert isinstance(echo, Task)
    assert echo(1) == echo.fn(1) == echo.submit(1).result() == "1"
    assert echo.map([2, 1], unmapped([])).result() == ["2", "1"]


def test_a_cached_result_equals_the_computed_one():
    first, second = run(fit), run(fit)
    assert (first.state, second.state) == ("computed", "cached")
    assert first.value == second.value == fit()


def test_a_chunks_number_and_the_way_of_passing_arguments_are_not_in_the_key():
    booklet = Booklet("A", (Item("q", 0, None, None, "anchor", "2pl", 0, 1, (), ()),), Missing())
    run(echo, booklet)
    assert run(echo, other=0, value=replace(booklet, part=2)).state == "cached"


def test_a_frame_is_keyed_on_its_contents_and_comes_back_as_it_went(tmp_path):
    @cached_task("double")
    def double(frame):
        return frame.select(2 * pl.col("x"))

    eager, path = pl.DataFrame({"x": [1]}), tmp_path / "x.csv"
    assert [run(double, eager).state for _ in range(2)] == ["computed", "cached"]
    eager[0, "x"] = 3
    assert double(eager).item() == 6
    for x in (1, 4):
        path.write_text(f"x\n{x}\n")
        assert double(pl.scan_csv(path)).collect().item() == 2 * x


def test_values_that_a_stage_can_tell_apart_never_share_a_result():
    values = [1, 1.0, True, "1", [1], (1,), None, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 1}]
    values += [{"1": 1}, [["1", 1]], 0.3, 0.1 + 0.2]
    assert [run(echo, value).value for value in values] == [repr(value) for value in values]
    assert (run(echo, "a").value, run(shout, "a").value) == ("'a'", "'A'")


def test_the_code_hash_covers_templates_and_libraries(tmp_path, monkeypatch):
    template = tmp_path / "tasks" / "report" / "page.html"
    template.parent.mkdir(parents=True)
    monkeypatch.setattr(keys, "PACKAGE", tmp_path)
    monkeypatch.setattr(records, "code_hash", keys.code_hash.__wrapped__)
    assert {"numpy", "scipy", "polars", "python"} <= keys.versions().keys()
    states = []
    for text, numpy in [("a", "2"), ("a", "2"), ("b", "2"), ("b", "3")]:
        template.write_text(text)
        monkeypatch.setattr(keys, "versions", lambda numpy=numpy: {"numpy": numpy})
        states.append(run(echo, 1).state)
    assert states == ["computed", "cached", "computed", "computed"]


def test_a_file_is_keyed_on_name_and_contents_but_not_folder(tmp_path):
    path = tmp_path / "x.csv"
    assert run(read, source(path)).value == "missing"
    path.write_text("one")
    assert run(read, source(path)).value == "one"
    (tmp_path / "moved").mkdir()
    assert run(read, source(shutil.copy(path, tmp_path / "moved"))).state == "cached"
    assert run(read, source(shutil.copy(path, tmp_path / "x.tsv"))).state == "computed"
    before = path.stat()
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(read, source(path)).value == "two"


@pytest.mark.parametrize(
    ("good", "bad"), [(b"part", b"pa"), (b"part", b"trap")], ids=["cut", "same"]
)
@pytest.mark.parametrize("times", [1, 5_000_000])
def test_a_cache_file_damaged_during_a_run_spoils_no_later_result(cache, good, bad, times):
    @cached_task("length")
    def length(part: StoredFile) -> int:
        return len(part.read_bytes())

    part = store_bytes(good * times, ".bin")
    part.path.write_bytes(bad * times)
    with pytest.raises(SetupError, match="changed or removed during the run"):
        run(length, part)
    assert run(length, store_bytes(good * times, ".bin")).value == 4 * times


def test_a_call_on_a_folder_is_never_cached(tmp_path):
    assert [run(echo, tmp_path).state for _ in range(2)] == ["computed", "computed"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_file_that_changes_while_it_is_read_stops_the_run(tmp_path, cache, fails):
    @cached_task("read")
    def read_while_saved(path: Path) -> str:
        path.write_text("saved meanwhile")
        if fails:
            raise ValueError("half a row")
        return path.read_text()

    (tmp_path / "x.csv").write_text("one")
    with pytest.raises(InputError, match=r"x\.csv: the file changed"):
        run(read_while_saved, tmp_path / "x.csv")
    assert not list(cache.glob("records/*"))


def test_a_change_of_permissions_is_no_change(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text("one")
    with logging_to(RunLog()):
        echo(path)
        path.chmod(0o400)
        assert read(source(path)) == "one"


@pytest.mark.parametrize("folder", ["data", "records"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-2]),
        lambda path: path.write_bytes(b"\xff\x00"),
        lambda path: path.write_text(
            path.read_text().replace("0.3", "0.4").replace("part", "cart")
        ),
    ],
    ids=["deleted", "truncated", "garbage", "edited"],
)
def test_damage_is_recomputed_and_repaired(cache, folder, damage):
    first = run(fit)
    [path] = (cache / folder).iterdir()
    damage(path)
    again = run(fit)
    assert (again.state, again.value) == ("computed", first.value)
    assert again.value.parts[0].read_bytes() == b"part"
    assert run(fit).state == "cached"


def test_what_cannot_be_keyed_or_rebuilt_is_refused():
    @cached_task("where")
    def where():
        return Path("x")

    with pytest.raises(TypeError, match="cannot return a Path"):
        run(where)
    with pytest.raises(TypeError, match="cannot hold a object"):
        run(echo, object())


def test_a_record_cannot_name_a_class_of_another_package(cache):
    run(fit)
    [record] = (cache / "records").iterdir()
    text = json.dumps({"record": ["pstats", "StatsProfile", [["total_tt", 1]], []]})
    record.write_text(f"{keys.digest([record.stem, text])}\n{text}")
    assert run(fit).state == "computed"
