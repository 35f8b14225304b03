#include "binding/beam_search_call.h"
#include "cpu/beam_search/beam.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu::beam_search {
namespace {

void SearchRow(const BeamProblem& problem, int64_t index, Scratch& scratch) {
  const BeamRow row(problem, index);
  const int32_t frames = row.Frames();
  const int64_t capacity = LabelCapacity(problem);
  RankKey* const labels = scratch.Take<RankKey>(kBeamChunk * capacity);
  Beam beam(row, scratch);
  for (int32_t begin = 0; begin < frames && !beam.HasFailed(); begin += kBeamChunk) {
    const int count = Min(kBeamChunk, frames - begin);
    BeamFrameStats stats[kBeamChunk];
    int32_t counts[kBeamChunk];
    JAX_CTC_DISPATCH(PickLabels)(row, begin, count, stats, labels, counts);
    for (int i = 0; i < count && beam.Normalize(stats[i].others); ++i) {
      RankKey* const picked = labels + i * capacity;
      if (beam.reach > 0) {
        counts[i] =
            JAX_CTC_DISPATCH(PickFurtherLabels)(row, begin + i, stats[i].peak, beam.reach, picked);
      }
      beam.Step(begin + i, stats[i], std::span(picked, counts[i]));
    }
  }
  beam.Write();
}

template <bool kHasState>
ffi::Future BeamSearch(const Call& call, ThreadPool& pool) {
  const BeamProblem problem = ReadBeamSearchCall(call, kHasState);
  const double nanoseconds = problem.Rows() * problem.logits.frames *
                             (50 + 0.5 * problem.logits.classes + 10.0 * problem.beam_width);
  return ParallelFor(pool, problem.Rows(), nanoseconds,
                     [=](int64_t row, Scratch& scratch) { SearchRow(problem, row, scratch); });
}

const bool kRegistered =
    Register<BeamSearch<false>>("beam_search") && Register<BeamSearch<true>>("beam_search_step");

}  // namespace
}  // namespace jax_ctc::cpu::beam_search
