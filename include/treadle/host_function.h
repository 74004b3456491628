#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "treadle/error.h"
#include "treadle/tensor.h"

namespace treadle {

/// A row-major tensor in host memory, lent to a host function until it returns.
struct HostTensor {
  DType dtype = DType::f32;
  std::span<const std::int64_t> shape;
  void* data = nullptr;

  std::int64_t count() const {
    std::int64_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    return count;
  }
  std::int64_t bytes() const { return count() * byte_width(dtype); }

  /// The elements. Throws unless they are of type `T`.
  template <class T>
  std::span<T> values() const {
    if (dtype_of<T>() != dtype) {
      throw Error(ErrorKind::argument, "the tensor holds " + std::string(to_string(dtype)) +
                                           ", not " + std::string(to_string(dtype_of<T>())));
    }
    return {static_cast<T*>(data), static_cast<std::size_t>(count())};
  }
};

using HostTensors = std::span<const HostTensor>;

/// A function that a compiled program calls on the host, on the thread that runs the program.
struct HostFunction {
  std::string name;
  /// It must not write its inputs, and must write every element of its outputs. What it throws ends
  /// the run, and reaches the caller unchanged.
  std::function<void(HostTensors inputs, HostTensors outputs)> call;
};

}  // namespace treadle
