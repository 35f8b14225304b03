"""Only what needs the `text` extra fails without it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.floors

PROGRAM = """
import sys
extra = "packaging pyarrow safetensors sentencepiece tokenizers tqdm xopen xxhash"
sys.modules.update(dict.fromkeys(extra.split()))

import jax_ctc, numpy as np
vocabulary = jax_ctc.Vocabulary("-|ab")
jax_ctc.ctc_loss(np.zeros((4, 4), np.float32), vocabulary.encode("a b"))
jax_ctc.Hotwords.from_phrases(["a"], vocabulary)
lm = jax_ctc.NgramModel.from_text(["a b", "ab"], vocabulary)
for call in lm.save, lambda path: jax_ctc.NgramModel.from_arpa(path, vocabulary):
    try:
        call("model")
    except ImportError as error:
        print(error)
"""


@pytest.mark.slow
def test_the_loss_needs_only_jax_and_numpy():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.count('pip install ".[text]"') == 2
