#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api/domain.h"
#include "api/signature.h"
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
};

/// All that decides which program runs.
struct Request {
  InputSizes sizes;
  std::vector<std::string> outputs;
  /// Copies an input's value to the host. It is empty if there are only sizes.
  std::function<Literal(int input)> read;
};

/// The model, compiled for some of the requests.
struct Variant {
  std::vector<int> ranks;
  std::vector<std::string> outputs;
  Domain domain;
  /// For each input, its value if that decides a shape, an axis or a branch.
  std::vector<std::optional<Literal>> values;
  /// Null if the model refuses all sizes in the domain, and then `refusal` says why.
  std::shared_ptr<const Executable> executable;
  std::exception_ptr refusal;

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
  /// largest arena that it came across.
  std::int64_t prepare(const Box& box, const std::vector<std::string>& outputs);
  /// Compiles all that `old` had prepared, and its latest program.
  void follow(Programs& old);

  struct Latest {
    std::shared_ptr<const Variant> variant;
    InputSizes sizes;
  };
  /// What the latest call of `get` or `prepare` was about.
  std::optional<Latest> latest();

 private:
  struct Entry {
    std::shared_ptr<const Variant> variant;
    bool pinned = false;
    std::uint64_t last_use = 0;
  };

  std::shared_ptr<const Variant> find(const Request& request);
  void add(std::shared_ptr<const Variant> variant, bool pinned);
  std::shared_ptr<const Variant> specialize(const Request& request, const Domain& domain);
  Graph import(const Request& request, Variant& variant) const;

  const Setup& setup_;
  const onnx::Model model_;

  std::mutex compiling_;
  std::optional<InputSizes> first_sizes_;
  bool has_varied_ = false;
  std::vector<std::pair<Box, std::vector<std::string>>> prepared_;

  std::mutex mutex_;            ///< Guards what follows. It is taken after `compiling_`.
  std::vector<Entry> entries_;  ///< The first that serves a request gets it.
  std::uint64_t uses_ = 0;
  std::optional<Latest> latest_;
};

}  // namespace treadle
