"""What older files of Aalen's model meant by the fields that they lack."""

from dsurv.models.saving.record import Record


def from_format_1(saved: Record) -> None:
    """Each column had its own ridge, a sandwich was plain, and any step could be saved."""
    saved.get("parameters", dict).setdefault("alpha", "lcurve")
    saved.record("fit").fields |= {"anonymous": False, "robust_variances": None}
    if data := saved.optional(saved.record, "data"):
        data.fields |= {"subject": None, "basis": None, "plain_sandwich": True}
