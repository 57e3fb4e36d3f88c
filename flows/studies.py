"""Reading a study file, and finding the flow for its kind."""

from importlib import import_module
from types import ModuleType

from ..schemas.study import Study, load_study

__all__ = ["flow_module", "load_study"]


def flow_module(study: Study) -> ModuleType:
    """`items` or `ratings`: each has `stages(study)` and `check(study, runs)`."""
    return import_module(f".{study.kind}", __package__)
