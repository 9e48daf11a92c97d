"""Upgrades stored configs: those in model files, workdirs, sweeps and users' files."""

from collections.abc import Mapping
from typing import Any

from mvbev.diagnostics import report_diagnostic

# A run that started without one of these continues without it.
NEWER_KEYS = ("keep_aspect_ratio", "gsd", "pasted_vehicles", "roof_probability")
# The tracker estimates these, so they are no longer options.
REMOVED_KEYS = (
    "tracker_options.association.size_gain",
    "tracker_options.association.size_std_per_s",
    "tracker_options.refinement.neutral_cosine",
)


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Adds `family` and `tracker` where they are missing, and drops `REMOVED_KEYS`.

    `config` may be nested or flat.
    """
    family = "transtrack" if "tile" in config else "aerial" if "crop" in config else "multiview"
    return {"family": family, "tracker": "paper", **_drop_removed_keys(config)}


def _drop_removed_keys(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    kept = {}
    for key, value in config.items():
        if (name := f"{prefix}{key}") in REMOVED_KEYS:
            report_diagnostic("repaired", name, "it is not used, as the tracker estimates it.")
        else:
            kept[key] = _drop_removed_keys(value, f"{name}.") if isinstance(value, dict) else value
    return kept


def get_version_1_assumptions(is_aerial: bool) -> dict[str, Any]:
    """Returns the `Model` fields that a version 1 file does not record."""
    return {"sampling_rate_hz": 2, "gsd": 0.14} if is_aerial else {"sampling_rate_hz": 3}
