// Look-up in the flat tries that jax_ctc/_lm/trie.py builds.
//
// Links are clamped, so that even a corrupt table cannot cause a stray read or an endless loop.
#pragma once

#include "core/lanes.h"

namespace jax_ctc {

inline constexpr int32_t kRoot = 0;
inline constexpr int32_t kNoNode = -1;

// A Node starts with `symbol` and `first_child`. Its children end where the next node's begin.
template <class Node>
struct Trie {
  const Node* nodes;  // [size + 1]
  int32_t size;

  JAX_CTC_INLINE bool Has(int32_t node) const { return node >= 0 && node < size; }
  JAX_CTC_INLINE int32_t FirstChild(int32_t node) const {
    return Min<uint32_t>(nodes[node].first_child, size);
  }
  JAX_CTC_INLINE bool IsLeaf(int32_t node) const {
    return nodes[node].first_child == nodes[node + 1].first_child;
  }

  // The child of `parent` for `symbol`, or kNoNode. If symbols are spread evenly below `alphabet`,
  // a few interpolated guesses replace most of the bisection, and so most of its cache misses.
  JAX_CTC_INLINE int32_t Child(int32_t parent, int32_t symbol, int32_t alphabet = 0) const {
    int32_t first = FirstChild(parent), last = FirstChild(parent + 1);
    int32_t lowest = 0, above = alphabet;  // The symbols in [first, last) lie in [lowest, above).
    for (int guesses = 0; guesses < 4 && last - first > 4 && symbol < above; ++guesses) {
      const float share = (symbol - lowest + 0.5f) / (above - lowest);
      const int32_t guess = Min(first + static_cast<int32_t>(share * (last - first)), last - 1);
      const int32_t found = nodes[guess].symbol;
      if (found == symbol) return guess;
      if (found < symbol) {
        first = guess + 1, lowest = Max(found + 1, lowest);
      } else {
        last = guess, above = found;
      }
    }
    int32_t count = last - first;
    if (count <= 0) return kNoNode;
    for (; count > 1; count -= count / 2) {
      first += nodes[first + count / 2].symbol <= symbol ? count / 2 : 0;
    }
    return nodes[first].symbol == symbol ? first : kNoNode;
  }
};

struct BackoffNode {
  int32_t symbol;
  int32_t first_child;
  float score;     // For reaching this node from its parent.
  float backoff;   // For leaving it for `suffix`.
  int32_t suffix;  // The same symbols, less as few of the oldest as possible.
};

// An n-gram model over words, or an Aho-Corasick automaton over characters. A node is a state.
struct BackoffTrie : Trie<BackoffNode> {
  // Moves `state` past `symbol` and returns the score. If no state knows it, ends at the root.
  JAX_CTC_INLINE float Advance(int32_t& state, int32_t symbol, int32_t alphabet = 0) const {
    float score = 0;
    int32_t child;
    while ((child = Child(state, symbol, alphabet)) == kNoNode) {
      if (state == kRoot) return score;
      score += nodes[state].backoff;
      state = Suffix(state);
    }
    // Forget what cannot change a later score, so that equivalent states compare equal.
    state = child;
    while (state != kRoot && IsLeaf(state) && nodes[state].backoff == 0) state = Suffix(state);
    return score + nodes[child].score;
  }

  JAX_CTC_INLINE int32_t Suffix(int32_t node) const {
    return Min<uint32_t>(nodes[node].suffix, node - 1);
  }
};

}  // namespace jax_ctc
