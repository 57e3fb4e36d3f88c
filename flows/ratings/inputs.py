"""Everything that is checked before any model is fitted."""

from dataclasses import dataclass

from ...schemas.study import RatingStudy
from ...schemas.study.ratings import AgreementSettings, GStudySettings
from ...tasks.cache import Stored
from ...tasks.facets_file import data_files
from ...tasks.sems.agreement import checked_settings
from ...tasks.sems.calibrated_band import SavedMixtures, load_mixtures, task_facets
from ...tasks.sems.gstudy import checked_projections
from ...tasks.validation.facets_model import FacetsPlan, plan_model, read_anchors
from ...tasks.validation.g_design import GDesign, plan_design
from ...tasks.validation.ratings import Validated, validate_specification, validate_table
from ..steps.reported import norm_table


@dataclass(frozen=True)
class Checked:
    """The ratings, and the settings with facets spelt as the ratings spell them."""

    data: Validated
    model: FacetsPlan
    plan: GDesign
    gstudy: GStudySettings
    agreement: AgreementSettings
    parts: tuple[str, ...]
    norms: Stored | None
    tasks: tuple[str, ...]
    saved: SavedMixtures

    @property
    def notes(self) -> list[str]:
        notes = [*self.data.notes, *self.model.notes, *self.plan.notes]
        if self.plan.obstacle:
            notes.append(f"There is no G study. {self.plan.obstacle}")
        return notes


def checked(study: RatingStudy) -> Checked:
    source, mfrm, gstudy = study.ratings, study.mfrm, study.gstudy
    anchors = read_anchors(mfrm.anchors, mfrm.anchored) if mfrm.anchors else None
    if source.facets_spec:
        data = validate_specification(source, data_files(source.facets_spec, source.encoding))
    else:
        scale_facet = mfrm.partial_credit or (anchors.partial_credit if anchors else None)
        by_element = None if isinstance(source.score_range, tuple) else scale_facet
        data = validate_table(source, by_element, bool(anchors and anchors.has_thresholds))
    panel, parts = data.panel, study.scoring.parts
    model = plan_model(data, mfrm, anchors)
    plan = plan_design(panel, gstudy.design, gstudy.sum_over, gstudy.fixed, bool(anchors))
    return Checked(
        data,
        model,
        plan,
        checked_projections(panel, plan, gstudy),
        checked_settings(panel, study.agreement),
        panel.facets if parts is None else tuple(panel.named(parts, "`parts`")),
        norm_table(study),
        task_facets(study, panel, plan),
        load_mixtures(study),
    )
