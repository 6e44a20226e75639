"""A study's plan: the sizes and windows that suit its training scans, for each preset."""

from pathlib import Path
from typing import Any

from pydantic import Field

from tbpipe.settings import Settings
from tbpipe.study.config import PresetName, read_yaml

PLAN = Path("config/plan.yaml")


class Plan(Settings):
    cohort: dict[str, Any] = Field(default_factory=dict)
    """What the settings were derived from. Nothing reads it."""
    presets: dict[PresetName, dict[str, dict[str, Any]] | None] = Field(default_factory=dict)
    """By preset and kind of method, the settings that replace the preset's."""

    def get_settings(self, preset: PresetName) -> dict[str, dict[str, Any]]:
        return self.presets.get(preset) or {}


def load_plan(study_directory: Path) -> Plan:
    """Read a study's plan. Without the file, the presets' own sizes apply."""
    path = study_directory / PLAN
    return Plan.parse(read_yaml(path) or {}, str(PLAN)) if path.exists() else Plan()
