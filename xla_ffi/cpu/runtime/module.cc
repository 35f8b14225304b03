#include "binding/module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/beam_settings.h"
#include "cpu/runtime/direct_call.h"
#include "cpu/runtime/isa.h"

NB_MODULE(cpu, module) {
  using namespace jax_ctc::cpu;
  jax_ctc::ExportHandlers(module);
  module.attr("beam_settings") = jax_ctc::kBeamSettingNames;
  module.def("call", &CallDirectly);
  module.def("supported_isas", &SupportedIsas);
  module.def("active_isa", [] { return SupportedIsas()[static_cast<int>(ActiveIsa())]; });
  module.def("use_isa", &UseIsa);
}
