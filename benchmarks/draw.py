"""Draws every table of figures in the manual, the README's headline and its chart, from results/.

A page asks for a block with `<!-- figures: NAME -->`, and ends it with `<!-- end -->`. NAME is
that of a result, such as `loss.short`, and may be followed by a colon and the columns to show,
separated by semicolons. Two other names are `headline`, and `sources`, which says where the page's
tables were measured.
"""

import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure, Result, markdown_header, markdown_row

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CHART = ROOT / "docs" / "benchmarks" / "loss.png"
BLOCK = re.compile(
    r"^(?P<opening><!-- figures: (?P<name>[\w.]+)(?:: (?P<columns>[^\n]*))? -->\n).*?<!-- end -->",
    re.DOTALL | re.MULTILINE,
)


def columns_of(block: re.Match[str]) -> list[str]:
    if block["columns"]:
        return block["columns"].split("; ")
    rows = Result.load(block["name"]).rows.values()
    return list(dict.fromkeys(column for row in rows for column in row))


def table_blocks(page: str) -> list[re.Match[str]]:
    return [x for x in BLOCK.finditer(page) if x["name"] not in ("headline", "sources")]


def draw_table(block: re.Match[str]) -> str:
    result, columns = Result.load(block["name"]), columns_of(block)
    rows = (markdown_row([name, *map(row.get, columns)]) for name, row in result.rows.items())
    return "\n".join([markdown_header([result.heading, *columns]), *rows])


def draw_sources(page: str) -> str:
    """One sentence for each benchmark on the page, and more if its tables differ in machine."""
    groups = defaultdict(list)
    for block in table_blocks(page):
        result = Result.load(block["name"])
        groups[block["name"].partition(".")[0], result.machine].append(result)
    lines = []
    for (benchmark, machine), results in groups.items():
        dates = " and ".join(sorted({result.date for result in results}))
        versions = dict.fromkeys(" ".join(pair) for x in results for pair in x.versions.items())
        command = f"`python -m benchmarks {benchmark}`"
        lines.append(f"- {command} ran on {machine} on {dates}, with {', '.join(versions)}.")
    return "\n".join(lines)


def _processor(machine: str) -> str:
    """Without the number of cores, as in "AMD EPYC (AVX2)"."""
    return machine.partition(" of ")[2]


def draw_headline() -> str:
    """The README's summary. Its figures are those of the pages, without their spreads."""

    machine = Result.load("loss.workloads").machine

    def rows_of(name: str) -> Any:
        result = Result.load(name)
        if not name.startswith("gpu.") and _processor(result.machine) != _processor(machine):
            raise ValueError(f"The headline is for {machine}, so measure {name} there too.")
        return result.rows

    def bare(figure: Figure) -> Figure:
        return figure._replace(spread=None)

    def summary(name: str) -> str:
        speed_ups = [row["Speed-up"].value for row in rows_of(name).values()]
        mean, least = Figure(statistics.geometric_mean(speed_ups), "x"), Figure(min(speed_ups), "x")
        return f"{mean} in geometric mean, and at least {least}"

    costs, prompts = (
        rows_of("loss.costs")["long-form"],
        rows_of("decoder.lists")["Letters, beam 16"],
    )
    peer = min(("ctc-beam-decoder", "pyctcdecode"), key=lambda name: prompts[name].value)
    aligned = [row["Speed-up"].value for row in rows_of("forced_align.paths").values()]
    hour = rows_of("align_text.speed")["Letters, an hour"]["jax_ctc"].scaled(1e-3, "s")
    cpu = {
        "Loss and gradient, over the faster of optax and PyTorch": summary("loss.workloads"),
        "The same on batches of short clips, such as number plates": summary("loss.short"),
        "Gradient error at 8,000 frames": (
            f"{costs['Error, jax_ctc']}, where optax's is {costs['Error, optax']}"
        ),
        f"Decoding {prompts['Audio']} of real speech with a language model, on one core": (
            f"{bare(prompts['jax_ctc'])} with {prompts['Error, jax_ctc']} word error. The fastest "
            f"peer, {peer}, takes {bare(prompts[peer])} with {prompts[f'Error, {peer}']}"
        ),
        "Forced alignment, over torchaudio": (
            f"{Figure(min(aligned), 'x')} to {Figure(max(aligned), 'x')}, depending on the shape"
        ),
        "Subtitles for an hour of speech and a flawed text": f"{bare(hour)} from its logits",
    }
    gpu = [
        (row["B, T, U, V"], bare(row["Speed-up"]), bare(row["Speed-up on the card"]))
        for row in rows_of("gpu.loss").values()
    ]
    return "\n".join(
        [
            markdown_header([f"On {machine}", "Result"]),
            *map(markdown_row, cpu.items()),
            f"\nOn an {Result.load('gpu.loss').machine}, the loss and its gradient have these "
            "speed-ups over the\nfastest of optax, PyTorch and cuDNN:\n",
            markdown_header(["Clips, frames, labels, classes", "Wall time", "Time on the card"]),
            *map(markdown_row, gpu),
        ]
    )


def redrawn(page: str) -> str:
    def draw(block: re.Match[str]) -> str:
        if block["name"] == "headline":
            body = draw_headline()
        elif block["name"] == "sources":
            body = draw_sources(page)
        else:
            body = draw_table(block)
        return f"{block['opening']}\n{body}\n\n<!-- end -->"

    return BLOCK.sub(draw, page)


def chart_data() -> dict[str, dict[str, float]]:
    """By peer and then by workload, our speed-up."""
    rows: Any = Result.load("loss.workloads").rows
    return {
        peer: {name: round(row[peer].value / row["jax_ctc"].value, 3) for name, row in rows.items()}
        for peer in ("optax", "PyTorch")
    }


def draw_chart() -> None:
    import matplotlib.pyplot as plt

    data = chart_data()
    names = list(data["optax"])
    figure, axes = plt.subplots(figsize=(8.5, 3.6), layout="constrained")
    for offset, (peer, speed_ups) in zip((-0.2, 0.2), data.items(), strict=True):
        places = [place + offset for place in range(len(names))]
        bars = axes.bar(places, list(speed_ups.values()), 0.38, label=f"over {peer}")
        axes.bar_label(bars, fmt="{:.0f}x", padding=2, size=9)
    axes.set_xticks(range(len(names)), [name.replace("-", "-\n") for name in names])
    machine = Result.load("loss.workloads").machine
    axes.set(title=f"Speed-up of the loss and its gradient, on {machine}", yticks=[])
    axes.margins(y=0.1)
    axes.legend(frameon=False, loc="upper left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    # The picture carries its data, so that a test can tell whether it is current.
    figure.savefig(CHART, dpi=110, metadata={"Description": str(data)})


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(redrawn(path.read_text("utf-8")), "utf-8")
    draw_chart()
