#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/export.h"
#include "treadle/session.h"

namespace treadle {

/// Requests that a compiled file has kernels for. A dynamic dimension that none of the three sets
/// gets a typical size.
struct Workload {
  /// The size, or the range of sizes, of some dynamic dimensions.
  std::map<std::string, SizeRange> dimensions = {};
  /// The shapes of some inputs.
  std::map<std::string, std::vector<std::int64_t>> shapes = {};
  /// Examples of some inputs. Those whose values decide a shape, an axis or a branch need one.
  std::map<std::string, Tensor> inputs = {};
};

struct BuildOptions {
  /// Kinds of device, such as "cpu" and "cuda", or hardware, such as "cpu:avx2" and "cuda:sm_90".
  /// None need be present. Empty stands for the kind of TREADLE_DEVICE, else "cpu".
  std::vector<std::string> devices = {};
  /// A model with dynamic dimensions also gets a program that takes them as arguments.
  std::vector<Workload> workloads = {};
  /// The numbers of CPU threads to divide the work for. Any number can run each of them.
  std::vector<int> threads = {2, 8, 32};
  /// A session uses the kernels if it has the same precision.
  DType precision = DType::f32;
  Progress progress = {};
  std::vector<CustomOperator> operators = {};
  std::vector<HostOperator> host_operators = {};
  /// Whether to add kernels that are chosen by timing them on this machine, which must have each
  /// kind of device.
  bool tune = false;
};

/// Writes a file that holds the model, its external weights and ready kernels, and that serves
/// wherever a model does. `output` is replaced whole or not at all.
TREADLE_API void compile_model(const std::string& model, const std::string& output,
                               const BuildOptions& options = {});

/// What `compile_model` wrote. Opening it checks every byte, and runs nothing.
class TREADLE_API CompiledFile {
 public:
  explicit CompiledFile(const std::string& path);

  /// Those of the model, its weights and its kernels: "model.onnx", "cpu-avx2/dot_add_0.o".
  std::vector<std::string> names() const;
  /// The bytes last as long as this object or a copy of it.
  std::span<const std::byte> read(std::string_view name) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace treadle
