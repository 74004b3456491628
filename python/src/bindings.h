#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory_resource>
#include <vector>

#include "treadle/interruption.h"
#include "treadle/session.h"

namespace treadle::python {

namespace nb = nanobind;

/// Takes the new reference that a function of Python's C API returned, or throws its error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Runs Python's signal handlers now and then, and says whether one has raised. Its exception then
/// stays set. The caller need not hold the GIL.
class SignalWatch {
 public:
  bool operator()();

 private:
  std::int64_t next_look_ = 0;
};

/// Lets other Python threads run while it lives. A daemon thread that comes back once the
/// interpreter is ending waits for the process to end, since leaving through C++ would abort it.
class Unlocked {
 public:
  Unlocked() : thread_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* thread_;
};

/// Runs `work` while other Python threads run too, and until Ctrl-C.
template <class Work>
auto without_gil(const Work& work) {
  const Interruption interruption{SignalWatch()};
  const Unlocked unlocked;
  return work();
}

/// What `OrtValue` derives from.
struct Value {
  Tensor tensor;
};

/// Views of Python's tensors, which stay valid without the GIL for as long as this lives. A
/// typical call's views fit inside it, so it allocates nothing.
class Borrowed {
 public:
  /// Takes a NumPy array, a Tensor, a DLPack tensor or what NumPy can convert. Errors call it
  /// `name`.
  TensorView view(std::string_view name, nb::handle value);
  /// A feed for each item of a mapping. Call it once. Lists take the types of the `ports`.
  std::span<const Feed> feeds(nb::handle mapping, std::span<const Port> ports = {});
  bool has_seen_a_value() const { return has_seen_a_value_; }

  nb::handle keep(nb::object object) { return objects_.emplace_back(std::move(object)); }
  template <class T>
  std::span<const T> keep(std::span<const T> items) {
    T* copy = std::pmr::polymorphic_allocator<T>(&memory_).allocate(items.size());
    std::uninitialized_copy(items.begin(), items.end(), copy);
    return {copy, items.size()};
  }

 private:
  std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<nb::object> objects_{&memory_};
  std::pmr::vector<Feed> feeds_{&memory_};
  bool has_seen_a_value_ = false;
};

// numpy.cpp
void import_numpy();
bool is_numpy(nb::handle value);
/// Views an array where it lies, or else a row-major copy in the host's byte order.
TensorView view_numpy(std::string_view name, nb::handle value, Borrowed& borrowed);
nb::object numpy_dtype(DType dtype);
/// An array of memory that it does not own. The strides, if any, are in bytes.
nb::object wrap_numpy(const TensorView& view, std::span<const std::int64_t> strides = {});
/// An array that shares a host tensor's memory.
nb::object to_numpy(const Tensor& tensor);

// dlpack.cpp
TensorView view_dlpack(std::string_view name, nb::handle value, Borrowed& borrowed);
void bind_tensor(nb::module_& module);

// host_operators.cpp
/// Takes None, or what `InferenceSession` takes as its `host_operators`.
std::vector<HostOperator> host_operators(nb::handle mapping);

// session.cpp
void bind_session(nb::module_& module);

}  // namespace treadle::python
