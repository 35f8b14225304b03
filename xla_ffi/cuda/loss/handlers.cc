#include "binding/loss_call.h"
#include "cuda/frames/frames.h"
#include "cuda/loss/loss.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

const Buffer kTileEdges =
    PerRow("tile edges", TileEdgesPerRow(kFrames, kLabelWidth) * SizeOf<Wide>());
const Buffer kSlotTables = PerClip("slot tables", SlotsPerClip(kClasses) * sizeof(int32_t));
const std::array kForwardWorkspace = {kTileEdges};
const std::array kBackwardWorkspace = {kSlotTables};

template <bool kSaves>
void Forward(const Call& call, cudaStream_t stream) {
  const LossProblem problem = ReadForwardCall(call, kSaves);
  const auto [tile_edges] = call.Workspace(kForwardWorkspace, problem.Rows());
  NormalizeFrames(problem.logits, problem.stats, stream);
  Sweep(problem, tile_edges, stream);
}

void Backward(const Call& call, cudaStream_t stream) {
  const LossProblem problem = ReadBackwardCall(call);
  const auto [slot_tables] = call.Workspace(kBackwardWorkspace, problem.Rows());
  WriteSoftmax(problem, stream);
  SubtractOccupancy(problem, slot_tables, stream);
}

const bool kRegistered = Register<Forward<false>>("loss", std::array{kFrameStats, kTileEdges}) &&
                         Register<Forward<true>>("loss_forward", kForwardWorkspace) &&
                         Register<Backward>("loss_backward", kBackwardWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda
