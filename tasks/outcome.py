"""What a study's stages hand over to be published."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from .cache import Stored


class Outcome(BaseModel):
    """Holds, notes and summary may name items and raters: Prefect never sees them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tables: dict[str, Stored] = {}  # each becomes NAME.parquet and NAME.csv
    files: dict[str, Stored] = {}  # by path within the run's folder, a PDF gets the run's id
    holds: list[str] = []  # reasons not to release the scores
    notes: list[str] = []
    summary: list[str] = []  # short lines for the terminal
    manifest: dict[str, Any] = {}  # further entries for manifest.json

    @property
    def status(self) -> Literal["released", "held"]:
        return "held" if self.holds else "released"
