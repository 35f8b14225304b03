// A handler's view of one custom call: its buffers, checked before any kernel sees them.
//
// The Python side always passes these checks. They guard against a stale build or a hand-made
// call, and throw exceptions that the handler's wrapper turns into XLA errors.
#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

#include "binding/buffers.h"
#include "core/batch.h"
#include "xla/ffi/api/ffi.h"

namespace jax_ctc {

namespace ffi = xla::ffi;

// Out of line, like most of this header, to keep XLA's templates out of each handler's build.
class Array {
 public:
  Array(ffi::AnyBuffer buffer, const char* name) : buffer_(buffer), name_(name) {}

  int64_t Count() const { return buffer_.element_count(); }
  // The size of an axis, counted from the end: -1 is the last.
  int64_t Dim(int axis) const;
  FloatType Floats() const;
  // The data, which must be long enough for `count` values of T.
  template <class T>
  T* Data(int64_t count) const {
    return static_cast<T*>(Bytes(count * sizeof(T)));
  }
  // The data, which must be exactly `count` values of int32.
  int32_t* Ints(int64_t count) const;
  void* Bytes(int64_t size) const;
  void Require(bool condition, std::string_view expected) const;

 private:
  ffi::AnyBuffer buffer_;
  const char* name_;
};

class Call {
 public:
  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes)
      : operands_(operands), results_(results), attributes_(attributes) {}

  Array Operand(int index, const char* name) const;
  Array Result(int index, const char* name) const;

  // An operand or result that was declared as a buffer, in a call with so many rows.
  Memory Operand(int index, const Buffer& buffer, int64_t rows) const;
  Memory Result(int index, const Buffer& buffer, int64_t rows) const;
  // The buffers that the handler was registered with, which are the call's last results.
  template <size_t kCount>
  std::array<Memory, kCount> Workspace(const std::array<Buffer, kCount>& buffers,
                                       int64_t rows) const {
    std::array<Memory, kCount> memory;
    for (size_t i = 0; i < kCount; ++i) {
      memory[i] = Result(results_.size() - kCount + i, buffers[i], rows);
    }
    return memory;
  }

  int64_t Integer(const char* attribute) const;
  bool Flag(const char* attribute) const;

  // Operands `index` and `index + 1`: the array and its lengths. Logits also take the attributes
  // `blank_id` and `time_major`. If they are packed, the caller still has to fill in `starts`.
  Logits ReadLogits(int index) const;
  Labels ReadLabels(int index, const Logits& logits) const;

 private:
  template <class T>
  T Attribute(const char* name) const;
  int64_t ClipsPerPack() const;
  int64_t Evaluate(const Size& size) const;
  Memory MemoryOf(const Array& array, const Buffer& buffer, int64_t rows) const;

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
};

// The XLA error for the exception being handled. An exception that escaped would abort Python.
ffi::Error CurrentError();

}  // namespace jax_ctc
