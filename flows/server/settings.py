"""Prefect's settings, worked out before Prefect is imported."""

import os
import tomllib
from pathlib import Path

from platformdirs import user_data_path

from ...schemas.errors import SetupError

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def scoreband_home() -> Path:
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
    """The server named by the environment or by the user's active Prefect profile."""
    if "PREFECT_API_URL" in os.environ:
        return os.environ["PREFECT_API_URL"] or None
    prefect_home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    path = Path(os.environ.get("PREFECT_PROFILES_PATH") or prefect_home / "profiles.toml")
    try:
        profiles = tomllib.loads(path.expanduser().read_text("utf-8"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read the Prefect profiles in {path}: {error}") from error
    active = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
    return profiles.get("profiles", {}).get(active, {}).get("PREFECT_API_URL") or None
