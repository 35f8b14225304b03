// Runs a CPU handler on NumPy arrays, without XLA. Platforms with no kernels reach it by callback.
#pragma once

#include <nanobind/nanobind.h>

namespace jax_ctc::cpu {

// The arrays must be C-contiguous, and the attributes integers or booleans.
void CallDirectly(const char* operation, nanobind::list operands, nanobind::list results,
                  nanobind::dict attributes);

}  // namespace jax_ctc::cpu
