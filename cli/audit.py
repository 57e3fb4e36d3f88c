"""Measure how often each band holds the truth, on cohorts simulated from the study's own test."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import HELD, options

EXAMINEES = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband audit`."""
    parser.add_argument("study", type=Path, metavar="STUDY", help="the study file")
    parser.add_argument(
        "--examinees",
        type=options.whole_number(200, 200_000),
        default=EXAMINEES,
        metavar="N",
        help=f"in each simulated cohort (default: {EXAMINEES})",
    )
    parser.add_argument("--seed", type=options.whole_number(0, 2**32), default=1, help="default: 1")
    options.add_year(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def main(arguments: Namespace) -> int:
    """Print each band's coverage. The status is 3 if there is no calibration to audit."""
    from pydantic_core import to_json

    from ..schemas.study import load_study
    from ..tasks.reports.audit import AUDIT_FORMAT_VERSION, format_audit
    from .preview import audit_study, scratch_cache

    study = load_study(arguments.study.expanduser().absolute(), arguments.year)
    with scratch_cache():
        found = audit_study(study, arguments.examinees, arguments.seed)
    for hold in found.holds:
        print(f"{study.name}: there is no calibration to audit. {hold}", file=sys.stderr)
    if arguments.json:
        head = {"format_version": AUDIT_FORMAT_VERSION, "name": study.name, "kind": study.kind}
        head |= {"band": study.scoring.band, "seed": arguments.seed}
        print(
            to_json(head | vars(found), indent=2, inf_nan_mode="null", ensure_ascii=True).decode()
        )
    elif found.cohorts:
        print(f"{study.name} reports the {study.scoring.band} band.")
        for cohort in found.cohorts:
            print("", *format_audit(cohort), sep="\n")
    return HELD if found.holds else 0
