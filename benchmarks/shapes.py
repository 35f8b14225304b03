"""Every shape that is timed. A name means the same shape in every table."""

from typing import NamedTuple


class Shape(NamedTuple):
    clips: int
    frames: int
    labels: int
    classes: int

    def column(self) -> dict[str, str]:
        return {"B, T, U, V": listed(self)}


def listed(sizes: tuple[object, ...]) -> str:
    return ", ".join(map(str, sizes))


WORKLOADS = {
    "warp-english": Shape(64, 150, 40, 28),
    "warp-mandarin": Shape(64, 150, 20, 5000),
    "ocr": Shape(512, 64, 16, 96),
    "single": Shape(1, 500, 100, 32),
    "characters": Shape(32, 800, 250, 32),
    "subwords": Shape(64, 400, 100, 1024),
    "large-vocabulary": Shape(32, 400, 80, 16384),
    "long-form": Shape(4, 8000, 2000, 32),
}
SHORT_CLIPS = {
    "digits": Shape(1024, 16, 4, 31),
    "plates": Shape(2048, 23, 5, 37),
    "few plates": Shape(64, 26, 7, 68),
    "words": Shape(512, 32, 10, 63),
    "handwritten words": Shape(256, 48, 12, 80),
    "scene text": Shape(1024, 40, 10, 130),
    "long words": Shape(512, 64, 15, 96),
}
# The CPU's kernel for short clips takes at most 80 frames.
LONE_CLIPS = {
    "one word": Shape(1, 30, 6, 63),
    "one short clip": Shape(1, 50, 12, 45),
    "80 frames": Shape(1, 80, 15, 45),
    "81 frames": Shape(1, 81, 15, 45),
}
UNUSUAL = {
    "odd V": Shape(24, 333, 47, 1025),
    "three classes": Shape(48, 211, 30, 3),
    "one clip, many classes": Shape(1, 1000, 120, 30001),
    "one label": Shape(64, 200, 1, 61),
    "U near T": Shape(16, 410, 390, 211),
    "tiny": Shape(2, 12, 3, 11),
    "small batch of words": Shape(150, 28, 8, 41),
}
OTHER_MODELS = {
    "sentencepiece": Shape(32, 250, 60, 1025),
    "mandarin speech": Shape(48, 250, 40, 4233),
    "chinese text lines": Shape(128, 80, 25, 6625),
    "half a minute": Shape(16, 1500, 400, 501),
}
LONG_CLIPS = {
    "one minute": Shape(1, 3000, 850, 32),
    "five minutes": Shape(1, 15_000, 4200, 32),
    "ten minutes, subwords": Shape(1, 15_000, 2200, 1024),
    "one hour": Shape(1, 180_000, 50_000, 32),
}
SENTENCES = {
    "sentences": Shape(32, 400, 100, 32),
    "sentences in pieces": Shape(16, 400, 80, 500),
    "long sentences": Shape(4, 2000, 700, 32),
    "usual batch": Shape(16, 400, 100, 1024),
    "large batch": Shape(160, 400, 100, 1024),
    "huge vocabulary": Shape(4, 500, 100, 65536),
}
SHAPES = WORKLOADS | SHORT_CLIPS | LONE_CLIPS | UNUSUAL | OTHER_MODELS | LONG_CLIPS | SENTENCES


def named(*names: str) -> dict[str, Shape]:
    return {name: SHAPES[name] for name in names}


class Packing(NamedTuple):
    clips: int
    median_frames: int
    row_frames: int
    frames_per_label: float
    classes: int


PACKINGS = {
    "packed characters": Packing(96, 250, 2048, 3.5, 32),
    "packed subwords": Packing(96, 250, 2048, 6, 1024),
    "one row": Packing(6, 250, 2048, 3.5, 32),
    "long rows": Packing(96, 250, 8192, 6, 1024),
    "packed words": Packing(1024, 24, 1024, 4, 63),
    "many classes": Packing(32, 120, 1024, 5, 8001),
}
FEW_PACKED = Packing(24, 250, 2048, 3.5, 32)


class Pairs(NamedTuple):
    rows: int
    tokens: int
    classes: int
    error_rate: float | None  # None makes the two rows of a pair unrelated.


PAIRS = {
    "one sentence": Pairs(1, 20, 5000, 0.1),
    "rows of words": Pairs(1024, 20, 5000, 0.1),
    "rows of characters": Pairs(256, 250, 30, 0.1),
    "unrelated rows": Pairs(256, 250, 30, None),
    "paragraphs": Pairs(16, 2000, 30, 0.1),
    "unrelated paragraphs": Pairs(16, 2000, 30, None),
    "an hour's text": Pairs(1, 50_000, 30, 0.1),
    "unrelated hours": Pairs(1, 50_000, 30, None),
}


class Convolution(NamedTuple):
    rows: int
    frames: int
    features: int
    window: int
    channels: int
    stride: int


CONVOLUTIONS = {
    "one short row": Convolution(1, 100, 40, 3, 64, 1),
    "text": Convolution(64, 50, 128, 3, 128, 1),
    "filterbanks": Convolution(32, 200, 80, 5, 128, 1),
    "wide": Convolution(16, 500, 256, 3, 256, 1),
    "long window": Convolution(8, 1000, 80, 11, 32, 1),
    "subsampling": Convolution(16, 801, 80, 5, 144, 2),
}


class JointSearch(NamedTuple):
    clips: int
    frames: int
    classes: int
    beam_width: int
    candidates: int | None  # None scores every class.


JOINT_SEARCHES = {
    "one clip": JointSearch(1, 400, 5000, 10, 15),
    "eight clips": JointSearch(8, 400, 5000, 10, 15),
    "a short clip": JointSearch(1, 50, 32, 4, 6),
    "a long clip": JointSearch(1, 3000, 500, 20, 30),
    "every class": JointSearch(1, 400, 500, 10, None),
    "Whisper's size": JointSearch(1, 1500, 51865, 5, 8),
}
