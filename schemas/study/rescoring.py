"""The study-file table about earlier runs of the same examinees."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from .section import Section

RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")


def _id_or_folder(text: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path())
    return text if RUN_ID.fullmatch(text) else str(folder / Path(text).expanduser())


RunName = Annotated[str, Field(min_length=1), AfterValidator(_id_or_folder)]
"""The id of a run in the out folder, or the path of a run's folder from the study file."""


class Rescoring(Section):
    compare_with: RunName | None = None
    hold_harmless: RunName | None = None
    responses_replaced: bool = False  # the named runs are of this sitting, however unlike it
    reason: str | None = None
    approved_by: str | None = None
