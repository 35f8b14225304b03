// Packed batches, in which each [T, V] array is a pack of several clips, with one row each.
//
// A clip reaches up to the next one's start, and what lies past its length is its padding. So each
// is a padded batch of one. This header cuts those out, and the kernels know no other kind.
#pragma once

#include "core/loss.h"

namespace jax_ctc {

// Each clip's chunks count from its own start, so each start within a pack may add a chunk.
template <class Count>
JAX_CTC_INLINE Count ChunksPerPack(Count frames, Count clips_per_pack) {
  return CeilDiv(frames, kChunkFrames) + clips_per_pack - 1;
}

// What follows the first `count` values of a buffer, or null if the pass has no such buffer.
template <class T, class Data>
JAX_CTC_INLINE T* Skip(Data* data, int64_t count) {
  return data ? static_cast<T*>(data) + count : nullptr;
}

// One clip of a packed batch. The functions that make one take the batch's logits.
class PackedClip {
 public:
  static JAX_CTC_INLINE PackedClip Numbered(const Logits& batch, int64_t clip) {
    return {batch, clip / batch.clips_per_pack, static_cast<int32_t>(clip % batch.clips_per_pack)};
  }
  static JAX_CTC_INLINE PackedClip WithFrame(const Logits& batch, int64_t pack, int32_t t) {
    return LastOf(batch, pack, [=](const PackedClip& clip) { return clip.start <= t; });
  }
  // The chunk may be a spare one, past the clip's frames.
  static JAX_CTC_INLINE PackedClip WithChunk(const Logits& batch, int64_t pack, int32_t chunk) {
    return LastOf(batch, pack, [=](const PackedClip& clip) { return clip.first_chunk <= chunk; });
  }

  // Each of these gives the clip's part of the batch, as a padded batch of one.
  template <class Storage>
  JAX_CTC_INLINE Logits Of(const Logits& batch) const {
    Logits one = batch;
    one.data = batch.Frame<Storage>(pack, start);
    one.lengths = batch.lengths + number;
    one.frames = frames;
    one.clips = one.packs = one.clips_per_pack = 1;
    one.starts = nullptr;
    return one;
  }
  JAX_CTC_INLINE Labels Of(const Labels& batch) const {
    const int32_t length = batch.HasValidLength(number) ? batch.lengths[number] : 0;
    const int32_t first = Min<int32_t>(Max(batch.starts[number], 0), batch.pack_width - length);
    return {.data = batch.data + pack * batch.pack_width + first,
            .lengths = batch.lengths + number,
            .rows_per_clip = 1,
            .width = batch.width};
  }
  template <class Storage, class Real = RealFor<Storage>>
  JAX_CTC_INLINE LossProblem Of(const LossProblem& batch) const {
    const Logits& logits = batch.logits;
    const int64_t chunks = ChunksPerPack<int64_t>(logits.frames, logits.clips_per_pack);
    const int64_t pairs = (pack * chunks + first_chunk) * CheckpointPairs(batch.labels.width);
    return {.logits = Of<Storage>(logits),
            .labels = Of(batch.labels),
            .normalize = batch.normalize,
            .merge_repeated = batch.merge_repeated,
            .delay_penalties = Skip<const Real>(batch.delay_penalties, number),
            .losses = Skip<Real>(batch.losses, number),
            .stats = Skip<FrameStats<Real>>(batch.stats, frames_before),
            .checkpoints = Skip<Pair<Wide<Real>>>(batch.checkpoints, pairs),
            .label_logits = LabelLogitsOf<Real>(batch.label_logits, batch.labels),
            .cotangents = Skip<const Real>(batch.cotangents, number),
            .gradient = Skip<Storage>(batch.gradient, logits.Offset(pack, start)),
            .unit_gradient = Skip<Real>(batch.unit_gradient, logits.Offset(pack, start)),
            .gives_posteriors = batch.gives_posteriors};
  }
  template <class Real>
  JAX_CTC_INLINE Real* LabelLogitsOf(void* label_logits, const Labels& labels) const {
    return Skip<Real>(label_logits, frames_before * (labels.width + 1));
  }

  int64_t pack;
  int64_t number;         // Among the clips of all packs.
  int32_t start;          // Among its pack's frames.
  int32_t frames;         // With its padding.
  int32_t first_chunk;    // Among its pack's chunks.
  int64_t frames_before;  // In all packs.

 private:
  JAX_CTC_INLINE PackedClip(const Logits& batch, int64_t pack, int32_t index)
      : pack(pack),
        number(pack * batch.clips_per_pack + index),
        start(Start(batch, pack, index)),
        frames(Max(Start(batch, pack, index + 1) - start, 0)),
        first_chunk(start / kChunkFrames + index),
        frames_before(pack * batch.frames + start) {}

  // The clips cover their pack and stay within it, whatever `starts` holds.
  static JAX_CTC_INLINE int32_t Start(const Logits& batch, int64_t pack, int32_t index) {
    if (index == 0) return 0;
    if (index == batch.clips_per_pack) return batch.frames;
    return Min<int32_t>(Max(batch.starts[pack * batch.clips_per_pack + index], 0), batch.frames);
  }

  // A binary search for the last clip that `has_begun`, which the first always has.
  template <class HasBegun>
  static JAX_CTC_INLINE PackedClip LastOf(const Logits& batch, int64_t pack, HasBegun has_begun) {
    int32_t begun = 0, later = batch.clips_per_pack;
    while (later - begun > 1) {
      const int32_t middle = begun + (later - begun) / 2;
      if (has_begun(PackedClip(batch, pack, middle))) {
        begun = middle;
      } else {
        later = middle;
      }
    }
    return {batch, pack, begun};
  }
};

}  // namespace jax_ctc
