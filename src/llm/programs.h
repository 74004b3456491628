#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "base/fork.h"
#include "device/registry.h"
#include "llm/decoder.h"
#include "llm/sampler.h"
#include "runtime/executable.h"
#include "treadle/llm.h"

namespace treadle::llm {

/// The span of the cache that a program reads is a multiple of this.
inline constexpr std::int64_t kSpanUnit = 256;
/// The most rows of a chunk. More would gain little speed, and cost memory for activations.
inline constexpr std::int64_t kChunkRows = 512;
/// The most steps that a device takes before the host looks at their tokens.
inline constexpr std::int64_t kMostAhead = 8;

/// The decoder on one row of each sequence.
/// Inputs: the tokens, their positions and the layers' caches. Outputs: the logits and the caches.
struct Step {
  std::int64_t sequences = 1;
  bool operator==(const Step&) const = default;
};

/// The same on any number of rows of one sequence. Without logits, it only fills the caches.
struct Chunk {
  bool logits = false;
  bool operator==(const Chunk&) const = default;
};

/// What lies between two steps. It leaves each token in a log of [sequence, `kMostAhead`] too, by
/// the position that it follows.
/// Inputs: the logits, the settings, a random key, the log and the positions. Outputs: the tokens,
/// the log and the next positions.
struct Choice {
  std::int64_t sequences = 1;
  SamplerKind sampler;
  bool operator==(const Choice&) const = default;
};

/// What a program is for, and the sizes at which it is to run.
struct Request {
  std::variant<Step, Chunk, Choice> kind;
  std::int64_t span = kSpanUnit;
  std::int64_t rows = 1;  ///< For a chunk, a multiple of `Programs::row_unit`.

  bool operator==(const Request&) const = default;
};

/// The compiled programs of a model, which share its packed weights. Any thread may call it.
class Programs {
 public:
  Programs(const std::string& path, const ModelOptions& options);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const NamedDevice& device() const { return device_; }
  std::int64_t context() const { return context_; }
  const CacheLayout& layout() const { return layout_; }
  /// With fewer rows, the compiler would choose the kernels of decoding, in a second program.
  std::int64_t row_unit() const { return device_.device->target().is_gpu() ? 32 : 4; }
  std::int64_t compilations() const { return compilations_; }

  Bindings sizes(const Request& request) const;
  /// Makes the programs of a greedy step and of a chunk. All are compiled before any weight is
  /// packed, so that the compiler's memory does not add to the weights'.
  void prepare(const Progress& progress);
  /// Compiles, unless an earlier program serves.
  std::shared_ptr<const Executable> get(const Request& request);

 private:
  struct Compiled {
    decltype(Request::kind) kind;
    std::shared_ptr<Guards> guards;
    std::shared_ptr<const Executable> executable;
  };

  /// These give the inputs that are updated in place.
  std::vector<int> trace(Graph& graph, const Step& step) const;
  std::vector<int> trace(Graph& graph, const Chunk& chunk) const;
  std::vector<int> trace(Graph& graph, const Choice& choice) const;
  std::vector<int> trace_decoder(Graph& graph, const Shape& tokens, bool logits) const;

  Request usual(const Request& request) const;
  /// Records the program's guards in `compiled`.
  Program compile_for(const Request& request, Compiled& compiled) const;
  void add(Compiled compiled, Program program, const Progress& progress = {});
  std::shared_ptr<const Executable> find(const Request& request);

  NamedDevice device_;
  Checkpoint checkpoint_;
  DType precision_;
  std::int64_t context_;
  CacheLayout layout_;
  std::atomic<std::int64_t> compilations_ = 0;
  Turn compiling_;
  Mutex mutex_;
  std::vector<Compiled> compiled_;  ///< The latest to be used is last.
};

}  // namespace treadle::llm
