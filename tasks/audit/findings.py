"""What an audit found, and its text for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...psychometrics.simulation.coverage import FITS, Coverage, FlagRate, Trial

FORMAT_VERSION = 1
SEED = 1


@dataclass(frozen=True)
class Audited:
    """One simulated cohort on one form."""

    battery: str | None
    form: str | None
    cohort: str
    examinees: int
    level: float
    units: str  # of widths and interval scores
    coverage: list[Coverage]
    flags: list[FlagRate]

    @classmethod
    def of(
        cls,
        trial: Trial,
        cohort: str,
        level: float,
        units: str,
        battery: str | None = None,
        form: str | None = None,
    ) -> "Audited":
        found = trial.coverage(level), trial.flag_rates()
        return cls(battery, form, cohort, len(trial.truth), level, units, *found)

    @property
    def title(self) -> str:
        battery = f"Battery {self.battery}. " if self.battery else ""
        form = f"Form {self.form}. " if self.form else ""
        return battery + form + self.cohort

    @property
    def bands(self) -> list[str]:
        return list(dict.fromkeys(row.band for row in self.coverage))

    def groups(self) -> dict[str, dict[str, Coverage]]:
        """Each group's rows by band. A cohort of one kind does not repeat itself."""
        groups: dict[str, dict[str, Coverage]] = {}
        for row in self.coverage:
            if row.by != "kind" or row.n < self.coverage[0].n:
                name = f"{row.group} ability" if row.by == "ability" else row.group
                groups.setdefault(name, {})[row.band] = row
        return groups


@dataclass(frozen=True)
class Audit:
    cohorts: list[Audited]
    holds: tuple[str, ...] = ()  # why there is no calibration to simulate from


def lines(found: Audited) -> Iterator[str]:
    yield f"{found.title} ({found.examinees:,} simulated examinees)"
    yield f"  Coverage of {100 * found.level:g}% bands; width and interval score in {found.units}"
    rows = [["", "n", *found.bands]]
    for group, own in found.groups().items():
        cells = [_cell(own[band]) if band in own else "" for band in found.bands]
        rows.append([group, f"{max(row.n for row in own.values()):,}", *cells])
    yield from _aligned(rows)
    if found.flags:
        flags = list(dict.fromkeys(rate.flag for rate in found.flags))
        by_kind: dict[str, list[str]] = {}
        for rate in found.flags:
            name = f"{rate.kind} (false alarms)" if rate.kind == FITS else rate.kind
            by_kind.setdefault(name, []).append(f"{rate.rate:.1%}")
        yield ""
        yield from _aligned([["Flagged", *flags], *([k, *own] for k, own in by_kind.items())])


def _cell(row: Coverage) -> str:
    return f"{row.coverage:.1%} {row.width:5.2f} {row.interval_score:5.2f}"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        shown = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        yield "   ".join([f"  {name:<{first}}", *shown])
