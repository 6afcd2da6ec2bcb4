"""Upgrades of stored estimators to the current format. A version 1 network needs none."""

from typing import Any

from fastmlp._utils.checks import check_integer, is_auto


def upgrade_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Drop each "auto", which version 1 accepted for any parameter to select its default."""
    return {name: value for name, value in parameters.items() if not is_auto(value)}


def upgrade_fitted_metadata(metadata: dict[str, Any], output_count: int) -> dict[str, Any]:
    """Add the keys that version 1 lacks. Pickles have no version number, so keys are tested."""
    added = {
        # Version 1 had only plain numbers, and categories that were matched exactly.
        "readings": dict.fromkeys(metadata["categories"], ("category", True)),
        "optional_keys": (),
        "resolved": None,
        "intervals": None,
        "watch": None,
        "ending": ("epochs", None, 0.0, 0),
    }
    upgraded = added | metadata
    if not isinstance(targets := metadata["targets"], dict | list):  # version 1 stored their count
        if check_integer(targets, "targets") > output_count:
            raise ValueError(f"{targets} targets are incompatible with {output_count} outputs")
        upgraded["targets"] = [()] * targets
    return upgraded
