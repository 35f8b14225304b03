// The search for one clip's best path.
//
// Unless a weight is positive, scores only fall. So a path that is below some floor cannot beat one
// that ends above it, and dropping it is exact. The search starts with a high floor, under which a
// large graph has few live nodes, and lowers it until a path gets through. Each lower floor costs
// much more, so in a large graph a narrow beam first finds some path, whose score is low enough.
#include "cpu/graph/graph.h"
#include "cpu/graph/live_nodes.h"
#include "cpu/graph/trim.h"

namespace jax_ctc::cpu {
namespace {

constexpr double kFirstFloor = -16, kFloorGrowth = 4;
constexpr double kFirstBeam = 12, kBeamGrowth = 2, kWidestBeam = 50;
constexpr int64_t kLargeGraphNodes = 1 << 15;
// Moves are kept for a chunk of frames, at 1.5 bytes a node or more. Earlier chunks are redone.
constexpr int64_t kMostMovedNodes = 1 << 25;

// The scores of a frame's classes, and then that of its best label.
template <class Storage>
void ScoreFrame(const Logits& logits, int64_t clip, int64_t t, double peak, bool has_wildcards,
                double* scores) {
  const Storage* const frame = logits.Frame<Storage>(clip, t);
  const int64_t classes = logits.classes;
  for (int64_t c = 0; c < classes; ++c) scores[c] = ScoreBelowPeak<double>(Widen(frame[c]), peak);
  if (!has_wildcards) return;
  const double blank = std::exchange(scores[logits.blank], -kInfinity<double>);
  Vector<double> best = Splat<Vector<double>>(-kInfinity<double>);
  std::fill_n(scores + classes, kLanes<double>, -kInfinity<double>);
  for (int64_t c = 0; c < classes; c += kLanes<double>) {
    best = Max(Load<Vector<double>>(scores + c), best);
  }
  scores[logits.blank] = blank;
  scores[classes] = LargestLane(best);
}

template <class Real>
class Search {
 public:
  using Moves = typename LiveNodes<Real>::Moves;

  Search(const GraphDecodeProblem& problem, int64_t clip, const Graph<Real>& graph,
         GraphSummary summary, Scratch& scratch)
      : problem_(problem),
        clip_(clip),
        graph_(graph),
        summary_(summary),
        length_(problem.logits.Length(clip)),
        junctions_(graph_.size - summary.first_junction),
        chunk_frames_(Min<int64_t>(
            length_ + 1, Max<int64_t>(kMostMovedNodes / graph_.size, 2 * std::sqrt(length_) + 1))),
        last_chunk_(length_ / chunk_frames_),
        nodes_(graph_, summary.first_junction, problem.logits, scratch),
        frame_(scratch.Take<double>(problem.logits.classes + kLanes<double>)),
        checkpoints_(scratch.Take<double>(last_chunk_ * graph_.size)),
        junction_moves_(scratch.Take<uint8_t>(chunk_frames_ * junctions_)),
        moves_(scratch.Take<Moves*>(chunk_frames_ + 1)) {
    moves_[0] = scratch.Take<Moves>(chunk_frames_ * nodes_.blocks());
    AdviseHugePages(moves_[0], chunk_frames_ * nodes_.blocks() * sizeof(Moves));
    std::fill_n(frame_ + problem.logits.classes, 2, -kInfinity<double>);
  }

  // The best path's score below the frames' peaks, and its last node.
  BestWay Run() {
    const double beam = problem_.beam_thresholds[clip_];
    for (double floor = summary_.has_gains ? kLowest<double> : kFirstFloor;;) {
      const BestWay best = Sweep(floor, beam);
      if (best.score >= floor || !IsPossible(floor)) return best;
      const double reached = floor == kFirstFloor ? ScoreOfSomePath(beam) : floor;
      floor = reached < floor ? reached : floor * kFloorGrowth;
    }
  }

  // After Run has found a path.
  void Trace(int32_t node) {
    int32_t* const path = problem_.Path(clip_);
    const auto before_junctions = [&](int32_t node, int64_t step) {
      return BeforeJunctions(graph_, node, junction_moves_ + step * junctions_,
                             summary_.first_junction);
    };
    node = before_junctions(node, FramesIn(last_chunk_));
    for (int64_t chunk = last_chunk_; chunk >= 0; --chunk) {
      if (chunk < last_chunk_) {
        nodes_.Restore(Checkpoint(chunk));
        Advance(chunk);
      }
      for (int64_t step = FramesIn(chunk) - 1; step >= 0; --step) {
        path[chunk * chunk_frames_ + step] = node;
        node = before_junctions(nodes_.SourceOf(node, {moves_[step], moves_[step + 1]}), step);
      }
    }
  }

 private:
  int64_t FramesIn(int64_t chunk) const {
    return Min(chunk_frames_, length_ - chunk * chunk_frames_);
  }
  double* Checkpoint(int64_t chunk) const {
    return chunk > 0 ? checkpoints_ + (chunk - 1) * graph_.size : nullptr;
  }

  // Or 0, if none is found cheaply.
  double ScoreOfSomePath(double widest_beam) {
    if (graph_.size < kLargeGraphNodes) return 0;
    for (double beam = kFirstBeam; beam < Min(widest_beam, kWidestBeam); beam *= kBeamGrowth) {
      if (const double score = Sweep(kLowest<double>, beam).score; IsPossible(score)) return score;
    }
    return 0;
  }

  BestWay Sweep(double floor, double beam) {
    floor_ = floor, beam_ = beam;
    nodes_.Restore(nullptr);
    for (int64_t chunk = 0; chunk <= last_chunk_; ++chunk) {
      if (chunk > 0) std::copy_n(nodes_.scores(), graph_.size, Checkpoint(chunk));
      if (!Advance(chunk)) return {};
    }
    nodes_.FillJunctions(floor_, junction_moves_ + FramesIn(last_chunk_) * junctions_);
    BestWay best;
    for (int64_t node = 0; node < graph_.size; ++node) {
      if (nodes_.scores()[node] >= floor_)
        best = best.Or(BestEnding(graph_, node, nodes_.scores()));
    }
    return best;
  }

  // Returns false once no node is alive.
  bool Advance(int64_t chunk) {
    const Logits& logits = problem_.logits;
    for (int64_t step = 0; step < FramesIn(chunk); ++step) {
      const int64_t t = chunk * chunk_frames_ + step;
      VisitStorage(logits.type, [&]<class Storage>() {
        ScoreFrame<Storage>(logits, clip_, t, problem_.Stats<Real>(clip_)[t].peak,
                            summary_.has_wildcards, frame_);
      });
      if (summary_.has_wildcards) {
        frame_[logits.classes] += OnGrid<double>(graph_.weights[graph_.WildcardIndex()]);
      }
      nodes_.FillJunctions(floor_, junction_moves_ + step * junctions_);
      moves_[step + 1] = nodes_.Step(frame_, floor_, beam_, moves_[step]);
      if (moves_[step + 1] == moves_[step]) return false;
    }
    return true;
  }

  const GraphDecodeProblem& problem_;
  const int64_t clip_;
  const Graph<Real> graph_;
  const GraphSummary summary_;
  const int64_t length_, junctions_, chunk_frames_, last_chunk_;
  LiveNodes<Real> nodes_;
  double* const frame_;
  double* const checkpoints_;
  uint8_t* const junction_moves_;  // [step of the chunk, junction]
  Moves** const moves_;            // Where each step's list begins.
  double floor_ = 0, beam_ = 0;    // Of the last sweep, which Trace repeats in parts.
};

template <class Real>
__attribute__((noinline)) double Decode(const GraphDecodeProblem& problem, int64_t clip,
                                        Scratch& scratch) {
  const auto [graph, summary] = SurveyAndTrim<Real>(problem.graphs, problem.logits, clip);
  const double best_log_scores = SumAllBestLogScores(
      problem.Stats<Real>(clip), problem.logits.Length(clip), problem.normalize);
  if (!summary.is_valid || IsNan(best_log_scores) || !problem.HasValidBeam(clip)) {
    return kNan<double>;
  }
  Search<Real> search(problem, clip, graph, summary, scratch);
  const BestWay best = search.Run();
  const double score = PathScore(best.score, best_log_scores);
  if (IsFinite(score)) search.Trace(best.source);
  return score;
}

}  // namespace

template <Isa>
void GraphDecode(const GraphDecodeProblem& problem, int64_t clip, Scratch& scratch) {
  VisitStorage(problem.logits.type, [&]<class Storage>() {
    WriteTokens<RealFor<Storage>>(problem, clip, Decode<RealFor<Storage>>(problem, clip, scratch));
    FinishTokens<Storage>(problem, clip);
  });
}

template void GraphDecode<kIsa>(const GraphDecodeProblem&, int64_t, Scratch&);

}  // namespace jax_ctc::cpu
