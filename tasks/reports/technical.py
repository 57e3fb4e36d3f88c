"""The `report` task: the technical report of an item test, a rated assessment or bare scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ...schemas.checks import QUESTIONS, Check
from ...schemas.errors import refusal
from ...schemas.study.items import BankSource, Scoring
from ...schemas.study.load import parse_keywords
from ...schemas.study.shared import ReportSettings, ScaleSettings
from ..cache.keys import code_hash, versions
from ..cache.store import Frame, StoredFile, count_rows, hash_of, store_bytes
from ..cache.task import cached_task
from ..files.disk import writing_to
from ..formats import number, whole, words
from ..release.changes.findings import Changes
from ..release.gate import summarise_checks, word_checks
from ..release.result import Battery, Result
from ..scoring.scale import parse_scale
from ..tables import as_source, require_columns
from ..validation.bank import step_columns
from ..validation.bank_file import read_bank
from .audit import AuditedCohort
from .changes import describe_comparison, write_headline
from .documents.document import (
    Block,
    Column,
    Fact,
    Facts,
    Heading,
    Marked,
    Notice,
    Section,
    Table,
    Terms,
    Text,
    render_page,
)
from .items import contents as items
from .items.report import PILE_AT_AN_END, UNSCALED, ItemReport, ItemSetup
from .listing import Ruler
from .ratings import contents as ratings
from .ratings.report import RatingReport, RatingSetup
from .sections import (
    Grouping,
    Report,
    ReportSetup,
    account_for_examinees,
    describe_distribution,
    state_count,
    state_scores,
    tabulate_flags,
)

LINES_IN_SUMMARY = 8


def _never_cached_if_written(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Turn the cache off when there is a `path`, as a cached result would not write the file."""
    return {} if arguments["path"] is None else None


@cached_task("report", _never_cached_if_written)
def write_report(
    scores: Frame | None,
    bank: Frame | None = None,
    path: Path | str | None = None,
    *,
    checks: Frame | Sequence[Check] = (),
    scale: ScaleSettings | dict[str, Any] | None = None,
    result: Result | None = None,
    setup: ReportSetup | None = None,
    changes: Changes | None = None,
    audits: Sequence[AuditedCohort] = (),
    **settings: Any,
) -> StoredFile:
    """Write the technical report, one HTML page that names no examinee, to `path`.

    It describes `scores` from `compute_sems` or `compute_rating_sems`, the `bank`, and any
    `checks` from `check_release`. `scale` is [scale], and `settings` are those of [report].

    A study's run gives it the whole `result` and its `setup`, which add the sections that need
    the responses, and publishes the file that is returned.
    """
    if isinstance(checks, pl.DataFrame | pl.LazyFrame):
        checks = [Check(**row) for row in checks.lazy().drop("id").collect().to_dicts()]
    if result and isinstance(setup, ItemSetup):
        report = ItemReport(setup, result, audits)
        facts, sections = (
            items.list_facts(report),
            [describe(report) for describe in items.SECTIONS],
        )
    elif result and isinstance(setup, RatingSetup):
        report = RatingReport(setup, result, audits)
        facts, sections = (
            ratings.list_facts(report),
            [describe(report) for describe in ratings.SECTIONS],
        )
    else:
        report = _build_report_from_tables(scores, bank, parse_scale(scale), settings)
        facts = [state_count(report), *state_scores(report, None, "theta")]
        sections = _describe_tables(report)
    compared = [Text(write_headline(changes, report.minimum))] if changes else []
    sections = [
        _describe_summary(facts, checks, compared),
        _describe_checks(checks),
        describe_comparison(changes, report.minimum),
        *sections,
        *([_describe_provenance(report)] if result else []),
    ]
    html = render_page(report.setup.heading, "Technical report", sections)
    if path is not None:
        with writing_to(Path(path).parent):
            Path(path).write_bytes(html)
    return store_bytes(html, ".html")


def _build_report_from_tables(
    scores: Frame | None, bank: Frame | None, scale: ScaleSettings | None, keywords: dict[str, Any]
) -> Report:
    """Check a caller's own scores and bank, and wrap them as a `Report`."""
    settings = parse_keywords(ReportSettings, keywords)
    if scores is None or not {"status", "se_personal", "flags"} <= set(scores.collect_schema()):
        raise refusal("scores", "they are not a scores table", "Give those of `compute_sems`.")
    table = scores.lazy()
    require_columns(table, settings.group_by)
    if "battery" in table.collect_schema() and table.select("battery").collect().n_unique() > 1:
        raise refusal("scores", "they are on several scales", "Report one `battery` at a time.")
    if scale and "scale_score" not in table.collect_schema():
        raise refusal("scores", "they have no scale scores", "Give `compute_sems` the scale too.")
    tables = {"scores": table}
    if bank is not None:
        tables["bank"] = read_bank(as_source(BankSource, bank, "bank"), {}, None).lazy()
    result = Result(
        examinees=count_rows(table),
        tables=tables,
        batteries=[Battery(name=None, scores=table)],
        flag_rate=None,
    )
    heading, grouping = Heading.of("Scores", settings), Grouping.of(settings)
    setup = ReportSetup(heading=heading, scoring=Scoring(), scale=scale, grouping=grouping)
    return Report(setup, result)


def _describe_tables(report: Report) -> list[Section]:
    """The sections that the scores and the bank alone can fill."""
    scores, ruler = report.tables["scores"], Ruler.of(report.setup.scale, 0.95)
    flags = (
        [tabulate_flags("Counts of the flags", scores, report.result)]
        if report.can_summarise
        else []
    )
    parameters = []
    if (bank := report.table("bank")) is not None:
        columns = [Column("item_id", "Item"), Column("model", "Model"), Column("D", "D", number)]
        columns += [
            Column(key, key, number) for key in ("a", "b", *step_columns(bank.columns), "c")
        ]
        parameters = [Table.of("Item parameters", bank.to_dicts(), columns)]
    return [
        Section("Data", [account_for_examinees(report.result)]),
        describe_distribution(report, ruler, UNSCALED, PILE_AT_AN_END),
        Section("Flags", flags),
        Section("Items", parameters),
    ]


def _describe_summary(
    facts: Sequence[Fact], checks: Sequence[Check], compared: list[Text]
) -> Section:
    """One screen of holds, facts, changes, acceptances and what needs attention."""
    blocks: list[Block] = []
    holds, accepted, notes = (
        word_checks(checks, verdict) for verdict in ("held", "accepted", "noted")
    )
    if holds:
        blocks.append(Notice("This run is held: no scores are released", holds, "stop"))
    blocks += [Facts(facts), *compared]
    if accepted:
        blocks.append(Notice("Accepted by the study", accepted))
    if later := notes[LINES_IN_SUMMARY:]:
        notes = [*notes[:LINES_IN_SUMMARY], f"{len(later):,} more, under Release checks."]
    if notes:
        blocks.append(Notice("Needs attention", notes))
    elif not checks:
        return Section("Summary", [*blocks, Notice("Not checked", ["No release check was run."])])
    elif not (holds or accepted):
        blocks.append(Notice("Needs attention", ["No check raised anything."], "calm"))
    return Section("Summary", [*blocks, Text(f"{summarise_checks(checks)}.")])


def _describe_checks(checks: Sequence[Check]) -> Section:
    rows = [
        [
            Marked(words(check.verdict)) if check.verdict == "held" else words(check.verdict),
            QUESTIONS.get(check.check, words(check.check)),
            " ".join(filter(None, [check.finding, check.likely_cause, check.remedy])),
            whole(check.examinees),
            check.id,
        ]
        for check in checks
    ]
    headings = ["Verdict", "Check", "Finding", "Examinees", "Id"]
    note = "Not run means that the data were too few to tell. The same rows are in checks.csv."
    return Section(
        "Release checks",
        [Table("Every check", headings, rows, note=note, text_columns=(0, 1, 2, 4))] * bool(rows),
    )


def _describe_provenance(report: Report) -> Section:
    """The tables' hashes and the software. A cached page cannot hold the run's id."""
    rows = [
        [f"{table_name}.parquet", whole(count_rows(table)), hash_of(table)[:16]]
        for table_name, table in report.tables.items()
    ]
    installed = versions()
    libraries = ", ".join(
        f"{name} {installed[name]}"
        for name in ("python", "numpy", "scipy", "polars")
        if name in installed
    )
    software = {"scoreband": installed["scoreband"], "Code hash": code_hash()[:16], "On": libraries}
    about = (
        "This report belongs to any run whose manifest.json lists these hashes under outputs. "
        "The manifest also has the run's id and time, its settings and the hashes of its inputs."
    )
    files = Table("Tables behind this report", ["File", "Rows", "SHA-256 begins"], rows)
    return Section("Provenance", [Text(about), files, Terms(software)])
