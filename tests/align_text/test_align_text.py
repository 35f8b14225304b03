import itertools
import os
import string
import subprocess
import sys

import numpy as np
import pytest
from made_up_speech import follow
from recordings import FLAWS, Prompts

from jax_ctc import Vocabulary, align_text
from jax_ctc._align_text import anchors, search

LETTERS = Vocabulary(["<pad>", "|", "'", *string.ascii_uppercase])
PIECES = Vocabulary(
    [*string.ascii_lowercase, "▁", "▁the", "▁The", "▁c", "at", "▁s", "og", ".", "<blk>"],
    blank_id=-1,
)
BARE = Vocabulary(["<pad>", *string.ascii_lowercase], word_delimiter=None)
PAUSE = 40  # Frames.


def recite(vocabulary, *passages):
    """Logits that say each passage after a pause, and the frames of each one's words."""
    path, times = [], []
    between_words = [vocabulary.tokens.index("|")] if vocabulary.word_delimiter == "|" else []
    for passage in passages:
        path += [vocabulary.blank_id] * PAUSE
        times.append([])
        for word in passage.split():
            labels = vocabulary.encode(word).tolist()
            silent = len(list(itertools.takewhile(lambda x: not vocabulary.texts[x], labels)))
            times[-1].append((len(path) + 3 * silent, len(path) + 3 * len(labels) - 2))
            for label in labels + between_words:
                path += [label, vocabulary.blank_id, vocabulary.blank_id]
    path += [vocabulary.blank_id] * PAUSE
    noise = np.random.default_rng(0).standard_normal((len(path), len(vocabulary)))
    return np.float32(follow(vocabulary, path, margin=14) + noise), times


def times_of(segments):
    return [[(word.start, word.end) for word in segment.words] for segment in segments]


@pytest.mark.parametrize(("vocabulary", "case"), [(LETTERS, str.upper), (PIECES, str), (BARE, str)])
def test_a_flawed_text(vocabulary, case):
    said = ["read by a friend", "the cat sat", "oh dear me", "a dog ran off", "goodbye for now"]
    logits, times = recite(vocabulary, *map(case, said))
    text = ["Nobody reads this.", "The CAT sat!", "“A dog ran off…”", "Nor this,", "nor that."]
    segments = align_text(logits, text, vocabulary)
    assert times_of(segments) == [[], times[1], times[3], [], []]
    assert [segment.text for segment in segments] == text
    assert [word.text for word in segments[2].words] == text[2].split()
    assert segments[0][1:] == (None, None, 0, [])
    assert segments[1][1:3] == (times[1][0][0], times[1][-1][1])
    assert 0.99 < segments[1].confidence < 1


def test_an_unread_heading_is_not_carved_out_of_a_preamble():
    logits, times = recite(LETTERS, "THIS RECORDING IS APART ON THE WHOLE FREE", "CALL ME LATER")
    segments = align_text(logits, ["Part Two", "Call me later."], LETTERS)
    assert times_of(segments) == [[], times[1]]


def test_a_misheard_sentence_is_kept():
    logits, times = recite(LETTERS, "CALL ME LATER", "FIFTY S", "GOOD NIGHT")
    segments = align_text(logits, ["Call me later.", "Fiftieth.", "Good night."], LETTERS)
    assert segments[1].start == times[1][0][0]
    assert segments[1].confidence < 0.7


@pytest.mark.parametrize("is_unclear", [False, True])
def test_unclear_utterances_go_to_the_short_sentences_in_their_place(is_unclear):
    logits, times = recite(LETTERS, "CALL ME LATER", "UH WHO", "YOU", "GOOD NIGHT")
    if is_unclear:  # A second class is about as likely.
        logits[times[1][0][0] : times[2][-1][1], LETTERS.tokens.index("Q")] = 13.5
        logits[logits[:, 0] > 9, 0] = 30
        logits[:, 3:][logits[:, 3:] < 9] = -10
    text = ["Call me later.", "In a bit.", "Bedtime.", "Good night."]
    middle = [(x[0][0], x[-1][1]) if is_unclear else (None, None) for x in times[1:3]]
    assert [segment[1:3] for segment in align_text(logits, text, LETTERS)[1:3]] == middle


def test_a_misheard_word_takes_no_letters_from_across_a_pause():
    logits, times = recite(LETTERS, "THE TENS", "THREE MORE")
    first, _ = align_text(0.7 * logits, ["The tenth", "3 more"], LETTERS)
    assert first.end <= times[0][-1][1] + 5


def test_a_sentence_takes_no_words_from_far_back_in_a_preamble():
    preamble = ["PLEASE ENTER", "THE NUMBER THAT YOU WERE GIVEN BY YOUR BANK LAST WEEK"]
    logits, times = recite(LETTERS, *preamble, "BLEASE ANDER THE FIRST LETTERS OF THE NAME")
    (segment,) = align_text(logits, ["Please enter the first letters of the name."], LETTERS)
    assert segment.start >= times[2][0][0] - 5


def test_words_that_the_model_left_blank_take_the_frames_that_it_doubted():
    logits, (times,) = recite(LETTERS, "PRESS THE")
    start, end = times[0][0], times[1][1]
    logits[[start - 6, end + 9, end + 15], 3:] = 11
    logits[[start - 6, end + 9, end + 15], 0] = 13
    (segment,) = align_text(logits, ["Now press the key"], LETTERS)
    assert times_of([segment]) == [[(start - 6, start), *times, (end, end + 16)]]


def test_a_preamble_that_runs_on_into_a_sentence():
    logits, (times,) = recite(LETTERS, "IS THIS THING ON IT WAS A COLD DAY IN APRIL")
    assert times_of(align_text(logits, ["It was a cold day in April."], LETTERS)) == [times[4:]]


def test_an_unread_letter_is_not_placed_on_silence():
    logits, times = recite(LETTERS, "CALL ME LATER", "GOOD NIGHT")
    segments = align_text(logits, ["Call me later.", "I.", "Good night."], LETTERS)
    assert times_of(segments) == [times[0], [], times[1]]


def test_a_slowly_read_list_is_kept():
    logits, times = recite(LETTERS, "RED", "BLUE", "TAN", "GREY", "PINK")
    assert times_of(align_text(logits, ["Red, blue, tan, grey, pink."], LETTERS)) == [
        [time for (time,) in times]
    ]


def test_pictures_are_not_said():
    logits, times = recite(LETTERS, "LA LA", "HELLO THERE", "OH")
    (segment,) = align_text(logits, ["♪ Hello there 😀"], LETTERS)
    assert segment[1:3] == (times[1][0][0], times[1][-1][1])


def test_confidences_and_seconds():
    logits = np.log([[0.9, 0.05, 0.05], [0.2, 0.1, 0.7], [0.2, 0.3, 0.5], [0.9, 0.05, 0.05]])
    (segment,) = align_text(logits, ["A"], Vocabulary("_|a"), seconds_per_frame=0.5)
    assert segment.words == [("A", 0.5, 1.5, pytest.approx(0.6))]


def test_speech_within_a_sentence_that_the_text_lacks():
    aside = "WHERE DID I PUT MY GLASSES AH THERE THEY ARE UNDER THE NEWSPAPER AS ALWAYS"
    logits, times = recite(LETTERS, "IT WAS A DARK", aside, "AND STORMY NIGHT")
    segments = align_text(logits, ["It was a dark and stormy night."], LETTERS)
    assert times_of(segments) == [times[0] + times[2]]


def test_words_that_no_token_spells_get_the_speech_in_their_place():
    said = ["HELLO THERE", "NINETEEN WAS A YEAR", "TURN TO SIX NOW", "TWELVE", "GO TO TEN", "BYE"]
    logits, times = recite(LETTERS, *said)
    segments = align_text(logits, ["19 was a year", "Turn to 6 now", "12.", "Go to 10"], LETTERS)
    assert times_of(segments) == times[1:5]
    assert segments[0].words[0].confidence == 0
    assert segments[0].confidence > 0.99


def test_punctuation_accents_and_mixed_words():
    logits, (times,) = recite(LETTERS, "DON'T RE RECORD CAFE THREE D M G C P")
    text = "— ‘Don’t re-record – café 3D MGCP ..."
    (segment,) = align_text(logits, [text], LETTERS)
    first, last = times[0][0], times[-1][1]
    assert [word.text for word in segment.words] == text.split()
    assert times_of([segment])[0] == [
        (first, first),
        times[0],
        (times[1][0], times[2][1]),
        (times[2][1], times[2][1]),
        times[3],
        (times[4][0], times[5][1]),
        (times[6][0], last),
        (last, last),
    ]


@pytest.mark.parametrize("as_function", [False, True])
def test_spoken_gives_the_ways_to_say_a_word(as_function):
    logits, (times,) = recite(LETTERS, "DOCTOR NO IN NINETEEN SIXTY TWO")
    spoken = {"1962": ["one thousand", "nineteen sixty-two"], "dr": "doctor"}
    (segment,) = align_text(
        logits, ["Dr. No, in (1962)"], LETTERS, spoken=spoken.get if as_function else spoken
    )
    assert times_of([segment]) == [[*times[:3], (times[3][0], times[5][1])]]
    assert min(word.confidence for word in segment.words) > 0.99


def test_phonemes():
    vocabulary = Vocabulary(["<pad>", "K", "AE", "T", "A", "E"], word_delimiter=" ")
    logits, (times,) = recite(vocabulary, "K AE T")
    (segment,) = align_text(logits, ["Cat."], vocabulary, spoken={"cat": "K AE T"})
    assert segment[1:3] == (times[0][0], times[-1][1])


@pytest.mark.parametrize("text", ["See cat", "C 2", "S IY1 K AE1 T"])
def test_a_phoneme_with_a_stress_mark_is_no_number(text):
    vocabulary = Vocabulary(["<pad>", "S", "K", "T", "IY1", "AE1", "OW1"], word_delimiter=" ")
    spoken = {"see": "S IY1", "c": "S IY1", "cat": "K AE1 T", "2": "K AE1 T"}
    right, wrong = (
        align_text(recite(vocabulary, said)[0], [text], vocabulary, spoken=spoken)[0]
        for said in ("S IY1 K AE1 T", "S OW1 K IY1 T")
    )
    assert right.confidence > 0.99
    assert wrong.confidence < 0.7


def test_spoken_must_give_strings():
    with pytest.raises(TypeError, match="gives 13 for '13'"):
        align_text(recite(LETTERS)[0], ["13"], LETTERS, spoken={"13": 13})


def test_other_digits_contradict_a_number():
    vocabulary = Vocabulary([*LETTERS.tokens, *string.digits])
    logits, _ = recite(vocabulary, "ROOM 747 IS OPEN")
    assert align_text(logits, ["Room 101 is open."], vocabulary)[0].confidence < 0.6


@pytest.mark.parametrize("numeral", ["VIII's", "VIII\u2019s", "\u2167"])
def test_other_forms_of_a_roman_numeral(numeral):
    logits, (times,) = recite(LETTERS, "HENRY THE EIGHTH'S WIFE")
    (segment,) = align_text(logits, [f"Henry {numeral} wife"], LETTERS)
    assert segment.words[1][1:3] == (times[1][0], times[2][1])


def test_a_script_without_spaces():
    vocabulary = Vocabulary(["<pad>", *"今天气很好我们去公园三点见再会大家"])
    logits, times = recite(vocabulary, "大家好", "今天天气很好", "我们三点去公园")
    segments = align_text(logits, ["今天天气很好。", "再会！", "我们3点去公园"], vocabulary)
    assert [segment[1:3] for segment in segments] == [*times[1], (None, None), *times[2]]
    assert [word.text for word in segments[0].words] == [*"今天天气很", "好。"]
    assert [word.start for word in segments[2].words] == list(range(*times[2][0], 3))


def test_gaps_hold_the_speech_that_no_sentence_covers():
    logits, times = recite(LETTERS, "IS THIS ON", "CALL ME LATER", "GOOD NIGHT", "THAT WAS ALL")
    segments = align_text(logits, ["Call me later.", "Good night."], LETTERS, gaps=True)
    assert [segment.text for segment in segments] == ["", "Call me later.", "Good night.", ""]
    assert times_of(segments) == times
    assert [word.text for word in segments[0].words] == ["IS", "THIS", "ON"]


@pytest.mark.parametrize(
    "line",
    ["[Interviewer] {}", "{} (laughs loudly)", "DR. JOHN SMITH: {}", ">> {}", "Jo - {}"],
)
def test_a_label_that_nobody_says_takes_no_time(line):
    logits, times = recite(
        LETTERS, "SO WHERE WERE WE THEN", "ARE YOU COMING", "YES", "LET US GO ON"
    )
    segments = align_text(logits, map(line.format, ["Are you coming?", "Yes."]), LETTERS)
    said = [[time for time in words if time[0] < time[1]] for words in times_of(segments)]
    assert said == times[1:3]
    assert [x[1:3] for x in segments] == [(x[0][0], x[-1][1]) for x in said]


def test_words_in_brackets_may_be_said():
    logits, times = recite(LETTERS, "NOTE IT WAS A DOG OR SO I THINK")
    assert times_of(align_text(logits, ["Note: it was a dog (or so I think)."], LETTERS)) == times


def test_a_short_line_amid_untranscribed_speech():
    logits, times = recite(LETTERS, "WHERE WERE WE", "YES", "OH", "LET US GO ON")
    assert times_of(align_text(logits, ["Yes.", "Part 2"], LETTERS)) == [times[1], []]


@pytest.mark.parametrize(
    "text",
    [
        "He did sign the second letter",
        "He did not sign the second",
        "did not sign the second letter",
        "He did not ever sign the second letter",
        "He did not burn the second letter",
        "He did not sign 12 the second letter",
    ],
)
def test_any_wrong_word_lowers_the_confidence(text):
    logits, times = recite(LETTERS, "HE DID NOT SIGN THE SECOND LETTER")
    (segment,) = align_text(logits, [text], LETTERS)
    assert segment.confidence < 0.5
    assert segment.words[text.split().index("the")][1:] == (*times[0][4], pytest.approx(1, 1e-3))


@pytest.mark.parametrize("said", ["NINETEEN EIGHTY FOUR", "1984"])
def test_a_number_when_the_vocabulary_has_digits(said):
    vocabulary = Vocabulary([*LETTERS.tokens, *string.digits])
    logits, (times,) = recite(vocabulary, f"IT WAS IN {said}")
    (segment,) = align_text(logits, ["It was in 1984."], vocabulary)
    assert segment.words[-1][1:] == (
        times[3][0],
        times[-1][1],
        pytest.approx(float(said == "1984"), 1e-3),
    )
    assert segment.confidence > 0.99


@pytest.mark.parametrize(
    ("numeral", "said"), [("XLVIII", "FORTY EIGHT"), ("I", "ONE"), ("V", "FIVE")]
)
def test_roman_numerals(numeral, said):
    logits, times = recite(LETTERS, "READ BY A FRIEND", f"CHAPTER {said}", "WE MIX IT")
    heading, line = align_text(logits, [f"CHAPTER {numeral}.", "WE MIX IT."], LETTERS)
    assert heading.words[1][1:3] == (times[1][1][0], times[1][-1][1])
    assert min(word.confidence for word in line.words) > 0.99


def test_a_long_number_is_read_with_pauses():
    groups = ["FOUR ONE FIVE", "FIVE FIVE FIVE", "ZERO ONE TWO THREE"]
    logits, times = recite(LETTERS, "PLEASE CALL", *groups, "THANK YOU")
    first, _ = align_text(logits, ["Please call 4155550123.", "Thank you."], LETTERS)
    assert first.words[-1][1:3] == (times[1][0][0], times[3][-1][1])


def test_a_sentence_of_many_numbers():
    logits, times = recite(LETTERS, "SIX FIVE FOUR THREE TWO ONE GO")
    assert times_of(align_text(logits, ["6, 5, 4, 3, 2, 1, go!"], LETTERS))[0][-1] == times[0][-1]


def test_a_list_of_bare_numbers():
    logits, times = recite(LETTERS, "COUNT", *["ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX"] * 4)
    assert times_of(align_text(logits, ["Count!", *"123456" * 4], LETTERS)) == times


@pytest.mark.parametrize("letters_before", [1, 2, 3, 4])
def test_a_note_held_within_a_word(letters_before):
    logits, (times,) = recite(LETTERS, "I WALK ALONE")
    held = times[2][0] + 3 * letters_before - 1
    logits = np.insert(logits, [held] * 100, logits[0], axis=0)
    (segment,) = align_text(logits, ["I walk alone"], LETTERS)
    assert times_of([segment]) == [[*times[:2], (times[2][0], times[2][1] + 100)]]


@pytest.mark.parametrize("heard_has_points", [False, True])
def test_vowel_points_are_optional(heard_has_points):
    pointed, plain = "שָׁלוֹם לְךָ", "שלום לך"
    vocabulary = Vocabulary(["<pad>", "|", *sorted(set(pointed) - {" "})])
    heard, written = (pointed, plain) if heard_has_points else (plain, pointed)
    logits, times = recite(vocabulary, heard)
    segments = align_text(logits, [written], vocabulary)
    assert times_of(segments) == times
    assert segments[0].confidence > 0.99


def test_a_romaniser_passes_numbers_and_dashes_on():
    logits, (times,) = recite(BARE, "dom sorok let")
    table = str.maketrans("домлет", "domlet")
    (segment,) = align_text(
        logits, ["Дом — 40 лет"], BARE, spoken=lambda x: x.lower().translate(table)
    )
    assert times_of([segment]) == [[times[0], (times[0][1],) * 2, *times[1:]]]


@pytest.mark.parametrize("spoken", [{"東京": "tou kyou"}, {"東": "tou", "京": "kyou"}])
def test_spoken_in_a_script_without_spaces(spoken):
    logits, times = recite(BARE, "tou kyou")
    assert times_of(align_text(logits, ["東京。"], BARE, spoken=spoken)) == times


def test_a_script_without_spaces_with_a_quarter_misheard():
    vocabulary = Vocabulary(["<pad>", *map(chr, range(0x4E00, 0x4F00))])
    text = "".join(vocabulary.tokens[1:41])
    heard = "".join(vocabulary.tokens[x if x % 4 != 2 else 100 + x] for x in range(1, 41))
    logits, times = recite(vocabulary, "".join(vocabulary.tokens[200:220]), heard)
    assert align_text(logits, [text], vocabulary)[0][1:3] == times[1][0]


def test_characters_share_the_time_of_their_token():
    vocabulary = Vocabulary(["<pad>", "你好", "吗"])
    logits = 15 * np.eye(3)[[0, 1, 1, 0, 2]]
    segments = align_text(logits, ["你好吗"], vocabulary, seconds_per_frame=0.5)
    assert times_of(segments) == [[(0.5, 1), (1, 1.5), (2, 2.5)]]


def test_nothing_to_align():
    logits, _ = recite(LETTERS)
    assert align_text(logits, [], LETTERS) == []
    for clip in logits, logits[:0]:
        segments = align_text(clip, ["", "...", "42", "Hello"], LETTERS)
        assert [segment.start for segment in segments] == [None] * 4


def made_up_sentences(count, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(LETTERS.tokens[3:], rng.integers(2, 7))) for _ in range(count * 6)]
    return [" ".join(words[i : i + 6]) for i in range(0, len(words), 6)]


@pytest.mark.slow
def test_a_long_recording_is_cut_only_where_it_meets_the_text():
    text, other = made_up_sentences(110, 0), made_up_sentences(10, 1)
    # It starts with a preview of a later sentence, and leaves out a third of the text.
    logits, times = recite(LETTERS, text[90], *other, *text[:35], *text[70:])
    assert times_of(align_text(logits, text, LETTERS)) == times[11:46] + [[]] * 35 + times[46:]


def test_a_long_text_of_another_recording_is_refused():
    logits, _ = recite(LETTERS, " ".join(made_up_sentences(300, 0)))
    with pytest.raises(ValueError, match="never agree from 0% to 100% of the text"):
        align_text(logits, made_up_sentences(300, 1), LETTERS)


def test_a_sentence_that_was_read_only_in_part():
    read, unread = made_up_sentences(15, 2), made_up_sentences(8, 3)
    logits, (times,) = recite(LETTERS, " ".join(read))
    (segment,) = align_text(logits, [" ".join(read + unread)], LETTERS)
    end = times[-1][1]
    assert times_of([segment]) == [times + [(end, end)] * 6 * len(unread)]
    assert segment.confidence < 0.3


def test_a_search_in_blocks_finds_the_same(monkeypatch):
    said = made_up_sentences(8, 4)
    logits, _ = recite(LETTERS, *said, "NO", said[0])
    text = [said[1], f"(Bo) {said[2]} unsaid words", *made_up_sentences(3, 5), said[6], "No."]
    whole = align_text(logits, text, LETTERS)
    assert [bool(segment.words) for segment in whole] == [True] * 2 + [False] * 3 + [True] * 2
    monkeypatch.setattr(search, "_MOST_KEPT_PAIRS", 1)
    assert align_text(logits, text, LETTERS) == whole


@pytest.mark.parametrize("count", [0, 1, 16])
def test_a_little_speech_against_a_long_text(count):
    text = made_up_sentences(1000, 6)
    logits, times = recite(LETTERS, *text[600 : 600 + count])
    assert times_of(align_text(logits, text, LETTERS)) == [[]] * 600 + times + [[]] * (400 - count)


def test_a_long_refrain():
    line = "ROW THE BOAT ASHORE AND BRING THE NETS BACK HOME"
    logits, times = recite(LETTERS, *[line] * 200)
    assert times_of(align_text(logits, [line] * 200, LETTERS)) == times


def test_no_backend_starts():
    program = """
import numpy as np, jax_ctc
logits = 9 * np.eye(4, dtype=np.float32)[[2, 0, 3]]
assert jax_ctc.align_text(logits, ["Hi"], jax_ctc.Vocabulary("_|hi"), gaps=True)[0].end == 3
"""
    environment = os.environ | {"JAX_PLATFORMS": "none_such"}  # To start one would fail.
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_the_longest_chain_of_anchors():
    rng = np.random.default_rng(0)
    for _ in range(20):
        pairs = sorted({*map(tuple, rng.integers(6, size=(9, 2)))}, key=lambda x: (x[0], -x[1]))

        def rises(chain):
            return all(a[0] < b[0] and a[1] < b[1] for a, b in itertools.pairwise(chain))

        found = anchors.longest_chain(itertools.starmap(anchors.Anchor, pairs))
        assert rises(found)
        assert not any(map(rises, itertools.combinations(pairs, len(found) + 1)))


def test_mistakes():
    logits, _ = recite(LETTERS, "HI")
    with pytest.raises(TypeError, match="list of strings"):
        align_text(logits, "Hi.", LETTERS)
    with pytest.raises(ValueError, match="29 tokens, but `logits` has 20 classes"):
        align_text(logits[:, :20], ["Hi."], LETTERS)
    with pytest.raises(ValueError, match=r"shape \[T, V\]"):
        align_text(logits[None], ["Hi."], LETTERS)
    with pytest.raises(ValueError, match="holds probabilities"):
        align_text(np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), ["Hi."], LETTERS)
    with pytest.raises(ValueError, match="can spell no word of the text"):
        align_text(logits, ["Привет"], LETTERS)
    with pytest.raises(ValueError, match="gives '2nd' for '2'"):
        align_text(logits, ["2"], LETTERS, spoken={"2": "2nd"})
    logits[7, 3] = np.nan
    with pytest.raises(ValueError, match="Frame 7 of `logits` holds nan"):
        align_text(logits, ["Hi."], LETTERS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["characters", "pieces"])
@pytest.mark.usefixtures("data_folder")
def test_real_speech_with_every_flaw(name):
    prompts = Prompts(name)
    recording = prompts.record(FLAWS)
    segments = align_text(
        *recording[:2], prompts.vocabulary, seconds_per_frame=prompts.seconds_per_frame
    )
    out, lost, invented = recording.errors(segments)
    assert max(out) < 0.8
    assert lost == invented == []
    for segment in segments:
        times = [time for word in segment.words for time in word[1:3]]
        assert times == sorted(times)
