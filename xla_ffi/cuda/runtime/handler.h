// How a CUDA handler is declared.
//
// Handlers may be captured into CUDA graphs. So they only enqueue work on the stream: they never
// allocate, synchronise or read device data, and their launches depend on shapes alone.
#pragma once

#include <cuda_runtime.h>

#include "binding/call.h"
#include "binding/registry.h"

namespace jax_ctc::cuda {

using Handler = void(const Call& call, cudaStream_t stream);

std::unique_ptr<ffi::Ffi> Bind(Handler* handler);

// At namespace scope: `const bool kRegistered = Register<Operation>("operation", kWorkspace);`
template <Handler* handler>
bool Register(const char* name, std::span<const Buffer> workspace = {}) {
  return AddHandler<Bind, handler>(name, workspace);
}

}  // namespace jax_ctc::cuda
