"""The class of label graphs, and its builders."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._graph.arcs import Arcs, check_arcs, check_weight
from jax_ctc._graph.cycle_collection import without_cycle_collection
from jax_ctc._graph.label_rows import graphs_of_rows
from jax_ctc._graph.lattice_builder import lattice_of_arcs
from jax_ctc._graph.patterns import pattern_arcs
from jax_ctc._graph.phrases import phrase_arcs
from jax_ctc._graph.stacking import stack_arrays
from jax_ctc._guards import unguarded
from jax_ctc._plain.graph import MOST_GAIN_NATS, WILDCARD
from jax_ctc._results import Hypotheses, exportable, labels_of
from jax_ctc._vocabulary import Vocabulary, check_vocabulary, word_rules

_NO_OUTPUTS: Any = np.zeros(0, np.int32)
_NO_BLANK: Any = np.zeros((0, 0), np.int32)


@exportable
class LabelGraph(NamedTuple):
    """A weighted set of label sequences, for `graph_loss` and `graph_decode`.

    A graph is a weighted finite-state acceptor over labels, with no blanks. Build one with
    `from_arcs`, `from_labels`, `from_regex` or `from_phrases`, and a batch with `stack`. See
    docs/graphs.md.

    It is a named tuple of arrays, so it can pass through `jit` and `vmap`, and
    `graph._replace(weights=...)` gives it other weights. In the shapes below, A is the number of
    arcs and S the number of states. The fields that are not listed are for the kernels, and may
    change between versions.

    Attributes:
        labels: `[..., A]` label of each arc: a class, -1 for an empty (epsilon) arc, or
            `LabelGraph.WILDCARD`. The wildcard acts as one more class, which matches any label. In
            each frame, its probability is the mean over the non-blank classes in `graph_loss`, and
            the maximum over them in `graph_decode`.
        weights: `[..., A]` log-weight of each arc.
        final_weights: `[..., S]` log-weight of ending at each state, which is `-inf` for a state
            that is not final.
        wildcard_weight: `[...]` log-weight of each frame that a wildcard takes.
        blank_id: The blank of the vocabulary that the graph was built from, or None if it was built
            without one. It stays a Python integer under `jit`.
    """

    labels: Array
    weights: Array
    final_weights: Array
    wildcard_weight: Array
    # How the arcs are joined, as core/graph.h describes. That depends on which labels are equal.
    nodes: Array
    links: Array
    # `[..., A]` what each arc writes, or `[..., 0]` if all write their own labels.
    outputs: Array = _NO_OUTPUTS
    # An empty array whose shape stores `blank_id`, because only shapes stay static under `jit`. It
    # is `[..., 1 + blank_id, 0]`, or `[..., 0, 0]` if the blank is not known.
    blank_in_shape: Array = _NO_BLANK

    WILDCARD = WILDCARD  # type: ignore[misc]

    @property
    def blank_id(self) -> int | None:
        size = np.shape(self.blank_in_shape)[-2]
        return size - 1 if size else None

    @classmethod
    @unguarded
    @without_cycle_collection()
    def from_arcs(
        cls,
        arcs: Iterable[Sequence[Any]],
        finals: Iterable[int] | Mapping[int, ArrayLike],
        *,
        wildcard_weight: ArrayLike = 0.0,
    ) -> LabelGraph:
        """Builds a graph from a list of its arcs. Only the weights may be traced.

        Args:
            arcs: `(source, target, label, log_weight)` for each arc, where the weight may be left
                out if it is 0. States are integers, and every path starts at state 0. A label is a
                class, `None` for an empty (epsilon) arc, or `LabelGraph.WILDCARD`. Cycles are
                allowed, except cycles of only empty arcs. The kernels are fastest if arcs join
                states with close numbers.
            finals: The states where a path may end, or a mapping from each such state to its
                log-weight.
            wildcard_weight: The log-weight of each frame that a wildcard takes.

        Raises:
            ValueError: If an arc is malformed. The message gives its index.

        Example:
            >>> from jax_ctc import LabelGraph
            >>> arcs = [(0, 1, 5), (1, 2, 3), (1, 2, None, -1.0)]  # 5 3, or less likely 5 alone.
            >>> LabelGraph.from_arcs(arcs, finals=[2]).weights.tolist()
            [0.0, 0.0, -1.0]
        """
        return _graph_of_arcs(check_arcs(arcs, finals), wildcard_weight)

    @classmethod
    @unguarded
    def from_labels(
        cls,
        labels: ArrayLike | Hypotheses,
        label_lengths: ArrayLike | None = None,
        *,
        bypass_weight: ArrayLike | None = None,
        insertion_weight: ArrayLike | None = None,
        wildcard_weight: ArrayLike = 0.0,
    ) -> LabelGraph:
        """Builds a graph for each row of labels. Every argument may be traced.

        With only `labels`, `graph_loss` of this graph equals `ctc_loss`. `bypass_weight` and
        `insertion_weight` add the wildcard arcs of Omni-temporal Classification (Gao et al., 2023),
        which let a model learn from transcripts with errors.

        Arc `u` carries label `u`. If either weight is given, arc `U + u` is the wildcard that can
        replace label `u`, and arc `2 * U + u` is the wildcard that can be inserted before it.

        Args:
            labels: `[..., U]` classes, none of them the blank; or a decoder's result.
            label_lengths: `[...]` labels in each row. None drops trailing negative entries.
            bypass_weight: The log-weight of a wildcard in place of a label, for labels that are
                wrong. A scalar, or `[..., U]`. None leaves those arcs out.
            insertion_weight: The log-weight of a wildcard between labels, for labels that are
                missing. A scalar, or `[..., U + 1]`. None leaves those arcs out.
            wildcard_weight: The log-weight of each frame that a wildcard takes.
        """
        given = _checks.as_array(labels_of(labels), "labels")
        labels, lengths = _checks.check_tokens(given, label_lengths, "labels", "label_lengths")
        if values := _checks.checkable(given, labels, lengths):
            shown, ids, counts = values
            _checks.reject(
                _checks.is_counted(ids, counts) & (ids < 0),
                shown,
                "`labels` holds {value} in row {row} at position {position}. If it is padding, "
                "keep it past `label_lengths`.",
            )
        return cls(
            *graphs_of_rows(labels, lengths, bypass_weight, insertion_weight, wildcard_weight)
        )

    @classmethod
    @without_cycle_collection()
    def from_regex(cls, pattern: str, vocabulary: Vocabulary) -> LabelGraph:
        r"""Builds the graph of all label sequences whose text matches a regular expression.

        Each such sequence has exactly one path, whose log-weight is 0.

        Args:
            pattern: In Python's syntax, without flags, back-references, look-arounds or atomic
                groups. It must match the whole text, as `Vocabulary.decode` writes it. A space in
                the pattern matches a word boundary, including the start or end of the text. A
                character class such as `\w` matches only characters that the tokens can spell. A
                character that needs byte pieces matches only if the pattern lists it, alone or in a
                range.
            vocabulary: The acoustic model's `Vocabulary`. The graph allows every way of splitting
                the words into its tokens.

        Raises:
            ValueError: If the vocabulary cannot spell some part of the pattern, or the graph would
                be too large.

        Example:
            >>> import numpy as np
            >>> from jax_ctc import Vocabulary, graph_decode
            >>> vocabulary = Vocabulary("_|O01")
            >>> logits = np.log([[0.1, 0.1, 0.1, 0.1, 0.6], [0.1, 0.1, 0.4, 0.3, 0.1]])  # "1O"
            >>> vocabulary.decode(graph_decode(logits, LabelGraph.from_regex(r"\d+", vocabulary)))
            '10'
        """
        check_vocabulary(vocabulary)
        arcs = pattern_arcs(pattern, word_rules(vocabulary))
        return _graph_of_arcs(arcs, blank_id=vocabulary.blank_id)

    @classmethod
    @without_cycle_collection()
    def from_phrases(
        cls,
        phrases: Iterable[str] | Mapping[str, float],
        vocabulary: Vocabulary,
        *,
        wildcard_weight: float | None = None,
    ) -> LabelGraph:
        """Builds the graph of all label sequences that spell one of the phrases.

        Args:
            phrases: A list of texts, or a mapping from each text to its log-weight. In a list, each
                has log-weight 0, and duplicates are ignored. A phrase is converted to the
                vocabulary's letter case if the vocabulary cannot spell it as it is.
            vocabulary: The acoustic model's `Vocabulary`. The graph allows every way of splitting
                the words into its tokens.
            wildcard_weight: Giving this makes a graph for keyword spotting, which matches any
                number of the phrases, as whole words, with other speech around them. It is the
                log-weight of each frame of that other speech. A lower value finds more keywords,
                and also more false ones. -2 suits a confident model.

        Raises:
            ValueError: If there are no phrases, or the vocabulary cannot spell one.

        Example:
            >>> import numpy as np
            >>> from jax_ctc import Vocabulary, graph_decode
            >>> vocabulary = Vocabulary("_|nos")
            >>> logits = 5.0 * np.eye(5)[[2, 3, 4]]  # Reads "nos".
            >>> graph = LabelGraph.from_phrases(["no", "so"], vocabulary)
            >>> vocabulary.decode(graph_decode(logits, graph))
            'no'
        """
        check_vocabulary(vocabulary)
        arcs = phrase_arcs(phrases, word_rules(vocabulary), wildcard_weight)
        weight = 0.0 if wildcard_weight is None else wildcard_weight
        return _graph_of_arcs(arcs, weight, vocabulary.blank_id)

    @classmethod
    @unguarded
    def stack(cls, graphs: Iterable[LabelGraph], *, max_arcs: int | None = None) -> LabelGraph:
        """Pads graphs to one size, and stacks them along a new first axis.

        Args:
            graphs: One or more graphs, all with the same batch shape.
            max_arcs: The most arcs that any graph may have. The padded size then follows from this
                number and not from the graphs, so that a jitted function compiles once for all
                batches. By default, graphs are padded to the size of the largest.

        Raises:
            ValueError: If a graph has more than `max_arcs` arcs, or a state numbered above
                `max_arcs`, or if the graphs are for vocabularies with different blanks.
        """
        graphs = list(graphs)
        if len({np.shape(graph.wildcard_weight) for graph in graphs}) != 1:
            raise ValueError("`graphs` must hold at least one graph, all of one batch shape.")
        blanks = {graph.blank_id for graph in graphs if graph.blank_id is not None}
        if len(blanks) > 1:
            raise ValueError(f"`graphs` were built for different blanks: classes {sorted(blanks)}.")
        return cls(**stack_arrays([graph._asdict() for graph in graphs], max_arcs))


def _graph_of_arcs(
    arcs: Arcs, wildcard_weight: Any = 0.0, blank_id: int | None = None
) -> LabelGraph:
    steps = np.fromiter(itertools.chain.from_iterable(arcs.steps), np.int32).reshape(-1, 3)
    sources, targets, labels = steps.T
    last_state = max([sources.max(initial=0), targets.max(initial=0), *arcs.finals])
    final_weights: list[Any] = [-math.inf] * (last_state + 1)
    for state, weight in arcs.finals.items():
        final_weights[state] = weight
    arrays: dict[str, Any] = {
        "labels": labels.copy(),
        "weights": _as_weights(arcs.weights),
        "final_weights": _as_weights(final_weights),
        "wildcard_weight": _as_weights([check_weight(wildcard_weight, "The wildcard")]).reshape(()),
    }
    if arcs.outputs:
        arrays["outputs"] = labels.copy()
        arrays["outputs"][list(arcs.outputs)] = list(arcs.outputs.values())
    arrays["nodes"], arrays["links"] = lattice_of_arcs(arcs.steps)
    if blank_id is not None:
        arrays["blank_in_shape"] = np.zeros((1 + blank_id, 0), np.int32)
    graph = LabelGraph(**arrays)
    check_weights(graph)
    return graph


def _as_weights(weights: list[Any]) -> Any:
    is_traced = any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, weights)))
    return (jnp if is_traced else np).array(weights, float)


def check_weights(graph: LabelGraph) -> None:
    rule = f"but a log-weight is a number up to {MOST_GAIN_NATS:g}, or -inf."
    row = " of row {row}" if np.ndim(graph.wildcard_weight) else ""
    for weights, message in [
        (graph.weights, f"Arc {{position}}{row} has the weight {{value}}, {rule}"),
        (graph.final_weights, f"State {{position}}{row} has the final weight {{value}}, {rule}"),
        (graph.wildcard_weight, f"`wildcard_weight`{row} is {{value}}, {rule}"),
    ]:
        if values := _checks.checkable(weights):
            (checked,) = values
            _checks.reject(~(checked <= MOST_GAIN_NATS), checked, message)
