// What _lm/kenlm/hash_search.py calls. Only NumPy arrays come here, so XLA is not told of it.
// Arrays of 64-bit integers come as their bytes.
#include "cpu/ngram_hashes/hash_search.h"
#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu::ngram_hashes {
namespace {

// Ranges of the two lists of terms, and which part of their pairs to try.
struct SearchTask {
  int32_t firsts_begin, firsts_end, suffixes_begin, suffixes_end, part, parts;
};

struct Match {
  uint32_t first, suffix, slot;
};

template <class T>
std::span<T> Rows(const Array& array) {
  const int64_t rows = array.Dim(-2);
  return {array.Data<T>(rows), static_cast<size_t>(rows)};
}

ProbingTable ReadTable(const Call& call) {
  const Array table = call.Operand(0, "table");
  const int64_t slots = table.Dim(-2), slot_bytes = table.Dim(-1);
  table.Require(slots > 0 && slot_bytes >= 8, "slots that start with a key");
  return {table.Data<uint8_t>(slots * slot_bytes), slots, slot_bytes};
}

BloomFilter ReadFilter(const Array& array) {
  const auto cells = Rows<uint64_t>(array);
  const int bits = std::bit_width(cells.size() / 2) - 1;
  array.Require(bits >= 1 && bits <= 32, "two arrays of 2 to 2^32 cells");
  return {cells.data(), bits};
}

// (table) -> filter, which comes with every bit set
ffi::Future FilterNgramHashes(const Call& call, ThreadPool& pool) {
  const ProbingTable table = ReadTable(call);
  const BloomFilter filter = ReadFilter(call.Result(0, "filter"));
  return ParallelFor(pool, 1, 0, [=](int64_t, Scratch&) {
    for (int64_t slot = 0; slot < table.slots; ++slot) filter.Add(filter.Address(table.Key(slot)));
  });
}

// (table, filter, firsts, suffixes, tasks) -> (matches, count)
// It adds to the matches of earlier calls, in no fixed order, and counts even those with no room.
ffi::Future MatchNgramHashes(const Call& call, ThreadPool& pool) {
  const ProbingTable table = ReadTable(call);
  const BloomFilter filter = ReadFilter(call.Operand(1, "filter"));
  const auto firsts = Rows<const uint64_t>(call.Operand(2, "firsts"));
  const auto suffixes = Rows<const uint64_t>(call.Operand(3, "suffixes"));
  const Array task_array = call.Operand(4, "tasks");
  const auto tasks = Rows<const SearchTask>(task_array);
  const auto matches = Rows<Match>(call.Result(0, "matches"));
  uint64_t* const count = call.Result(1, "count").Data<uint64_t>(1);

  const auto is_within = [](int32_t begin, int32_t end, int64_t size) {
    return 0 <= begin && begin <= end && end <= size;
  };
  double pairs = 0;
  bool are_valid = true;
  for (const SearchTask& task : tasks) {
    are_valid &= is_within(task.firsts_begin, task.firsts_end, firsts.size()) &&
                 is_within(task.suffixes_begin, task.suffixes_end, suffixes.size()) &&
                 0 <= task.part && task.part < task.parts;
    if (!are_valid) break;
    pairs += 1.0 * (task.firsts_end - task.firsts_begin) *
             (task.suffixes_end - task.suffixes_begin) / task.parts;
  }
  task_array.Require(are_valid, "ranges within the lists of terms");

  const double nanoseconds = pairs + 100.0 * tasks.size();
  return ParallelFor(pool, tasks.size(), nanoseconds, [=](int64_t index, Scratch&) {
    const SearchTask& task = tasks[index];
    const auto record = [&](uint32_t first, uint32_t suffix, uint32_t slot) {
      const uint64_t row = __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
      if (row >= matches.size()) return;
      matches[row] = {task.firsts_begin + first, task.suffixes_begin + suffix, slot};
    };
    PairSearch(table, filter, firsts.first(task.firsts_end).subspan(task.firsts_begin),
               suffixes.first(task.suffixes_end).subspan(task.suffixes_begin), record)
        .Run(task.part, task.parts);
  });
}

const bool kRegistered = [] {
  DirectHandlers()["filter_ngram_hashes"] = FilterNgramHashes;
  DirectHandlers()["match_ngram_hashes"] = MatchNgramHashes;
  return true;
}();

}  // namespace
}  // namespace jax_ctc::cpu::ngram_hashes
