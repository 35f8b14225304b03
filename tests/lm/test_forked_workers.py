"""The work that people give to a pool of processes starts no XLA backend, which a fork hangs."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.floors

PROGRAM = r"""
import multiprocessing, pathlib, pickle, sys
import jax, numpy as np
from jax_ctc import Decoder, Hotwords, NgramModel, Vocabulary, align_text

vocabulary = Vocabulary("-|ABC")
logits = 20 * np.eye(5, dtype=np.float32)[[4, 2, 3, 1, 3, 2]]
arpa, saved = (pathlib.Path(sys.argv[1], name) for name in ("model.arpa", "model.safetensors"))
arpa.write_text("\\data\\\nngram 1=2\n\\1-grams:\n-0.5 cab\n-1 ba\n\\end\\\n")


def work(given):
    NgramModel.from_arpa(arpa, vocabulary).save(saved)
    for lm in given, NgramModel.load(saved), NgramModel.from_text(["A cab."], vocabulary):
        repr(lm)
        for hotwords in None, ["CAB"], Hotwords.from_phrases(["BA"], vocabulary):
            decoder = pickle.loads(pickle.dumps(Decoder(vocabulary, lm=lm, hotwords=hotwords)))
            assert decoder.decode([logits, logits])[0].text == "CAB BA"
            stream = decoder.stream()
            stream.push(logits)
            assert stream.finish().text == "CAB BA"
    decoder.tune([logits], ["CAB BA"])
    assert align_text(logits, ["Cab, ba!"], vocabulary)[0].end == 6
    assert vocabulary.character_error_rate(["AB"], ["AC"]) == 0.5
    return vocabulary.word_error_rate(["A B"], ["A C"])


lm = NgramModel.from_text(["Cab, ba!"], vocabulary)
assert work(lm) == 0.5
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work, [lm]).get(60) == 0.5
try:
    jax.devices()
except RuntimeError:
    print("No backend could have started.")
"""


@pytest.mark.slow
def test_models_decoders_alignment_and_error_rates_need_no_backend(tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, tmp_path],
        env=os.environ | {"JAX_PLATFORMS": "nonexistent"},
        text=True,
    )
    assert output == "No backend could have started.\n"
