"""The calibrated band of an item test or of ratings, and its saved mixture."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import ValidationError

from ...psychometrics.facets import personal_errors
from ...psychometrics.irt.responses import Responses
from ...psychometrics.mixture import (
    PATTERNS,
    CalibratedBand,
    Estimate,
    ItemMixture,
    Rated,
    RatingMixture,
    Reported,
    Taken,
    calibrated_band,
    calibrated_rating_band,
    estimate_mixture,
    estimate_rating_mixture,
)
from ...psychometrics.mixture.band import ERRATIC_RATER, UNEVEN, composite_band
from ...schemas.errors import InputError, Problem, counted, listed
from ...schemas.study import ItemStudy, RatingStudy, Study
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.rules import check_table
from ...schemas.tables.shared import PATTERN, MixtureFile, SavedMixture
from ..cache.store import StoredFile, store, store_bytes
from ..cache.task import cached_task
from ..calibration.ratings import fit_panel
from ..scoring.scale import name_cut_columns
from ..scoring.theta import Scorer
from ..validation.forms import Sitting, read_marks
from ..validation.g_design import GDesign
from ..validation.panel import ID, RatingPanel

Kind = Literal["items", "ratings"]
SUFFIX = ".mixture.json"
MIXTURES = {"items": ItemMixture, "ratings": RatingMixture}

CRITERIA = ("criterion", "criteria", "trait", "dimension", "domain")


@dataclass(frozen=True)
class SavedMixtures:
    """The mixtures that were saved beside a study's bank or anchors."""

    name: str | None = None  # of the file that was looked for, if there was somewhere to look
    mixtures: list[SavedMixture] = field(default_factory=list)


@dataclass(frozen=True)
class ChosenMixture:
    """The mixture that a band uses, with notes on where it came from."""

    mixture: SavedMixture
    notes: tuple[str, ...]


def locate_mixtures(study: Study) -> Path | None:
    """The path of the saved mixtures, such as `bank.mixture.json` for `bank.csv`.

    None unless the study has a bank or anchors, and asks for the calibrated band.
    """
    source = study.model.bank if isinstance(study, ItemStudy) else study.mfrm.anchors
    wanted = study.scoring.band == "calibrated"
    return source.file[0].with_suffix(SUFFIX) if source and wanted else None


def load_mixtures(study: Study) -> SavedMixtures:
    """The study's saved mixtures, if it has any. Raises InputError for a bad file."""
    if (path := locate_mixtures(study)) is None:
        return SavedMixtures()
    kind = "items" if isinstance(study, ItemStudy) else "ratings"
    return read_mixtures(path, kind) if path.exists() else SavedMixtures(path.name)


@cached_task("saved mixture")
def read_mixtures(path: Path, kind: Kind) -> SavedMixtures:
    """Read a file of mixtures for this kind of study. Raises InputError if it is bad."""
    try:
        file = MixtureFile.model_validate_json(path.read_text("utf-8-sig"))
        _check_mixtures(file, kind)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, f['loc'])) or 'text'}: {f['msg']}" for f in error.errors())
        fault = listed(faults, 3)
    except (OSError, ValueError) as error:
        fault = str(error)
    else:
        return SavedMixtures(path.name, list(file.mixtures))
    remedy = "Copy it again from the run that wrote it, or remove it to estimate afresh."
    raise InputError(Problem(path.name, f"cannot be used: {fault}", remedy))


def _check_mixtures(file: MixtureFile, kind: Kind) -> None:
    if file.kind != kind:
        raise ValueError(f"it is for {file.kind}, not {kind}")
    if len({saved.battery for saved in file.mixtures}) < len(file.mixtures):
        raise ValueError("it has two mixtures for one battery")
    names = [member.name for member in fields(MIXTURES[kind])]
    for saved in file.mixtures:
        if set(saved.values) != set(names):
            raise ValueError(f"its values must be {listed(names)}")
        MIXTURES[kind](**saved.values)


def choose_mixture(
    file: SavedMixtures,
    battery: str | None,
    parts: Sequence[str],
    suits: Callable[[SavedMixture], bool],
    estimate: Callable[[], Estimate[Any]],
) -> ChosenMixture:
    """The saved mixture where it suits this study, and otherwise this cohort's."""
    band = "The calibrated band" + (f" of {battery}" if battery else "")
    saved = next((mixture for mixture in file.mixtures if mixture.battery == battery), None)
    usable = saved if saved and suits(saved) else None
    if usable and usable.examinees:
        basis = counted(usable.examinees, "examinee")
        return ChosenMixture(usable, (f"{band} uses {file.name}, estimated from {basis}.",))
    estimated = estimate()
    if usable and not estimated.examinees:
        return ChosenMixture(usable, (f"{band} uses {file.name}, which holds the defaults.",))
    if estimated.examinees:
        notes = [
            f"{band} was estimated from {counted(estimated.examinees, 'examinee')} of this cohort."
        ]
    else:
        notes = [f"{band} was not estimated."]
    if saved:
        why = "holds only the defaults" if usable else "was made for another scale or other parts"
        notes.append(f"{file.name} {why}.")
    elif file.name:
        notes.append(f"No saved estimates were found in {file.name}.")
    mixture = SavedMixture(
        battery=battery,
        parts=tuple(parts),
        examinees=estimated.examinees,
        defaults=estimated.defaults,
        values=vars(estimated.mixture),
    )
    return ChosenMixture(mixture, (" ".join([*notes, *estimated.notes]),))


def record_mixtures(
    kind: Kind, saved: SavedMixtures, used: Iterable[SavedMixture | None]
) -> dict[str, StoredFile]:
    """The mixture file to publish, by name. It keeps saved mixtures that went unused."""
    if not (new := [mixture for mixture in used if mixture]):
        return {}
    mixtures = {mixture.battery: mixture for mixture in (*saved.mixtures, *new)}
    file = MixtureFile(format_version=1, kind=kind, mixtures=tuple(mixtures.values()))
    name = ("bank" if kind == "items" else "anchors") + SUFFIX
    return {name: store_bytes(file.model_dump_json(indent=2).encode() + b"\n", ".json")}


def tabulate_band(band: CalibratedBand, parts: pl.Series, cuts: Iterable[str]) -> pl.DataFrame:
    """The band, pattern and chances at the `cuts`. `parts` says where each pattern lies."""
    columns = {
        "theta_lower": band.lower,
        "theta_upper": band.upper,
        "pattern": name_places(band.pattern, PATTERNS),
        "pattern_part": parts,
        "pattern_probability": band.probability,
        **dict(zip(cuts, band.above.T, strict=True)),
    }
    return check_table(pl.DataFrame(columns, nan_to_null=True), PATTERN)


def name_places(places: np.ndarray, names: Iterable[str | None]) -> pl.Series:
    """The name at each index in `places`, and null for -1."""
    return pl.Series([*names, None], dtype=pl.String).gather(places)


@cached_task("mixture")
def find_item_mixture(
    sittings: list[Sitting],
    scorers: list[Scorer],
    saved: SavedMixtures | None = None,
    on_banks_scale: bool = False,
) -> ChosenMixture:
    """One battery's mixture: the saved one if scale and subtests match, or else estimated."""
    subtests = sorted({name for scorer in scorers for name in scorer.booklet.subtests})

    def read_form(sitting: Sitting, scorer: Scorer) -> Taken:
        booklet = scorer.booklet
        codes = [booklet.scored(read_marks(chunk), "scoring").codes for chunk in sitting.chunks]
        return Taken(Responses(np.vstack(codes)), scorer.items, booklet.subtests)

    return choose_mixture(
        saved or SavedMixtures(),
        scorers[0].booklet.battery,
        subtests,
        lambda mixture: on_banks_scale and set(subtests) <= set(mixture.parts),
        lambda: estimate_mixture(list(map(read_form, sittings, scorers)), scorers[0].prior),
    )


def compute_item_band(
    responses: Responses,
    reported: Reported,
    scorer: Scorer,
    mixture: SavedMixture,
    level: float,
    scale: ScaleSettings | None,
) -> pl.DataFrame:
    """The calibrated band, likeliest pattern and chances at the cuts of some examinees."""
    subtests, cuts = scorer.booklet.subtests, name_cut_columns(scale)
    band = calibrated_band(
        responses,
        scorer.items,
        reported,
        ItemMixture(**mixture.values),
        subtests,
        level=level,
        cuts=list(cuts.values()),
    )
    names = [name or None for name in np.unique(subtests).tolist()]
    return tabulate_band(band, name_places(band.part, names), cuts)


def tabulate_composite_band(
    theta: np.ndarray,
    parts: dict[str, pl.DataFrame],
    weights: list[float],
    level: float,
    cuts: dict[str, float],
) -> pl.DataFrame:
    """The composite's band and chances, and the likeliest disturbance in a weighted battery."""
    used = {name: part for (name, part), w in zip(parts.items(), weights, strict=True) if w}
    thetas, lower, upper = (
        np.column_stack([part[name].to_numpy() for part in used.values()])
        for name in ("theta", "theta_lower", "theta_upper")
    )
    errors = np.column_stack([part["se_personal"].to_numpy() for part in used.values()])
    band = composite_band(theta, thetas, lower, upper, errors, [w for w in weights if w], level)
    limits = {"theta_lower": band.lower, "theta_upper": band.upper}
    limits |= {name: band.above(cut) for name, cut in cuts.items()}

    disturbances = [
        pl.when(part["pattern"] != "consistent").then(part["pattern_probability"])
        for part in used.values()
    ]
    likeliest, undisturbed = pl.max_horizontal(disturbances), pl.lit(1.0)
    for part in used.values():
        undisturbed *= part["pattern_probability"]

    def of_likeliest(values: list[pl.Series | pl.Expr]) -> pl.Expr:
        return pl.coalesce(
            pl.when(d == likeliest).then(v) for d, v in zip(disturbances, values, strict=True)
        )

    places = [
        pl.concat_str(pl.lit(name), part["pattern_part"], separator=": ", ignore_nulls=True)
        for name, part in used.items()
    ]
    columns = {
        "pattern": of_likeliest([p["pattern"] for p in used.values()]).fill_null("consistent"),
        "pattern_part": of_likeliest([*places]),
        "pattern_probability": likeliest.fill_null(undisturbed),
    }
    scored = pl.col("theta_lower").is_not_null()
    return pl.DataFrame(limits, nan_to_null=True).with_columns(
        pl.when(scored).then(value).alias(name) for name, value in columns.items()
    )


def find_task_facets(study: RatingStudy, panel: RatingPanel, plan: GDesign) -> tuple[str, ...]:
    """The facets whose levels are separate performances: `tasks` in [scoring], or a guess."""
    if study.scoring.tasks is not None:
        return tuple(panel.resolve_facets(study.scoring.tasks, "`tasks`"))
    return guess_task_facets(panel, study.ratings.score_facet, *plan.summed, *plan.fixed)


def guess_task_facets(panel: RatingPanel, *others: str) -> tuple[str, ...]:
    """Every facet but the raters, the criteria and these `others`."""
    excluded = (panel.rater, *others)
    return tuple(f for f in panel.facets if f not in excluded and f.lower() not in CRITERIA)


@dataclass(frozen=True)
class RatingBands:
    """Each examinee's calibrated band, and the mixture behind it."""

    people: pl.LazyFrame  # by person_id
    chosen: ChosenMixture


@cached_task("band")
def compute_rating_band(
    panel: RatingPanel,
    options: StoredFile,
    tasks: tuple[str, ...],
    found: SavedMixtures,
    level: float,
    cuts: dict[str, float],
) -> RatingBands:
    """Each examinee's calibrated band, likeliest pattern and chances at the `cuts`.

    It repeats the fit with the calibration's `options`. `tasks` come from `find_task_facets`.
    """
    fit = fit_panel(panel.ratings.collect(), panel, options.read_json())
    rated = Rated.of(fit, tasks, panel.rater)
    used = choose_mixture(
        found,
        None,
        tasks,
        lambda saved: set(saved.parts) == set(tasks),
        lambda: estimate_rating_mixture(rated, has_tasks=bool(tasks)),
    )
    mixture = RatingMixture(**used.mixture.values)
    band = calibrated_rating_band(
        rated, personal_errors(fit), mixture, level=level, cuts=list(cuts.values())
    )
    raters = fit.ratings.texts(panel.rater) if panel.rater else [None]
    by_rater = name_places(np.where(band.pattern == ERRATIC_RATER, band.part, -1), raters)
    by_task = name_places(np.where(band.pattern == UNEVEN, band.part, -1), rated.task_names)
    table = tabulate_band(band, by_rater.fill_null(by_task), cuts)
    ids = pl.Series(ID, fit.ratings.texts(ID), dtype=pl.String)
    what = f"the levels of {' and '.join(tasks)}" if tasks else "no facet"
    note = f"It takes {what} as separate tasks; `tasks` in [scoring] changes that."
    return RatingBands(
        store(table.insert_column(0, ids)),
        ChosenMixture(used.mixture, (f"{used.notes[0]} {note}",)),
    )
