// From segment ids to the places of a packed batch's clips. The twin of `_plain/segments.py`, which
// compares every id with every segment, and would add a tenth or more to a loss with few classes.
#include <algorithm>
#include <numeric>

#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu::find_clips {
namespace {

struct Span {
  int32_t start;
  int32_t length;
};

// Writes each segment's span, and returns whether the ids are valid. An empty one starts last.
bool FindSpans(std::span<const int32_t> ids, std::span<Span> spans) {
  std::ranges::fill(spans, Span{.start = static_cast<int32_t>(ids.size()), .length = 0});
  for (auto run = ids.begin(); run != ids.end();) {
    const int32_t id = *run;
    const auto end = std::find_if(run, ids.end(), [id](int32_t other) { return other != id; });
    if (id != 0) {
      if (id < 0 || id > std::ssize(spans) || spans[id - 1].length > 0) return false;
      spans[id - 1] = {.start = static_cast<int32_t>(run - ids.begin()),
                       .length = static_cast<int32_t>(end - run)};
    }
    run = end;
  }
  return true;
}

// (logit ids, label ids) -> (the fields of a Layout, each clip's segment, each segment's clip)
ffi::Future FindClips(const Call& call, ThreadPool& pool) {
  const int64_t count = call.Result(5, "clips").Dim(-1), clips_per_pack = count + 1;
  call.Result(5, "clips").Require(count > 0, "at least one segment");
  const int64_t packs = call.Result(5, "clips").Count() / count, clips = packs * clips_per_pack;
  const int64_t frames = call.Operand(0, "logit ids").Dim(-1);
  const int64_t width = call.Operand(1, "label ids").Dim(-1);
  const int32_t* const logit_ids = call.Operand(0, "logit ids").Ints(packs * frames);
  const int32_t* const label_ids = call.Operand(1, "label ids").Ints(packs * width);
  int32_t* const logit_starts = call.Result(0, "logit_starts").Ints(clips);
  int32_t* const logit_lengths = call.Result(1, "logit_lengths").Ints(clips);
  int32_t* const label_starts = call.Result(2, "label_starts").Ints(clips);
  int32_t* const label_lengths = call.Result(3, "label_lengths").Ints(clips);
  int32_t* const segment_of_clip = call.Result(4, "segments").Ints(clips);
  int32_t* const clip_of_segment = call.Result(5, "clips").Ints(packs * count);

  const auto find_in_pack = [=](int64_t pack, Scratch& scratch) {
    const std::span of_frames(scratch.Take<Span>(count), count);
    const std::span of_labels(scratch.Take<Span>(count), count);
    const bool is_valid = FindSpans(std::span(logit_ids + pack * frames, frames), of_frames) &&
                          FindSpans(std::span(label_ids + pack * width, width), of_labels);
    const int64_t first = pack * clips_per_pack;
    const std::span order(segment_of_clip + first + 1, count);
    segment_of_clip[first] = 0;
    std::iota(order.begin(), order.end(), 0);
    if (is_valid) {
      std::ranges::sort(order, {}, [&](int32_t s) { return std::pair(of_frames[s].start, s); });
    }
    for (int32_t index = 0; index < clips_per_pack; ++index) {
      const int64_t clip = first + index, segment = segment_of_clip[clip];
      const bool is_segment = is_valid && index > 0;
      const Span in_frames = is_segment ? of_frames[segment] : Span{};
      const Span in_labels = is_segment ? of_labels[segment] : Span{};
      logit_starts[clip] = in_frames.start;
      logit_lengths[clip] = is_valid ? in_frames.length : -1;
      label_starts[clip] = in_labels.start;
      label_lengths[clip] = in_labels.length;
      if (index > 0) clip_of_segment[pack * count + segment] = is_valid ? index : count;
    }
  };
  return ParallelFor(pool, packs, 0.5 * packs * (frames + width), find_in_pack);
}

const bool kRegistered = Register<FindClips>("find_clips");

}  // namespace
}  // namespace jax_ctc::cpu::find_clips
