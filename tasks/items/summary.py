"""A run's results as what is published, with its lines for the terminal and the manifest."""

from dataclasses import asdict
from typing import Any

from ..cache import Stored
from ..documents.formats import span
from ..runs.outcome import Outcome, count_lines, examinee_counts
from .results import Battery, Results


def outcome_of(results: Results, files: dict[str, Stored]) -> Outcome:
    counts = examinee_counts(results.examinees, results.tables.scores)
    return Outcome(
        tables=results.tables.published,
        files=files,
        summary=_lines(results, counts),
        manifest={"examinees": counts, "calibration": _calibration(results)},
    )


def _calibration(results: Results) -> dict[str, Any]:
    def record(battery: Battery) -> dict[str, Any]:
        if battery.calibration:
            return {"source": "estimated"} | asdict(battery.calibration)
        from_bank = battery.people is not None
        return {
            "source": "bank" if from_bank else None,
            "loglik": None,
            "converged": from_bank or None,
        }

    each = {battery.name: record(battery) for battery in results.batteries}
    if len(each) == 1:
        return record(results.batteries[0])
    logliks = [own["loglik"] for own in each.values() if own["loglik"] is not None]
    converged = all(own["converged"] for own in each.values())
    return {"loglik": sum(logliks) if logliks else None, "converged": converged, "batteries": each}


def _lines(results: Results, counts: dict[str, Any]) -> list[str]:
    lines = count_lines(counts)
    assert results.tables.forms is not None
    forms = results.tables.forms.read()
    # The model's figure assumes that the responses fit, so what they show stands first.
    figures = {"alpha {}": forms["alpha"], "{} by the model": forms["marginal_reliability"]}
    shown = [words.format(span(own.drop_nulls())) for words, own in figures.items() if own.count()]
    return lines + [f"Reliability: {', '.join(shown)}"] * bool(shown)
