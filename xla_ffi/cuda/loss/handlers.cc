#include "binding/loss_call.h"
#include "cuda/frames/frames.h"
#include "cuda/loss/loss.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {
namespace {

template <bool kCheckpoints>
void Forward(const Call& call, cudaStream_t stream) {
  const LossProblem problem = ReadForwardCall(call, kCheckpoints);
  void* const tile_edges = VisitStorage(problem.logits.type, [&]<class Storage>() -> void* {
    return call.Result(2 + kCheckpoints, "tile edges")
        .Data<Wide<RealFor<Storage>>>(TileEdgeCount(problem));
  });
  NormalizeFrames(problem.logits, problem.stats, stream);
  Sweep(problem, tile_edges, stream);
}

void Backward(const Call& call, cudaStream_t stream) {
  const LossProblem problem = ReadBackwardCall(call);
  int32_t* const slot_tables = call.Result(1, "slot tables").Ints(SlotTableSize(problem.logits));
  WriteSoftmax(problem, stream);
  SubtractOccupancy(problem, slot_tables, stream);
}

const bool kRegistered = Register<Forward<false>>("loss") &&
                         Register<Forward<true>>("loss_forward") &&
                         Register<Backward>("loss_backward");

}  // namespace
}  // namespace jax_ctc::cuda
