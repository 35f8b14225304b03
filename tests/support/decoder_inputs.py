"""Vocabularies of every layout, for the tests of `Decoder`."""

import functools

from made_up_speech import speak

from jax_ctc import Vocabulary

LETTERS = Vocabulary("-|abc")
VOCABULARIES = {
    "letters": LETTERS,
    "pieces": Vocabulary(["<blk>", "▁a", "b", "▁", "ab", "<s>"]),
    "word ends": Vocabulary(["<blk>", "a", "b</w>", "ab</w>", "b"], word_delimiter="</w>"),
    "continued": Vocabulary(["<blk>", "a", "##b", "你", "好"]),
    "mixed": Vocabulary(["<blk>", "▁a", "b", "你", "好", "e\u0301"]),
    "bytes": Vocabulary(["<blk>", "▁a", "▁", "<0xC3>", "<0xA9>", "é"]),
    "unspaced": Vocabulary("-你好e\u0301"),
    "phonemes": Vocabulary(["<blk>", "AA", "B", "CH"], word_delimiter=" "),
}
spoken = functools.partial(speak, LETTERS)
