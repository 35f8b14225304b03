// The handlers of one extension module, by operation name. Each adds itself when the module loads.
#pragma once

#include <map>
#include <span>
#include <string>

#include "binding/buffers.h"
#include "xla/ffi/api/c_api.h"

namespace jax_ctc {

inline std::map<std::string, XLA_FFI_Handler*>& Handlers() {
  static std::map<std::string, XLA_FFI_Handler*> handlers;
  return handlers;
}

// Each handler's workspace under the handler's name, and other buffers that Python has to size.
inline std::map<std::string, std::vector<Buffer>>& DeclaredBuffers() {
  static std::map<std::string, std::vector<Buffer>> buffers;
  return buffers;
}

inline bool DeclareBuffers(const char* name, std::span<const Buffer> buffers) {
  DeclaredBuffers()[name] = {buffers.begin(), buffers.end()};
  return true;
}

// XLA takes a bare function pointer, so each handler needs a function of its own.
template <auto bind, auto handler>
bool AddHandler(const char* name, std::span<const Buffer> workspace) {
  Handlers()[name] = [](XLA_FFI_CallFrame* frame) {
    static const auto* bound = bind(handler).release();
    return bound->Call(frame);
  };
  return DeclareBuffers(name, workspace);
}

}  // namespace jax_ctc
