"""From computed scores to reported ones, for any kind of study."""

from ...schemas.study import Study
from ...tasks.cache import Stored
from ...tasks.scoring.norms import read_norms, with_norms
from ...tasks.scoring.scale import classification_table, real_cuts
from .rescoring import harmless


def norm_table(study: Study) -> Stored | None:
    return read_norms(study.norms.table, study.norms.by) if study.norms.table else None


def reported(
    study: Study, scores: Stored, battery: str | None = None
) -> tuple[Stored, Stored | None]:
    """The scores, held harmless and with their norms, and the accuracy of their levels."""
    norms, classification = study.norms, None
    if study.scale and real_cuts(study.scale):
        classify = classification_table.labelled(battery=battery)
        classification = classify(scores, battery, study.scale)
    scores = harmless(study, scores, battery)
    if norms.table or norms.local:
        table = norm_table(study)
        scores = with_norms.labelled(battery=battery)(scores, battery, table, norms.local, norms.by)
    return scores, classification
