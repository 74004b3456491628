#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "api/domain.h"
#include "api/shipped.h"
#include "api/signature.h"
#include "base/fork.h"
#include "device/registry.h"
#include "onnx/model.h"
#include "runtime/executable.h"

namespace treadle {

/// What stays the same for the life of a session.
struct Setup {
  NamedDevice device;
  SessionOptions options;
  Signature signature;
  std::vector<Port> outputs;
  mutable std::atomic<int> compilations = 0;
  std::shared_ptr<const Shipped> shipped = {};
  /// Set while a compiled file is made, and told of each graph. With no device, nothing is loaded.
  std::function<void(const Graph&, std::optional<Shipped::Example>)> collect = {};
  bool has_only_tensors = std::ranges::all_of(signature.inputs(), &Port::is_tensor) &&
                          std::ranges::all_of(outputs, &Port::is_tensor);

  /// Whether a compiled file has kernels for the model's stages.
  bool ships_stages() const { return shipped && !shipped->rehearsals.empty(); }
  /// A compiled file's programs compute all outputs, and so serve any choice of them. This gives
  /// where the `names` stand among those, or nothing if they need a program of their own.
  std::vector<int> shipped_places(std::span<const std::string> names) const;
};

/// Compiles a graph of the model's, and loads the program on the device. If `as_shipped`, it does
/// so for the target of the compiled file's kernels.
std::shared_ptr<const Executable> build(const Setup& setup, const onnx::Model& model,
                                        const Graph& graph, bool as_shipped);

/// A copy in host memory.
Literal literal_of(const TensorView& view);

class Stages;

/// All that decides which program runs.
struct Request {
  InputSizes sizes;
  std::vector<std::string> outputs;
  /// Copies an input's value to the host. It is empty if there are only sizes.
  std::function<Literal(int input)> read;
  /// Whether the data has proved `Untamed`, so that convolutions must be direct.
  bool direct = false;
};

/// The model, compiled for some of the requests.
struct Variant {
  std::vector<int> ranks;
  std::vector<std::string> outputs;
  Domain domain;
  bool direct = false;
  /// For each input, its value if that decides a shape, an axis or a branch.
  std::vector<std::optional<Literal>> values;
  /// It has one of these three: a program, stages if the data decides shapes, or the reason why the
  /// model refuses all sizes in the domain.
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Stages> stages;
  std::exception_ptr refusal;
  const Shipped::Example* origin = nullptr;  ///< Set if a compiled file lists it.

  bool serves(const Request& request) const;
};

/// The programs of one model with one set of weights. Any thread may call it, and a request that
/// has a program never waits for one that is compiling.
class Programs {
 public:
  Programs(const Setup& setup, onnx::Model model) : setup_(setup), model_(std::move(model)) {}

  const onnx::Model& model() const { return model_; }
  /// The names, checked; or for none, those of the model's outputs.
  std::vector<std::string> outputs(std::span<const std::string> names) const;

  /// The program for a request. It is compiled if there is none.
  std::shared_ptr<const Variant> get(const Request& request);
  /// Compiles what it takes to serve every size in the box, and keeps that for good. Gives the
  /// largest arena that it came across. An `example` gives the ranks and values of the inputs.
  std::int64_t prepare(const Box& box, const std::vector<std::string>& outputs,
                       const Request* example = nullptr);
  /// Compiles a program for a domain around the request, and does not keep it.
  std::shared_ptr<const Variant> specialize(const Request& request, const Domain& domain,
                                            const Shipped::Example* origin = nullptr);
  /// Compiles all that `old` had prepared, and its latest program.
  void follow(Programs& old);

  struct Latest {
    std::shared_ptr<const Variant> variant;
    InputSizes sizes;
  };
  /// What the latest call of `get` or `prepare` was about.
  std::optional<Latest> latest();
  /// The first stage for these sizes, and the later ones as the latest run found them.
  Plan plan_stages(const Variant& variant, const InputSizes& sizes) const;

 private:
  struct Entry {
    std::shared_ptr<const Variant> variant;
    bool pinned = false;
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<const Variant> find(const Request& request);
  void add(std::shared_ptr<const Variant> variant, bool pinned);
  /// Loads programs that the compiled file lists, until one serves the request, and is `symbolic`
  /// if that is asked for. With none, it is `find`.
  std::shared_ptr<const Variant> find_shipped(const Request& request, bool symbolic = false);
  std::shared_ptr<const Variant> in_stages(const Request& request) const;
  /// Compiles the first stage for `sizes`, as symbols where the box lets them vary.
  void prepare_stages(const Variant& variant, const InputSizes& sizes, const Box& box) const;
  Graph import(const Request& request, Variant& variant);
  /// Whether a program has been compiled for another value of an input that is not a flag.
  bool has_other_value(int input, const Literal& value);

  const Setup& setup_;
  const onnx::Model model_;

  Turn compiling_;
  std::optional<InputSizes> first_sizes_;
  bool has_varied_ = false;
  std::vector<std::pair<Box, std::vector<std::string>>> prepared_;

  Mutex mutex_;                 ///< Guards what follows. It is taken after `compiling_`.
  std::vector<Entry> entries_;  ///< The first that serves a request gets it.
  std::uint64_t uses_ = 0;
  std::optional<Latest> latest_;
};

}  // namespace treadle
