// Counts the edits between two token rows, a machine word of table cells at a time.
//
// The Levenshtein table has a row per reference token and a column per hypothesis token. Adjacent
// cells differ by -1, 0 or +1, so a stripe of rows advances one column in a few bit operations
// (Myers, 1999; Hyyrö, 2003). Only a band of diagonals is filled (Ukkonen, 1985), and the edits are
// counted by walking back from the last cell.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "core/edit_distance.h"

namespace jax_ctc::cpu {

// Keeps its buffers between rows, so that short rows allocate nothing.
class EditCounter {
 public:
  Edits Count(const int32_t* hypothesis, int64_t hypothesis_length, const int32_t* reference,
              int64_t reference_length) {
    NumberTokens(hypothesis, hypothesis_length, reference, reference_length);
    // A path that strays `slack` diagonals costs at least the difference in length plus twice the
    // slack. So any path's cost gives a band that is sure to hold every cheapest path.
    const int64_t unavoidable = std::abs(hypothesis_length - reference_length);
    const int64_t first_slack = kStripe / 2 + reference_length / 128;
    const Edits edits = CountInBand(first_slack);
    const int64_t needed_slack = (edits.distance() - unavoidable) / 2;
    return needed_slack <= first_slack ? edits : CountInBand(needed_slack);
  }

 private:
  using Word = uint64_t;
  static constexpr int64_t kStripe = 8 * sizeof(Word);
  static constexpr int64_t kCachedBytes = 2 << 20;
  static constexpr int64_t kCheckpoints = 32;

  // For one column of a stripe: the cells that an insertion, or a deletion, reaches at least cost.
  struct Moves {
    Word insertion, deletion;
  };
  // Per column, how the row above a stripe changes from the column before.
  enum Change : uint8_t { kRises = 1, kFalls = 2 };
  using Boundary = std::vector<uint8_t>;

  // Renames each token to its first position in the reference, or to one past the last position.
  void NumberTokens(const int32_t* hypothesis, int64_t hypothesis_length, const int32_t* reference,
                    int64_t reference_length) {
    const int32_t absent = reference_length;
    const int bits = 64 - __builtin_clzll(4 * reference_length + 1);
    first_positions_.assign(size_t{1} << bits, absent);
    auto first_position = [&](int32_t token) -> int32_t& {
      size_t slot = static_cast<uint64_t>(token) * 0x9E3779B97F4A7C15 >> (64 - bits);
      while (first_positions_[slot] != absent && reference[first_positions_[slot]] != token) {
        slot = (slot + 1) & (first_positions_.size() - 1);
      }
      return first_positions_[slot];
    };
    reference_.resize(reference_length);
    for (int32_t row = 0; row < reference_length; ++row) {
      int32_t& first = first_position(reference[row]);
      reference_[row] = first = std::min(first, row);
    }
    hypothesis_.resize(hypothesis_length);
    std::transform(hypothesis, hypothesis + hypothesis_length, hypothesis_.begin(), first_position);
    matches_.assign(reference_length + 1, 0);
  }

  Edits CountInBand(int64_t slack) {
    row_ = reference_.size();
    column_ = hypothesis_.size();
    lowest_diagonal_ = std::min<int64_t>(0, column_ - row_) - slack;
    highest_diagonal_ = std::max<int64_t>(0, column_ - row_) + slack;
    width_ = std::min(column_, highest_diagonal_ - lowest_diagonal_ + kStripe);
    edits_ = {};
    top_.assign(column_, kRises);
    WalkBack(0, CeilDiv(row_, kStripe), top_);
    edits_.insertions += column_;
    return edits_;
  }

  int64_t FirstColumn(int64_t stripe) const {
    return std::max<int64_t>(0, stripe * kStripe + lowest_diagonal_);
  }
  int64_t EndColumn(int64_t stripe) const {
    return std::min(column_, (stripe + 1) * kStripe + highest_diagonal_);
  }

  // Takes the walk through stripes [begin, end). When their moves are too many to store, it keeps a
  // fixed number of boundaries and fills each part again, which keeps memory linear in the length.
  void WalkBack(int64_t begin, int64_t end, Boundary& boundary) {
    const int64_t stripes = end - begin;
    const bool fits =
        stripes <= kCheckpoints || stripes * width_ <= kCachedBytes / int64_t{sizeof(Moves)};
    moves_.resize(std::max<size_t>(moves_.size(), (fits ? stripes : 1) * width_));
    if (fits) {
      auto moves_of = [&](int64_t stripe) { return moves_.data() + (stripe - begin) * width_; };
      for (int64_t stripe = begin; stripe < end; ++stripe) Fill(stripe, boundary, moves_of(stripe));
      for (int64_t stripe = end; stripe-- > begin;) WalkStripe(stripe, moves_of(stripe));
      return;
    }
    const int64_t part = CeilDiv(stripes, kCheckpoints);
    std::vector<Boundary> checkpoints;
    for (int64_t stripe = begin; stripe < end; ++stripe) {
      if ((stripe - begin) % part == 0) checkpoints.push_back(boundary);
      Fill(stripe, boundary, moves_.data());
    }
    for (int64_t index = checkpoints.size(); index-- > 0;) {
      const int64_t first = begin + index * part;
      WalkBack(first, std::min(end, first + part), checkpoints[index]);
    }
  }

  // Fills a stripe's share of the band and moves `boundary` from its top to its bottom. Cells
  // outside the band count as reached by insertions or deletions alone, which can only
  // overestimate.
  void Fill(int64_t stripe, Boundary& boundary, Moves* moves) {
    const int32_t* tokens = reference_.data() + stripe * kStripe;
    const int64_t rows = std::min<int64_t>(kStripe, reference_.size() - stripe * kStripe);
    Word* matches = matches_.data();
    for (int64_t row = 0; row < rows; ++row) matches[tokens[row]] |= Word{1} << row;

    const int32_t* hypothesis = hypothesis_.data();
    uint8_t* changes = boundary.data();
    Word rises_down = ~Word{0}, falls_down = 0;
    for (int64_t column = FirstColumn(stripe), end = EndColumn(stripe); column < end; ++column) {
      const Word top_rises = changes[column] & kRises, top_falls = changes[column] / kFalls;
      const Word seeds = matches[hypothesis[column]] | top_falls;
      const Word same_as_diagonal =
          (((seeds & rises_down) + rises_down) ^ rises_down) | seeds | falls_down;
      const Word rises_across = falls_down | ~(same_as_diagonal | rises_down);
      const Word falls_across = same_as_diagonal & rises_down;
      changes[column] =
          (rises_across >> (kStripe - 1)) * kRises + (falls_across >> (kStripe - 1)) * kFalls;
      const Word rises_above = 2 * rises_across + top_rises;
      rises_down = (2 * falls_across + top_falls) | ~(same_as_diagonal | rises_above);
      falls_down = rises_above & same_as_diagonal;
      *moves++ = {rises_across, rises_down};
    }
    for (int64_t row = 0; row < rows; ++row) matches[tokens[row]] = 0;
  }

  // Ties go to an insertion, then to a deletion.
  void WalkStripe(int64_t stripe, const Moves* moves) {
    const int64_t top = stripe * kStripe, first = FirstColumn(stripe);
    int64_t row = row_, column = EndColumn(stripe), substitutions = 0, diagonals = 0;
    while (row > top && column > first) {
      const Moves& here = moves[column - 1 - first];
      const Word cell = Word{1} << (row - 1 - top);
      if (here.insertion & cell) {
        --column;
      } else if (here.deletion & cell) {
        --row;
      } else {
        substitutions += hypothesis_[--column] != reference_[--row];
        ++diagonals;
      }
    }
    edits_.substitutions += substitutions;
    edits_.insertions += column_ - column - diagonals;
    edits_.deletions += row_ - top - diagonals;
    row_ = top;
    column_ = column;
  }

  std::vector<int32_t> first_positions_, hypothesis_, reference_;
  std::vector<Word> matches_;  // Per token, the rows of the current stripe that hold it.
  std::vector<Moves> moves_;
  Boundary top_;
  int64_t lowest_diagonal_, highest_diagonal_, width_;
  int64_t row_, column_;  // Where the walk stands.
  Edits edits_;
};

}  // namespace jax_ctc::cpu
