#include "api/stored_program.h"

#include <algorithm>

#include "api/domain.h"
#include "base/error.h"
#include "graph/subgraphs.h"
#include "onnx/document.h"
#include "runtime/disk_cache.h"

namespace treadle {
namespace {

using formats::Archive;

bool lies_in(std::span<const std::byte> part, std::span<const std::byte> whole) {
  return !std::less()(part.data(), whole.data()) &&
         !std::less()(whole.data() + whole.size(), part.data() + part.size());
}

/// A weight in the model's files is known by its place there, which spares reading it.
std::string identity_of(const Literal& literal, const onnx::Document& document) {
  for (std::size_t number = 0; number < document.files.size(); ++number) {
    const std::span<const std::byte> file = document.files[number]->bytes();
    if (!literal.is_small() && lies_in(literal.bytes(), file)) {
      return cat(number, '@', literal.bytes().data() - file.data());
    }
  }
  return digest(formats::as_text(literal.bytes()));
}

std::string add_member(std::string content, StoredProgram::Members& members) {
  std::string name = digest(content);
  members.emplace(cat(StoredProgram::kFolder, name), std::move(content));
  return name;
}

std::string_view stored_member(const Archive& archive, std::string_view name) {
  return archive.open(cat(StoredProgram::kFolder, name))->text();
}

Program with_kernels(OutlinedProgram& outlined, const Archive& archive) {
  Program program = std::move(outlined.program);
  for (const std::string& name : outlined.kernels)
    program.kernels.push_back(decode_kernel(stored_member(archive, name)));
  return program;
}

bool decodes_alike(const std::string& bytes) {
  try {
    return encode(decode_program(bytes)) == bytes;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

StoredProgram::StoredProgram(const onnx::Model& model, const Graph& graph, const Target& target,
                             DType precision)
    : graph_(graph) {
  std::string text = cat(TREADLE_ENCODING, ' ', target.architecture, ' ', target.cores, precision);
  for (const ValueId input : graph.inputs())
    append(text, graph.guards().example(graph[input].type.shape));
  describe(graph, model.document(), text);
  name_ = digest(text);
}

void StoredProgram::describe(const Graph& graph, const onnx::Document& document,
                             std::string& text) {
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += cat('\n', node.type, node.primitive, node.operands);
    is_closed_ = is_closed_ && !node.is<prim::Custom, prim::Host>();
    if (const auto* constant = node.as<prim::Constant>()) {
      text += identity_of(constant->value, document);
      if (!constant->value.is_small())
        by_address_.emplace(constant->value.bytes().data(), constants_.size());
      constants_.push_back(&constant->value);
    }
    for (const Subgraph& inner : subgraphs_of(node.primitive)) describe(*inner, document, text);
  }
  append(text, graph.outputs());
}

void StoredProgram::save(const Program& program, Members& members) const {
  if (!is_closed_) return;
  OutlinedProgram outlined = outline(program, members);
  const std::span<const Guards::Condition> conditions = graph_.guards().conditions();
  outlined.conditions.assign(conditions.begin(), conditions.end());
  // Building a size again may simplify it further, and the kernels' arguments must stay the same.
  if (std::string bytes = encode(outlined); decodes_alike(bytes))
    members.emplace(cat(kFolder, name_), std::move(bytes));
}

OutlinedProgram StoredProgram::outline(const Program& program, Members& members) const {
  OutlinedProgram outlined{
      {.buffers = program.buffers, .steps = program.steps, .checks = program.checks}};
  for (const kernel::Kernel& kernel : program.kernels)
    outlined.kernels.push_back(add_member(encode(kernel), members));
  for (const Program::Weight& weight : program.weights) {
    OutlinedProgram::Weight stored;
    if (weight.recipe) {
      // Without the model's names, weights of one shape share a recipe.
      OutlinedProgram recipe = outline(*weight.recipe, members);
      for (Program::Buffer& buffer : recipe.program.buffers) buffer.name.clear();
      for (Program::Step& step : recipe.program.steps) step.origins.clear();
      stored.recipe = add_member(encode(recipe), members);
    }
    for (const Literal& source : weight.sources) stored.sources.push_back(source_of(source));
    outlined.weights.push_back(std::move(stored));
  }
  return outlined;
}

OutlinedProgram::Source StoredProgram::source_of(const Literal& literal) const {
  OutlinedProgram::Source source{literal.dtype(), literal.sizes()};
  const std::span<const std::byte> bytes = literal.bytes();
  const auto after = by_address_.upper_bound(bytes.data());
  if (after != by_address_.begin() &&
      lies_in(bytes, constants_[std::prev(after)->second]->bytes())) {
    source.constant = std::prev(after)->second;
    source.offset = bytes.data() - std::prev(after)->first;
  } else {
    source.content = formats::as_text(bytes);
  }
  return source;
}

Literal StoredProgram::literal_of(const OutlinedProgram::Source& source, std::string& key) const {
  if (source.constant < 0) {
    key += digest(source.content);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(source.content));
    return {source.dtype, source.sizes, std::vector(bytes.begin(), bytes.end())};
  }
  const auto whole = std::make_shared<Literal>(*constants_.at(source.constant));
  key += cat('#', whole->id(), '+', source.offset, source.sizes);
  return {source.dtype, source.sizes,
          std::shared_ptr<const std::byte>(whole, whole->bytes().data() + source.offset)};
}

std::optional<Program> StoredProgram::load(const Archive& archive) const {
  if (!is_closed_ || archive.find(cat(kFolder, name_)) == nullptr) return std::nullopt;
  OutlinedProgram outlined = decode_program(stored_member(archive, name_));
  for (const Guards::Condition& condition : outlined.conditions) {
    if (!require_again(condition, graph_.guards())) return std::nullopt;
  }
  Program program = with_kernels(outlined, archive);
  std::map<std::string, std::shared_ptr<const Program>> recipes{{"", nullptr}};
  for (const auto& [recipe, sources] : outlined.weights) {
    if (!recipes.contains(recipe)) {
      OutlinedProgram steps = decode_program(stored_member(archive, recipe));
      recipes[recipe] = std::make_shared<Program>(with_kernels(steps, archive));
    }
    Program::Weight weight{cat("stored ", recipe), {}, recipes[recipe]};
    for (const auto& source : sources) weight.sources.push_back(literal_of(source, weight.key));
    program.weights.push_back(std::move(weight));
  }
  return program;
}

}  // namespace treadle
