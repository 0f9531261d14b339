"""The code inside a formula's calls, as a syntax tree in which columns may have any name."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from keyword import iskeyword
from typing import Any
lazy from difflib import get_close_matches

from dsurv.data.checks import listed

MAX_LENGTH = 100_000
MAX_DEPTH = 100
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`"""

# Quotes, a name that is not an attribute or an option's, or R's power.
_PIECE = re.compile(rf"{QUOTED}|(?<![\w.])[^\W\d][\w.]*+(?!\s*=[^=])|\^(?=[\s(-]*[\d.])", re.S)
_MOST_DOTS = 20
_UNREAD = "it cannot be read. Calls are in Python's syntax, as in C(a), I(~b) and c.isin([1, 2])"


class UnknownColumnError(ValueError):
    """Its message is whole."""


class Names:
    """The columns of X. One that is named by a number, say, goes by that number's text."""

    def __init__(self, columns: Iterable[Any]) -> None:
        self.columns = list(columns)
        by_priority = sorted(self.columns, key=lambda name: isinstance(name, str))
        self._by_text = {str(name): name for name in by_priority}

    def find(self, text: str) -> Any:
        if text in self._by_text:
            return self._by_text[text]
        folded = {name[:100].casefold(): name for name in self._by_text}
        near = get_close_matches(text[:100].casefold(), folded, 1)
        raise UnknownColumnError(
            f"formula uses {text[:200]!r}, which is not among X's columns "
            f"({listed(self.columns, 10)}). "
            + (f"Did you mean {folded[near[0]]!r}? " if near else "")
            + "Put a name with spaces or signs in backticks."
        )

    def parse(self, code: str, *, caret: str = "**") -> ast.expr:
        """A Name's `id` is the column as it is shown, in backticks if it needs them.

        `caret` is what ^ means before a number.
        """
        if len(code) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        shown: list[str] = []

        def stand_in(name: str) -> str:
            shown.append(name)
            return f" _{len(shown) - 1}"

        def replace(match: re.Match[str]) -> str:
            piece = match[0]
            if piece[0] == "`":
                name = piece[1:-1]
                return (
                    stand_in(name if name.isidentifier() and not iskeyword(name) else piece) + " "
                )
            if piece[0] in "^'\"":
                return caret if piece == "^" else piece
            # Python would read ph.ecog as an attribute, refuse lambda, and respell some letters.
            words = piece.split(".")
            count = max(len(words) - code.startswith("(", match.end()), 1)
            heads = list(islice(accumulate(words[:count], "{}.{}".format), _MOST_DOTS))
            head = next((name for name in reversed(heads) if name in self._by_text), words[0])
            is_word = iskeyword(head) and (head[0].isupper() or head not in self._by_text)
            return piece if is_word else stand_in(head) + piece[len(head) :]

        tree = ast.parse(f"({_PIECE.sub(replace, code)})", mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and re.fullmatch(r"_\d+", node.id):
                node.id = shown[int(node.id[1:])]
        return tree


@contextmanager
def refusing(text: str) -> Iterator[None]:
    """Names the piece of a formula at fault. Python's parser has many ways to say no."""
    try:
        yield
    except UnknownColumnError:
        raise
    except (
        ArithmeticError,
        LookupError,
        MemoryError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        is_unread = isinstance(error, SyntaxError | MemoryError | RecursionError)
        reason = _UNREAD if is_unread else str(error).rstrip(".")[:500]
        if isinstance(error, TypeError):  # a wrong argument, which names a function of ours
            reason = re.sub(r"^[\w.]+\(\) ", "it ", reason)
        shown = text if len(text) < 200 else f"{text[:200]}..."
        raise ValueError(f"formula has {shown}, but {reason}.") from None
