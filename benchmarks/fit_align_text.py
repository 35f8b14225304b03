"""Fits the costs of `align_text` on one half of the real speech, and prints them.

python -m benchmarks.fit_align_text

It needs JAX_CTC_TEST_DATA. From today's costs, it tries one move at a time, and keeps each that
gives fewer mistakes. Before you adopt its costs, run the tests and the `align_text` benchmark:
these scenes have no long numbers or asides, and are too few to show one lost sentence in a
thousand.
"""

from collections.abc import Iterator
from typing import Any

from benchmarks.inputs import PROMPTS
from benchmarks.text_scenes import FITTED, Scene, Scenes
from jax_ctc._align_text.costs import COSTS, Costs
from jax_ctc._align_text.heard import Heard
from jax_ctc._align_text.letters import TokenLetters
from jax_ctc._align_text.search import find_reading
from jax_ctc._align_text.written import parts_of
from jax_ctc._ops.greedy_decode import greedy_decode_on_host
from jax_ctc._vocabulary import word_rules

ROUNDS = 2
MOVES = [
    # Some costs only make sense together: these trust the model's margins more, and the base less.
    {"per_margin": 0.1, "substitution": -0.5, "deletion": -0.4},
    {"per_clarity": 0.2, "insertion": -0.3},
    {"match": 0.2, "unread": 1.0},
    {"unsaid_word": 1.5, "unsaid": -1.5},
    {"unread": 1.0},
    {"unwritten": 2.0},
    {"substitution": 0.3},
    {"deletion": 0.3},
    {"insertion": 0.4},
    {"run_on": 3.0},
    {"joined_sentences": 2.0},
    {"misheard_letter": 0.3},
    {"number": 2.0},
]
# Most lines have no flaw beside them, so a mistake there counts for more.
WEIGHTS = {
    "Said": 10,
    "Said, after untranscribed speech": 2,
    "Unread, beside speech that is like it": 0.5,
    "Unread": 5,
    "Unread, in place of other speech": 0.3,
}


class Trial:
    """A scene, with all the work done that no cost affects."""

    def __init__(self, scene: Scene, weight: float, prompts: Any, tokens: TokenLetters) -> None:
        self.scene, self.weight, self._tokens = scene, weight, tokens
        self._seconds_per_frame = prompts.seconds_per_frame
        greedy = greedy_decode_on_host(scene.logits, prompts.vocabulary.blank_id)
        self._heard = Heard.of(greedy, word_rules(prompts.vocabulary))
        self._parts = parts_of(scene.sentences, tokens, None)

    def is_wrong(self, costs: Costs) -> bool:
        heard, parts, scene = self._heard, self._parts, self.scene
        reading = find_reading(scene.logits, heard, parts, self._tokens, costs)
        judged = (x for index, x in reading.items() if parts[index].sentence == scene.judged)
        symbols = [symbol for found in judged for symbol in found.symbols]
        if not symbols:
            return scene.is_wrong(None, None)
        frames = heard.starts[min(symbols)], heard.ends[max(symbols)]
        return scene.is_wrong(*(x * self._seconds_per_frame for x in frames))


def all_trials() -> Iterator[Trial]:
    for model in PROMPTS.values():
        scenes = Scenes(model, FITTED, draws=2)
        vocabulary = scenes.prompts.vocabulary
        tokens = TokenLetters(word_rules(vocabulary), len(vocabulary))
        for name, group in scenes.short_lines().items():
            yield from (Trial(x, WEIGHTS.get(name, 1), scenes.prompts, tokens) for x in group)
        bare_labels = scenes.labels()["`Interviewer`"]  # Words that nothing marks as unsaid.
        yield from (Trial(x, 1, scenes.prompts, tokens) for _, x in bare_labels)


def moved(costs: Costs, **steps: Any) -> Costs:
    return costs._replace(**{x: round(getattr(costs, x) + step, 2) for x, step in steps.items()})


def fit_once(costs: Costs, trials: list[Trial]) -> Costs:
    # Only trials near the line can change. They go wrong if the costs lean one way or the other.
    strict = moved(costs, substitution=0.5, deletion=0.5, misheard=2, unread=-2, unwritten=-2)
    lenient = moved(costs, substitution=-0.5, deletion=-0.5, misheard=-2, unread=2, unwritten=2)
    close = [x for x in trials if x.is_wrong(strict if x.scene.speech else lenient)]

    def loss(costs: Costs) -> float:
        """Costs a little either side count too, which keeps the fit away from a cliff's edge."""
        near = costs, moved(costs, unread=-1, unwritten=-1), moved(costs, unread=1, unwritten=1)
        return sum(x.weight * x.is_wrong(near[index % 3]) for index, x in enumerate(close))

    least = loss(costs)
    for move in MOVES:
        for steps in move, {name: -step for name, step in move.items()}:
            start = costs
            while (found := loss(tried := moved(costs, **steps))) < least - 1:
                costs, least = tried, found
                print(f"{least:.1f} after {steps}", flush=True)
            if costs != start:
                break
    print(f"{least:.1f} weighted mistakes in {len(trials)} scenes, {len(close)} of them close:")
    print(costs, flush=True)
    return costs


if __name__ == "__main__":
    costs, trials = COSTS, list(all_trials())
    for _ in range(ROUNDS):
        costs = fit_once(costs, trials)
