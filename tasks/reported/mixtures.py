"""The calibrated band's saved estimates and its columns, for item tests and ratings alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import ValidationError

from ...psychometrics.mixture import PATTERNS, CalibratedBand, Estimate, ItemMixture, RatingMixture
from ...schemas.errors import InputError, Problem, counted, listed
from ...schemas.mixture_file import PATTERN, MixtureFile, SavedMixture
from ...schemas.study import ItemStudy, Study
from ...schemas.study.reporting import ScaleSettings
from ...schemas.tables.checks import checked
from ..cache import Stored, stage, store_bytes
from .scale import real_cuts

Kind = Literal["items", "ratings"]
SUFFIX = ".mixture.json"
MIXTURES = {"items": ItemMixture, "ratings": RatingMixture}


@dataclass(frozen=True)
class Beside:
    """What was found beside a study's bank or anchors."""

    name: str | None = None  # of the file that was looked for, if there was somewhere to look
    mixtures: tuple[SavedMixture, ...] = ()


@dataclass(frozen=True)
class Chosen:
    mixture: SavedMixture
    notes: tuple[str, ...]


def mixture_path(study: Study) -> Path | None:
    """For `bank.csv` that is `bank.mixture.json`, so that banks can share a folder."""
    source = study.model.bank if isinstance(study, ItemStudy) else study.mfrm.anchors
    wanted = study.scoring.band == "calibrated"
    return source.file[0].with_suffix(SUFFIX) if source and wanted else None


def beside(study: Study) -> Beside:
    if (path := mixture_path(study)) is None:
        return Beside()
    kind = "items" if isinstance(study, ItemStudy) else "ratings"
    return read_mixtures(path, kind) if path.exists() else Beside(path.name)


@stage("saved mixture")
def read_mixtures(path: Path, kind: Kind) -> Beside:
    try:
        found = MixtureFile.model_validate_json(path.read_text("utf-8-sig"))
        _check(found, kind)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, f['loc'])) or 'text'}: {f['msg']}" for f in error.errors())
        fault = listed(faults, 3)
    except (OSError, ValueError) as error:
        fault = str(error)
    else:
        return Beside(path.name, found.mixtures)
    remedy = "Copy it again from the run that wrote it, or remove it to estimate afresh."
    raise InputError(Problem(path.name, f"cannot be used: {fault}", remedy))


def _check(found: MixtureFile, kind: Kind) -> None:
    if found.kind != kind:
        raise ValueError(f"it is for {found.kind}, not {kind}")
    if len({saved.battery for saved in found.mixtures}) < len(found.mixtures):
        raise ValueError("it has two mixtures for one battery")
    names = [field.name for field in fields(MIXTURES[kind])]
    for saved in found.mixtures:
        if set(saved.values) != set(names):
            raise ValueError(f"its values must be {listed(names)}")
        MIXTURES[kind](**saved.values)


def chosen(
    found: Beside,
    battery: str | None,
    parts: Sequence[str],
    suits: Callable[[SavedMixture], bool],
    estimate: Callable[[], Estimate[Any]],
) -> Chosen:
    """The saved mixture where it suits this study, and otherwise this cohort's."""
    band = "The calibrated band" + (f" of {battery}" if battery else "")
    saved = next((own for own in found.mixtures if own.battery == battery), None)
    usable = saved if saved and suits(saved) else None
    if usable and usable.examinees:
        basis = counted(usable.examinees, "examinee")
        return Chosen(usable, (f"{band} uses {found.name}, estimated from {basis}.",))
    own = estimate()
    if usable and not own.examinees:
        return Chosen(usable, (f"{band} uses {found.name}, which holds the defaults.",))
    if own.examinees:
        notes = [f"{band} was estimated from {counted(own.examinees, 'examinee')} of this cohort."]
    else:
        notes = [f"{band} was not estimated."]
    if saved:
        why = "holds only the defaults" if usable else "was made for another scale or other parts"
        notes.append(f"{found.name} {why}.")
    elif found.name:
        notes.append(f"No saved estimates were found in {found.name}.")
    mixture = SavedMixture(
        battery=battery,
        parts=tuple(parts),
        examinees=own.examinees,
        defaults=own.defaults,
        values=vars(own.mixture),
    )
    return Chosen(mixture, (" ".join([*notes, *own.notes]),))


def mixture_file(kind: Kind, found: Beside, used: Iterable[SavedMixture]) -> Stored:
    """Like the bank, it keeps what this year did not use."""
    mixtures = {own.battery: own for own in (*found.mixtures, *used)}
    file = MixtureFile(format_version=1, kind=kind, mixtures=tuple(mixtures.values()))
    return store_bytes(file.model_dump_json(indent=2).encode() + b"\n", ".json")


def cuts_of(scale: ScaleSettings | None) -> dict[str, float]:
    """The theta of each cut, by the column that holds the chance of reaching it."""
    return {f"p_{name}": theta for name, theta in real_cuts(scale).items()} if scale else {}


def band_columns(band: CalibratedBand, parts: pl.Series, cuts: Iterable[str]) -> pl.DataFrame:
    """`parts` names where each examinee's pattern is."""
    columns = {
        "theta_lower": band.lower,
        "theta_upper": band.upper,
        "pattern": named(band.pattern, PATTERNS),
        "pattern_part": parts,
        "pattern_probability": band.probability,
        **dict(zip(cuts, band.above.T, strict=True)),
    }
    return checked(pl.DataFrame(columns, nan_to_null=True), PATTERN)


def named(places: np.ndarray, names: Iterable[str | None]) -> pl.Series:
    """Null where a place is -1."""
    return pl.Series([*names, None], dtype=pl.String).gather(places)
