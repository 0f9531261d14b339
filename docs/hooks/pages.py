"""MkDocs hooks that let the same Markdown serve the repository and the site."""

import re
from pathlib import Path
from typing import Any

import dsurv

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
OTHER_NAMES = "<!-- every other public name -->"
_LINK = re.compile(r"\[([^\]]*)\]\((?![a-z]+:)([^)#\s]+)(#[^)]*)?\)")


def complete_reference(markdown: str) -> str:
    """Add the public names that the page gives no place of their own."""
    placed = set(re.findall(r"^::: dsurv\.(\w+)$", markdown, re.M))
    others = [name for name in dir(dsurv) if name not in placed and not name.startswith("_")]
    return markdown.replace(OTHER_NAMES, "\n".join(f"::: dsurv.{name}" for name in others))


def _source(page: Path) -> Path:
    return ROOT / "README.md" if page == DOCS / "index.md" else page


def _address(path: Path) -> str:
    """Where the site keeps a file of the repository."""
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"files/{path.relative_to(ROOT).as_posix()}.txt"  # which a browser shows as it is


def on_files(files: Any, config: Any) -> None:
    """Copy in the files outside docs/ that the pages link to."""
    from mkdocs.structure.files import File  # here, so that the tests need no MkDocs

    sources = map(_source, DOCS.glob("*.md"))
    targets = {
        (source.parent / link[2]).resolve()
        for source in sources
        for link in _LINK.finditer(source.read_text(encoding="utf-8"))
    }
    for path in sorted(filter(Path.is_file, targets)):
        if _address(path).startswith("files/"):
            files.append(File.generated(config, _address(path), abs_src_path=str(path)))


def on_page_read_source(page: Any, config: Any) -> str:
    source = _source(DOCS / page.file.src_uri)

    def on_site(link: re.Match[str]) -> str:
        path = (source.parent / link[2]).resolve()
        if path.is_dir():  # the site has no page for a folder
            return link[1]
        return f"[{link[1]}]({_address(path)}{link[3] or ''})" if path.exists() else link[0]

    return complete_reference(_LINK.sub(on_site, source.read_text(encoding="utf-8")))
