#include "binding/call.h"

#include <new>

namespace jax_ctc {
namespace {

// Kernels count frames, labels and classes in int32, with room to round up.
constexpr int64_t kMaxAxisSize = 2'000'000'000;

template <class T>
T ValueOrThrow(ffi::ErrorOr<T> value, const char* name) {
  if (!value.has_value()) throw std::invalid_argument(name + (": " + value.error().message()));
  return *value;
}

}  // namespace

void Array::Require(bool condition, std::string_view expected) const {
  if (condition) return;
  std::string shape;
  for (int64_t size : buffer_.dimensions()) {
    shape += (shape.empty() ? "" : ", ") + std::to_string(size);
  }
  throw std::invalid_argument(
      name_ + (" has shape [" + shape + "] and must have " + std::string(expected)));
}

int64_t Array::Dim(int axis) const {
  const int rank = buffer_.dimensions().size();
  Require(rank + axis >= 0, "more axes");
  return buffer_.dimensions()[rank + axis];
}

FloatType Array::Floats() const {
  const ffi::DataType type = buffer_.element_type();
  if (type == ffi::F16) return FloatType::kFloat16;
  if (type == ffi::BF16) return FloatType::kBFloat16;
  if (type == ffi::F32) return FloatType::kFloat32;
  Require(type == ffi::F64, "type float16, bfloat16, float32 or float64");
  return FloatType::kFloat64;
}

int32_t* Array::Ints(int64_t count) const {
  Require(buffer_.element_type() == ffi::S32, "type int32");
  if (Count() != count) Require(false, std::to_string(count) + " elements");
  return static_cast<int32_t*>(buffer_.untyped_data());
}

void* Array::Bytes(int64_t size) const {
  if (static_cast<int64_t>(buffer_.size_bytes()) < size) {
    Require(false, std::to_string(size) + " bytes");
  }
  return buffer_.untyped_data();
}

Array Call::Operand(int index, const char* name) const {
  return {ValueOrThrow(operands_.get<ffi::AnyBuffer>(index), name), name};
}

Array Call::Result(int index, const char* name) const {
  return {*ValueOrThrow(results_.get<ffi::AnyBuffer>(index), name), name};
}

Memory Call::Operand(int index, const Buffer& buffer, int64_t rows) const {
  return MemoryOf(Operand(index, buffer.name), buffer, rows);
}

Memory Call::Result(int index, const Buffer& buffer, int64_t rows) const {
  return MemoryOf(Result(index, buffer.name), buffer, rows);
}

Memory Call::MemoryOf(const Array& array, const Buffer& buffer, int64_t rows) const {
  // Every operation's second operand has one length for each clip.
  const int64_t count = buffer.per_row ? rows : Operand(1, "lengths").Count();
  const int64_t bytes = count / ClipsPerPack() * Evaluate(buffer.bytes);
  return {bytes > 0 ? array.Bytes(bytes) : nullptr};
}

int64_t Call::ClipsPerPack() const {
  if (!attributes_.contains("is_packed") || !Flag("is_packed")) return 1;
  const Array lengths = Operand(1, "logit_lengths");
  lengths.Require(lengths.Dim(-1) >= 1 && lengths.Dim(-1) <= kMaxAxisSize, "1 to 2e9 clips a pack");
  return lengths.Dim(-1);
}

int64_t Call::Evaluate(const Size& size) const {
  using enum Size::Kind;
  if (size.kind == kConstant) return size.value;
  if (size.kind == kOption) {
    return attributes_.contains<bool>(size.option) ? Flag(size.option) : Integer(size.option);
  }
  if (size.kind == kLogitsAreFloat64) return Operand(0, "logits").Floats() == FloatType::kFloat64;
  if (size.kind == kPackedClips) return ClipsPerPack();
  const int64_t a = Evaluate(size.terms[0]), b = Evaluate(size.terms[1]);
  if (size.kind == kAxis) return Operand(a, "an operand").Dim(b);
  if (size.kind == kAdd) return a + b;
  if (size.kind == kSubtract) return a - b;
  if (size.kind == kMultiply) return a * b;
  if (size.kind == kDivide) return a / b;
  return size.kind == kMin ? Min(a, b) : Max(a, b);
}

template <class T>
T Call::Attribute(const char* name) const {
  return ValueOrThrow(attributes_.get<T>(name), name);
}

int64_t Call::Integer(const char* attribute) const { return Attribute<int64_t>(attribute); }
bool Call::Flag(const char* attribute) const { return Attribute<bool>(attribute); }

Logits Call::ReadLogits(int index) const {
  const Array logits = Operand(index, "logits"), lengths = Operand(index + 1, "logit_lengths");
  const int64_t clips = lengths.Count(), frames = logits.Dim(-2), classes = logits.Dim(-1);
  const int64_t clips_per_pack = ClipsPerPack(), packs = clips / clips_per_pack;
  const int64_t blank = Integer("blank_id");
  logits.Require(logits.Count() == packs * frames * classes, "one clip for each length");
  logits.Require(blank >= 0 && blank < classes, "blank_id among its classes");
  logits.Require(Max(frames, classes) <= kMaxAxisSize, "at most 2e9 frames and classes");
  const bool time_major = Flag("time_major");
  return {.data = logits.Bytes(0),
          .type = logits.Floats(),
          .lengths = lengths.Ints(packs * clips_per_pack),
          .clips = clips,
          .frames = frames,
          .classes = classes,
          .clip_stride = time_major ? classes : frames * classes,
          .frame_stride = time_major ? packs * classes : classes,
          .blank = static_cast<int32_t>(blank),
          .clips_per_pack = static_cast<int32_t>(clips_per_pack),
          .packs = packs};
}

Labels Call::ReadLabels(int index, const Logits& logits) const {
  const Array labels = Operand(index, "labels"), lengths = Operand(index + 1, "label_lengths");
  const int64_t rows_per_clip = logits.clips > 0 ? lengths.Count() / logits.clips : 0;
  const int64_t rows = logits.clips * rows_per_clip, width = labels.Dim(-1);
  labels.Require(width <= kMaxAxisSize, "at most 2e9 labels a row");
  return {.data = labels.Ints(logits.packs * rows_per_clip * width),
          .lengths = lengths.Ints(rows),
          .rows_per_clip = rows_per_clip,
          .width = width,
          .pack_width = width};
}

ffi::Error CurrentError() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jax_ctc: out of memory for working space"};
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_ctc: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_ctc: ") + error.what());
  }
}

}  // namespace jax_ctc
