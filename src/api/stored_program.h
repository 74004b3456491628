#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/target.h"
#include "formats/archive.h"
#include "kernel/encoding.h"
#include "onnx/model.h"
#include "runtime/kernel_cache.h"

namespace treadle {

/// A program with the listing of all its kernels, those of its recipes included.
struct ListedProgram {
  Program program;
  Listing listing;
};

/// The place for what `compile` makes of one graph, in a compiled file or in the disk cache.
/// Finding a program there spares the writing and printing of its kernels.
class StoredProgram {
 public:
  static constexpr std::string_view kFolder = "programs/";
  /// The content of members, by their names. Programs share those that are equal.
  using Members = std::map<std::string, std::string>;

  /// In a compiled file. The graph came from `model`, and must outlive this.
  StoredProgram(const onnx::Model& model, const Graph& graph, const Target& target,
                DType precision);
  /// In the disk cache, which all models and all builds of Treadle share. The `options` say all
  /// else that the compiler is given.
  StoredProgram(const onnx::Model& model, const Graph& graph, const Device& device,
                std::string_view options);

  /// These store nothing if the program depends on the user's functions.
  void save(const ListedProgram& listed, Members& members) const;
  void save_in_cache(const ListedProgram& listed) const;
  /// The program, if it is there. The graph then has its guards, as after compiling. Its kernels
  /// have no instructions, for which the listing stands.
  std::optional<ListedProgram> load(const formats::Archive& archive) const;
  std::optional<ListedProgram> load_from_cache() const;

 private:
  /// Names the bytes of a file, or gives nothing if only they themselves can tell.
  using FileName = std::function<std::string(std::size_t number)>;
  using FindMember = std::function<std::string_view(const std::string& name)>;

  void identify(std::string text, const onnx::Document& document, const FileName& file_name);
  void describe(const Graph& graph, std::string& text);
  OutlinedProgram outline(const Program& program, const Listing& listing, Members& members) const;
  OutlinedProgram::Source source_of(const Literal& literal) const;
  Literal literal_of(const OutlinedProgram::Source& source) const;
  void add_kernels(OutlinedProgram& outlined, const FindMember& member, Listing& listing) const;
  std::optional<ListedProgram> read(const FindMember& member) const;

  const Graph& graph_;
  std::shared_ptr<const Target> target_;
  std::vector<const Literal*> constants_;
  std::map<std::uint64_t, int> by_id_;
  bool is_closed_ = true;  ///< Whether the graph alone decides the program.
  std::string name_;
};

}  // namespace treadle
