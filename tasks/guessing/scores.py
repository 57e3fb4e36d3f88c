"""Whether an item's responses are scores already, or options that need a key."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from .answers import Answers

CONVINCING = 3.0  # standard errors
_WHOLE = re.compile(r"\d{1,3}")


@dataclass(frozen=True)
class Scales:
    ranges: dict[str, tuple[int, int]]  # of the items whose responses are scores
    evidence: str = ""  # for those that are not plainly right/wrong
    unclear: tuple[str, ...] = ()  # items with numbers that are taken as options


def find_scales(answers: Answers, missing: Collection[str], keyed: Collection[str]) -> Scales:
    numbers: dict[str, dict[int, int]] = {}
    for item, counts in zip(answers.items, answers.counts, strict=True):
        own = {code: n for code, n in counts.items() if code not in missing}
        whole = {int(code): n for code, n in own.items() if _WHOLE.fullmatch(code)}
        if item not in keyed and sum(whole.values()) >= 0.5 * sum(own.values()):
            numbers[item] = whole
    plain = {item for item, own in numbers.items() if _is_right_wrong(own)}
    ranges: dict[str, tuple[int, int]] = dict.fromkeys(plain, (0, 1))
    rest = [item for item in numbers if item not in plain]
    if not rest:
        return Scales(ranges)
    lowest = min(min(own) for own in numbers.values() if own)
    highest = max(max(numbers[item]) for item in rest)
    from_zero = [item for item in rest if 0 in numbers[item]]
    # With two codes, 1 may as well mean right as wrong.
    rising = _rising_together(answers, rest, [*plain], missing) if highest - lowest > 1 else []
    if rising:
        scored = [item for item in rest if item in rising or item in from_zero]
        evidence = "the higher an examinee's number on one item, the higher on the others"
    elif from_zero and 2 * len(from_zero) <= len(answers.items) and _zero_is_usual(numbers, rest):
        scored, evidence = from_zero, "they start at 0, unlike options"
    else:
        scored, evidence = [], ""
    ranges |= {item: (lowest, max(numbers[item])) for item in scored}
    return Scales(ranges, evidence, tuple(item for item in rest if item not in ranges))


def _is_right_wrong(counts: dict[int, int]) -> bool:
    """A stray 2 is more likely a slip than a score, and `run` will point to it."""
    strays = sum(n for score, n in counts.items() if score > 1)
    total = sum(counts.values())
    return not strays or (0 in counts and strays <= min(0.05 * total, max(2, 0.002 * total)))


def _zero_is_usual(numbers: dict[str, dict[int, int]], items: Sequence[str]) -> bool:
    """Not so where a scanner writes 0 for the odd omitted option."""
    shares = [own[0] / sum(own.values()) for item in items if 0 in (own := numbers[item])]
    return bool(np.median(shares) >= 0.08)


def _rising_together(
    answers: Answers, items: Sequence[str], right_wrong: Sequence[str], missing: Collection[str]
) -> list[str]:
    """Scores correlate with the other items at both ends of their range; options do not.

    Leaving out an end removes the pull of keys that all happen to be the first or last option.
    """
    usable = [v is not None and v not in missing and _WHOLE.fullmatch(v) for v in answers.values]
    lookup = np.array(
        [float(v or 0) if ok else np.nan for v, ok in zip(answers.values, usable, strict=True)]
    )
    row = {item: at for at, item in enumerate(answers.items)}
    x = lookup[answers.cells[[row[item] for item in (*items, *right_wrong)]]]
    seen = np.isfinite(x)
    means = np.nansum(x, axis=1, keepdims=True) / np.maximum(1, seen.sum(axis=1, keepdims=True))
    centred = np.nan_to_num(x - means)
    total, answered = centred.sum(axis=0), seen.sum(axis=0)
    z = np.zeros((len(items), 3))
    for at, own in enumerate(x[: len(items)]):
        rest = (total - centred[at]) / np.maximum(1, answered - 1)
        parts = seen[at], own < np.nanmax(own), own > np.nanmin(own)
        z[at] = [_correlation_z(own[part], rest[part]) for part in parts]
    pooled = z.sum(axis=0) / np.sqrt(len(items))
    agreed = (z[:, 0] > 1).mean() >= 0.85 and (z[:, 1:] > -1).mean() >= 0.85
    convinced = agreed and pooled.min() > CONVINCING
    return [item for item, own in zip(items, z, strict=True) if convinced and own[0] > 1]


def _correlation_z(x: np.ndarray, y: np.ndarray) -> float:
    """r times the root of n, with n capped so that a slight trend in a huge file is not enough."""
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return 0.0
    return float(np.corrcoef(x, y)[0, 1] * np.sqrt(min(len(x), 1000)))
