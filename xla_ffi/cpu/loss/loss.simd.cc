#include "cpu/loss/loss.h"

#include <span>

#include "cpu/loss/gradient_frames.h"
#include "cpu/loss/row_lattice.h"
#include "cpu/loss/saved_columns.h"

namespace jax_ctc::cpu {
namespace {

// The lattices of those rows of a clip that are `wanted`, over shared columns.
template <class Real>
struct ClipLattices {
  template <class Wanted>
  ClipLattices(const LossProblem& problem, int64_t clip, Scratch& scratch, Wanted wanted,
               int64_t kept_chunks = 0)
      : columns(problem.logits, problem.labels.rows_per_clip * problem.labels.width, scratch) {
    const int64_t count = problem.labels.rows_per_clip;
    int64_t* const chosen = scratch.Take<int64_t>(count);
    size_t chosen_count = 0;
    for (int64_t row = clip * count; row < (clip + 1) * count; ++row) {
      if (!wanted(row) || !IsValidRow(problem.logits, problem.labels, row)) continue;
      chosen[chosen_count++] = row;
      columns.Include(problem.labels.Row(row), problem.labels.lengths[row]);
      longest = Max<int64_t>(longest, problem.labels.lengths[row]);
    }
    columns.Allocate(scratch, kept_chunks);
    rows = {scratch.Take<RowLattice<Real>>(chosen_count), chosen_count};
    for (size_t i = 0; i < chosen_count; ++i) {
      new (&rows[i]) RowLattice<Real>(problem, chosen[i], columns, scratch);
    }
  }

  Columns<Real> columns;
  std::span<RowLattice<Real>> rows;
  int64_t longest = 0;
};

// Advances the rows through the clip, and writes their losses. `normalize(begin, end)` must leave
// the statistics of those frames done.
template <class Storage, class Real, class Normalize>
void SweepForward(const LossProblem& problem, int64_t clip, ClipLattices<Real>& lattices,
                  Normalize normalize) {
  const int64_t count = problem.labels.rows_per_clip;
  for (int64_t row = clip * count; row < (clip + 1) * count; ++row) {
    problem.Loss<Real>(row) = kNan<Real>;  // Stays if the row is invalid.
  }
  for (auto& row : lattices.rows) row.StartForward();

  const FrameStats<Real>* const stats = problem.Stats<Real>(clip);
  const int64_t length = problem.logits.Length(clip);
  double best_log_scores = 0;
  for (int64_t begin = 0; begin < length; begin += kChunkFrames) {
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    normalize(begin, begin + frames);
    best_log_scores += SumBestLogScores(stats + begin, frames, problem.normalize);
    lattices.columns.template Read<Storage>(clip, begin, frames, stats);
    for (auto& row : lattices.rows) row.Forward(begin);
  }
  for (const auto& row : lattices.rows) {
    problem.Loss<Real>(row.row()) = RowLoss(row.Likelihood().total, best_log_scores,
                                            problem.normalize, problem.Penalty<Real>(row.row()));
  }
}

// Walks the rows back through the clip. For each chunk, `prepare(begin, frames)` must move the
// columns there, and `finish(begin, frames, gradient)` gets their gradient.
template <class Real, class Prepare, class Finish>
void SweepBackward(const LossProblem& problem, int64_t clip, ClipWeights<Real> weights,
                   ClipLattices<Real>& lattices, Scratch& scratch, Prepare prepare, Finish finish) {
  for (auto& row : lattices.rows) row.StartBackward(scratch);
  const typename RowLattice<Real>::BackwardSpace space(lattices.longest, scratch);
  const Columns<Real>& columns = lattices.columns;
  Column<Real>* const totals = scratch.Take<Column<Real>>(columns.count());

  const int64_t length = problem.logits.Length(clip);
  for (int64_t chunk = CeilDiv(length, kChunkFrames) - 1; chunk >= 0; --chunk) {
    const int64_t begin = chunk * kChunkFrames;
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    prepare(begin, frames);
    memset(totals, 0, columns.count() * sizeof(Column<Real>));
    for (auto& row : lattices.rows) {
      row.Backward(begin, problem.RowWeight<Real>(row.row()), space, totals);
    }
    columns.ToGradient(totals, weights.softmax_weight, problem.HasSoftmaxTerm());
    finish(begin, frames, totals);
  }
}

template <class Storage, class Real = RealFor<Storage>>
void Forward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  ClipLattices<Real> lattices(problem, clip, scratch, [](int64_t) { return true; });
  SweepForward<Storage>(problem, clip, lattices, [&](int64_t begin, int64_t end) {
    if (frames_done) return;
    NormalizeFrames<Storage>(problem.logits, clip, begin, end, problem.Stats<Real>(clip));
  });
}

template <class Storage, class Real>
__attribute__((noinline)) void BackwardFrames(const LossProblem& problem, int64_t clip,
                                              ClipWeights<Real> weights, int64_t begin,
                                              int64_t end) {
  const int64_t with_softmax =
      weights.HasOccupancy() && weights.softmax_weight != 0 ? Min(weights.frames, end) : 0;
  for (int64_t t = begin; t < with_softmax; ++t) {
    WriteSoftmax(problem.logits.Frame<Storage>(clip, t), problem.logits.classes,
                 problem.Stats<Real>(clip)[t], weights.softmax_weight,
                 problem.Gradient<Storage>(clip, t));
  }
  FillFrames(problem.logits, problem.Gradient<Storage>(clip, 0), weights, Max(begin, with_softmax),
             end);
}

template <class Storage, class Real = RealFor<Storage>>
void Backward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const int64_t length = weights.HasOccupancy() ? problem.logits.Length(clip) : 0;
  if (!frames_done) BackwardFrames<Storage>(problem, clip, weights, length, problem.logits.frames);
  if (length == 0) return;

  ClipLattices<Real> lattices(problem, clip, scratch,
                              [&](int64_t row) { return problem.RowWeight<Real>(row) != 0; });
  Columns<Real>& columns = lattices.columns;
  const auto prepare = [&](int64_t begin, int frames) {
    if (!frames_done && !columns.dense()) {
      BackwardFrames<Storage>(problem, clip, weights, begin, begin + frames);
    }
    columns.template Read<Storage>(clip, begin, frames, problem.Stats<Real>(clip));
  };
  const auto write = [&](int64_t begin, int frames, Column<Real>* gradient) {
    columns.Write(gradient, frames, problem.Gradient<Storage>(clip, begin));
  };
  SweepBackward(problem, clip, weights, lattices, scratch, prepare, write);
}

// Whether a clip's columns and shares are few enough to keep. Making them again from checkpoints is
// quicker than fetching them from beyond the caches.
template <class Real>
bool FitsInCache(const LossProblem& problem, int64_t clip) {
  constexpr int64_t kMostBytes = 4 << 20;
  const int64_t pairs = RowLattice<Real>::VectorCount(problem.labels.lengths[clip]) * kLanes<Real>;
  const int64_t columns = Min(2 * pairs, problem.logits.classes);
  const int64_t frame_bytes =
      pairs * sizeof(Shares<Real>) + columns * (sizeof(Real) + sizeof(Wide<Real>));
  return problem.logits.Length(clip) * double(frame_bytes) <= kMostBytes;
}

// Makes both passes with a cotangent of 1. It writes the whole unit gradient if the problem has
// one, and otherwise saves that of the columns.
template <class Storage, class Real = RealFor<Storage>>
void BothPasses(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  const int64_t length = problem.logits.Length(clip);
  const bool keeps_all = FitsInCache<Real>(problem, clip);
  ClipLattices<Real> lattices(
      problem, clip, scratch, [](int64_t) { return true; },
      keeps_all ? CeilDiv(length, kChunkFrames) : 0);
  for (auto& row : lattices.rows) {
    keeps_all ? row.KeepShares(scratch) : row.KeepCheckpoints(scratch);
  }
  Columns<Real>& columns = lattices.columns;
  FrameStats<Real>* const stats = problem.Stats<Real>(clip);

  SweepForward<Storage>(problem, clip, lattices, [&](int64_t begin, int64_t end) {
    if (frames_done) return;
    if (problem.unit_gradient && !columns.dense()) {
      StartGradient<Storage>(problem, problem.logits, clip, begin, end);
    } else {
      NormalizeFrames<Storage>(problem.logits, clip, begin, end, stats);
    }
  });
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  if (problem.unit_gradient) FillFramesWithoutOccupancy(problem, clip, weights);
  if (!weights.HasOccupancy()) return;

  const auto prepare = [&](int64_t begin, int frames) {
    keeps_all ? columns.Recall(begin, frames, stats)
              : columns.template Read<Storage>(clip, begin, frames, stats);
  };
  const auto write = [&](int64_t begin, int frames, Column<Real>* gradient) {
    if (problem.unit_gradient) {
      columns.Write(gradient, frames, problem.UnitGradient<Real>(clip, begin));
    } else {
      SavedColumns<Real>(problem, clip, columns.count()).Save(begin, frames, gradient);
    }
  };
  SweepBackward(problem, clip, weights, lattices, scratch, prepare, write);
}

// The backward call after BothPasses has saved the columns' gradient. It needs no lattice.
template <class Storage, class Real = RealFor<Storage>>
void BackwardFromColumns(const LossProblem& problem, int64_t clip, bool frames_done,
                         Scratch& scratch) {
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const int64_t length = weights.HasOccupancy() ? problem.logits.Length(clip) : 0;
  if (!frames_done) BackwardFrames<Storage>(problem, clip, weights, length, problem.logits.frames);
  if (length == 0 || !IsValidRow(problem.logits, problem.labels, clip)) return;

  Columns<Real> columns(problem.logits, problem.labels.width, scratch);
  columns.Include(problem.labels.Row(clip), problem.labels.lengths[clip]);
  const SavedColumns<Real> saved(problem, clip, columns.count());
  Column<Real>* const gradient = scratch.Take<Column<Real>>(columns.count());
  for (int64_t begin = 0; begin < length; begin += kChunkFrames) {
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    if (!frames_done) BackwardFrames<Storage>(problem, clip, weights, begin, begin + frames);
    saved.LoadScaled(begin, frames, problem.RowWeight<Real>(clip), gradient);
    columns.Write(gradient, frames, problem.Gradient<Storage>(clip, begin));
  }
}

template <class Storage, class Real = RealFor<Storage>>
void ScaleClip(const LossProblem& problem, int64_t clip) {
  const Logits& logits = problem.logits;
  const bool is_in_place = problem.gradient == problem.unit_gradient;
  if (is_in_place && problem.Cotangent<Real>(clip) == 1) return;
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const int64_t length = weights.HasOccupancy() ? weights.frames : 0;
  const int64_t together = logits.frame_stride == logits.classes ? length : 1;  // Adjacent frames.
  for (int64_t t = 0; t < length; t += together) {
    Scale(problem.UnitGradient<Real>(clip, t), together * logits.classes,
          problem.RowWeight<Real>(clip), problem.Gradient<Storage>(clip, t));
  }
  FillFrames(logits, problem.Gradient<Storage>(clip, 0), weights, length, logits.frames);
}

}  // namespace

template <Isa>
void LossForwardFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end) {
  end = Min<int64_t>(end, problem.logits.Length(clip));
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    NormalizeFrames<Storage>(problem.logits, clip, begin, end,
                             problem.Stats<RealFor<Storage>>(clip));
  });
}

template <Isa>
void LossForward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { Forward<Storage>(problem, clip, frames_done, scratch); });
}

template <Isa>
void LossBackwardFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    BackwardFrames<Storage>(problem, clip, WeighClip<RealFor<Storage>>(problem, clip), begin, end);
  });
}

template <Isa>
void LossBackward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { Backward<Storage>(problem, clip, frames_done, scratch); });
}

template <Isa>
void LossBothPassesFrames(const LossProblem& problem, int64_t clip, int64_t begin, int64_t end) {
  end = Min<int64_t>(end, problem.logits.Length(clip));
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    StartGradient<Storage>(problem, problem.logits, clip, begin, end);
  });
}

template <Isa>
void LossBothPasses(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  VisitStorage(problem.logits.type,
               [&]<class Storage>() { BothPasses<Storage>(problem, clip, frames_done, scratch); });
}

template <Isa>
void LossBackwardFromColumns(const LossProblem& problem, int64_t clip, bool frames_done,
                             Scratch& scratch) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    BackwardFromColumns<Storage>(problem, clip, frames_done, scratch);
  });
}

template <Isa>
void ScaleUnitGradient(const LossProblem& problem, int64_t clip) {
  VisitStorage(problem.logits.type, [&]<class Storage>() { ScaleClip<Storage>(problem, clip); });
}

template void LossForwardFrames<kIsa>(const LossProblem&, int64_t, int64_t, int64_t);
template void LossForward<kIsa>(const LossProblem&, int64_t, bool, Scratch&);
template void LossBackwardFrames<kIsa>(const LossProblem&, int64_t, int64_t, int64_t);
template void LossBackward<kIsa>(const LossProblem&, int64_t, bool, Scratch&);
template void LossBothPassesFrames<kIsa>(const LossProblem&, int64_t, int64_t, int64_t);
template void LossBothPasses<kIsa>(const LossProblem&, int64_t, bool, Scratch&);
template void LossBackwardFromColumns<kIsa>(const LossProblem&, int64_t, bool, Scratch&);
template void ScaleUnitGradient<kIsa>(const LossProblem&, int64_t);

}  // namespace jax_ctc::cpu
