"""Other beam searches, each as a function from a list of log-probability arrays to a timed call.

The call returns one transcript for each clip. Preparing the input is left out of it.
"""

import importlib.util
import itertools
import logging

import numpy as np


def installed(module):
    return importlib.util.find_spec(module) is not None


def pyctcdecode(clips, vocabulary, width, arpa=None, module="pyctcdecode"):
    decoder = build_ctcdecoder(vocabulary, arpa, module)
    return lambda: [decoder.decode(clip, beam_width=width) for clip in clips]


def build_ctcdecoder(vocabulary, arpa, module):
    """Of pyctcdecode or ctc_beam_decoder, which have the same interface."""
    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    names = {vocabulary.tokens[vocabulary.blank_id]: "", "|": " "}
    tokens = [names.get(token, token) for token in vocabulary.tokens]
    words = _words(arpa) if arpa else None
    if words and "".join(words).islower():  # They match words exactly.
        tokens = [token.lower() for token in tokens]
    return importlib.import_module(module).build_ctcdecoder(tokens, arpa, unigrams=words)


def _words(arpa):
    from jax_ctc._lm.arpa import MARKERS, read_arpa

    return list(read_arpa(arpa, encoding="utf-8", progress=False).words[len(MARKERS) :])


def fast_ctc_decode(clips, vocabulary, width):
    import fast_ctc_decode

    # Its cutoff must lie below the uniform probability.
    cutoff = min(1e-3, 0.99 / len(vocabulary))
    alphabet = [
        text + " " * end for text, end in zip(vocabulary.texts, vocabulary.ends_word, strict=True)
    ]
    clips = [np.exp(clip) for clip in clips]
    return lambda: [fast_ctc_decode.beam_search(x, alphabet, width, cutoff)[0] for x in clips]


def flashlight(clips, vocabulary, width, arpa=None, threshold=50.0, tokens=None):
    """The defaults are torchaudio's. With a model, it can only say the model's words."""
    from flashlight.lib.text import decoder as fl

    # It needs a silence token, which a vocabulary with no delimiter can fill with any label.
    silence = vocabulary.tokens.index(vocabulary.word_delimiter or vocabulary.tokens[1])
    options = {
        "beam_size": width,
        "beam_size_token": tokens or len(vocabulary),
        "beam_threshold": threshold,
        "lm_weight": 1.15 if arpa else 0.0,  # Our 0.5, for base-10 logarithms.
        "sil_score": 0.0,
        "log_add": True,
        "criterion_type": fl.CriterionType.CTC,
    }
    if arpa:
        trie, lm, unknown = _flashlight_lexicon(vocabulary, arpa, silence)
        options = fl.LexiconDecoderOptions(word_score=0.5, unk_score=-np.inf, **options)
        decoder = fl.LexiconDecoder(options, trie, lm, silence, 0, unknown, [], False)
    else:
        options = fl.LexiconFreeDecoderOptions(**options)
        decoder = fl.LexiconFreeDecoder(options, fl.ZeroLM(), silence, 0, [])

    def transcript(clip):
        path = decoder.decode(clip.ctypes.data, *clip.shape)[0].tokens[1:-1]
        return "".join(vocabulary.texts[c] or " " for c, _ in itertools.groupby(path) if c > 0)

    return lambda: [transcript(clip) for clip in clips]


def _flashlight_lexicon(vocabulary, arpa, silence):
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = _words(arpa)
    lm, trie = KenLM(arpa, Dictionary([*words, "<unk>"])), fl.Trie(len(vocabulary), silence)
    for index, word in enumerate(words):
        _, score = lm.score(lm.start(False), index)
        trie.insert([*vocabulary.encode(word).tolist(), silence], index, score)
    trie.smear(fl.SmearingMode.MAX)
    return trie, lm, len(words)
