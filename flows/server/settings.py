"""Where scoreband keeps its own server, and whether the user has configured another."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from ...schemas.errors import SetupError
from ...tasks.cache.telemetry import TELEMETRY_OFF, import_prefect

if TYPE_CHECKING:
    from prefect.settings import Settings


def scoreband_home() -> Path:
    """The folder with our own server's history of runs."""
    home = os.environ.get("SCOREBAND_HOME") or user_data_path("scoreband", appauthor=False)
    return Path(home).expanduser().absolute()


def isolated_environment(home: Path) -> dict[str, str]:
    """This process's environment, with our Prefect home in place of the user's own settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return kept | {
        **TELEMETRY_OFF,
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_PROFILES_PATH": str(home / "prefect" / "profiles.toml"),
    }


def configured_api_url() -> str | None:
    """The user's server, wherever Prefect finds it: environment, .env, TOML files or a profile."""
    if os.environ.get("PREFECT_API_URL") == "":
        return None
    return users_settings().api.url or None


def users_settings() -> "Settings":
    """Those that the caller has put in force, or else Prefect's sources as they are now."""
    import_prefect()
    from prefect import context
    from prefect.settings import Settings

    current = context.SettingsContext.get()
    try:
        return (
            current.settings
            if current and current is not context.GLOBAL_SETTINGS_CONTEXT
            else Settings()
        )
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read Prefect's settings or profiles: {error}") from error
