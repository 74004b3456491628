#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/target.h"
#include "formats/archive.h"
#include "kernel/encoding.h"
#include "onnx/model.h"

namespace treadle {

/// The place in a compiled file for what `compile` makes of one graph. Writing kernels takes most
/// of a compiler's time, so finding them there is what makes the file quick to load.
class StoredProgram {
 public:
  static constexpr std::string_view kFolder = "programs/";
  /// The content of members, by their names. Programs share those that are equal.
  using Members = std::map<std::string, std::string>;

  /// The graph came from `model`, and must outlive this.
  StoredProgram(const onnx::Model& model, const Graph& graph, const Target& target,
                DType precision);

  /// Adds nothing if the program depends on the user's functions.
  void save(const Program& program, Members& members) const;
  /// The program, if the file has it. The graph then has its guards, as after compiling.
  std::optional<Program> load(const formats::Archive& archive) const;

 private:
  void describe(const Graph& graph, const onnx::Document& document, std::string& text);
  OutlinedProgram outline(const Program& program, Members& members) const;
  OutlinedProgram::Source source_of(const Literal& literal) const;
  /// Also adds what identifies its bytes to `key`.
  Literal literal_of(const OutlinedProgram::Source& source, std::string& key) const;

  const Graph& graph_;
  std::vector<const Literal*> constants_;
  std::map<const std::byte*, int> by_address_;
  bool is_closed_ = true;  ///< Whether the graph alone decides the program.
  std::string name_;
};

}  // namespace treadle
