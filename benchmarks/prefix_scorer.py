"""`PrefixScorer` beside ESPnet's `CTCPrefixScoreTH`, which follows the same random choices.

Times are for one output token: one scoring of the candidates, and one choice of the survivors.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Row
from benchmarks.harness import Call, Target, jitted, speed_up, table, time_calls
from benchmarks.shapes import JOINT_SEARCHES, JointSearch, listed
from jax_ctc import PrefixScorer

TOKENS = 6


class Choices(NamedTuple):
    candidates: Any
    parents: Any
    labels: Any


def random_choices(rng: np.random.Generator, search: JointSearch) -> Choices:
    """For each token: the candidates, and the parents and labels that are then chosen."""
    beams = TOKENS, search.clips, search.beam_width
    shuffled = rng.random((*beams, search.classes - 1)).argsort(-1) + 1
    parents = rng.integers(0, search.beam_width, beams)
    labels = np.take_along_axis(shuffled[..., 0], parents, -1)
    candidates = shuffled[..., : search.candidates] if search.candidates else None
    return Choices(candidates, parents, labels)


def step(scorer: PrefixScorer, choices: Choices) -> tuple[PrefixScorer, Any]:
    return scorer.extend(choices.parents, choices.labels), scorer.score(choices.candidates)


@table("Workload", JOINT_SEARCHES, ["torch", "espnet"], [Target("Speed-up", at_least=3)])
def tokens(search: JointSearch) -> Row:
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((search.clips, search.frames, search.classes), np.float32)
    choices = random_choices(rng, search)
    start = functools.partial(PrefixScorer.start, logits, beam_width=search.beam_width)
    each_token = jax.device_put([jax.tree.map(lambda x, i=i: x[i], choices) for i in range(TOKENS)])

    def from_python(function: Any) -> Call:
        """A donated scorer cannot be used again, so each call goes on from the last one."""
        scorer = start()

        def call() -> Any:
            nonlocal scorer
            for token_choices in each_token:
                scorer, scores = function(scorer, token_choices)
            return scores

        return call

    calls = {
        "jax_ctc": jitted(lambda *arguments: jax.lax.scan(step, *arguments)[1], start(), choices),
        "Eager": from_python(step),
        "Jitted step": from_python(jax.jit(step)),
        "Donated": from_python(jax.jit(step, donate_argnums=0)),
        "ESPnet": peers.espnet_prefix_scores(logits, *choices),
    }
    last_scores = calls["jax_ctc"]()[-1]
    np.testing.assert_allclose(last_scores, calls["ESPnet"]().reshape(last_scores.shape), 1e-4)
    times = {name: time.scaled(1 / TOKENS, "ms") for name, time in time_calls(calls).items()}
    sizes = listed(search._replace(candidates=search.candidates or search.classes))
    return {"B, T, V, beam, candidates": sizes, **times, "Speed-up": speed_up(times, ["ESPnet"])}
