#include <algorithm>

#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu {
namespace {

// (paths, lengths) -> (tokens, counts)
ffi::Future Collapse(const Call& call, ThreadPool& pool) {
  const int64_t rows = call.Operand(1, "lengths").Count(), width = call.Operand(0, "paths").Dim(-1);
  const int32_t* paths = call.Operand(0, "paths").Ints(rows * width);
  const int32_t* lengths = call.Operand(1, "lengths").Ints(rows);
  int32_t* tokens = call.Result(0, "tokens").Ints(rows * width);
  int32_t* counts = call.Result(1, "counts").Ints(rows);
  const int64_t blank = call.Integer("blank_id");
  const auto padding = static_cast<int32_t>(call.Integer("padding"));
  const bool keeps_repeats = !call.Flag("merge_repeated");

  const auto collapse_row = [=](int64_t row) {
    const int32_t* path = paths + row * width;
    int32_t* kept = tokens + row * width;
    const bool is_valid = lengths[row] >= 0 && lengths[row] <= width;
    const int32_t frames = is_valid ? lengths[row] : 0;
    int32_t count = 0, previous = -1;
    // Every class is written and only some are counted, since a branch would be mispredicted.
    for (int32_t frame = 0; frame < frames; ++frame) {
      const int32_t label = kept[count] = path[frame];
      count += (label >= 0) & (label != blank) & (keeps_repeats | (label != previous));
      previous = label;
    }
    std::fill(kept + count, kept + width, padding);
    counts[row] = is_valid ? count : -1;
  };
  const int64_t rows_per_task = 1 + 20'000 / (width + 1);  // A frame takes about a nanosecond.
  const auto collapse_rows = [=](int64_t task, Scratch&) {
    for (int64_t row = task * rows_per_task; row < Min(rows, (task + 1) * rows_per_task); ++row) {
      collapse_row(row);
    }
  };
  return ParallelFor(pool, CeilDiv(rows, rows_per_task), rows * width, collapse_rows);
}

const bool kRegistered = Register<Collapse>("collapse");

}  // namespace
}  // namespace jax_ctc::cpu
