"""examples/subtitles.py, with made-up logits in place of a model's."""

import importlib
import string
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jax_ctc import Vocabulary

pysubs2 = pytest.importorskip("pysubs2")

VOCABULARY = Vocabulary(["<pad>", "|", *string.ascii_uppercase])
SAID = [
    "TESTING TESTING",
    "GOOD EVENING MR SMITH",
    "IT IS A LONG WAY FROM THE HARBOUR TO THE OLD LIGHTHOUSE "
    "AND THE ROAD IS NOT WHAT IT USED TO BE",
]
TEXT = """Chapter the first

“Good evening, Mr. Smith.” It is a long way from the harbour to the {old} lighthouse, and the \
road is not what it used to be. Nobody reads this.
"""


class Model:
    """Each passage starts at a multiple of three seconds."""

    vocabulary, frames_per_second = VOCABULARY, 50

    def __init__(self, name):
        pass

    def chunks(self, path):
        for passage in SAID:
            labels = VOCABULARY.encode(passage)
            path = np.zeros(max(150, 2 * len(labels)), int)
            path[: 2 * len(labels) : 2] = labels
            yield 15 * np.eye(len(VOCABULARY))[path]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    names = "soundfile", "soxr", "torch", "huggingface_hub", "transformers"
    with mock.patch.dict(sys.modules, {name: mock.MagicMock() for name in names}):
        example = importlib.import_module("subtitles")
    monkeypatch.setattr(example, "AcousticModel", Model)
    monkeypatch.setattr(example, "check_audio", lambda *_: 10)

    def run(text, output):
        Path("talk.txt").write_bytes(text)
        monkeypatch.setattr("sys.argv", ["subtitles", "talk.wav", "talk.txt", output])
        example.main()
        return [(event.start, event.end, event.plaintext) for event in pysubs2.load(output)]

    return run


@pytest.mark.parametrize(
    ("text", "output"),
    [(TEXT.encode(), "talk.srt"), (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "talk.vtt")],
)
def test_subtitles(run, capsys, text, output):
    assert run(text, output) == [
        (3000, 4220, "“Good evening, Mr. Smith.”"),
        (
            6000,
            9240,
            "It is a long way from the harbour to the\n(old) lighthouse, and the road is not what",
        ),
        (9240, 10140, "it used to be."),
    ]
    assert capsys.readouterr().out.splitlines() == [
        "Not said: Chapter the first",
        "Not said: Nobody reads this.",
        f"Wrote 2 of 4 sentences to {output}",
    ]


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        (TEXT.encode("utf-16"), "talk.srt", "not UTF-8"),
        (b" \n", "talk.srt", "talk.txt is empty"),
        (b"Hello.", "talk.txt", "must end in .srt or .vtt"),
        (b"Quite another story, with very few words in common.", "talk.srt", "None of talk.txt"),
    ],
)
def test_mistakes(run, capsys, text, output, message):
    with pytest.raises(SystemExit) as stopped:
        run(text, output)
    assert message in capsys.readouterr().err + str(stopped.value)
