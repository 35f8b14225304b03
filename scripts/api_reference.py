"""Writes docs/api.md from the public docstrings. A test fails while the page is out of date."""

import inspect
from pathlib import Path

import docstring_parser

import jax_ctc

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
FIRST = ["ctc_loss", "ctc_posteriors", "linear_ctc_loss", "greedy_decode", "beam_search"]


def signature(name, member):
    """Without annotations, which the argument descriptions say better."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def section(name, member, level):
    doc = docstring_parser.parse(inspect.getdoc(member), docstring_parser.DocstringStyle.GOOGLE)
    parts = [f"{'#' * level} {name}"]
    if inspect.isroutine(member) or any(param.args[0] == "param" for param in doc.params):
        parts.append(f"`{signature(name, member)}`")
    parts += [doc.short_description, doc.long_description]
    parts.append(
        "\n".join(
            f"- `{item.arg_name}`: {' '.join(item.description.split())}" for item in doc.params
        )
    )
    if doc.returns:
        parts.append(f"**Returns:** {doc.returns.description}")
    parts += [f"**Raises** `{item.type_name}`: {item.description}" for item in doc.raises]
    for example in doc.examples:
        text, prompt, code = example.description.partition(">>>")
        parts += [text.strip(), f"```pycon\n{prompt}{code}\n```"]
    if inspect.isclass(member):
        ours = [base for base in member.__mro__[::-1] if base.__module__.startswith("jax_ctc")]
        for method in dict.fromkeys(method for base in ours for method in vars(base)):
            if (
                not method.startswith("_")
                and inspect.isroutine(getattr(member, method))
                and callable(getattr(member, method))
            ):
                parts.append(section(f"{name}.{method}", getattr(member, method), level + 1))
    return "\n\n".join(filter(None, parts))


def defined_in(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, member in vars(module).items()
        if not name.startswith("_") and getattr(member, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in names if callable(getattr(module, name))}


def adapter_sections(prefix, module, described):
    """Of a module and its submodules. A function's second name only points to its first."""
    parts = []
    for name, member in defined_in(module).items():
        title = f"{prefix}.{name}"
        first = described.setdefault(member, title)
        is_new = first == title
        parts.append(
            section(title, member, 3) if is_new else f"### {title}\n\nThe same as `{first}`."
        )
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            parts += adapter_sections(f"{prefix}.{name}", member, described)
    return parts


def render():
    members = defined_in(jax_ctc)
    names = FIRST + sorted(set(members) - set(FIRST), key=lambda name: (name[0].isupper(), name))
    parts = [
        "# API reference",
        "Generated from the docstrings by `python scripts/api_reference.py`. "
        "B is the batch, T frames, V classes with the blank, and U labels. "
        "[Basics](basics.md) explains the other words, and which function does which job.",
        ", ".join(f"[`{name}`](#{name.lower()})" for name in names),
        *(section(name, members[name], 2) for name in names),
        "## Adapters\n\nIn `jax_ctc.compat`. [Migration](migration.md) lists every difference.",
    ]
    for module in jax_ctc.compat.__all__:
        parts += adapter_sections(module, getattr(jax_ctc.compat, module), {})
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
