#pragma once

#include <memory>
#include <span>
#include <vector>

#include "array/state.h"
#include "base/fork.h"
#include "compiler/compile.h"
#include "runtime/context.h"

namespace treadle::array {

/// Where a computation runs.
struct Location {
  const Place* place = nullptr;
  bool committed = false;  ///< The user chose it.
};

/// The device to which some of `arrays` are committed, else the default one. Throws if they are
/// committed to several.
Location locate(std::span<const Array> arrays);

/// A graph, compiled for a device. Any number of threads may run it at once.
class Compiled {
 public:
  Compiled(const Graph& graph, const Place& place, const CompileOptions& options = {},
           bool tunes = false);

  const Place& place() const { return *place_; }
  const std::shared_ptr<const Executable>& executable() const { return executable_; }

  /// The inputs may lie anywhere. `results` are the outputs' types, for these `sizes`. With
  /// `times`, it times each step, and works on copies of donated inputs.
  Arrays run(std::span<const Array> inputs, std::span<const ArrayType> results, bool committed,
             const Bindings& sizes, StepTimes* times = nullptr);

 private:
  std::shared_ptr<void> allocate(std::int64_t bytes) const;
  /// Makes `buffer` memory that nobody else can see, and unless it `stays`, releases the array.
  void take(const Array& donated, Buffer& buffer, bool stays) const;
  std::unique_ptr<Instance> take_instance(const Bindings& sizes);
  void keep(std::unique_ptr<Instance> instance);

  const Place* place_;
  std::vector<int> donated_;
  std::shared_ptr<const Executable> executable_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Instance>> idle_;  ///< The latest is last.
};

}  // namespace treadle::array
