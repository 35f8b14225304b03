"""KenLM's scores, recorded, because its module has no wheels and takes minutes to compile.

After changing a model or its sentences, install `kenlm`, delete tests/lm/kenlm/answers.json, and
run `JAX_CTC_RECORD_KENLM=1 pytest tests/lm`.
"""

import hashlib
import json
import os
from pathlib import Path

ANSWERS = Path(__file__).parents[1] / "lm" / "kenlm" / "answers.json"


def kenlm_scores(path, sentences):
    """The log10 probability of each sentence under a model's file, or None if KenLM refuses it."""
    digest = hashlib.sha256(path.read_bytes() + "\n".join(sentences).encode()).hexdigest()
    question = f"{path.name} {digest[:12]}"
    if os.environ.get("JAX_CTC_RECORD_KENLM"):
        _record(question, _ask_kenlm(path, sentences))
    answers = json.loads(ANSWERS.read_text())
    assert question in answers, f"KenLM's answer is not recorded. See {__file__}."
    return answers[question]


def _ask_kenlm(path, sentences):
    import kenlm

    try:
        model = kenlm.Model(str(path))
    except OSError:
        return None
    return [float(f"{model.score(sentence):.9g}") for sentence in sentences]  # They are float32.


def _record(question, answer):
    answers = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}
    answers[question] = answer
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key])}" for key in sorted(answers)]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
