#include "binding/edit_distance_call.h"
#include "cuda/edit_distance/edit_distance.h"
#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda::edit_distance {
namespace {

const std::array kWorkspace = {
    PerClip("boundaries", CeilDiv(Axis(0, -1), EditEdge::kCells) * sizeof(EditEdge))};

void EditDistance(const Call& call, cudaStream_t stream) {
  const EditProblem problem = ReadEditCall(call);
  CountEdits(problem, call.Workspace(kWorkspace, problem.rows)[0], stream);
}

const bool kRegistered = Register<EditDistance>("edit_distance", kWorkspace);

}  // namespace
}  // namespace jax_ctc::cuda::edit_distance
