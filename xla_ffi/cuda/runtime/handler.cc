#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {

std::unique_ptr<ffi::Ffi> Bind(Handler* handler) {
  const auto run = [handler](ffi::RemainingArgs operands, ffi::RemainingRets results,
                             ffi::Dictionary attributes, cudaStream_t stream) {
    try {
      handler(Call(operands, results, attributes), stream);
      return ffi::Error::Success();
    } catch (...) {
      return CurrentError();
    }
  };
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attrs()
      .Ctx<ffi::PlatformStream<cudaStream_t>>()
      .To(run, {ffi::Traits::kCmdBufferCompatible});
}

}  // namespace jax_ctc::cuda
