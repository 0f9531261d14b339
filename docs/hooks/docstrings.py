"""A Griffe extension that turns the numpy-style docstrings into Markdown.

Griffe's own parser takes all that follows a colon for a type, and sets it as code. Ours often
describe the name there, or several names at once.
"""

import re
from typing import Any

from griffe import ExprName, Extension, Function, Object

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.M)
_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: : (.*))?((?:\n .*)*)$", re.M)


def _item(entry: re.Match[str]) -> str:
    names = ", ".join(f"`{name}`" for name in entry[1].split(", "))
    head = f"**{names}**: {entry[2]}" if entry[2] else f"**{names}**"
    return f"- {head}  {entry[3]}"  # two spaces break the line


def to_markdown(docstring: str) -> str:
    text, *sections = _HEADING.split(docstring)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        lists_names = title in ("Parameters", "Attributes")
        text += f"**{title}**\n\n{_ENTRY.sub(_item, body) if lists_names else body}"
    return text


class Markdown(Extension):
    def on_instance(self, *, obj: Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = to_markdown(obj.docstring.value)

    def on_function(self, *, func: Function, **_: Any) -> None:
        """Show a default's value in place of its constant's name."""
        for parameter in func.parameters:
            if isinstance(default := parameter.default, ExprName) and default.name.isupper():
                parameter.default = func.modules_collection[default.canonical_path].value
