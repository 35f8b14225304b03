#include "cpu/loss/loss.h"

#include <span>

#include "cpu/loss/row_lattice.h"

namespace jax_ctc::cpu {
namespace {

// The lattices of those rows of a clip that are `wanted`, over shared columns.
template <class Real>
struct ClipLattices {
  template <class Wanted>
  ClipLattices(const LossProblem& problem, int64_t clip, Scratch& scratch, Wanted wanted)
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
    columns.Allocate(scratch);
    rows = {scratch.Take<RowLattice<Real>>(chosen_count), chosen_count};
    for (size_t i = 0; i < chosen_count; ++i) {
      new (&rows[i]) RowLattice<Real>(problem, chosen[i], columns, scratch);
    }
  }

  Columns<Real> columns;
  std::span<RowLattice<Real>> rows;
  int64_t longest = 0;
};

template <class Storage, class Real = RealFor<Storage>>
void Forward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  ClipLattices<Real> lattices(problem, clip, scratch, [&](int64_t row) {
    problem.Loss<Real>(row) = kNan<Real>;  // Stays if the row is invalid.
    return true;
  });
  for (auto& row : lattices.rows) row.StartForward();

  FrameStats<Real>* const stats = problem.Stats<Real>(clip);
  const int64_t length = problem.logits.Length(clip);
  double best_log_scores = 0;
  for (int64_t begin = 0; begin < length; begin += kChunkFrames) {
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    if (!frames_done) NormalizeFrames<Storage>(problem.logits, clip, begin, begin + frames, stats);
    best_log_scores += SumBestLogScores(stats + begin, frames, problem.normalize);
    lattices.columns.template Read<Storage>(clip, begin, frames, stats);
    for (auto& row : lattices.rows) row.Forward(begin);
  }
  for (const auto& row : lattices.rows) {
    problem.Loss<Real>(row.row()) = RowLoss(row.Likelihood().total, best_log_scores,
                                            problem.normalize, problem.Penalty<Real>(row.row()));
  }
}

template <class Storage, class Real>
__attribute__((noinline)) void BackwardFrames(const LossProblem& problem, int64_t clip,
                                              ClipWeights<Real> weights, int64_t begin,
                                              int64_t end) {
  const int64_t classes = problem.logits.classes;
  for (int64_t t = begin; t < end; ++t) {
    Storage* const out = problem.Gradient<Storage>(clip, t);
    if (weights.SoftmaxWeightAt(t) == 0) {
      memset(out, 0, classes * sizeof(Storage));
    } else if (IsNan(weights.softmax_weight)) {
      std::fill_n(out, classes, Narrow<Storage>(kNan<Real>));
    } else {
      WriteSoftmax(problem.logits.Frame<Storage>(clip, t), classes, problem.Stats<Real>(clip)[t],
                   weights.softmax_weight, out);
    }
  }
}

template <class Storage, class Real = RealFor<Storage>>
void Backward(const LossProblem& problem, int64_t clip, bool frames_done, Scratch& scratch) {
  const ClipWeights<Real> weights = WeighClip<Real>(problem, clip);
  const int64_t length = weights.HasOccupancy() ? problem.logits.Length(clip) : 0;
  if (!frames_done) BackwardFrames<Storage>(problem, clip, weights, length, problem.logits.frames);
  if (length == 0) return;

  ClipLattices<Real> lattices(problem, clip, scratch,
                              [&](int64_t row) { return problem.RowWeight<Real>(row) != 0; });
  for (auto& row : lattices.rows) row.StartBackward(scratch);
  const typename RowLattice<Real>::BackwardSpace space(lattices.longest, scratch);
  Columns<Real>& columns = lattices.columns;
  Column<Real>* const totals = scratch.Take<Column<Real>>(columns.count());

  for (int64_t chunk = CeilDiv(length, kChunkFrames) - 1; chunk >= 0; --chunk) {
    const int64_t begin = chunk * kChunkFrames;
    const int frames = Min<int64_t>(kChunkFrames, length - begin);
    if (!frames_done && !columns.dense())
      BackwardFrames<Storage>(problem, clip, weights, begin, begin + frames);
    columns.template Read<Storage>(clip, begin, frames, problem.Stats<Real>(clip));
    memset(totals, 0, columns.count() * sizeof(Column<Real>));
    for (auto& row : lattices.rows) {
      row.Backward(begin, problem.RowWeight<Real>(row.row()), space, totals);
    }
    columns.ToGradient(totals, weights.softmax_weight, problem.normalize);
    columns.Write(totals, frames, problem.Gradient<Storage>(clip, begin));
  }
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

template void LossForwardFrames<kIsa>(const LossProblem&, int64_t, int64_t, int64_t);
template void LossForward<kIsa>(const LossProblem&, int64_t, bool, Scratch&);
template void LossBackwardFrames<kIsa>(const LossProblem&, int64_t, int64_t, int64_t);
template void LossBackward<kIsa>(const LossProblem&, int64_t, bool, Scratch&);

}  // namespace jax_ctc::cpu
