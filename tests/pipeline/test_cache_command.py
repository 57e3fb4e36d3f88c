import json
import os
import time
from pathlib import Path

from scoreband.cli import main as cli


def test_pruning_keeps_what_was_asked_for_and_every_run(toy, desk, capsys):
    def cache(*arguments):
        capsys.readouterr()
        assert cli.main(["cache", str(desk.study), "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    def files(pattern):
        return {path: path.read_bytes() for path in desk.results.glob(pattern) if path.is_file()}

    assert cache("--all")["bytes"] == 0
    toy(desk.study)
    for path in files("cache/*/*"):
        os.utime(path, (time.time() - 10 * 86_400,) * 2)
    desk.settings(factor=3.0)
    latest = toy(desk.study)
    runs = files("runs/**/*")
    shown = cache()
    assert (shown["results"], shown["bytes"]) == (7, sum(map(len, files("cache/*/*").values())))

    killed = [desk.results / "cache/data/tmp1.draft", desk.results / ".publishing/scores.csv"]
    theirs = desk.results / "cache/data/notes.txt"
    for path in [*killed, theirs]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("12345")
    assert cache("--older-than", "11") == shown | {"bytes_freed": 5}
    assert not any(path.exists() for path in killed)

    pruned = cache("--prune")
    assert (pruned["results"], pruned["bytes"]) == (4, shown["bytes"] - pruned["bytes_freed"])
    assert {stage["state"] for stage in toy(desk.study)["stages"]} == {"cached"}
    assert 0 < cache("--max-size", f"{pruned['bytes'] - 1}B")["results"] < 4
    assert cache("--all")["bytes"] == 0
    assert [*files("cache/*/*")] == [theirs]
    assert files("runs/**/*").items() >= runs.items()
    assert toy(desk.study)["outputs"] == latest["outputs"]

    assert cli.main(["cache", str(Path(latest["run_dir"]).parents[1])]) == 0
    assert "in 4 stage results" in capsys.readouterr().out
    assert cli.main(["cache", str(desk.folder / "elsewhere"), "--all"]) == 2
