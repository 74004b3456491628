#include "api/stored_program.h"

#include <algorithm>

#include "api/build_id.h"
#include "api/domain.h"
#include "base/error.h"
#include "codegen/print.h"
#include "formats/checksum.h"
#include "graph/subgraphs.h"
#include "onnx/document.h"
#include "runtime/disk_cache.h"

namespace treadle {
namespace {

bool lies_in(std::span<const std::byte> part, std::span<const std::byte> whole) {
  return !std::less()(part.data(), whole.data()) &&
         !std::less()(whole.data() + whole.size(), part.data() + part.size());
}

/// A symbol's name says neither its range nor the value for which the program is tuned.
void describe_symbols(const Dim& dim, const Guards& guards, std::string& text) {
  dim.any_symbol([&](const Dim::Atom& symbol) {
    text += cat(' ', symbol.range.min, ':', symbol.range.max);
    return false;
  });
  if (!dim.is_constant()) text += cat('~', guards.example(dim));
}

std::string add_member(std::string content, StoredProgram::Members& members) {
  std::string name = digest(content);
  members.emplace(cat(StoredProgram::kFolder, name), std::move(content));
  return name;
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
    : graph_(graph), target_(std::make_shared<Target>(target)) {
  identify(cat(TREADLE_ENCODING, precision), model.document(),
           [](std::size_t number) { return cat(number); });
}

StoredProgram::StoredProgram(const onnx::Model& model, const Graph& graph, const Device& device,
                             std::string_view options)
    : graph_(graph), target_(std::make_shared<Target>(device.target())) {
  const onnx::Document& document = model.document();
  identify(cat(build_id(), device.compiler(), target_->workgroup_bytes, options), document,
           [&](std::size_t number) { return document.files[number]->stamp(); });
}

/// The compiler may look at any constant. One in a file that has a name is known by its place
/// there, which spares reading it.
void StoredProgram::identify(std::string text, const onnx::Document& document,
                             const FileName& file_name) {
  text += cat(' ', target_->architecture, ' ', target_->cores);
  describe(graph_, text);
  const auto identity_of = [&](const Literal& literal) {
    const std::span<const std::byte> bytes = literal.bytes();
    for (std::size_t number = 0; !literal.is_small() && number < document.files.size(); ++number) {
      const formats::File& file = *document.files[number];
      if (!lies_in(bytes, file.bytes())) continue;
      const std::string name = file_name(number);
      if (!name.empty()) return cat(name, '@', bytes.data() - file.bytes().data());
      return cat(formats::checksum(formats::as_text(bytes), &file));
    }
    return digest(formats::as_text(bytes));
  };
  for (const Literal* constant : constants_) text += identity_of(*constant) + ';';
  name_ = digest(text);
}

void StoredProgram::describe(const Graph& graph, std::string& text) {
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += cat('\n', node.type, node.primitive, node.operands, node.origin.size(), ' ');
    text += node.origin;
    is_closed_ = is_closed_ && !node.is<prim::Custom, prim::Host>();
    if (node.is<prim::Input>()) {
      for (const Dim& size : node.type.shape) describe_symbols(size, graph.guards(), text);
    } else if (const auto* size = node.as<prim::Size>()) {
      describe_symbols(size->value, graph.guards(), text);
    } else if (const auto* composite = node.as<prim::Composite>()) {
      for (const prim::Attribute& attribute : composite->attributes)
        std::visit([&](const auto& setting) { text += cat(' ', setting); }, attribute.value);
    } else if (const auto* constant = node.as<prim::Constant>()) {
      by_id_.emplace(constant->value.id(), constants_.size());
      constants_.push_back(&constant->value);
    }
    for (const Subgraph& inner : subgraphs_of(node.primitive)) describe(*inner, text);
  }
  append(text, graph.outputs());
}

void StoredProgram::save(const ListedProgram& listed, Members& members) const {
  if (!is_closed_) return;
  OutlinedProgram outlined = outline(listed.program, listed.listing, members);
  const std::span<const Guards::Condition> conditions = graph_.guards().conditions();
  outlined.conditions.assign(conditions.begin(), conditions.end());
  // Building a size again may simplify it further, and the kernels' arguments must stay the same.
  if (std::string bytes = encode(outlined); decodes_alike(bytes))
    members.emplace(cat(kFolder, name_), std::move(bytes));
}

void StoredProgram::save_in_cache(const ListedProgram& listed) const {
  Members members;
  save(listed, members);
  if (members.contains(cat(kFolder, name_)))
    DiskCache(DiskCache::kPrograms).write(name_, encode(members));
}

OutlinedProgram StoredProgram::outline(const Program& program, const Listing& listing,
                                       Members& members) const {
  OutlinedProgram outlined{
      {.buffers = program.buffers, .steps = program.steps, .checks = program.checks}};
  for (const kernel::Kernel& kernel : program.kernels) {
    outlined.kernels.push_back({add_member(encode(kernel), members), listing.at(&kernel).digest,
                                kernel.threads, kernel.workgroup_bytes, kernel.cooperative,
                                kernel.buffer_count, kernel.memories});
  }
  std::map<const Program*, std::string> recipes{{nullptr, ""}};
  for (const Program::Weight& weight : program.weights) {
    const auto [name, is_new] = recipes.try_emplace(weight.recipe.get());
    if (is_new) {
      // Without the model's names, weights of one shape share a recipe.
      OutlinedProgram recipe = outline(*weight.recipe, listing, members);
      for (Program::Buffer& buffer : recipe.program.buffers) buffer.name.clear();
      for (Program::Step& step : recipe.program.steps) step.origins.clear();
      name->second = add_member(encode(recipe), members);
    }
    OutlinedProgram::Weight& stored = outlined.weights.emplace_back(weight.key, name->second);
    for (const Literal& source : weight.sources) stored.sources.push_back(source_of(source));
  }
  return outlined;
}

OutlinedProgram::Source StoredProgram::source_of(const Literal& literal) const {
  if (const auto found = by_id_.find(literal.id()); found != by_id_.end()) return {found->second};
  return {-1, literal.dtype(), literal.sizes(), std::string(formats::as_text(literal.bytes()))};
}

Literal StoredProgram::literal_of(const OutlinedProgram::Source& source) const {
  if (source.constant >= 0) return *constants_.at(source.constant);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(source.content));
  return {source.dtype, source.sizes, std::vector(bytes.begin(), bytes.end())};
}

std::optional<ListedProgram> StoredProgram::load(const formats::Archive& archive) const {
  if (!is_closed_ || archive.find(cat(kFolder, name_)) == nullptr) return std::nullopt;
  return read([&](const std::string& name) { return archive.open(cat(kFolder, name))->text(); });
}

std::optional<ListedProgram> StoredProgram::load_from_cache() const {
  if (!is_closed_) return std::nullopt;
  const std::optional<std::string> entry = DiskCache(DiskCache::kPrograms).read(name_);
  if (!entry) return std::nullopt;
  const Members members = decode_members(*entry);
  return read(
      [&](const std::string& name) -> std::string_view { return members.at(cat(kFolder, name)); });
}

void StoredProgram::add_kernels(OutlinedProgram& outlined, const FindMember& member,
                                Listing& listing) const {
  std::vector<kernel::Kernel>& kernels = outlined.program.kernels;
  kernels.reserve(outlined.kernels.size());  // The listing goes by their addresses.
  for (const OutlinedProgram::Kernel& stored : outlined.kernels) {
    kernels.push_back({.threads = stored.threads,
                       .cooperative = stored.cooperative,
                       .buffer_count = stored.buffer_count,
                       .workgroup_bytes = stored.workgroup_bytes,
                       .memories = stored.memories});
    const auto bytes = std::make_shared<const std::string>(member(stored.name));
    listing[&kernels.back()] = {
        stored.digest, [bytes, target = target_] { return print(decode_kernel(*bytes), *target); }};
  }
}

std::optional<ListedProgram> StoredProgram::read(const FindMember& member) const {
  OutlinedProgram outlined = decode_program(member(name_));
  for (const Guards::Condition& condition : outlined.conditions) {
    if (!require_again(condition, graph_.guards())) return std::nullopt;
  }
  Listing listing;
  add_kernels(outlined, member, listing);
  std::map<std::string, std::shared_ptr<const Program>> recipes{{"", nullptr}};
  for (auto& [key, recipe, sources] : outlined.weights) {
    if (!recipes.contains(recipe)) {
      OutlinedProgram steps = decode_program(member(recipe));
      add_kernels(steps, member, listing);
      recipes[recipe] = std::make_shared<Program>(std::move(steps.program));
    }
    Program::Weight weight{std::move(key), {}, recipes[recipe]};
    for (const auto& source : sources) weight.sources.push_back(literal_of(source));
    outlined.program.weights.push_back(std::move(weight));
  }
  return ListedProgram{std::move(outlined.program), std::move(listing)};
}

}  // namespace treadle
