"""Writes the two pages of the API reference from the public docstrings.

A test fails while they are out of date. In a docstring, a public name in backticks becomes a link
to its entry, and a path such as docs/loss.md becomes a link to that page of the manual.
"""

import inspect
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import docstring_parser

import jax_ctc

DOCS = Path(__file__).resolve().parent.parent / "docs"
MAIN_PAGE, ADAPTERS_PAGE = "api.md", "api-adapters.md"

# The main page lists every public name, in this order.
TOPICS = {
    "Training": ["ctc_loss", "ctc_posteriors", "packed_ctc_loss", "linear_ctc_loss"],
    "Decoding to text": ["Decoder", "Stream", "Transcript", "Word"],
    "Decoding arrays": [
        "greedy_decode",
        "beam_search",
        "beam_search_step",
        "BeamState",
        "PrefixScorer",
        "Hypotheses",
    ],
    "Text and language models": ["Vocabulary", "NgramModel", "Hotwords"],
    "Timestamps": ["forced_align", "Alignment", "align_text", "Segment"],
    "Label graphs": ["LabelGraph", "graph_loss", "graph_decode"],
    "Other": ["edit_distance", "Edits", "sequence_conv", "debug_checks"],
}

INTRODUCTION = (
    "This page is generated from the docstrings by `python -m scripts.api_reference`. In shapes, B "
    "is the batch size, T the number of frames, V the number of classes including the blank, and U "
    "the number of labels. `...` stands for any number of batch axes. [Basics](basics.md) explains "
    "the other terms."
)

# A name in backticks, which may be written as a call; or the path of a page of the manual.
MENTION = re.compile(r"`(?P<name>[\w.]+)(?:\([^`]*\))?`|docs/(?P<page>[\w/-]+\.md(?:#[\w-]+)?)")


class Entry(NamedTuple):
    """A module, class or function, which has a heading of its own."""

    title: str
    member: Any
    level: int
    same_as: str | None = None  # The earlier entry that describes it, if it has two names.


def with_methods(title: str, member: Any, level: int) -> Iterator[Entry]:
    yield Entry(title, member, level)
    for name in vars(member) if inspect.isclass(member) else ():
        method = getattr(member, name)
        if not name.startswith("_") and inspect.isroutine(method) and callable(method):
            yield Entry(f"{title}.{name}", method, level + 1)


def main_entries() -> Iterator[Entry]:
    listed = [name for names in TOPICS.values() for name in names]
    public = {name for name in jax_ctc.__all__ if callable(getattr(jax_ctc, name))}
    if missing := public.difference(listed):
        raise SystemExit(f"Add {sorted(missing)} to TOPICS in {__file__}.")
    for name in listed:
        yield from with_methods(name, getattr(jax_ctc, name), level=2)


def adapter_entries() -> Iterator[Entry]:
    first_titles: dict[Any, str] = {}

    def members_of(prefix: str, module: ModuleType) -> Iterator[Entry]:
        members = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
        submodules = {title: x for title, x in members.items() if inspect.ismodule(x)}
        for title, member in members.items():
            if title not in submodules:
                first = first_titles.setdefault(member, title)
                yield Entry(title, member, level=3, same_as=None if first == title else first)
        for title, submodule in submodules.items():
            yield from members_of(title, submodule)

    for name in jax_ctc.compat.__all__:
        yield Entry(name, getattr(jax_ctc.compat, name), level=2)
        yield from members_of(name, getattr(jax_ctc.compat, name))


class Page:
    """A page's entries, and the anchor that GitHub gives the heading of each."""

    def __init__(self, file_name: str, entries: Iterator[Entry]) -> None:
        self.file_name, self.entries = file_name, list(entries)
        self.anchors = {
            entry.title: "#" + entry.title.replace(".", "").lower() for entry in self.entries
        }
        if len(set(self.anchors.values())) < len(self.entries):
            [(anchor, _)] = Counter(self.anchors.values()).most_common(1)
            raise SystemExit(f"Two headings of {file_name} would have the anchor {anchor}.")

    def link(self, title: str, text: str | None = None) -> str:
        return f"[`{text or title}`]({self.anchors[title]})"


def find_target(name: str, entry: Entry, page: Page, main: Page) -> str | None:
    """Where a name that an entry mentions leads. The entry's own class or module is tried first."""
    scope = entry.title
    while scope:
        if anchor := page.anchors.get(f"{scope}.{name}"):
            return anchor
        scope = scope.rpartition(".")[0]
    if anchor := main.anchors.get(name.removeprefix("jax_ctc.")):
        return anchor if page is main else main.file_name + anchor
    return None


def signature(title: str, member: Any) -> str:
    """One argument on each line, without annotations, since the descriptions say more."""
    lines: list[str] = []
    for parameter in inspect.signature(member).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in lines:
            lines.append("*")
        if parameter.name != "self":
            lines.append(str(parameter.replace(annotation=parameter.empty)).replace("'", '"'))
    arguments = "".join(f"\n    {line}," for line in lines) + "\n" if lines else ""
    return f"```py\n{title}({arguments})\n```"  # Not `python`: the tests would run such a block.


def section(entry: Entry, page: Page, main: Page) -> str:
    heading = f"{'#' * entry.level} {entry.title}"
    if entry.same_as:
        return f"{heading}\n\nThe same as {page.link(entry.same_as)}."
    style = docstring_parser.DocstringStyle.GOOGLE
    doc = docstring_parser.parse(inspect.getdoc(entry.member), style)
    own_names = {item.arg_name for item in doc.params}

    def as_link(mention: re.Match[str]) -> str:
        if mention["page"]:
            return f"[{mention[0]}]({mention['page']})"
        target = find_target(mention["name"], entry, page, main)
        if mention["name"] in own_names or target in (None, page.anchors[entry.title]):
            return mention[0]
        return f"[{mention[0]}]({target})"

    def linked(text: str | None) -> str:
        return MENTION.sub(as_link, text or "")

    def bullets(kind: str, caption: str) -> list[str]:
        items = [item for item in doc.params if item.args[0] == kind]
        lines = [f"- `{x.arg_name}`: {linked(' '.join(x.description.split()))}" for x in items]
        return [f"**{caption}:**", "\n".join(lines)] if items else []

    arguments = bullets("param", "Arguments")
    parts = [heading]
    if inspect.isroutine(entry.member) or arguments or "__call__" in vars(entry.member):
        parts.append(signature(entry.title, entry.member))
    parts += [linked(doc.short_description), linked(doc.long_description)]
    parts += [*arguments, *bullets("attribute", "Attributes")]
    if doc.returns:
        parts.append(f"**Returns:** {linked(doc.returns.description)}")
    parts += [f"**Raises** `{item.type_name}`: {linked(item.description)}" for item in doc.raises]
    for example in doc.examples:
        text, prompt, code = example.description.partition(">>>")
        parts += [linked(text.strip()), f"```pycon\n{prompt}{code}\n```"]
    return "\n\n".join(filter(None, parts))


def table(caption: str, rows: dict[str, list[str]]) -> str:
    lines = [f"| {name} | {', '.join(links)} |" for name, links in rows.items()]
    return "\n".join([f"| {caption} | Names |", "|---|---|", *lines])


def render() -> dict[Path, str]:
    """The text of each page, by its path."""
    main, adapters = Page(MAIN_PAGE, main_entries()), Page(ADAPTERS_PAGE, adapter_entries())
    by_library: dict[str, list[str]] = {}
    for entry in adapters.entries:
        library, _, name = entry.title.partition(".")
        if name:
            by_library.setdefault(adapters.link(library), []).append(
                adapters.link(entry.title, name)
            )
    openings = {
        main: [
            "# API reference",
            f"{INTRODUCTION} The adapters in `jax_ctc.compat` have [their own page]"
            f"({ADAPTERS_PAGE}).",
            table("Topic", {topic: list(map(main.link, names)) for topic, names in TOPICS.items()}),
        ],
        adapters: [
            "# API reference: adapters",
            "The modules in `jax_ctc.compat` take the arguments of other libraries' CTC functions, "
            "and return results of the same shapes. [Migration](migration.md) lists every "
            f"difference from the originals, and the [main reference]({MAIN_PAGE}) has the rest of "
            "the package.",
            INTRODUCTION,
            table("Module", by_library),
        ],
    }
    return {
        DOCS / page.file_name: "\n\n".join(
            [*opening, *(section(entry, page, main) for entry in page.entries)]
        )
        + "\n"
        for page, opening in openings.items()
    }


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, encoding="utf-8")
