"""A rated assessment, from its files to what is published. Start at `run_rated_assessment`."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ..schemas.checks import Check, noted
from ..schemas.study import RatingStudy
from ..schemas.study.ratings import AgreementSettings, GStudySettings
from ..tasks.cache.store import count_rows
from ..tasks.calibration.ratings import (
    RatingCalibration,
    calibrate_ratings,
    export_specification,
    keep_diagnostics,
    name_parts,
)
from ..tasks.facets_file.read import data_files
from ..tasks.release.history import History, check_against_history, consult_history
from ..tasks.release.publish import Publication
from ..tasks.release.ratings.screen import screen_ratings
from ..tasks.release.record import record_ratings
from ..tasks.release.result import Battery, RatingDetails, Result
from ..tasks.release.runs import FITTED, Run
from ..tasks.reports.audit import AuditRules
from ..tasks.scoring.ratings import Cut, compare_at_cuts, locate_cuts, score_ratings
from ..tasks.scoring.reported import read_norm_table
from ..tasks.scoring.scale import name_cut_columns
from ..tasks.sems.agreement import measure_agreement, resolve_agreement
from ..tasks.sems.calibrated_band import (
    SavedMixtures,
    compute_rating_band,
    find_task_facets,
    load_mixtures,
    record_mixtures,
)
from ..tasks.sems.gstudy import (
    DStudies,
    PersonCsems,
    compute_csems,
    estimate_components,
    resolve_d_studies,
    run_d_studies,
)
from ..tasks.sems.ratings import compute_rating_sems
from ..tasks.validation.facets_model import FacetsPlan, plan_model, read_anchors
from ..tasks.validation.g_design import GDesign, plan_design
from ..tasks.validation.ratings import CheckedRatings, validate_ratings
from .ending import conclude, finish_scores


def run_rated_assessment(study: RatingStudy, runs: Path) -> Publication:
    """Validate, calibrate, screen, score and report. `runs` holds the earlier runs."""
    given, history = validate_assessment(study), consult_history(study, runs)
    data, design = given.data, given.design
    record = record_ratings(data, given.model.options, given.norms)
    findings = [check_against_history(Run.under_way(study, record), history), given.notes]
    components = (
        None if design.obstacle else estimate_components.submit(design, given.gstudy.method)
    )
    agreement = measure_agreement.submit(data.panel, given.agreement, design.summed)
    fit = calibrate_ratings(data.panel, model=given.model, parts=given.parts)
    findings += screen_ratings(data, fit, given.tasks, study.report.group_by, study.scale)
    if history.gate.holds(findings):
        fit = keep_diagnostics(fit)

    cuts, agreed = find_cuts(study, given, fit), agreement.result()
    tables, d_study = fit.tables | agreed.tables, None
    findings.append(noted("reliability", agreed.notes))
    if components:
        g_study = components.result()
        d_study = run_d_studies(g_study, given.gstudy, cuts, data.panel.rater)
        tables |= {"components": g_study.components, **d_study.tables}
        findings.append(noted("g_study", [*g_study.notes, *d_study.notes]))
    details = RatingDetails(
        panel=data.panel,
        left_out=data.left_out,
        calibration=fit,
        agreement=agreed,
        gstudy=d_study and d_study.as_run,
        summed=design.summed,
        cuts=cuts,
    )
    battery = Battery(None)
    if fit.fitted is not None:
        battery, scored, notes = score_assessment(study, given, details, d_study, history)
        tables, findings = scored | tables, findings + notes
        record[f"{FITTED}.parquet"] = fit.fitted
        record |= record_mixtures("ratings", given.mixtures, [battery.mixture])
    if study.mfrm.export:
        record["facets.txt"] = export_specification(data.panel, fit.options, study.name)
    result = Result(
        examinees=count_rows(data.people),
        tables=tables,
        batteries=[battery],
        flag_rate=study.scoring.false_alarm_rate,
        ratings=details,
    )
    return conclude(study, result, findings, record, history, given.audit_rules(study, fit))


@dataclass(frozen=True)
class RatingInput:
    """The checked ratings, and the settings with facets spelt as the ratings spell them."""

    data: CheckedRatings
    model: FacetsPlan
    design: GDesign
    gstudy: GStudySettings
    agreement: AgreementSettings
    parts: tuple[str, ...]
    tasks: tuple[str, ...]
    norms: pl.LazyFrame | None
    mixtures: SavedMixtures

    @property
    def notes(self) -> list[Check]:
        """What was left out or assumed in reading them."""
        notes = [*self.data.notes, *self.model.notes, *self.design.notes]
        if self.design.obstacle:
            notes.append(f"There is no G study. {self.design.obstacle}")
        return noted("input", notes)

    def audit_rules(self, study: RatingStudy, fit: RatingCalibration) -> AuditRules:
        """How the study turns ratings into bands, for an audit to try on simulated ones."""
        return AuditRules(
            panel=self.data.panel,
            options=fit.options,
            parts=self.parts,
            tasks=self.tasks,
            plan=self.design,
            gstudy=self.gstudy,
            agreement=self.agreement,
            level=study.scoring.level,
            false_alarm_rate=study.scoring.false_alarm_rate,
        )


def validate_assessment(study: RatingStudy) -> RatingInput:
    """Everything that is checked before any model is fitted."""
    source, mfrm, gstudy = study.ratings, study.mfrm, study.gstudy
    anchors = read_anchors(mfrm.anchors, mfrm.anchored) if mfrm.anchors else None
    data = validate_ratings(
        source,
        partial_credit=mfrm.partial_credit or (anchors and anchors.partial_credit),
        has_thresholds=bool(anchors and anchors.has_thresholds),
        data_files=data_files(source.facets_spec, source.encoding) if source.facets_spec else (),
    )
    model = plan_model(data, mfrm, anchors)
    design = plan_design(data.panel, gstudy.design, gstudy.sum_over, gstudy.fixed, bool(anchors))
    return RatingInput(
        data=data,
        model=model,
        design=design,
        gstudy=resolve_d_studies(data.panel, design, gstudy),
        agreement=resolve_agreement(data.panel, study.agreement),
        parts=name_parts(data.panel, study.scoring.parts),
        norms=read_norm_table(study),
        tasks=find_task_facets(study, data.panel, design),
        mixtures=load_mixtures(study),
    )


def find_cuts(study: RatingStudy, given: RatingInput, fit: RatingCalibration) -> list[Cut]:
    """The cuts on each method's scale. There are none without measures."""
    if fit.persons is None or fit.fair_curve is None:
        return []
    sums = given.design.persons
    return locate_cuts(fit.persons, fit.fair_curve, sums, study.scoring.cuts, study.scale)


def score_assessment(
    study: RatingStudy,
    given: RatingInput,
    details: RatingDetails,
    d_study: DStudies | None,
    history: History,
) -> tuple[Battery, dict[str, pl.LazyFrame], list[list[Check]]]:
    """Each examinee's measure and every method's error, as tables, with notes on them."""
    data, design, scoring, fit = given.data, given.design, study.scoring, details.calibration
    band, csems = None, PersonCsems()
    if scoring.band == "calibrated":
        cuts = name_cut_columns(study.scale)
        band = compute_rating_band(
            data.panel, fit.options, given.tasks, given.mixtures, scoring.level, cuts
        )
    if design.scores is not None:
        sizes = d_study.sizes if d_study else ()
        csems = compute_csems(design, data.people, given.gstudy.csem, sizes, given.gstudy.d_design)
    scores = compute_rating_sems(
        data,
        score_ratings(data, fit),
        band=scoring.band,
        level=scoring.level,
        false_alarm_rate=scoring.false_alarm_rate,
        scale=study.scale,
        sem_ctt=details.agreement.sem,
        csems=csems.components,
        calibrated=band.people if band else None,
    )
    tables = finish_scores(study, scores, given.norms, history)
    if details.cuts:
        sem = details.gstudy and details.gstudy.sem_absolute
        tables |= vars(compare_at_cuts(scores, design.persons, details.cuts, scoring.level, sem))
    own = {"person_components": csems.components, "projected_csems": csems.projected}
    tables |= {name: table for name, table in own.items() if table is not None}
    notes = [noted("band", band.chosen.notes if band else ()), noted("g_study", csems.notes)]
    return Battery(None, tables["scores"], band and band.chosen.mixture), tables, notes
