#include "cuda/frames/frames.h"
#include "cuda/runtime/device.h"

namespace jax_ctc::cuda {
namespace {

constexpr int kThreads = 256;

// Adjacent classes moved by one instruction: 16 bytes if every frame is aligned to that, else one.
template <class Storage, int size>
struct alignas(size * sizeof(Storage)) Pack {
  static constexpr int kSize = size;
  // Loads issued before the first is used.
  static constexpr int kInFlight = size == 1 ? 16 : 4;
  Storage at[size];
};

// A frame, and this thread's place among the `lanes` that share it.
struct Assignment {
  int64_t index, clip, t;
  int lane;
  bool exists;
};

JAX_CTC_DEVICE Assignment Assign(const Logits& logits, int lanes) {
  const int64_t index = int64_t{blockIdx.x} * (kThreads / lanes) + threadIdx.x / lanes;
  return {index, index / logits.frames, index % logits.frames,
          static_cast<int>(threadIdx.x % lanes), index < logits.clips * logits.frames};
}

// The sum of exp(logit - peak) over some of a frame's classes.
template <class Real>
struct PartialSum {
  Real peak = kLowest<Real>;
  SplitSum<Real> sum;

  JAX_CTC_DEVICE SplitSum<Real> RelativeTo(Real higher_peak) const {
    const Real factor = Exp(peak - higher_peak);
    return {sum.largest * factor, sum.rest * factor};
  }
  JAX_CTC_DEVICE PartialSum operator+(const PartialSum& other) const {
    const Real highest = Max(peak, other.peak);
    SplitSum<Real> total = RelativeTo(highest);
    total.Add(other.RelativeTo(highest));
    return {highest, total};
  }
};

template <class Storage, class P, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kThreads)
    NormalizeFramesKernel(Logits logits, int lanes, FrameStats<Real>* stats) {
  const Assignment mine = Assign(logits, lanes);
  const bool live = mine.exists && mine.t < logits.Length(mine.clip);
  const int packs = live ? logits.classes / P::kSize : 0;
  const P* frame = reinterpret_cast<const P*>(logits.Frame<Storage>(live ? mine.clip : 0, mine.t));

  PartialSum<Real> partial;
  for (int first = mine.lane; first < packs; first += P::kInFlight * lanes) {
    P loaded[P::kInFlight];
#pragma unroll
    for (int i = 0; i < P::kInFlight; ++i) loaded[i] = frame[Min(first + i * lanes, packs - 1)];
    Real values[P::kInFlight * P::kSize];
    PartialSum<Real> run;
#pragma unroll
    for (int i = 0; i < P::kInFlight * P::kSize; ++i) {
      const bool inside = first + i / P::kSize * lanes < packs;
      values[i] = inside ? Widen(loaded[i / P::kSize].at[i % P::kSize]) : -kInfinity<Real>;
      run.peak = std::fmax(values[i], run.peak);  // One instruction, where Max takes two.
    }
#pragma unroll
    for (const Real value : values) run.sum.Add(Exp(value - run.peak));
    partial = partial + run;
  }

  const auto add = [](PartialSum<Real> a, PartialSum<Real> b) { return a + b; };
  partial = lanes == kThreads ? ReduceBlock(partial, add, Shared<PartialSum<Real>>())
                              : ReduceLanes(partial, add, lanes);
  if (mine.exists && mine.lane == 0) {
    stats[mine.index] =
        live ? FrameStats<Real>{partial.peak, partial.sum.LessOne()} : FrameStats<Real>{};
  }
}

template <class Storage, class P, class Real = RealFor<Storage>>
__global__ void __launch_bounds__(kThreads) WriteSoftmaxKernel(LossProblem problem, int lanes) {
  const Assignment mine = Assign(problem.logits, lanes);
  if (!mine.exists) return;
  const int packs = problem.logits.classes / P::kSize;
  P* const out = reinterpret_cast<P*>(problem.Gradient<Storage>(mine.clip, mine.t));
  const Real weight = WeighClip<Real>(problem, mine.clip).SoftmaxWeightAt(mine.t);

  if (weight == 0 || IsNan(weight)) {
    P constant;
    for (Storage& value : constant.at) value = Narrow<Storage>(weight);
    for (int i = mine.lane; i < packs; i += lanes) out[i] = constant;
    return;
  }
  const P* frame = reinterpret_cast<const P*>(problem.logits.Frame<Storage>(mine.clip, mine.t));
  const FrameStats<Real> stats = problem.Stats<Real>(mine.clip)[mine.t];
  const Real scale = weight / (1 + stats.others);
  for (int first = mine.lane; first < packs; first += P::kInFlight * lanes) {
    P loaded[P::kInFlight];
#pragma unroll
    for (int i = 0; i < P::kInFlight; ++i) loaded[i] = frame[Min(first + i * lanes, packs - 1)];
#pragma unroll
    for (int i = 0; i < P::kInFlight; ++i) {
#pragma unroll
      for (Storage& value : loaded[i].at) {
        value = Narrow<Storage>(Exp(Widen(value) - stats.peak) * scale);
      }
      if (first + i * lanes < packs) out[first + i * lanes] = loaded[i];
    }
  }
}

// Calls `launch.operator()<Storage, P>(grid, lanes)` with the widest pack that the buffers allow.
template <class Launcher>
void LaunchOverFrames(const Logits& logits, const void* output, Launcher launch) {
  int lanes = 4;
  while (lanes < kWarp && 16 * lanes < logits.classes) lanes *= 2;
  if (logits.classes > 8192) lanes = kThreads;
  const Grid grid = {CeilDiv(logits.clips * logits.frames, kThreads / lanes), kThreads,
                     kThreads / kWarp * sizeof(PartialSum<double>)};
  VisitStorage(logits.type, [&]<class Storage>() {
    const uintptr_t offsets = reinterpret_cast<uintptr_t>(logits.data) |
                              reinterpret_cast<uintptr_t>(output) |
                              logits.classes * sizeof(Storage);
    if (offsets % 16 == 0) {
      launch.template operator()<Storage, Pack<Storage, 16 / sizeof(Storage)>>(grid, lanes);
    } else {
      launch.template operator()<Storage, Pack<Storage, 1>>(grid, lanes);
    }
  });
}

}  // namespace

void NormalizeFrames(const Logits& logits, void* stats, cudaStream_t stream) {
  LaunchOverFrames(logits, nullptr, [&]<class Storage, class P>(Grid grid, int lanes) {
    Launch("normalising frames", NormalizeFramesKernel<Storage, P>, grid, stream, logits, lanes,
           static_cast<FrameStats<RealFor<Storage>>*>(stats));
  });
}

void WriteSoftmax(const LossProblem& problem, cudaStream_t stream) {
  LaunchOverFrames(
      problem.logits, problem.gradient, [&]<class Storage, class P>(Grid grid, int lanes) {
        Launch("writing the softmax", WriteSoftmaxKernel<Storage, P>, grid, stream, problem, lanes);
      });
}

}  // namespace jax_ctc::cuda
