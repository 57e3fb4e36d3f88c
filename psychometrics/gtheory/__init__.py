"""Generalizability theory: G studies, D studies and each person's conditional SEM."""

from ..long import Sums, sum_over
from .design import Design, InferredDesign, crossed_design, infer_design, parse_design
from .dstudy import (
    CheapestDesign,
    CompositeStudy,
    DStudy,
    cheapest_design,
    composite_study,
    d_study,
)
from .gstudy import GStudy, g_study
from .persons import ConditionalSems, PersonStudy, conditional_sems, person_study

__all__ = [
    "CheapestDesign",
    "CompositeStudy",
    "ConditionalSems",
    "DStudy",
    "Design",
    "GStudy",
    "InferredDesign",
    "PersonStudy",
    "Sums",
    "cheapest_design",
    "composite_study",
    "conditional_sems",
    "crossed_design",
    "d_study",
    "g_study",
    "infer_design",
    "parse_design",
    "person_study",
    "sum_over",
]
