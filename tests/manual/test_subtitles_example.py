"""examples/subtitles.py and its modules, with made-up logits in place of a model's."""

import importlib
import itertools
import json
import random
import string
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jax_ctc import Segment, Vocabulary, Word

pytestmark = pytest.mark.floors

# Parsers that share no code with the example.
pysubs2 = pytest.importorskip("pysubs2")
webvtt = pytest.importorskip("webvtt")

VOCABULARY = Vocabulary(["<pad>", "|", *string.ascii_uppercase])
SAID = [
    "TESTING TESTING",
    "GOOD EVENING MR SMITH",
    "IT IS A LONG WAY FROM THE HARBOUR TO THE OLD LIGHTHOUSE "
    "AND THE ROAD IS NOT WHAT IT USED TO BE",
]
TEXT = """Chapter the first

“Good evening, Mr. Smith.” It is a long way from the harbour to the
old lighthouse, and the road is not what it used to be. Nobody reads this.
"""
SRT = """7
00:01:00,000 --> 00:01:02,000
{\\an8}<i>Good evening,</i>
<font color="red">Mr. Smith.</font>

8
00:01:02,000 --> 00:01:03,000
♪ ♪

9
00:01:04,000 --> 00:01:09,000
It is a long way from the harbour to the old lighthouse & the road is not what it used to be.
"""
VTT = """WEBVTT - A walk

STYLE
::cue { color: yellow }

NOTE Checked at 10:30.

greeting
%s line:0 align:start
<v Ann>Good evening,
<i>Mr.&nbsp;Smith.</i>

2
%s
It is a long way from the harbour to the old lighthouse, and the road is not what it used to be.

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


@pytest.fixture(scope="module")
def example():
    names = "soundfile", "soxr", "torch", "huggingface_hub", "transformers"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        for name in ("subtitle_formats", "subtitle_sentences"):
            importlib.import_module(name)  # Their libraries must outlive the stand-ins.
        with mock.patch.dict(sys.modules, {name: mock.MagicMock() for name in names}):
            return importlib.import_module("subtitles")


@pytest.fixture
def run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(example, "AcousticModel", Model)
    monkeypatch.setattr(example, "check_audio", lambda *_: 12)

    def run(text, output, name="talk.txt"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr("sys.argv", ["subtitles", "talk.wav", name, output])
        example.main()
        return Path(output).read_text(encoding="utf-8")

    return run


def events(file):
    return [(each.start, each.end, each.plaintext) for each in pysubs2.SSAFile.from_string(file)]


def segment(text, start=0.0, step=0.3, words=None):
    words = [
        Word(word, start + i * step, start + (i + 1) * step, 1.0)
        for i, word in enumerate(words or text.split())
    ]
    return Segment(text, start, words[-1].end, 1.0, words)


@pytest.mark.parametrize(
    ("text", "output"),
    [(TEXT.encode(), "talk.srt"), (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "talk.vtt")],
)
def test_subtitles(run, capsys, text, output):
    assert events(run(text, output)) == [
        (3000, 4529, "“Good evening, Mr. Smith.”"),
        (6000, 8156, "It is a long way from the harbour\nto the old lighthouse,"),
        (8240, 10534, "and the road is not what it used to be."),
    ]
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "No text for 00:00:00.000 to 00:00:00.580: TESTING TESTING",
        "Not said: Chapter the first",
        "Not said: Nobody reads this.",
        f"Wrote 3 cues to {output}",
    ]


@pytest.mark.parametrize("before", ["It is", "and the road"])
def test_a_long_unsaid_note_is_left_out_and_reported(run, capsys, before):
    note = "[a note that the editor put in here, and that gives the source of the story]"
    clean = run(TEXT, "talk.srt")
    assert run(TEXT.replace(before, f"{note} {before}"), "talk.srt") == clean
    report = capsys.readouterr().out
    assert f"Left out, as it is not said: {note}" in report
    assert "Check at 00:00:06.000: " in report


def test_json_lines_hold_every_time_and_confidence(run):
    records = [json.loads(line) for line in run(TEXT, "talk.jsonl").splitlines()]
    by_text = {record["text"]: record for record in records}
    assert len(records) == 5
    assert [word["text"] for word in by_text[""]["words"]] == ["TESTING", "TESTING"]
    assert by_text["Nobody reads this."]["start"] is None
    assert by_text["“Good evening, Mr. Smith.”"]["words"][1] == pytest.approx(
        {"text": "evening,", "start": 3.2, "end": 3.46, "confidence": 1}, abs=1e-3
    )


@pytest.mark.parametrize(
    "text",
    [SRT, SRT.replace("\n\n", "\n"), SRT.replace("\n", " \r\n\r\n"), SRT.replace(",000", ".0")],
    ids=["clean", "no blank lines", "double spaced", "other times"],
)
def test_an_srt_file_keeps_its_cues(run, text):
    assert run(text, "new.srt") == (
        SRT.replace("7\n00:01:00,000 --> 00:01:02,000", "1\n00:00:03,000 --> 00:00:04,412")
        .replace("8\n00:01:02,000 --> 00:01:03,000", "2\n00:00:05,000 --> 00:00:05,916")
        .replace("9\n00:01:04,000 --> 00:01:09,000", "3\n00:00:06,000 --> 00:00:10,740")
        + "\n"
    )


def test_a_webvtt_file_changes_only_in_its_times(run):
    old = VTT % ("00:10.000 --> 00:11.000", "00:11.000 --> 00:12.000")
    new = VTT % ("00:00:03.000 --> 00:00:04.412", "00:00:06.000 --> 00:00:10.740")
    assert run(old, "new.vtt", "old.vtt") == new
    assert run(old.replace("road", "<00:11.500>road"), "new.vtt", "old.vtt") == new
    assert run(old, "new.srt", "old.vtt").splitlines()[:4] == [
        "1",
        "00:00:03,000 --> 00:00:04,412",
        "Good evening,",
        "<i>Mr.\xa0Smith.</i>",
    ]


def test_srt_markup_becomes_webvtt_markup(run):
    first, _, last = webvtt.from_string(run(SRT, "new.vtt", "old.srt"))
    assert first.lines == ["<i>Good evening,</i>", "Mr. Smith."]
    assert "lighthouse &amp; the" in last.raw_text


def test_an_unsaid_cue_without_room_is_reported(run, capsys):
    cut = "\n00:01:03,000 --> 00:01:04,000\nQuick, jump!\n"
    assert len(events(run(SRT.replace("\n9\n", cut + "\n9\n"), "new.srt"))) == 3
    assert "no room between its neighbours: Quick, jump!" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "in_webvtt"),
    [
        ("x<y & y>z", "x&lt;y &amp; y&gt;z"),
        ("use <b> or &amp;", "use &lt;b&gt; or &amp;amp;"),
        ("here --> there", "here --&gt; there"),
        (r"C:\new\home\N", r"C:\new\home\N"),
        ("NOTE the {set}", "NOTE the {set}"),
    ],
)
def test_text_stays_text(example, text, in_webvtt):
    subtitles = example.to_subtitles([segment(text)])
    assert [cue.raw_text for cue in webvtt.from_string(subtitles.to_string("vtt"))] == [in_webvtt]
    srt = subtitles.to_string("srt")
    [event] = pysubs2.SSAFile.from_string(srt)
    assert event.text.replace("\u2060", "") == text
    assert "\n" not in event.plaintext
    for kind in ("srt", "vtt"):
        assert example.Subtitles.from_string(subtitles.to_string(kind)).cues[0].text == text


@pytest.mark.parametrize(
    "marked",
    [
        "We met Prof. Lind at noon. |She was late.",
        '"Who?" she asked. |"Not Ann. |Ask him." |Nobody did.',
        "‘It’s late. |Go home.’ |‘No.’",
        "« Viens ! » dit-il. |Elle resta.",
        "„Komm her.“ |Am 3. Juni kam er.",
        "वह आया। |हम गए।",
        "أين هو؟ |في البيت.",
        "他来了。|“请坐。”|我们开始吧！",
        "「来た。」|「どこ？」",
    ],
)
def test_sentence_ends(example, marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert example.split_sentences(marked.replace("|", ""), "en") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A Title\nIt began\nat dawn.", ["A Title", "It began at dawn."]),
        ("row on\nrow home", ["row on", "row home"]),
        ("word " * 12 + "in\nParis.", ["word " * 12 + "in Paris."]),
        ("a " * 45 + "\n" + ("B " * 30 + "\n") * 2 + "End.", ["a " * 45 + "B " * 60 + "End."]),
        ("山" * 30 + "\n水。", ["山" * 30 + "水。"]),
        ("산" * 30 + "\n물.", ["산" * 30 + " 물."]),
    ],
)
def test_only_wrapped_lines_are_joined(example, text, expected):
    assert example.split_sentences(text, "en") == expected


def test_a_short_sentence_shares_a_cue_only_when_it_must(example):
    hurried = example.cues([segment("No."), segment("Not today.", 0.4)])
    unhurried = example.cues([segment("No."), segment("Not today.", 1.0)])
    assert [cue.text for cue in hurried] == ["No.\nNot today."]
    assert [cue.text for cue in unhurried] == ["No.", "Not today."]


def test_cues_end_at_punctuation_but_not_after_a_title(example):
    text = (
        "The first to reach the top of the hill was Prof. Lind, who was ill. Doctors came to him."
    )
    assert [cue.text for cue in example.cues([segment(text)])] == [
        "The first to reach the top of the hill\nwas Prof. Lind, who was ill.",
        "Doctors came to him.",
    ]


def test_the_last_cue_starts_early_rather_than_outlast_the_recording(example):
    [cue] = example.cues([segment("Bye.", 5.0)], duration=5.5)
    assert (cue.start, cue.end) == pytest.approx((4.66, 5.5))


def test_wide_characters_take_two_columns_and_no_row_starts_with_a_comma(example):
    text = "山" * 21 + "，" + "水" * 17 + "。"
    [cue] = example.cues([segment(text, step=0.1, words=list(text))])
    assert cue.text.replace("\n", "") == text
    assert all(len(row) <= 21 and row[0] != "，" for row in cue.text.splitlines())


@pytest.mark.parametrize("seed", range(10))
def test_cues_of_random_speech_keep_the_rules(example, seed):
    rng, segments, time = random.Random(seed), [], 0.0
    choices = ["a", "of", "Dr.", "river", "slowly,", "well—then", "extraordinary", "w" * 50]
    for _ in range(20):
        text = " ".join(rng.choices(choices, [9] * 7 + [1], k=rng.choice([1, 2, 8, 30])))
        segments.append(segment(text, time, rng.uniform(0.25, 0.5)))
        time = segments[-1].end + rng.choice([0, 0.2, 2])
    cues = example.cues(segments)
    shown, written = ("".join(each.text for each in group) for group in (cues, segments))
    assert "".join(shown.split()) == "".join(written.split())
    for cue in cues:
        rows = cue.text.splitlines()
        assert len(rows) <= 2
        assert max(map(len, rows)) <= 42
        assert 5 / 6 <= cue.end - cue.start <= 7.5
    assert all(b.start - a.end > 0.08 for a, b in itertools.pairwise(cues))


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        (TEXT.encode("utf-16"), "talk.srt", "not UTF-8"),
        ("Hello.".encode("utf-16-le"), "talk.srt", "not UTF-8"),
        (" \n", "talk.srt", "old.txt is empty"),
        ("WEBVTT\n", "talk.srt", "old.txt is empty"),
        ("Hello.", "talk.doc", "must end in .srt, .vtt or .jsonl"),
        (SRT.replace("02,000 -->", "02,000 ->"), "talk.srt", "cue at line 6 needs times"),
        (SRT.replace("02,000 -->", "02,000 to"), "talk.srt", "cue at line 6 needs times"),
        ("Quite another story, with very few words in common.", "talk.srt", "None of old.txt"),
    ],
)
def test_mistakes(run, capsys, text, output, message):
    with pytest.raises(SystemExit) as stopped:
        run(text, output, "old.txt")
    assert message in capsys.readouterr().err + str(stopped.value)


def test_the_text_is_never_overwritten(run, capsys):
    with pytest.raises(SystemExit):
        run(SRT, "talk.srt", "talk.srt")
    assert "would replace the text" in capsys.readouterr().err


def test_a_script_without_spaces_is_timed_within_its_sentences(run, monkeypatch):
    clauses = ["清晨的雾还没有散去渔船就已经离开了港口", "孩子们站在岸边一直望到看不见白帆为止"]
    text = "，".join([*clauses, clauses[0][::-1]]) + "。"
    vocabulary = Vocabulary(["<pad>", *sorted(set("".join(clauses)))], word_delimiter=None)
    path = np.zeros(600, int)
    path[: 10 * 56 : 10] = vocabulary.encode(text.replace("，", "").replace("。", ""))
    monkeypatch.setattr(Model, "vocabulary", vocabulary)
    monkeypatch.setattr(Model, "chunks", lambda *_: [15 * np.eye(len(vocabulary))[path]])
    assert [(start, shown) for start, _, shown in events(run(text, "talk.srt"))] == [
        (0, clauses[0] + "，"),
        (3800, clauses[1] + "，"),
        (7400, clauses[0][::-1] + "。"),
    ]
