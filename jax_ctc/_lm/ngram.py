"""Back-off n-gram language models, as arrays that pass through `jit`."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable
from typing import Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import KernelBackend
from jax_ctc._guards import unguarded
from jax_ctc._lm import kneser_ney
from jax_ctc._lm.corpus import read_corpus
from jax_ctc._lm.file_format import file_format
from jax_ctc._lm.host_pytree import HostPytree, register_host_pytree
from jax_ctc._lm.lexicon import Lexicon, Unit, from_nemo_codes, with_the_vocabularys_mark
from jax_ctc._lm.model_file import (
    StoredModel,
    exportable_model,
    pack_words,
    read_model,
    write_model,
)
from jax_ctc._lm.ngram_table import MAX_ORDER, build_table, unigram_scores
from jax_ctc._lm.score import lm_score
from jax_ctc._results import Hypotheses, labels_of
from jax_ctc._vocabulary import Vocabulary, check_vocabulary, from_bytes

_RULED_OUT = -98 * math.log(10)  # Toolkits write -99 or -100 for a word that cannot occur.
_UNKNOWN_FLOORS = (math.log(1e-6), math.log(1e-3))  # For the largest models, and for the smallest.


@exportable_model
@register_host_pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NgramModel(HostPytree):
    """An n-gram language model for `beam_search`, as a pytree of arrays.

    Build it with `from_file` or `from_text`, and store it with `save` and `load`. See
    docs/language-models.md.

    Pass the model to a jitted function as an argument. If the function closes over it instead, the
    model is compiled in as a constant, which is slow for a large one. The fields that are not
    listed below are tables for the kernels, and their layout may change between versions. They are
    copied to the default device once, when the model is first passed to JAX.

    Attributes:
        unknown_offset: What decoding adds to the log-probability of an unknown word. It is 0 if the
            model gives `<unk>` a realistic probability. If that probability is a placeholder, or so
            low that the search would join two unknown words to pay for it only once, the offset
            moves it to a realistic floor.
        counts: The number of n-grams of each order.
        unit: `"word"` for a model of words, or `"token"` for a model of the vocabulary's tokens.
        blank_id: The vocabulary's blank.
        vocabulary: The vocabulary that it was built for.
        guesses: Short descriptions of what was assumed to match the model to the vocabulary, such
            as "letter case is ignored".
    """

    ngrams: np.ndarray | jax.Array
    lexicon: np.ndarray | jax.Array
    spellings: np.ndarray | jax.Array
    words: np.ndarray | jax.Array
    unknown_offset: np.ndarray | jax.Array
    counts: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    unit: Unit = dataclasses.field(metadata={"static": True})
    blank_id: int = dataclasses.field(metadata={"static": True})
    vocabulary: Vocabulary = dataclasses.field(metadata={"static": True})
    guesses: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        shown = f"counts={self.counts}, unit={self.unit!r}, blank_id={self.blank_id}"
        offset = self.unknown_offset
        is_number = isinstance(offset, np.ndarray | jax.Array) and _checks.is_concrete(offset)
        if is_number and offset.ndim == 0 and float(offset) != 0:
            shown += f", unknown_offset={float(offset):.2f}"
        if self.guesses:
            shown += f", guesses={self.guesses}"
        return f"NgramModel({shown})"

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        vocabulary: Vocabulary,
        *,
        words: Iterable[str] | None = None,
        unit: Literal["word", "token"] | None = None,
        encoding: str = "utf-8",
        progress: bool = True,
    ) -> NgramModel:
        """Loads an ARPA file, a KenLM binary or a saved model. The content tells them apart.

        A KenLM binary is converted as it loads. For a large probing file that can take minutes, so
        `save` the result. A saved model that was built for another vocabulary is matched to this
        one as it loads. See docs/model-files.md.

        Args:
            path: The file.
            vocabulary: The acoustic model's `Vocabulary`.
            words: All the model's words, in any order. Only a KenLM binary that was built without
                its word list (`build_binary -v`) needs them. They are ignored for other files.
            unit: As for `from_arpa`.
            encoding: The text encoding of the file's words.
            progress: Whether to show a progress bar when loading takes over a second.

        Raises:
            ValueError: If the file is cut short, damaged or of a kind that cannot be read; or if
                the vocabulary cannot spell most of its words.
        """
        _check_options(vocabulary, unit)
        match file_format(path):
            case "kenlm":
                from jax_ctc._lm.kenlm.read import read_binary  # Here, since tqdm is optional.

                listed, table, counts = read_binary(path, words, encoding, progress)
                return cls._from_table(listed, table, counts, vocabulary, unit)
            case "saved":
                saved = read_model(path)
                unit = unit or saved.unit
                if (vocabulary, unit) == (saved.vocabulary, saved.unit):
                    return cls._from_stored(saved)
                listed = from_bytes(saved.words.tobytes()).split("\n")
                return cls._from_table(listed, saved.ngrams, saved.counts, vocabulary, unit)
        return cls.from_arpa(path, vocabulary, unit=unit, encoding=encoding, progress=progress)

    @classmethod
    def from_arpa(
        cls,
        path: str | os.PathLike[str],
        vocabulary: Vocabulary,
        *,
        unit: Literal["word", "token"] | None = None,
        encoding: str = "utf-8",
        progress: bool = True,
    ) -> NgramModel:
        r"""Loads an ARPA file, as KenLM, SRILM, IRSTLM and NeMo write them.

        If the model and the vocabulary use different letter cases, case is ignored. Where two of
        the model's words then become the same, the more probable one is used.

        Args:
            path: The file. It may be compressed with gzip, bzip2, xz or Zstandard.
            vocabulary: The acoustic model's `Vocabulary`.
            unit: Whether the file's words are whole words, or the vocabulary's tokens. By default
                this is inferred: they are taken as tokens if the most probable of them are
                characters or word pieces.
            encoding: The file's text encoding.
            progress: Whether to show a progress bar when loading takes over a second.

        Raises:
            ValueError: If the file is malformed or cut short, in which case the message gives the
                line number; or if the vocabulary cannot spell most of the model's words.

        Example:
            >>> import pathlib, tempfile
            >>> folder = tempfile.TemporaryDirectory()
            >>> path = pathlib.Path(folder.name, "tiny.arpa")
            >>> _ = path.write_text(
            ...     "\\data\\\nngram 1=3\n\\1-grams:\n-0.5 </s>\n-0.5 cat\n-1 act\n\\end\\\n"
            ... )
            >>> vocabulary = Vocabulary("-|ACT")
            >>> lm = NgramModel.from_arpa(path, vocabulary)
            >>> lm  # doctest: +NORMALIZE_WHITESPACE
            NgramModel(counts=(3,), unit='word', blank_id=0, unknown_offset=223.35,
                       guesses=('letter case is ignored',))
            >>> round(float(lm.score(vocabulary.encode("CAT ACT"))) / math.log(10), 3)
            -2.0
            >>> folder.cleanup()
        """
        # Here, since Arrow is optional and slow to import.
        from jax_ctc._lm.arpa import read_arpa

        _check_options(vocabulary, unit)
        words, table, counts = read_arpa(path, encoding=encoding, progress=progress)
        return cls._from_table(words, table, counts, vocabulary, unit)

    @classmethod
    def from_text(
        cls,
        sentences: Iterable[str],
        vocabulary: Vocabulary,
        *,
        order: int = 3,
        unit: Literal["word", "token"] | None = None,
    ) -> NgramModel:
        """Estimates a modified Kneser-Ney model, as KenLM's `lmplz` does, from any amount of text.

        The text needs no cleaning. It is split into words at white space and punctuation. Letter
        case, accents and apostrophes are converted to forms that the vocabulary can write. Numbers
        are not spelled out.

        Args:
            sentences: Strings, such as the lines of an open file. They are read once, and those
                with no words are skipped.
            vocabulary: The acoustic model's `Vocabulary`.
            order: The length of the longest n-grams.
            unit: Whether to model words or the vocabulary's tokens. The default is words, unless
                the vocabulary has no delimiter or the text is in a script without spaces.

        Raises:
            ValueError: If there are no words, or the vocabulary cannot spell most of them.

        Example:
            >>> vocabulary = Vocabulary("-|ACEHST")
            >>> lm = NgramModel.from_text(["The cat sat.", "See the cat?"], vocabulary, order=2)
            >>> lm.counts
            (7, 7)
            >>> usual, odd = lm.score(vocabulary.encode(["THE CAT", "CAT THE"]))
            >>> bool(usual > odd)
            True
        """
        _check_options(vocabulary, unit)
        if isinstance(sentences, str | bytes | os.PathLike):
            raise TypeError(
                f"`sentences` is one {type(sentences).__name__}; pass a list of strings, or an "
                "open text file."
            )
        if not 1 <= (order := _checks.check_integer(order, "order")) <= MAX_ORDER:
            raise ValueError(f"`order` is {order}, but must be from 1 to {MAX_ORDER}.")
        corpus, unit = read_corpus(sentences, vocabulary, unit)
        words, orders = kneser_ney.estimate(corpus, order)
        counts = tuple(len(ngrams.words) for ngrams in orders)
        return cls._from_table(words, build_table(orders), counts, vocabulary, unit)

    @classmethod
    def _from_table(
        cls,
        words: list[str],
        table: np.ndarray,
        counts: tuple[int, ...],
        vocabulary: Vocabulary,
        unit: Unit | None,
    ) -> NgramModel:
        """Matches a model's words, listed by id, to a vocabulary. `table` is `build_table`'s."""
        guesses = []
        if unit != "word" and (pieces := from_nemo_codes(words, vocabulary)):
            words, unit = pieces, "token"
            guesses.append("its words are NeMo's codes for pieces")
        elif unit != "word" and (respelled := with_the_vocabularys_mark(words, vocabulary)):
            (words, mark), unit = respelled, "token"
            guesses.append(f"its {mark} stands for {vocabulary.word_delimiter}")
        lexicon = Lexicon(words, unigram_scores(table), vocabulary)
        unit = unit or lexicon.infer_unit()
        guesses += lexicon.case_guesses()
        tables = lexicon.tables(unit)
        return cls._from_stored(
            StoredModel(table, pack_words(words), *tables, counts, unit, vocabulary, tuple(guesses))
        )

    @unguarded
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model and its vocabulary as one safetensors file, which `load` opens quickly.

        An existing file is replaced only once the new one is complete. Every later release of
        jax_ctc will open it.

        Raises:
            OSError: If the file cannot be written, as on a full disk.
        """
        write_model(path, StoredModel._make(getattr(self, name) for name in StoredModel._fields))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> NgramModel:
        """Opens a file that `save` wrote. The result's `vocabulary` comes from the file.

        The file is memory-mapped, so all processes that open it share one copy. While a model is in
        use, its file may be deleted or saved over, but must not be changed in place.

        Raises:
            ValueError: If the file is cut short, damaged, or from a newer release.
        """
        return cls._from_stored(read_model(path))

    @classmethod
    def _from_stored(cls, stored: StoredModel) -> NgramModel:
        offset = _unknown_offset(unigram_scores(stored.ngrams), stored.unit)
        return cls(
            **stored._asdict(),
            unknown_offset=np.array(offset, np.float32),
            blank_id=stored.vocabulary.blank_id,
        )

    @unguarded
    def score(
        self,
        labels: ArrayLike | Hypotheses,
        label_lengths: ArrayLike | None = None,
        *,
        backend: KernelBackend = "auto",
    ) -> jax.Array:
        """Returns the natural log-probability of each row as a sentence, from `<s>` to `</s>`.

        This is KenLM's base-10 score multiplied by `log(10)`. An unknown word gets the model's own
        probability of `<unk>`, without `unknown_offset` or the `unknown_penalty` of `beam_search`.

        Args:
            labels: `[..., U]` labels, as from `Vocabulary.encode`, or a decoder's result.
            label_lengths: `[...]` labels in each row. The default drops trailing negative ones.
            backend: As for `beam_search`.

        Returns:
            float32 `[...]`. Invalid rows are treated as in `ctc_loss`.
        """
        labels = _checks.as_array(labels_of(labels), "labels")
        shape = (*labels.shape[:-1], 0, self.spellings.shape[0])
        placed = self._on_device()
        return lm_score(
            *_checks.check_labels(labels, label_lengths, shape, self.blank_id),
            placed.ngrams,
            placed.lexicon,
            placed.spellings,
            blank_id=self.blank_id,
            backend=_checks.check_kernel_backend(backend),
        )


def _check_options(vocabulary: Vocabulary, unit: Unit | None) -> None:
    """Refuses bad arguments before minutes go into reading a model."""
    check_vocabulary(vocabulary)
    if unit not in (None, "word", "token"):
        raise ValueError(f'`unit` must be "word", "token" or None, not {unit!r}.')


def _unknown_offset(unigrams: np.ndarray, unit: Unit) -> float:
    """What to add to the log-probability of `<unk>`, to bring it to a realistic floor.

    The offset is 0 unless `<unk>` lies below the floor, or has the placeholder probability 1.

    A hypothesis pays for `<unk>` once for each unknown word. If that is expensive, the search drops
    the space between two unknown words to pay only once. A model with fewer words meets more
    unknown ones, so its floor is higher: a little under the Kneser-Ney estimate for its number of
    words. In a model of tokens nothing can be joined, and the floor is the rarest token's
    probability.
    """
    unknown, others = float(unigrams[0]), unigrams[1:]
    lowest, highest = _UNKNOWN_FLOORS
    if unit == "word":
        floor = min(max(math.log(8 * len(others) ** -1.5), lowest), highest)
    else:
        floor = float(others.min(where=others > _RULED_OUT, initial=highest))
    return 0.0 if floor <= unknown < 0 else floor - unknown
