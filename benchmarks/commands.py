"""The commands that no peer has, and each input format, from the command line."""

import gzip
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import polars as pl
import polars_readstat
from whole_run import SCOREBAND, example, private_homes, run, timed

Writer = Callable[[pl.DataFrame, Path], object]


def show(what: str, measured: tuple[float, float]) -> None:
    print(f"| {what} | {measured[0]:.1f} s | {measured[1]:.1f} GB |", flush=True)


def _packed(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select("person_id", answers=pl.concat_str(pl.exclude("person_id")))


def _fixed_width(frame: pl.DataFrame, path: Path) -> None:
    lines = _packed(frame).select(pl.col("person_id").str.pad_end(10) + pl.col("answers"))
    lines.write_csv(path, include_header=False)


def _long(frame: pl.DataFrame, path: Path) -> None:
    frame.unpivot(index="person_id").write_csv(path)


FORMATS: dict[str, tuple[Writer, str]] = {
    "wide.csv": (pl.DataFrame.write_csv, ""),
    "wide.csv.gz": (lambda f, p: p.write_bytes(gzip.compress(f.write_csv().encode(), 1)), ""),
    "wide.parquet": (pl.DataFrame.write_parquet, ""),
    "wide.xlsx": (pl.DataFrame.write_excel, ""),
    "wide.sav": (lambda f, p: polars_readstat.write_readstat(f, str(p)), ""),
    "wide.dta": (lambda f, p: polars_readstat.write_readstat(f, str(p), format="dta"), ""),
    "long.csv": (_long, 'item = "variable"\nresponse = "value"'),
    "packed.csv": (lambda f, p: _packed(f).write_csv(p), 'packed = "answers"'),
    "fixed.txt": (_fixed_width, 'packed = "a"\nlayout = { person_id = "1-10", a = "11-75" }'),
}


def formats(study: Path) -> None:
    frame = pl.read_csv(study.with_name("responses.csv")).drop("school")
    for name, (write, settings) in FORMATS.items():
        write(frame, study.with_name(name))
        own = study.with_name("format.toml")
        own.write_text(f'items.file = "items.csv"\n[responses]\nfile = "{name}"\n{settings}')
        show(f"`check`, {name}", timed(SCOREBAND, "check", own))


def commands(study: Path) -> None:
    out, text = study.with_name("results"), study.read_text()
    show(
        "`init`",
        timed(SCOREBAND, "init", study.with_name("wide.csv"), "--out", study.with_name("new.toml")),
    )
    show("`run`", timed(SCOREBAND, "run", study))
    show("`run`, all cached", timed(SCOREBAND, "run", study))
    study.write_text(text + '[scoring]\ntheta = "eap"\n')
    show("`run`, rescored by EAP", timed(SCOREBAND, "run", study))
    first, _, last = sorted((out / "runs").iterdir())
    show("`diff`", timed(SCOREBAND, "diff", first, last))
    show("`explain`", timed(SCOREBAND, "explain", last, "p00007"))
    show("`audit`", timed(SCOREBAND, "audit", study))


def ratings(folder: Path, examinees: int) -> None:
    timed(SCOREBAND, "simulate", "writing", "--examinees", str(examinees), "--out", folder)
    show(f"`run`, {examinees * 96:,} ratings", run(folder / "study.toml"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        private_homes(Path(scratch))
        study = example(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100_000)
        formats(study)
        commands(study)
        ratings(Path(scratch, "writing"), 5000)
