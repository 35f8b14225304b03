#include "binding/module.h"

#include <cuda_runtime.h>

NB_MODULE(cuda, module) {
  jax_ctc::ExportHandlers(module);
  module.attr("cuda_version") = CUDART_VERSION;
}
