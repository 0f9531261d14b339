import inspect
import os
import re
import runpy
from pathlib import Path

import pytest

import dsurv

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(os.environ.get("FIGURES", tmp_path))
    names = {}
    exec(compile("\n".join(examples(page)), page.name, "exec"), names)
    assert "dsurv" in names


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """Of the headings, as the site makes them, and of the reference's entries."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    found = {re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", own).lower()) for own in headings}
    return found | set(public_objects()) if page.name == "api.md" else found


def public_objects():
    """By full name: what dsurv and its subpackages export, and those classes' methods."""
    found = {}
    for name in (own for own in dir(dsurv) if not own.startswith("_")):
        found[f"dsurv.{name}"] = value = getattr(dsurv, name)
        if inspect.ismodule(value):
            found |= {f"dsurv.{name}.{own}": getattr(value, own) for own in value.__all__}
    for name, value in list(found.items()):
        if inspect.isclass(value):
            for own, method in inspect.getmembers(value, inspect.isfunction):
                if not own.startswith("_") and method.__module__.startswith("dsurv."):
                    found[f"{name}.{own}"] = method
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_in_the_navigation_once():
    settings = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    navigation = re.search(r"^nav:\n((?: .*\n)+)", settings, re.M)[1]
    listed = re.findall(r"(\S+\.md)$", navigation, re.M)
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_every_public_name_has_a_docstring():
    def written(name, value):
        # A dataclass or a named tuple without one is given its signature.
        return value.__doc__ and not value.__doc__.startswith(name.rpartition(".")[2] + "(")

    assert [name for name, value in public_objects().items() if not written(name, value)] == []


def test_every_public_name_is_in_the_reference_once():
    """An entry for a subpackage or a class brings its members along."""
    complete = runpy.run_path(str(ROOT / "docs" / "hooks" / "pages.py"))["complete_reference"]
    entries = re.findall(r"^::: (\S+)", complete(prose(ROOT / "docs" / "api.md")), re.M)
    assert sorted(entries) == sorted(name for name in public_objects() if name.count(".") == 1)
