"""The default pruning of a beam search, in nats. `xla_ffi/core/beam_row.h` applies it."""

from typing import Any

import numpy as np

from jax_ctc._lm.hotwords import Hotwords

THRESHOLDS = ("token_threshold", "beam_threshold")

_THRESHOLD = 7.0
_TOKEN_THRESHOLD_WITH_LM = 4.0  # Each token that passes costs a look-up for each prefix.
# A token that lies more than a hotword's reward plus this below the best is not worth trying.
_PAST_REWARD = 2.0
_MARGIN_PER_LM_WEIGHT = 4.0
_MARGIN_TO_REACH_KNOWN_WORDS = 9.0  # Added if unknown words are forbidden.
# The search tries more tokens when the last entries of an n-best list fall far behind the best.
# With a language model, they usually trail because of unlikely words, which more tokens would not
# fix. So they may then trail by this many margins more.
_LIST_MARGINS = 8.0

# The beam holds each text both with and without a last delimiter.
PREFIXES_PER_TEXT = 2


def default_pruning(
    given: dict[str, Any],
    hotwords: Hotwords | None,
    num_hypotheses: int,
    compares_texts: bool,
    xp: Any,
) -> dict[str, Any]:
    """The kernels' settings for whichever thresholds are not `given` beside the weights.

    Only default thresholds are loosened for hotwords and n-best lists. One that the caller gave
    applies everywhere. docs/beam-search.md has the formulas.
    """
    is_list = num_hypotheses > 1
    if is_list and not (compares_texts and given.keys().isdisjoint(THRESHOLDS)):
        # Runners-up can lie any distance below the best, and lists of labels are used in training.
        return dict.fromkeys(THRESHOLDS, np.inf)

    margin: Any = 0.0  # How far the language model can reverse the acoustic scores' order.
    for_tokens: Any = _THRESHOLD
    if "lm_weight" in given:
        forbids_unknown = given["unknown_penalty"] == np.inf
        margin = _MARGIN_PER_LM_WEIGHT * abs(given["lm_weight"])
        margin += xp.where(forbids_unknown, np.float32(_MARGIN_TO_REACH_KNOWN_WORDS), 0)
        for_tokens = _TOKEN_THRESHOLD_WITH_LM
    settings = {"token_threshold": for_tokens + margin, "beam_threshold": _THRESHOLD + margin}
    if is_list:
        settings["fewest_prefixes"] = PREFIXES_PER_TEXT * num_hypotheses
        settings["list_threshold"] = _THRESHOLD + _LIST_MARGINS * margin
    if hotwords is None:
        return settings

    bonus = given["hotword_bonus"]
    largest = xp.maximum(hotwords.most_earned, hotwords.most_lost) * abs(bonus)
    # Usually only the paths into a hotword need looser thresholds. But any text may replace a
    # suppressed phrase, or be the runner-up to a favoured one, so those cases loosen them for all
    # paths.
    for_all = largest if is_list else xp.where(bonus < 0, largest, hotwords.most_lost * bonus)
    settings["token_threshold"] = xp.maximum(for_tokens, for_all + _PAST_REWARD) + margin
    settings["beam_threshold"] = _THRESHOLD + for_all + margin
    if "token_threshold" not in given:
        settings["hotword_token_margin"] = _PAST_REWARD + margin
        settings["hotword_token_threshold"] = largest + _PAST_REWARD + margin
    if "beam_threshold" not in given:
        settings["hotword_beam_threshold"] = largest + _PAST_REWARD + margin
    return settings
