import re
import runpy
from pathlib import Path

import pytest

import lockgrad

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs" / "python-api.md").read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_api_pages_script_trains(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(re.search(r"```python\n(.*?)```", API, re.DOTALL)[1], "utf-8")
    assert runpy.run_path(script)["loss"].item() < 0.02


@pytest.mark.parametrize("module", [lockgrad, lockgrad.nn, lockgrad.optim])
def test_the_api_page_names_all_that_is_public(module):
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}[`(]", API)] == []


def test_every_source_file_that_the_architecture_names_exists():
    files = [path.as_posix() for package in ("engine", "cli") for path in (ROOT / package).rglob("*.py")]
    named = set(re.findall(r"`([a-z_/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text("utf-8")))
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
