"""The study-file table that lets a held run through."""

from typing import Self

from pydantic import model_validator

from .section import Section
from .source import Names


class Release(Section):
    accept: Names = ()  # ids from the checks table
    reason: str | None = None

    @model_validator(mode="after")
    def _acceptance_has_a_reason(self) -> Self:
        if self.accept and not (self.reason or "").strip():
            raise ValueError("`accept` needs a `reason`: who decided, and why")
        return self
