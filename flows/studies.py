"""Reading a study file, and finding the flow for its kind."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def read_study(path: Path) -> Any:
    return import_module("..schemas.study", __package__).load_study(path)


def flow_module(study: Any) -> ModuleType:
    """`items` or `ratings`: each has `stages(study)` and `check(study)`."""
    return import_module(f".{study.kind}", __package__)
