"""`packed_ctc_loss` beside `ctc_loss` on a padded batch of the same clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.figures import Row, megabytes
from benchmarks.harness import Target, compare, jitted, table, temporary_memory, with_gradient
from benchmarks.inputs import Batch
from benchmarks.shapes import FEW_PACKED, PACKINGS, Packing, listed
from jax_ctc import ctc_loss, packed_ctc_loss


class Clip(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray


def random_clips(packing: Packing) -> list[Clip]:
    """Their lengths are log-normal, and vary about thirtyfold."""
    rng = np.random.default_rng(0)
    lengths = packing.median_frames * rng.lognormal(0, 0.8, packing.clips)
    return [
        Clip(
            rng.standard_normal((frames, packing.classes), np.float32),
            rng.integers(1, packing.classes, int(frames / packing.frames_per_label), np.int32),
        )
        for frames in lengths.clip(4, packing.row_frames).astype(int)
    ]


def stack(arrays: Sequence[np.ndarray], size: int | None = None) -> np.ndarray:
    size = size or max(map(len, arrays))
    return np.stack([np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in arrays])


def padded(clips: list[Clip]) -> Batch:
    logits, labels = zip(*clips, strict=True)
    lengths = (np.array([*map(len, x)], np.int32) for x in (logits, labels))
    return Batch(stack(logits), stack(labels), *lengths)


def packed(clips: list[Clip], frames: int) -> tuple[np.ndarray, ...]:
    """Each clip goes in the first row that has room for it."""
    rows: list[list[Clip]] = []
    for clip in clips:
        has_room = (row for row in rows if sum(len(x.logits) for x in [*row, clip]) <= frames)
        if (row := next(has_room, None)) is None:
            rows.append(row := [])
        row.append(clip)

    def joined(parts: list[list[np.ndarray]], size: int | None) -> tuple[np.ndarray, np.ndarray]:
        ids = [np.arange(1, len(row) + 1, dtype=np.int32).repeat([*map(len, row)]) for row in parts]
        return stack([np.concatenate(row) for row in parts], size), stack(ids, size)

    logits, logit_ids = joined([[clip.logits for clip in row] for row in rows], frames)
    labels, label_ids = joined([[clip.labels for clip in row] for row in rows], None)
    return logits, labels, logit_ids, label_ids


CASES = {name: (packing, "native") for name, packing in PACKINGS.items()}
CASES["in plain JAX"] = FEW_PACKED, "jax"


@table(
    "Workload",
    CASES,
    targets=[Target("Speed-up", at_least=1, rows=["packed characters", "packed subwords"])],
)
def rows(case: tuple[Packing, str]) -> Row:
    packing, backend = case
    clips = random_clips(packing)
    batch, pack = padded(clips), packed(clips, packing.row_frames)
    logits, labels, logit_ids, _ = pack
    options = {"num_segments": int(logit_ids.max()), "backend": backend}
    step = with_gradient(packed_ctc_loss, **options)
    bounded = with_gradient(packed_ctc_loss, max_label_length=batch.shape.labels, **options)
    ours, theirs = jitted(step, *pack), jitted(with_gradient(ctc_loss, backend=backend), *batch)
    np.testing.assert_allclose(ours()[0], theirs()[0], rtol=1e-5)
    return {
        "Padded B, T, U, V": listed(batch.shape),
        "Packed B, T, U": listed((*logit_ids.shape, labels.shape[1])),
        **compare({"Packed": ours}, {"Padded": theirs}),
        "Logits": megabytes(logits.nbytes),
        "Memory": temporary_memory(step, *pack),
        "With a bound": temporary_memory(bounded, *pack),
    }
