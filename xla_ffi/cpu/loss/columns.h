// The classes that a clip's labels use, with their logits and emissions for one chunk of frames.
//
// A column is one class over a chunk, so vectors run along time. Equal labels share a column, and
// so do the rows of an n-best list: each exponential is taken once, and occupancies add up in
// place.
#pragma once

#include <span>

#include "core/loss.h"
#include "cpu/runtime/scratch.h"
#include "cpu/simd/frames.h"
#include "cpu/simd/wide_vectors.h"

namespace jax_ctc::cpu {
inline namespace JAX_CTC_ISA {

// A value for each frame of a chunk.
template <class Real>
struct Column {
  static constexpr int kBlocks = kChunkFrames / kLanes<Real>;
  Vector<Real> blocks[kBlocks];
};

template <class Real>
class Columns {
 public:
  using V = Vector<Real>;
  static constexpr int kWidth = kLanes<Real>;
  static constexpr int kBlocks = Column<Real>::kBlocks;

  Columns(const Logits& logits, int64_t label_capacity, Scratch& scratch)
      : logits_(logits),
        column_of_class_(scratch.Take<int32_t>(logits.classes)),
        class_of_column_(scratch.Take<int32_t>(Min(logits.classes, label_capacity + 1))) {
    memset(column_of_class_, -1, logits.classes * sizeof(int32_t));
    Include(&logits.blank, 1);
  }

  void Include(const int32_t* labels, int64_t count) {
    int32_t* const column_of_class = column_of_class_;
    int32_t columns = count_;
    for (const int32_t label : std::span(labels, count)) {
      if (column_of_class[label] >= 0) continue;
      column_of_class[label] = columns;
      class_of_column_[columns] = label;
      ++columns;
    }
    count_ = columns;
  }

  // Call once, after the last Include. There is room to read so many chunks and then Recall them.
  void Allocate(Scratch& scratch, int64_t kept_chunks = 0) {
    // Transposing whole frames beats picking out classes one at a time once half of them are used.
    dense_ = logits_.classes >= kWidth && logits_.classes <= 2 * count_;
    if (dense_) count_ = logits_.classes;
    chunk_stride_ = kept_chunks > 0 ? count_ : 0;
    const int64_t size = Max<int64_t>(kept_chunks, 1) * count_;
    all_logits_ = scratch.Take<Column<Real>>(size);
    all_emissions_ = scratch.Take<Wide<V>>(size * kBlocks);
  }

  int64_t count() const { return count_; }
  // Whether every class has a column, so that Write covers whole frames.
  bool dense() const { return dense_; }
  int32_t ColumnOf(int32_t label) const { return dense_ ? label : column_of_class_[label]; }
  int32_t blank() const { return ColumnOf(logits_.blank); }
  // [column, block]
  const Wide<V>* emissions() const { return emissions_; }

  // Moves to the `frames` frames from `begin`. Lanes past them repeat the last one.
  template <class Storage>
  void Read(int64_t clip, int64_t begin, int frames, const FrameStats<Real>* stats) {
    Recall(begin, frames, stats);
    for (int block = 0; dense_ && block < kBlocks; ++block) {
      FrameGroup<Storage>(logits_, clip, begin + block * kWidth, begin + frames)
          .ReadAllClasses(logits_by_column_->blocks + block, kBlocks);
    }
    if (!dense_) ReadSomeClasses(logits_.Frame<Storage>(clip, begin), frames);
    TakeExponentials();
  }

  // Moves back to a kept chunk.
  void Recall(int64_t begin, int frames, const FrameStats<Real>* stats) {
    const int64_t offset = begin / kChunkFrames * chunk_stride_;
    logits_by_column_ = all_logits_ + offset;
    emissions_ = all_emissions_ + offset * kBlocks;
    for (int block = 0; block < kBlocks; ++block) {
      stats_[block] = LoadStats(stats, begin + block * kWidth, begin + frames);
    }
  }

  // Turns each column's weighted occupancy into its gradient, in place.
  __attribute__((noinline)) void ToGradient(Column<Real>* occupancy, Real softmax_weight,
                                            bool normalize) const {
    const int64_t count = count_;
    const Column<Real>* const logits = logits_by_column_;
    const Wide<V>* const emissions = emissions_;
    for (int block = 0; block < kBlocks; ++block) {
      if (!normalize) {
        for (int64_t c = 0; c < count; ++c)
          occupancy[c].blocks[block] = 0 - occupancy[c].blocks[block];
        continue;
      }
      const FrameStats<V> stats = {stats_[block].peak, stats_[block].others};
      const V dominant_logit = DominantLogit(stats);
      V others{};
      for (int64_t c = 0; c < count; ++c) {
        others += logits[c].blocks[block] == dominant_logit ? V{} : occupancy[c].blocks[block];
      }
      const V dominant = DominantGradient(others, stats, Splat<V>(softmax_weight));
      const V scale = softmax_weight / (1 + stats.others);
      for (int64_t c = 0; c < count; ++c) {
        const V usual =
            Collapse(emissions[c * kBlocks + block]) * scale - occupancy[c].blocks[block];
        occupancy[c].blocks[block] = logits[c].blocks[block] == dominant_logit ? dominant : usual;
      }
    }
  }

  // Moves `values` to the columns' classes in `frames` frames, the first of which is `out`.
  template <class Storage>
  __attribute__((noinline)) void Write(Column<Real>* values, int frames, Storage* out) const {
    if (!dense_) return WriteSomeClasses(values, frames, out);
    for (int block = 0; block * kWidth < frames; ++block) {
      WriteAllClasses(logits_, frames - block * kWidth, out + block * kWidth * logits_.frame_stride,
                      [=](int64_t c) { return values[c].blocks[block]; });
    }
  }

 private:
  // Frame by frame, like WriteSomeClasses.
  template <class Storage>
  JAX_CTC_INLINE void ReadSomeClasses(const Storage* frame, int frames) {
    constexpr int kTogether = 4;  // Frames that share the reading of a class's number.
    const int64_t count = count_, stride = logits_.frame_stride;
    const int32_t* const classes = class_of_column_;
    Column<Real>* const columns = logits_by_column_;
    const auto narrow = [=](int64_t c) { return reinterpret_cast<Storage*>(columns + c); };
    for (int t = 0; t < kChunkFrames; t += kTogether) {
      const Storage* from[kTogether];
      for (int i = 0; i < kTogether; ++i) from[i] = frame + Min(t + i, frames - 1) * stride;
      for (int64_t c = 0; c < count; ++c) {
        const int32_t id = classes[c];
        for (int i = 0; i < kTogether; ++i) narrow(c)[t + i] = from[i][id];
      }
    }
    if constexpr (!std::is_same_v<Storage, Real>) {
      for (int64_t c = 0; c < count; ++c) {
        for (int block = kBlocks - 1; block >= 0; --block) {
          columns[c].blocks[block] = LoadWidened(narrow(c) + block * kWidth);
        }
      }
    }
  }

  // Frame by frame: the frames of a column often share one cache set, and would evict each other.
  template <class Storage>
  JAX_CTC_INLINE void WriteSomeClasses(Column<Real>* values, int frames, Storage* out) const {
    const int64_t count = count_, stride = logits_.frame_stride;
    const int32_t* const classes = class_of_column_;
    const auto narrowed = [=](int64_t c) { return reinterpret_cast<Storage*>(values + c); };
    if constexpr (!std::is_same_v<Storage, Real>) {
      for (int64_t c = 0; c < count; ++c) {
        for (int block = 0; block < kBlocks; ++block) {
          StoreNarrowed(narrowed(c) + block * kWidth, values[c].blocks[block]);
        }
      }
    }
    for (int t = 0; t < frames; ++t, out += stride) {
#pragma GCC unroll 4
      for (int64_t c = 0; c < count; ++c) out[classes[c]] = narrowed(c)[t];
    }
  }

  __attribute__((noinline)) void TakeExponentials() {
    const V* const logits = logits_by_column_->blocks;
    V peaks[kBlocks];
    for (int block = 0; block < kBlocks; ++block) peaks[block] = stats_[block].peak;
    TakeEmissions(count_ * kBlocks, emissions_,
                  [&](uint64_t i) { return Log2Emission(logits[i], peaks[i % kBlocks]); });
  }

  const Logits logits_;
  int32_t* const column_of_class_;
  int32_t* const class_of_column_;
  int64_t count_ = 0;
  bool dense_ = false;
  int64_t chunk_stride_ = 0;  // Columns from one kept chunk to the next.
  Column<Real>* all_logits_ = nullptr;
  Wide<V>* all_emissions_ = nullptr;
  Column<Real>* logits_by_column_ = nullptr;  // These three are the current chunk's.
  Wide<V>* emissions_ = nullptr;
  FrameStats<V> stats_[kBlocks];
};

}  // namespace JAX_CTC_ISA
}  // namespace jax_ctc::cpu
