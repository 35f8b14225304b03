"""What each class spells, in the form that word models and hotwords are matched against."""

from collections.abc import Callable, Sequence

import numpy as np

from jax_ctc._text.characters import decomposed
from jax_ctc._text.vocabulary import Vocabulary

BOUNDARY = " "


def check_vocabulary(vocabulary: Vocabulary) -> None:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"`vocabulary` must be a Vocabulary, not {type(vocabulary).__name__}; "
            "wrap the tokens in `jax_ctc.Vocabulary(tokens)`."
        )


def canonical(text: str, *, fold_case: Callable[[str], str] = str) -> str:
    """Decomposes accents, so that a word matches however tokens divide it."""
    return decomposed(fold_case(text))


def spellings(vocabulary: Vocabulary, *, fold_case: Callable[[str], str] = str) -> list[str]:
    """Returns each class's text, with `BOUNDARY` where it starts or ends a word."""
    return [
        BOUNDARY * starts + canonical(text, fold_case=fold_case) + BOUNDARY * (ends and bool(text))
        for text, starts, ends in zip(
            vocabulary.texts, vocabulary.starts_word, vocabulary.ends_word, strict=True
        )
    ]


def code_points(strings: Sequence[str]) -> np.ndarray:
    """Returns int32 `[len(strings), longest]`, padded with 0."""
    return np.array(strings, np.str_)[:, None].view(np.int32)
