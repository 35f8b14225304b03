// How a CPU handler is declared, and how it spreads work over XLA's thread pool.
#pragma once

#include <functional>

#include "binding/call.h"
#include "binding/registry.h"
#include "cpu/runtime/scratch.h"

namespace jax_ctc::cpu {

// XLA's threads, or those of a direct call.
struct ThreadPool {
  virtual int64_t ThreadCount() const = 0;
  virtual void Schedule(std::function<void()> work) = 0;
};

using Task = std::function<void(int64_t index, Scratch& scratch)>;

// A thread takes neighbouring tasks together, unless they are meant to overlap in time.
enum class Handout { kRuns, kOneByOne };

// Runs task(0) to task(count - 1), on the calling thread alone if `nanoseconds`, a rough estimate
// of their total time, would not repay waking another. Tasks may outlive the handler, so they must
// capture by value. The handler cannot wait for them: it may hold the pool's only free thread.
ffi::Future ParallelFor(ThreadPool& pool, int64_t count, double nanoseconds, Task task,
                        Handout handout = Handout::kRuns);

using Handler = ffi::Future(const Call& call, ThreadPool& pool);

std::unique_ptr<ffi::Ffi> Bind(Handler* handler);

// The handlers by operation name, for calls that do not come through XLA.
std::map<std::string, Handler*>& DirectHandlers();

// At namespace scope: `const bool kRegistered = Register<Operation>("operation", kWorkspace);`
template <Handler* handler>
bool Register(const char* name, std::span<const Buffer> workspace = {}) {
  DirectHandlers()[name] = handler;
  return AddHandler<Bind, handler>(name, workspace);
}

}  // namespace jax_ctc::cpu
