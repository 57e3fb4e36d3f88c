"""The programme's title and logo, which head every report."""

import mimetypes
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...schemas.study.reporting import ReportSettings


@dataclass(frozen=True)
class Heading:
    title: str
    logo: Path | None = None

    @classmethod
    def of(cls, study_name: str, settings: ReportSettings) -> Self:
        return cls(settings.title or study_name, settings.logo)

    @property
    def logo_uri(self) -> str | None:
        """For an <img>, in which a browser runs no script and fetches nothing for an SVG."""
        if self.logo is None:
            return None
        media_type = mimetypes.guess_type(self.logo.name)[0]
        return f"data:{media_type};base64,{b64encode(self.logo.read_bytes()).decode()}"
