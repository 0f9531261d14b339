"""A study's output folder."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT = 1
_SETTINGS = "study.json"


def claim(folder: Path, study: str, seed: int, replicates: int, outputs: list[str]) -> None:
    """Refuse, before any work, a folder whose results this run would not repeat or extend."""
    settings: dict[str, Any] = {"format": FORMAT, "study": study, "seed": seed}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _SETTINGS
    if any((folder / name).exists() for name in outputs) or path.exists():
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            has_results = (folder / outputs[0]).exists()
            is_ours = not has_results or (
                stored.pop("replicates") <= replicates and stored == settings
            )
            is_ours = is_ours and stored["format"] == FORMAT
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            is_ours = False
        if not is_ours:
            raise ValueError(
                f"{folder} holds results of another study, another seed or more replicates, "
                "which this run would overwrite. Choose another folder."
            )
    path.write_text(json.dumps(settings | {"replicates": replicates}) + "\n", encoding="utf-8")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """An interrupted write leaves the old file whole."""
    partial = path.with_name(path.name + ".partial")
    table.to_csv(partial, index=False)
    partial.replace(path)
