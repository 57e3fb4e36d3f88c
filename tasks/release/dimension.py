"""The verdict on whether the items or criteria of a score measure one thing."""

from collections.abc import Sequence
from itertools import compress

from ...psychometrics.screening.structure import Split
from ...schemas.errors import listed
from .checks import Check, passed

FEWEST_EXAMINEES = 20
CLEAR_Z = 4.0
# True-score correlations. Real tests go down to 0.44 for a short passage and 0.66 for a long set.
OPPOSED, UNRELATED, TWO_SUBJECTS, LOOSE = -0.2, 0.3, 0.55, 0.6
LONG_SET = 10  # parts
SMALLEST_SHARE = 0.2  # of the parts; a smaller set that goes its own way moves little


def dimension_check(
    split: Split | None,
    names: Sequence[str],
    noun: str,
    subject: str | None,
    examinees: int,
    remedies: tuple[str, str],
) -> Check:
    """`names` are the parts that were split. `remedies` are for opposed and for unrelated sets."""
    if split is None or split.z < CLEAR_Z or split.correlation >= LOOSE:
        return passed("one_dimension", f"No set of {noun} stands apart.", examinees)
    sets = [[*compress(names, split.first)], [*compress(names, ~split.first)]]
    smaller, larger = sorted(sets, key=lambda own: (len(own), own[0] == names[0]))
    finding = (
        f"The {noun} fall into two sets whose true scores correlate {split.correlation:.2f}: "
        f"{listed(smaller, 12)}; and {listed(larger)}."
    )
    if split.correlation < OPPOSED:
        cause = "One set is worded or scored in reverse. The data cannot say which way is up."
        return Check("one_dimension", subject, "held", finding, examinees, cause, remedies[0])
    limit = TWO_SUBJECTS if len(smaller) >= LONG_SET else UNRELATED
    if split.correlation < limit and len(smaller) >= SMALLEST_SHARE * len(names):
        cause = "They are two subjects, or one set was joined to the wrong examinees."
        return Check("one_dimension", subject, "held", finding, examinees, cause, remedies[1])
    return Check("one_dimension", subject, "noted", finding, examinees)
