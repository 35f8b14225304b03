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


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/benchmarks/README.md", "docs/benchmarks")]
)
def test_every_page_is_listed(index, folder):
    index = ROOT / index
    links = re.findall(r"^\| \[.*?\]\((.*?)\)", index.read_text(encoding="utf-8"), re.MULTILINE)
    assert {*(ROOT / folder).glob("*.md")} <= {index, *(index.parent / link for link in links)}


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    for page, text in script["render"]().items():
        assert page.read_text(encoding="utf-8") == text, "Run `python -m scripts.api_reference`."


@pytest.mark.slow
def test_the_digits_example_learns_to_read(capsys, optimized):
    runpy.run_path(str(ROOT / "examples" / "train_digits.py"), run_name="__main__")
    assert float(re.search(r"character error: ([\d.]+)%", capsys.readouterr().out)[1]) < 5
