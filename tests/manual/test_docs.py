"""The manual and the example do what they say."""

import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("default_promotion")

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_snippets_run(page, tmp_path, monkeypatch):
    """A page's Python blocks run in order and share their names."""
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "snippet"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines_before = text.count("\n", 0, block.start(1))
        exec(compile("\n" * lines_before + block[1], page, "exec"), names)


@each_page
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    current = script["PAGE"].read_text(encoding="utf-8")
    assert current == script["render"](), "Run `python scripts/api_reference.py`."


def test_the_digits_example_learns_to_read(capsys, optimized):
    runpy.run_path(str(ROOT / "examples" / "train_digits.py"), run_name="__main__")
    assert float(re.search(r"character error: ([\d.]+)%", capsys.readouterr().out)[1]) < 5
