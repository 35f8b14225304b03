#include "binding/beam_search_call.h"
#include "cpu/beam_search/beam.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu {
namespace {

void SearchRow(const BeamProblem& problem, int64_t index, Scratch& scratch) {
  const BeamRow row(problem, index);
  const int32_t frames = row.Frames();
  const int64_t capacity = LabelCapacity(problem);
  BeamFrameStats* const stats = scratch.Take<BeamFrameStats>(frames);
  RankKey* const labels = scratch.Take<RankKey>(kBeamChunk * capacity);
  Beam beam(problem, row, scratch);
  double normalizer = row.IsValid() ? 0 : kNan<double>;
  for (int32_t begin = 0; begin < frames; begin += kBeamChunk) {
    const int count = Min(kBeamChunk, frames - begin);
    int32_t counts[kBeamChunk];
    JAX_CTC_DISPATCH(PickLabels)(problem, row, begin, count, stats, labels, counts);
    normalizer += SumBestLogScores(stats + begin, count, true);
    if (IsNan(normalizer)) break;
    for (int i = 0; i < count; ++i) {
      beam.Step(begin + i, stats[begin + i].peak, std::span(labels + i * capacity, counts[i]));
    }
  }
  beam.Write(normalizer, stats);
}

ffi::Future BeamSearch(const Call& call, ThreadPool& pool) {
  const BeamProblem problem = ReadBeamSearchCall(call);
  const double nanoseconds = problem.Rows() * problem.logits.frames *
                             (50 + 0.5 * problem.logits.classes + 10.0 * problem.beam_width);
  return ParallelFor(pool, problem.Rows(), nanoseconds,
                     [=](int64_t row, Scratch& scratch) { SearchRow(problem, row, scratch); });
}

const bool kRegistered = Register<BeamSearch>("beam_search");

}  // namespace
}  // namespace jax_ctc::cpu
