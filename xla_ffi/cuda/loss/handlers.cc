#include "binding/loss_call.h"
#include "cuda/frames/normalize.h"
#include "cuda/loss/loss.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::loss {
namespace {

const Buffer kTileEdges = PerRow(
    "tile edges", 2 * TileEdgesPerSweep(kFrames, kMostLabels, kClipsPerPack) * SizeOf<Wide>());
const Buffer kLastCheckpoints = PerRow(
    "last checkpoints", kClipsPerPack* CheckpointPairs(kMostLabels) * SizeOf<CheckpointPair>());
const Size kSweepsAgain = 1 - kSavesCheckpoints;
const std::array kLossWorkspace = {kFrameStats, kLabelLogits, kTileEdges, kLastCheckpoints};
const std::array kForwardWorkspace = {
    kTileEdges, PerRow("last checkpoints", kSweepsAgain* kLastCheckpoints.bytes)};

const Size kSlotsPerRow = HasManyClasses(kClasses) * Min(kClasses, kMostLabels + 1);
const std::array kBackwardWorkspace = {
    PerClip("class groups", kClipsPerPack* HasManyClasses(kClasses) * ClassGroupsPerClip(kClasses) *
                                sizeof(ClassGroup)),
    PerRow("slots", kClipsPerPack * kSlotsPerRow * sizeof(Slot)),
    PerRow("slot gradients", kFrames * kSlotsPerRow * kRealBytes),
    PerRow("checkpoints", kSweepsAgain* kCheckpointBytes),
    PerRow("tile edges", kSweepsAgain* kTileEdges.bytes)};

void FindLosses(const LossProblem& problem, const LossSpace& space, cudaStream_t stream) {
  NormalizeFrames(problem.logits, problem.stats, stream,
                  {.label_logits = problem.label_logits, .labels = problem.labels});
  Sweep(problem, space, stream);
  WriteLosses(problem, space, stream);
}

void Loss(const Call& call, cudaStream_t stream) {
  LossProblem problem = ReadForwardCall(call, false);
  const auto [stats, label_logits, tile_edges, last_checkpoints] =
      call.Workspace(kLossWorkspace, problem.Rows());
  problem.label_logits = label_logits;
  FindLosses(problem, {.tile_edges = tile_edges, .last_checkpoints = last_checkpoints}, stream);
}

void Forward(const Call& call, cudaStream_t stream) {
  const LossProblem problem = ReadForwardCall(call, true);
  const auto [tile_edges, last_checkpoints] = call.Workspace(kForwardWorkspace, problem.Rows());
  FindLosses(problem, {.tile_edges = tile_edges, .last_checkpoints = last_checkpoints}, stream);
}

void Backward(const Call& call, cudaStream_t stream) {
  LossProblem problem = ReadBackwardCall(call);
  const auto [class_groups, slots, gradients, checkpoints, tile_edges] =
      call.Workspace(kBackwardWorkspace, problem.Rows());
  if (!call.Flag("saves_checkpoints")) {
    problem.checkpoints = checkpoints;
    Sweep(problem, {.tile_edges = tile_edges}, stream);
  }
  const LossSpace space{.class_groups = class_groups, .slots = slots, .slot_gradients = gradients};
  if (space.slots) NumberSlots(problem, space, stream);
  WriteSlotGradients(problem, space, stream);
  if (space.slots) WriteGradient(problem, space, stream);
}

const bool kRegistered = Register<Loss>("loss", kLossWorkspace) &&
                         Register<Forward>("loss_forward", kForwardWorkspace) &&
                         Register<Backward>("loss_backward", kBackwardWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda::loss
