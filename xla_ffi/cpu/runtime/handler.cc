#include "cpu/runtime/handler.h"

#include <atomic>

namespace jax_ctc::cpu {
namespace {

// Waking a thread and handing the result back through it takes a few tens of microseconds.
constexpr double kNanosecondsPerThread = 50e3;

ffi::Future Finished(ffi::Error error) {
  ffi::Promise promise;
  ffi::Future future(promise);
  error.success() ? promise.SetAvailable() : promise.SetError(error);
  return future;
}

struct XlaThreads final : ThreadPool {
  explicit XlaThreads(ffi::ThreadPool pool) : pool(pool) {}
  int64_t ThreadCount() const override { return pool.num_threads(); }
  void Schedule(std::function<void()> work) override { pool.Schedule(std::move(work)); }

  ffi::ThreadPool pool;
};

struct Job {
  Task task;
  int64_t count;
  int64_t shares;  // A run is one such share of the tasks that remain.
  ffi::CountDownPromise done;
  std::atomic<int64_t> next{0};

  // A run of tasks, since neighbours share cache lines and pages. Runs shrink, to finish together.
  std::pair<int64_t, int64_t> Claim() {
    const int64_t size = Max<int64_t>((count - next) / shares, 1);
    const int64_t begin = next.fetch_add(size);
    return {begin, Min(begin + size, count)};
  }

  void Work() {
    Scratch scratch;
    ffi::Error error;
    int64_t finished = 0;
    while (next < count) {
      for (auto [index, end] = Claim(); index < end; ++index, ++finished) {
        try {
          scratch.Reset();
          if (error.success()) task(index, scratch);
        } catch (...) {
          error = CurrentError();
        }
      }
    }
    if (finished > 0) done.CountDown(finished, error);
  }
};

}  // namespace

ffi::Future ParallelFor(ThreadPool& pool, int64_t count, double nanoseconds, Task task,
                        Handout handout) {
  if (count == 0) return Finished(ffi::Error::Success());
  const int64_t threads =
      Max(Min<double>(Min(count, pool.ThreadCount()), nanoseconds / kNanosecondsPerThread), 1.0);
  const int64_t shares = handout == Handout::kRuns ? 3 * threads : count;
  const std::shared_ptr<Job> job(
      new Job{std::move(task), count, shares, ffi::CountDownPromise(count)});
  ffi::Future future(job->done);
  for (int helper = 2; helper <= threads; ++helper) pool.Schedule([job] { job->Work(); });
  job->Work();
  return future;
}

std::map<std::string, Handler*>& DirectHandlers() {
  static std::map<std::string, Handler*> handlers;
  return handlers;
}

std::unique_ptr<ffi::Ffi> Bind(Handler* handler) {
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs().Ctx<ffi::ThreadPool>().To(
      [handler](ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
                ffi::ThreadPool threads) {
        try {
          XlaThreads pool(threads);
          return handler(Call(operands, results, attributes), pool);
        } catch (...) {
          return Finished(CurrentError());
        }
      });
}

}  // namespace jax_ctc::cpu
