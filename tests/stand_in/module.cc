// Binds the CUDA handlers as CPU custom calls, in place of cuda/runtime/handler.cc and
// cuda/runtime/module.cc.
#include "binding/module.h"

#include <mutex>

#include "cuda/runtime/handler.h"

namespace jax_ctc::cuda {

std::unique_ptr<ffi::Ffi> Bind(Handler* handler) {
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs().To(
      [handler](ffi::RemainingArgs operands, ffi::RemainingRets results,
                ffi::Dictionary attributes) {
        static std::mutex one_device;
        const std::lock_guard lock(one_device);
        // An element that no kernel writes then reads as NaN or as a wild integer.
        for (size_t i = 0; i < results.size(); ++i) {
          const ffi::AnyBuffer result = **results.get<ffi::AnyBuffer>(i);
          bool is_state = false;  // Which shares its operand's memory.
          for (size_t j = 0; j < operands.size(); ++j) {
            is_state |= operands.get<ffi::AnyBuffer>(j)->untyped_data() == result.untyped_data();
          }
          if (is_state) continue;
          const bool is_integer = result.element_type() == ffi::S32;
          std::fill_n(static_cast<char*>(result.untyped_data()), result.size_bytes(),
                      is_integer ? 0x7f : -1);
        }
        try {
          handler(Call(operands, results, attributes), nullptr);
          return ffi::Error::Success();
        } catch (...) {
          return CurrentError();
        }
      });
}

}  // namespace jax_ctc::cuda

NB_MODULE(stand_in, module) { jax_ctc::ExportHandlers(module); }
