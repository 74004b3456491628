#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/custom_operator.h"
#include "treadle/export.h"
#include "treadle/host_operator.h"
#include "treadle/memory.h"
#include "treadle/metadata.h"
#include "treadle/plan.h"
#include "treadle/port.h"
#include "treadle/progress.h"
#include "treadle/tensor.h"

namespace treadle {

struct SessionOptions {
  /// "cpu", "cuda", "cuda:1" or "auto". Empty stands for TREADLE_DEVICE, else "cpu".
  std::string device;
  /// With f16 or bf16, the factors of f32 matrix products and the activations between them are
  /// stored in that type. Inputs, outputs, sums and element-wise arithmetic stay in f32.
  DType precision = DType::f32;
  Progress progress;
  std::vector<CustomOperator> operators = {};
  std::vector<HostOperator> host_operators = {};
  /// Whether cuBLASLt, if it is installed, does the products at which it is faster.
  bool libraries = true;
  /// On the CPU, the session has this many threads to itself, its caller included. With 0 it shares
  /// the process's.
  int threads = 0;
  /// A run whose weights, arena and outputs need more bytes is refused. With 0, only the limits of
  /// the process and the device apply.
  std::int64_t memory_limit = 0;
  /// Makes these dynamic dimensions fixed ones.
  std::map<std::string, std::int64_t> sizes = {};
  /// Whether to choose among each program's candidate kernels by timing them. The choices are kept
  /// in the cache, for later sessions that tune.
  bool tune = false;
};

/// The precision called "f32", "f16" or "bf16", or by NumPy's name for it.
TREADLE_API DType parse_precision(std::string_view name);

/// A tensor for an input or a weight.
struct Feed {
  std::string_view name;
  TensorView tensor;
};

/// What any input or output holds: nothing, if it is an absent optional, a tensor or a sequence.
using PortValue = std::variant<std::monostate, Tensor, std::vector<Tensor>>;

/// A memory object for an input or an output.
struct Binding {
  std::string_view name;
  Memory memory;
};

/// Inclusive bounds on a dynamic dimension.
struct SizeRange {
  std::int64_t min = 1;
  std::int64_t max = 1;
};

/// An ONNX model, compiled for a device. Any number of threads may call it at once. Every failure
/// is an `Error`, after which the session is as usable as before. Copies are the same session.
///
/// It compiles for the first shapes that it sees: when it is made, if the model fixes them. Once a
/// dimension varies, it compiles again with the dynamic dimensions as kernel arguments.
class TREADLE_API Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {});
  /// A model in memory cannot have external weights.
  static Session from_bytes(std::vector<std::byte> model, const SessionOptions& options = {});
  /// The same, without a copy. The bytes must outlive the session.
  static Session from_embedded(std::span<const std::byte> model,
                               const SessionOptions& options = {});

  /// The device's full name, such as "cuda:0".
  const std::string& device() const;
  DType precision() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The weights that the model also lists as inputs. A run may be fed any of them.
  const std::vector<Port>& optional_inputs() const;
  const Metadata& metadata() const;
  /// The files that hold its external weights, by their paths from the model's folder.
  std::vector<std::string> external_files() const;
  /// The names of the inputs' dynamic dimensions. One that the model leaves unnamed is called
  /// after its input and axis: "image[0]".
  std::vector<std::string> dimensions() const;
  /// The shape of each input, when the dynamic dimensions have these sizes.
  std::vector<std::vector<std::int64_t>> input_shapes(
      const std::map<std::string, std::int64_t>& sizes) const;

  /// Computes the named values, or else the model's outputs. Feeds lie in host memory or on the
  /// session's device. The results lie on that device if any feed does, and are the caller's own.
  std::vector<Tensor> run(std::span<const Feed> feeds, std::span<const std::string> outputs = {});
  std::vector<Tensor> run(std::initializer_list<Feed> feeds,
                          const std::vector<std::string>& outputs = {}) {
    return run(std::span(feeds.begin(), feeds.size()), std::span(outputs));
  }

  /// Whether every input and output is a tensor. If not, only `run_values` runs the model.
  bool has_only_tensors() const;
  /// As `run`, with sequences and optionals. The results of such a model lie in host memory.
  std::vector<PortValue> run_values(const std::map<std::string, PortValue>& feeds,
                                    std::span<const std::string> outputs = {});

  /// Computes the named values into memory objects of their dimensions and type. Those that are
  /// row-major and on the session's device are used in place, and others through a reorder. An
  /// output may overlap an input, but no other output.
  void run_into(std::span<const Binding> inputs, std::span<const Binding> outputs);
  void run_into(std::initializer_list<Binding> inputs, std::initializer_list<Binding> outputs) {
    run_into(std::span(inputs.begin(), inputs.size()), std::span(outputs.begin(), outputs.size()));
  }

  /// Compiles and reserves all that requests for `outputs` need, with a range for each dynamic
  /// dimension. The largest sizes must suit the model; others that it refuses are passed over.
  void prepare(const std::map<std::string, SizeRange>& ranges,
               const std::vector<std::string>& outputs = {});

  /// The plan for these sizes of the dynamic dimensions. With none given, it is that of the latest
  /// request that was new to the session, or of the largest that `prepare` covered.
  Plan plan(const std::map<std::string, std::int64_t>& sizes = {},
            const std::vector<std::string>& outputs = {});
  /// Runs `repeats` times, and gives the plan with the median time of each step.
  Plan profile(std::span<const Feed> feeds, int repeats = 10,
               std::span<const std::string> outputs = {});

  std::vector<std::string> weight_names() const;
  /// A copy in host memory, as the model file or `set_weights` gave it.
  Tensor weight(std::string_view name) const;
  /// Copies new values for some weights, of the types and shapes that they have. Runs in flight
  /// finish with the old ones. What was prepared stays so.
  void set_weights(std::span<const Feed> weights);
  void set_weight(std::string_view name, const TensorView& value) {
    const Feed weight{name, value};
    set_weights({&weight, 1});
  }

  /// How many programs the session has compiled or taken from the cache so far.
  int compilations() const;

 private:
  class State;
  explicit Session(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace treadle
