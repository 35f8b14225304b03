// How a CPU handler is declared, and how it spreads work over XLA's thread pool.
#pragma once

#include <functional>

#include "binding/call.h"
#include "binding/registry.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

using Task = std::function<void(int64_t index, Scratch& scratch)>;

// A thread takes neighbouring tasks together, unless they are meant to overlap in time.
enum class Handout { kRuns, kOneByOne };

// Runs task(0) to task(count - 1), on the calling thread alone if `nanoseconds`, a rough estimate
// of their total time, would not repay waking another. Tasks may outlive the handler, so they must
// capture by value. The handler cannot wait for them: it may hold the pool's only free thread.
ffi::Future ParallelFor(ffi::ThreadPool pool, int64_t count, double nanoseconds, Task task,
                        Handout handout = Handout::kRuns);

using Handler = ffi::Future(const Call& call, ffi::ThreadPool pool);

std::unique_ptr<ffi::Ffi> Bind(Handler* handler);

// At namespace scope: `const bool kRegistered = Register<Operation>("operation");`
template <Handler* handler>
bool Register(const char* name) {
  return AddHandler<Bind, handler>(name);
}

}  // namespace jax_ctc::cpu
