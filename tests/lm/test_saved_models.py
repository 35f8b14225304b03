"""`NgramModel.save` and `load`."""

import json
import math
import mmap
import os
import pathlib
import pickle
import resource
import sys

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from beam_oracle import arpa_text, random_ngrams
from host_callback import search_backend

from jax_ctc import NgramModel, Vocabulary, beam_search
from jax_ctc._lm import lexicon, model_file

pytestmark = pytest.mark.floors

# Written by the release that introduced each version. Never write these files again.
SAVED = pathlib.Path(__file__).with_name("saved")
VOCABULARY = Vocabulary(["<pad>", "<s>", "|", *"abé."])
SENTENCES = ["ab é", "a. b ab", "bb"]


@pytest.fixture
def saved(tmp_path):
    arpa = tmp_path / "model.arpa"
    arpa.write_text(arpa_text(random_ngrams(0, ["ab", "é", "a.", "b", "aba"], 3)), encoding="utf-8")
    lm = NgramModel.from_arpa(arpa, VOCABULARY)
    arpa.unlink()
    lm.save(path := tmp_path / "model.safetensors")
    return lm, path


def rewrite(path, change):
    """Edits a file and signs it again, as another program might."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    tensors = {name: x.copy() for name, x in safetensors.numpy.load_file(path).items()}
    description = json.loads(metadata["model"])
    change(tensors, description, metadata)
    metadata["model"] = json.dumps(description)
    metadata["checksum"] = model_file.checksum(metadata["model"], tensors)
    path.unlink()  # A model may still have it mapped.
    safetensors.numpy.save_file(tensors, path, metadata)


def test_a_model_comes_back_as_it_was(saved):
    lm, path = saved
    loaded = NgramModel.load(path)
    assert (loaded.vocabulary, repr(loaded)) == (VOCABULARY, repr(lm))
    for name in ("ngrams", "lexicon", "spellings", "words", "unknown_offset"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(lm, name))
    assert list(path.parent.iterdir()) == [path]
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode


@pytest.mark.parametrize(
    ("name", "text", "labels", "log10_score"),
    [
        ("v1_words", "the café.", [10, 8, 7, 3, 5, 4, 9, 6, 11], -1.15),
        ("v1_pieces", "abc", [1, 7, 4], -0.5 - 0.25 - 1 - 2),
    ],
)
def test_files_of_earlier_releases_open(monkeypatch, name, text, labels, log10_score):
    path = SAVED / f"{name}.safetensors"
    lm = NgramModel.load(path)
    assert lm.vocabulary.encode(text).tolist() == labels
    assert lm.vocabulary.decode(labels) == text
    assert float(lm.score(labels)) / math.log(10) == pytest.approx(log10_score)

    # If this fails, the tables have changed: raise TABLES_VERSION.
    monkeypatch.setattr(lexicon, "TABLES_VERSION", None)
    rebuilt = NgramModel.load(path)
    np.testing.assert_array_equal(rebuilt.spellings, lm.spellings)
    np.testing.assert_array_equal(*(np.delete(m.lexicon, 2, axis=1) for m in (rebuilt, lm)))


@pytest.fixture(params=["nameless", "named"])
def scratch(request, monkeypatch):
    """Which kind of file a save writes first."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return request.param


def test_a_full_disk_is_an_os_error_and_leaves_the_old_file(saved, scratch):
    lm, path = saved
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model\.safetensors"):
            lm.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_saving_does_not_replace_a_pipe(saved):
    lm, path = saved
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(OSError, match="a device or a pipe"):
        lm.save(pipe)
    assert pipe.is_fifo()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has nameless files.")
def test_an_unfinished_save_has_no_name_for_a_kill_to_leave(saved, monkeypatch):
    lm, path = saved
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.extend(path.parent.iterdir()))
    lm.save(path.with_name("other"))
    assert seen == [path]


def test_a_save_clears_what_killed_ones_left_and_keeps_the_mode(saved, scratch):
    lm, path = saved
    old, current = (path.with_name(f".jax_ctc-{name}.partial") for name in ("old", "current"))
    old.touch(), current.touch(), os.utime(old, (0, 0)), path.chmod(0o640)
    lm.save(path)
    assert set(path.parent.iterdir()) == {path, current}
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_saved_model_is_mapped_and_never_copied(saved):
    lm, path = saved
    loaded = NgramModel.load(path)
    expected = lm.score(VOCABULARY.encode(SENTENCES))
    owner = loaded.ngrams
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    if jax.default_backend() == "cpu":
        assert jax.tree.leaves(loaded)[0].unsafe_buffer_pointer() == loaded.ngrams.ctypes.data
    NgramModel.from_text(["b"], VOCABULARY).save(path)
    np.testing.assert_array_equal(loaded.score(VOCABULARY.encode(SENTENCES)), expected)


@pytest.mark.parametrize("transform", ["jit", "shard_map"])
def test_a_model_goes_to_the_device_once_even_from_a_traced_function(saved, transform):
    lm, path = saved
    loaded, labels = NgramModel.load(path), VOCABULARY.encode(SENTENCES)
    score = loaded.score
    if transform == "shard_map":
        mesh, rows = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
        score = jax.shard_map(score, mesh=mesh, in_specs=rows, out_specs=rows)
    with jax.checking_leaks():
        np.testing.assert_array_equal(jax.jit(score)(labels), lm.score(labels))
    on_device = jax.device_put(labels)
    with jax.transfer_guard("disallow"):
        scores = jax.jit(NgramModel.score)(loaded, on_device)
    np.testing.assert_array_equal(scores, lm.score(labels))
    assert isinstance(pickle.loads(pickle.dumps(loaded)).ngrams, np.ndarray)


def test_truncated_and_damaged_files_are_refused(saved):
    _, path = saved
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            NgramModel.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            NgramModel.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, d, m: m.update(version="2"), "version 2.*Upgrade jax_ctc"),
        (lambda t, d, m: m.pop("format"), "not one that `NgramModel.save` wrote"),
        (lambda t, d, m: t.pop("ngrams"), "lacks 'ngrams'"),
        (lambda t, d, m: t.update(ngrams=t["ngrams"][:3]), "`ngrams` is wrong"),
        (lambda t, d, m: t.update(lexicon=t["lexicon"][:, :3].copy()), "`lexicon` is wrong"),
        (lambda t, d, m: t.update(spellings=t["spellings"][1:]), "`spellings` is wrong"),
        (lambda t, d, m: t["ngrams"].view("f4")[9].put(2, np.nan), "a score is wrong"),
        (lambda t, d, m: d.update(blank_id=99), "its vocabulary is wrong"),
    ],
)
def test_other_files_are_refused_by_name(saved, change, message):
    rewrite(saved[1], change)
    with pytest.raises(ValueError, match=message):
        NgramModel.load(saved[1])


def test_wild_links_stay_in_bounds(saved, kernels):
    """The sanitizers, which run this too, are what would see a stray read."""
    _, path = saved
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4, 12, len(VOCABULARY))).astype(np.float32)

    def scramble(tensors, description, metadata):
        for links in (
            *(tensors["ngrams"][2:, column] for column in (0, 1, 4)),
            *(tensors["lexicon"][:, column] for column in (0, 1, 3)),
            tensors["spellings"].reshape(-1),
        ):
            links[rng.integers(len(links), size=2)] = rng.choice([-(2**31), 0, 5, 99, 2**30], 2)

    for _ in range(10):
        rewrite(path, scramble)
        lm = NgramModel.load(path)
        with search_backend(kernels) as backend:
            assert np.isfinite(beam_search(logits, lm=lm, backend=backend).scores).all()
            assert np.isfinite(lm.score(VOCABULARY.encode(SENTENCES), backend=backend)).all()
