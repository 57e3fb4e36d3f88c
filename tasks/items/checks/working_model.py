"""What the checks expect of each item before the calibration: the bank, and a quick fit."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ....psychometrics.arrays import Ints
from ....schemas.errors import InputError
from ....schemas.study.items import Fitting, MeanAndSd, PriorSettings
from ...cache import Stored, stage, store
from ..bank import Parameters, bank_table, parameters_of
from ..calibration.calibration_data import CalibrationData
from ..forms import Booklet, Item, Marks, Sitting, read_marks

SAMPLE, SAMPLE_OF_ALL_FORMS, SMALLEST_SAMPLE = 2000, 20_000, 200
FEWEST_TO_FIT = 10


@dataclass(frozen=True)
class WorkingModel:
    samples: tuple[Stored, ...]  # the marks of some examinees of each form
    parameters: dict[str, Parameters]  # it lacks new items that the samples cannot place
    banked: tuple[str, ...]


def sample_of(count: int, size: int) -> Ints:
    """Up to `size` of the numbers below `count`, in order. They are the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, size), replace=False))


def marks_at(sitting: Sitting, places: Ints) -> Marks:
    """The marks of the examinees at these places on the form, which are in rising order."""
    parts, start = [], 0
    for chunk in sitting.chunks:
        low, high = np.searchsorted(places, [start, start + (chunk.rows or 0)])
        if high > low:
            parts.append(read_marks(chunk)[:, places[low:high] - start])
        start += chunk.rows or 0
    return np.hstack(parts)


@stage("working model")
def fit_working_model(sittings: list[Sitting], anchors: list[Parameters]) -> WorkingModel:
    """`anchors` stay as they are. Other items get a rough 2PL, 3PL or GPCM from a sample."""
    size = int(np.clip(SAMPLE_OF_ALL_FORMS // len(sittings), SMALLEST_SAMPLE, SAMPLE))
    samples = tuple(_stored(marks_at(s, sample_of(s.examinees, size))) for s in sittings)
    parameters = {anchor.id: anchor for anchor in anchors}
    if any(item.id not in parameters for s in sittings for item in s.booklet.operational):
        sampled = [replace(s, chunks=(own,)) for s, own in zip(sittings, samples, strict=True)]
        parameters |= _rough_parameters(sampled, anchors)
    return WorkingModel(samples, parameters, tuple(anchor.id for anchor in anchors))


def refit_on(model: WorkingModel, sheets: list[tuple[Booklet, Marks]]) -> dict[str, Parameters]:
    """The model's parameters, with the items that the bank lacks placed by these sheets alone."""
    if len(model.parameters) == len(model.banked):
        return model.parameters
    sittings = [Sitting(booklet, (_stored(marks),)) for booklet, marks in sheets if marks.size]
    anchors = [model.parameters[item] for item in model.banked]
    return model.parameters | _rough_parameters(sittings, anchors)


def _stored(marks: Marks) -> Stored:
    return store(pl.DataFrame(marks.T, orient="row"))


def _rough_parameters(sittings: list[Sitting], anchors: list[Parameters]) -> dict[str, Parameters]:
    left_out: set[str] = set()

    def chosen(booklet: Booklet) -> list[Item]:
        # Free slopes whatever the study's model, or a weak school would seem to misfit.
        return [
            replace(item, model="gpcm" if item.points > 1 else "2pl")
            if item.model != "3pl"
            else item
            for item in booklet.operational
            if item.id not in left_out
        ]

    data = CalibrationData(sittings, chosen)
    few = {i for i, n in zip(data.ids, data.counts.sum(axis=0), strict=True) if n < FEWEST_TO_FIT}
    left_out |= (few | data.uncalibratable(anchors).keys()) - {anchor.id for anchor in anchors}
    if left_out:
        data = CalibrationData(sittings, chosen)
    typical = np.median([abs(anchor.D * anchor.a) for anchor in anchors] or [1.0])
    priors = PriorSettings(slope=MeanAndSd(mean=float(np.log(typical)), sd=0.5), all_items=True)
    for populations in ("by_form", "one") if set(data.ids) - {a.id for a in anchors} else ():
        quick = Fitting(priors=priors, populations=populations, tolerance=1e-3, max_iterations=40)
        with suppress(InputError):  # the calibration proper says what is wrong
            fit = data.fit(anchors, quick)[0]
            return parameters_of(bank_table(data.bank_rows(fit, None, anchors, fit.population)))
    return {}
