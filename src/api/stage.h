#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/held.h"
#include "api/programs.h"
#include "onnx/outline.h"
#include "runtime/executable.h"

namespace treadle {

/// The values of a run, by their slots in the outlines.
using Slots = std::vector<DatumPtr>;

/// As many statements as one program can do, compiled for some of the values that they may get.
/// Or else one statement for the host, after a program that gives it its constants.
struct Stage {
  /// A tensor that it takes. Each symbolic size or element is a symbol or its negative.
  struct Pattern {
    TensorType type;
    /// If the host must read them, its elements. Otherwise it is an input of the program.
    std::optional<std::vector<FoldedElement>> elements = {};
  };
  struct Use {
    int slot;
    std::string name;
    bool is_absent = false;
    bool is_sequence = false;
    std::vector<Pattern> items = {};
  };
  struct Item {
    int slot;
    int number;
    auto operator<=>(const Item&) const = default;
  };
  /// A tensor that it leaves: an output of the program, one that it took, or one that is folded.
  struct Source {
    std::variant<int, Item, Folded> value;
    std::uint64_t varying_axes = 0;
  };
  struct Store {
    int slot;
    bool is_absent = false;
    bool is_sequence = false;
    std::vector<Source> items = {};
    std::optional<DType> narrow = {};  ///< The type that the bytes of its only item have.
  };

  /// Whether it serves these values. If so, `sizes` then has its symbols.
  bool serves(Slots& slots, Device& device, Bindings& sizes) const;

  std::vector<Use> uses;
  std::shared_ptr<Guards> guards;
  std::vector<Item> inputs;
  std::shared_ptr<const Executable> executable;  ///< Null if it computes nothing.
  std::vector<Store> stores;
  std::optional<onnx::HostStep> host;
  int end = 0;             ///< The position of the next stage.
  std::vector<int> spent;  ///< The slots that nothing needs after it.
};

/// Turns the graphs of a model's stages into programs on the device.
struct StageBuilder {
  const Setup* setup;
  const onnx::Model* model;
  bool direct;  ///< See `Request`.

  std::shared_ptr<const Executable> operator()(const Graph& graph) const;
};

/// Compiles the stages that start at one position. A number that they take is a constant until it
/// has varied or is expected to, and numbers share a symbol for as long as they have been equal.
class StageCompiler {
 public:
  StageCompiler(const StageBuilder& build, const onnx::Outline& outline, int position)
      : build_(build), outline_(&outline), position_(position) {}

  std::shared_ptr<const Stage> compile(Slots& slots);

 private:
  class Draft;
  /// What one size or element has been at each compilation.
  struct History {
    int latest = -1;
    std::int64_t value = 0;
    std::uint64_t hash = 0;
    bool varies = false;
  };

  Stage cut(Slots& slots, bool symbolic);
  /// Notes that the host must read these items. Gives whether that is news.
  bool must_read(const Draft& draft, std::span<const int> inputs);

  StageBuilder build_;
  const onnx::Outline* outline_;
  int position_;
  int compilations_ = 0;
  std::set<Stage::Item> read_;
  /// By item and axis. The axes of elements count down from -1.
  std::map<std::pair<Stage::Item, std::int64_t>, History> histories_;
};

}  // namespace treadle
