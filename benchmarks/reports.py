"""Reports on simulated examinees: student pages beside a bare Typst page, and the default reports.

python benchmarks/reports.py students [EXAMINEES]
python benchmarks/reports.py default [EXAMINEES]
"""

import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scoreband.flows import ending
from scoreband.flows.item_test import run_item_test
from scoreband.schemas.study import ItemStudy, load_study
from scoreband.tasks.cache.store import store, using_cache
from scoreband.tasks.groups import Naming
from scoreband.tasks.release.result import Result
from scoreband.tasks.reports.documents.document import Heading
from scoreband.tasks.reports.items.listing import ItemParts
from scoreband.tasks.reports.items.report import ItemSetup
from scoreband.tasks.reports.listing import Ruler, list_examinees, split_into_groups
from scoreband.tasks.reports.roster import write_roster
from scoreband.tasks.reports.student_pdf import Style, check_fonts, write_student_pages
from scoreband.tasks.reports.technical import write_report
from scoreband.tasks.sems.scores import PersonTables

STUDY = Path(__file__).parents[1] / "data" / "verbal" / "study.toml"
SCHOOL = 500
BY = ("school",)
WORKERS = 2  # as in the flow
BARE = b"#for name in json(bytes(sys.inputs.names)) [= #name \n Score: 100 #pagebreak(weak: true)]"


def cohort(study: ItemStudy, examinees: int) -> Result:
    """The verbal study's results, repeated under new ids and schools."""
    found: list[Result] = []
    ending.write_reports = lambda _, result, *__: found.append(result) or {}
    run_item_test(study, Path("no runs"))
    result, tables = found[0], found[0].tables

    def repeated(name: str) -> pl.LazyFrame:
        copies = pl.concat([tables[name]] * int(np.ceil(examinees / result.examinees)))
        rows = copies.head(examinees).with_row_index("row")
        rows = rows.with_columns(person_id=pl.format("p{}", "row"))
        if name == "scores":
            rows = rows.with_columns(school=pl.format("s{}", pl.col("row") // SCHOOL))
        return store(rows.drop("row"))

    people = PersonTables(*map(repeated, ("scores", "sems", "subtests")))
    battery = replace(result.batteries[0], people=people, scores=people.scores)
    return replace(result, examinees=examinees, tables=tables | vars(people), batteries=[battery])


class Timer:
    def __init__(self, what: str, pages: int = 0) -> None:
        self.what, self.pages = what, pages

    def __enter__(self) -> None:
        self.start = time.perf_counter(), time.process_time()

    def __exit__(self, *_: object) -> None:
        wall, cpu = time.perf_counter() - self.start[0], time.process_time() - self.start[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rate = f", {self.pages / wall:.0f} pages/s ({self.pages / cpu:.0f} per CPU s)"
        print(f"{self.what}: {wall:.2f} s, {cpu:.2f} CPU s{rate * bool(self.pages)}")
        print(f"  peak memory so far {peak:.0f} MB")


def listing(study: ItemStudy, results: Result, for_students: bool) -> tuple[pl.LazyFrame, Ruler]:
    ruler, parts = Ruler.of(study.scale, 0.95), ItemParts.of(results, {}, for_students)
    naming = Naming.of(study.report, BY)
    return list_examinees(results.scores, parts, naming, ruler, "personal", for_students), ruler


def students(study: ItemStudy, results: Result) -> None:
    import typst

    style = Style.of(study.name, study.report)
    with Timer("student pages", results.examinees), ThreadPoolExecutor(WORKERS) as pool:
        rows, ruler = listing(study, results, True)
        check_fonts(rows, style)
        started = [
            pool.submit(copy_context().run, write_student_pages, group.rows, ruler, style)
            for group in split_into_groups(rows, BY)
        ]
        size = sum(each.result().path.stat().st_size for each in started)
    print(f"  {size / results.examinees / 1000:.1f} kB a page")
    with Timer("bare Typst pages", 2000):
        typst.compile(BARE, sys_inputs={"names": json.dumps([f"p{n}" for n in range(2000)])})


def default(study: ItemStudy, results: Result) -> None:
    heading = Heading(study.name)
    with Timer("report.html"):
        report = write_report(results.scores, result=results, setup=ItemSetup.of(study))
    with Timer("roster"):
        rows, ruler = listing(study, results, False)
        made = write_roster(rows, BY, heading, ruler)
    print(
        *(
            f"{f.suffix} {f.path.stat().st_size / 1000:.0f} kB"
            for f in (report, made.html, made.xlsx)
        )
    )


if __name__ == "__main__":
    benchmark = {"students": students, "default": default}[sys.argv[1]]
    size = int(sys.argv[2]) if sys.argv[2:] else {students: 100_000, default: 1_000_000}[benchmark]
    with TemporaryDirectory() as folder, using_cache(folder):
        settings = load_study(STUDY)
        with Timer(f"simulating {size:,} examinees"):
            simulated = cohort(settings, size)
        benchmark(settings, simulated)
