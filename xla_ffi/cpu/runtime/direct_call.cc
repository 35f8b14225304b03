#include "cpu/runtime/direct_call.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <deque>
#include <thread>

#include "cpu/runtime/handler.h"

namespace jax_ctc::cpu {
namespace {

namespace nb = nanobind;

XLA_FFI_DataType DataTypeOf(nb::handle array) {
  static const std::map<char, XLA_FFI_DataType> kByNumpyCode = {
      {'?', XLA_FFI_DataType_PRED}, {'B', XLA_FFI_DataType_U8},  {'i', XLA_FFI_DataType_S32},
      {'I', XLA_FFI_DataType_U32},  {'e', XLA_FFI_DataType_F16}, {'E', XLA_FFI_DataType_BF16},
      {'f', XLA_FFI_DataType_F32},  {'d', XLA_FFI_DataType_F64}};
  const auto found = kByNumpyCode.find(nb::cast<char>(array.attr("dtype").attr("char")));
  return found == kByNumpyCode.end() ? XLA_FFI_DataType_INVALID : found->second;
}

// Arrays as XLA would pass them. List is XLA_FFI_Args or XLA_FFI_Rets.
template <class List, auto kBufferTag>
class Arrays {
 public:
  explicit Arrays(nb::list arrays) : tags_(arrays.size(), kBufferTag) {
    for (nb::handle array : arrays) {
      Py_buffer view;  // Not nb::ndarray, which refuses bfloat16.
      if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_ND) != 0) throw nb::python_error();
      void* const data = view.buf;
      auto& shape = shapes_.emplace_back(view.shape, view.shape + view.ndim);
      PyBuffer_Release(&view);  // The caller's list keeps the data alive.
      buffers_.push_back({XLA_FFI_Buffer_STRUCT_SIZE, nullptr, DataTypeOf(array), data,
                          std::ssize(shape), shape.data()});
      pointers_.push_back(&buffers_.back());
    }
    list = {sizeof(List), nullptr, std::ssize(tags_), tags_.data(), pointers_.data()};
  }

  List list;

 private:
  std::vector<decltype(kBufferTag)> tags_;
  std::deque<std::vector<int64_t>> shapes_;
  std::deque<XLA_FFI_Buffer> buffers_;
  std::vector<void*> pointers_;
};

// Attributes as XLA would pass them: sorted by name.
class Attributes {
 public:
  explicit Attributes(nb::dict given) : tags_(given.size(), XLA_FFI_AttrType_SCALAR) {
    for (const auto& [name, value] : nb::cast<std::map<std::string, nb::object>>(given)) {
      Entry& entry = entries_.emplace_back(Entry{.text = name});
      entry.name = {entry.text.data(), entry.text.size()};
      entry.scalar =
          nb::isinstance<nb::bool_>(value)
              ? XLA_FFI_Scalar{XLA_FFI_DataType_PRED, &(entry.flag = nb::cast<bool>(value))}
              : XLA_FFI_Scalar{XLA_FFI_DataType_S64, &(entry.integer = nb::cast<int64_t>(value))};
      names_.push_back(&entry.name);
      values_.push_back(&entry.scalar);
    }
    list = {XLA_FFI_Attrs_STRUCT_SIZE,
            nullptr,
            std::ssize(tags_),
            tags_.data(),
            names_.data(),
            values_.data()};
  }

  XLA_FFI_Attrs list;

 private:
  struct Entry {
    std::string text;
    bool flag;
    int64_t integer;
    XLA_FFI_ByteSpan name;
    XLA_FFI_Scalar scalar;
  };

  std::vector<XLA_FFI_AttrType> tags_;
  std::deque<Entry> entries_;
  std::vector<XLA_FFI_ByteSpan*> names_;
  std::vector<void*> values_;
};

// Threads that last for one call, which is over once they have been joined.
struct OwnThreads final : ThreadPool {
  ~OwnThreads() {
    for (std::thread& thread : threads) thread.join();
  }
  int64_t ThreadCount() const override {
    static const int64_t cores = Max(std::thread::hardware_concurrency(), 1u);
    return cores;
  }
  void Schedule(std::function<void()> work) override {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {
      work();
    }
  }

  std::vector<std::thread> threads;
};

}  // namespace

void CallDirectly(const char* operation, nb::list operands, nb::list results, nb::dict attributes) {
  Handler* const handler = DirectHandlers().at(operation);
  const Arrays<XLA_FFI_Args, XLA_FFI_ArgType_BUFFER> args(operands);
  const Arrays<XLA_FFI_Rets, XLA_FFI_RetType_BUFFER> rets(results);
  const Attributes attrs(attributes);
  const Call call({&args.list, 0}, {&rets.list, 0}, ffi::Dictionary(&attrs.list));
  std::optional<ffi::Error> failure;
  {
    const nb::gil_scoped_release without_gil;
    OwnThreads pool;
    handler(call, pool).OnReady([&](const std::optional<ffi::Error>& error) { failure = error; });
  }
  if (failure) throw std::runtime_error(failure->message());
}

}  // namespace jax_ctc::cpu
