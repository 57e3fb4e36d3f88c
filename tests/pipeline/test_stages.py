"""Keys and records, on an engine that runs each job directly."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel
from scoreband.schemas.errors import InputError, SetupError
from scoreband.tasks.cache import Stored, gather, jobs, keys, stage, store_bytes
from scoreband.tasks.cache.inputs import Inputs
from scoreband.tasks.cache.stages import using_engine

pytestmark = pytest.mark.usefixtures("cache")


class Direct:
    def __init__(self):
        self.inputs = Inputs()

    def run(self, call):
        return jobs.Job.of(call, self.inputs).run()


def run(a_stage, *args, **kwargs):
    with using_engine(Direct()):
        return a_stage(*args, **kwargs)


class Source(BaseModel):
    files: dict[str, list[Path]]


class Fit(BaseModel):
    parts: list[Stored]
    se: float
    by_score: dict[int, float]


@stage("echo")
def echo(value, other=0) -> str:
    return repr(value)


@stage("echo")
def shout(value, other=0) -> str:
    return repr(value).upper()


@stage("read")
def read(source: Source) -> str:
    path = source.files["a"][0]
    return path.read_text() if path.exists() else "missing"


@stage("fit")
def fit() -> Fit | None:
    return Fit(parts=[store_bytes(b"part", ".bin")], se=math.inf, by_score={1: 0.1 + 0.2})


def source(path):
    return Source(files={"a": [path]})


def test_outside_a_flow_a_stage_is_a_plain_call(cache):
    assert echo(object) == "<class 'object'>"
    assert gather(echo.labelled(part=n).submit(n) for n in (2, 1)) == ["2", "1"]
    assert list(cache.iterdir()) == []


def test_a_cached_result_equals_the_computed_one():
    first, second = run(fit), run(fit)
    assert (first.state, second.state) == ("computed", "cached")
    assert first.value == second.value == fit()


def test_labels_and_the_way_of_passing_arguments_are_not_in_the_key():
    run(echo, 1)
    assert run(echo.labelled(form="B"), other=0, value=1).state == "cached"


def test_values_that_a_stage_can_tell_apart_never_share_a_result():
    values = [1, 1.0, True, "1", [1], {1}, None, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 1}]
    values += [{"1": 1}, [["1", 1]], 0.3, 0.1 + 0.2]
    assert [run(echo, value).value for value in values] == [repr(value) for value in values]
    assert (run(echo, "a").value, run(shout, "a").value) == ("'a'", "'A'")


def test_the_code_hash_covers_templates_and_libraries(tmp_path, monkeypatch):
    template = tmp_path / "tasks" / "report" / "page.html"
    template.parent.mkdir(parents=True)
    monkeypatch.setattr(keys, "PACKAGE", tmp_path)
    monkeypatch.setattr(jobs, "code_hash", keys.code_hash.__wrapped__)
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
    @stage("length")
    def length(part: Stored) -> int:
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
    @stage("read")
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
    with using_engine(Direct()):
        echo(path)
        path.chmod(0o400)
        assert read(source(path)).value == "one"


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
    @stage("vague")
    def vague() -> dict[str, Any]:
        return {"file": store_bytes(b"", ".bin")}

    @stage("where")
    def where() -> Path:
        return Path("x")

    with pytest.raises(TypeError, match="must name each Stored"):
        run(vague)
    with pytest.raises(TypeError, match="returns a Path"):
        run(where)
    with pytest.raises(TypeError, match="cannot be keyed on a object"):
        run(echo, object())
    with pytest.raises(TypeError, match="return annotation"):
        stage("bare")(lambda: None)
