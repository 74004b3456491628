#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/importer.h"

/// Models whose shapes depend on their data, which are imported a stage at a time.
namespace treadle::onnx {

class Outline;

/// A statement that the host carries out, since no one program could.
struct HostStep {
  enum class Kind : std::uint8_t {
    branch,
    loop,
    scan,
    call,
    // These work on a list of tensors, whose length and sizes thus decide no program.
    identity,
    insert,
    erase,
    item,
    length,
    join_sequence,
    join,
  };
  Kind kind;
  std::string description;
  std::string origin;         ///< The name of its first result.
  std::vector<int> operands;  ///< Slots, or `kNoSlot`.
  std::vector<int> results;
  /// A branch has its else first.
  std::vector<std::shared_ptr<const Outline>> bodies;

  std::int64_t axis = 0;  ///< Of a join.
  bool new_axis = false;
  /// How a scan reads each of its last operands, and how it or a loop stacks each last result.
  struct Course {
    std::int64_t axis = 0;
    bool backwards = false;
  };
  std::vector<Course> sources;
  std::vector<Course> stacks;
};

/// One use of a body, as a list of statements that stages cut into runs. Each value that they hand
/// on has a numbered slot. Work on constants is not in the list: a stage that needs it repeats it,
/// so that weights stay weights.
class Outline {
 public:
  static constexpr int kNoSlot = -1;

  /// The main graph. The model must outlive it.
  Outline(const Model& model, std::vector<std::string> inputs, std::vector<std::string> outputs);
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;

  int size() const { return static_cast<int>(steps_.size()); }
  const Statement& statement(int position) const { return *steps_[position]; }
  const Body& body() const { return *body_; }
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  /// Its own slots. No other use of a body has any of them.
  int first_slot() const { return first_slot_; }
  int end_slot() const { return first_slot_ + static_cast<int>(last_uses_.size()); }
  /// Those that the statements from `begin` up to `end` are the last to need.
  std::vector<int> last_used(int begin, int end) const;

  /// Gives the value in a slot as an input of the importer's graph.
  using Load = std::function<Value(int slot, const std::string& name)>;
  using Stores = std::vector<std::pair<int, Value>>;

  /// Imports the statements from `position` up to `end`, and gives what they must leave in slots.
  /// If that throws, `position` is the statement at fault.
  Stores import(Importer& importer, const Load& load,
                const std::function<bool(int slot)>& is_sequence, int& position, int end) const;
  /// The statement at `position` for the host, if it can do that one. Its constant operands must
  /// first be left in slots, as `stores` then says. Not safe beside other calls of it.
  std::optional<HostStep> for_host(Importer& importer, const Load& load, int position,
                                   Stores& stores) const;

 private:
  struct Opening;

  Outline(const Outline& outer, const Body& body, const Statement* call);
  void arrange();
  /// The name in `outer_` for which a function's parameter stands. Null for other names.
  const std::string* argument_for(std::string_view name) const;
  /// The slot of a value. Constants and omitted values have none.
  int home_of(std::string_view name) const;
  bool is_constant(std::string_view name) const { return home_of(name) == kNoSlot; }
  /// The same, but for a constant the slot of its copy.
  int slot_of(std::string_view name) const;
  void store_constants(Importer& importer, Scope& scope, std::span<const std::string> names,
                       Stores& stores) const;
  /// Whether the host should do a statement that a stage which starts at `begin` could.
  bool suits_host(const Statement& statement, int begin,
                  const std::function<bool(int)>& is_sequence) const;

  Scope& open(Opening& opening) const;
  Value evaluate(Importer& importer, Scope& scope, const std::string& name) const;

  const Model* model_;
  const Body* body_;
  const Outline* outer_ = nullptr;
  const Statement* call_ = nullptr;  ///< In `outer_`, if this is the body of a function.
  int depth_ = 0;
  std::shared_ptr<int> slot_count_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;

  std::vector<const Statement*> steps_;
  std::unordered_map<std::string_view, const Statement*> constants_;
  std::unordered_map<std::string_view, int> slots_;
  std::unordered_map<std::string_view, int> copies_;  ///< Slots of constants that the host needs.
  int first_slot_ = 0;
  std::vector<int> last_uses_;   ///< By slot, a position. It is `size()` for an output.
  std::vector<int> defined_at_;  ///< By slot. It is -1 for an input.
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

}  // namespace treadle::onnx
