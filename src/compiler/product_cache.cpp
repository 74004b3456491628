#include "compiler/product_cache.h"

#include "base/text.h"
#include "compiler/excerpt.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// All that decides a group's kernel.
std::string kernel_form(const Emission& emission, int number, const Excerpt& excerpt) {
  const Fusion& fusion = emission.fusion;
  std::string form = cat(excerpt.form, fusion.groups[number].members.size());
  for (const ValueId value : excerpt.values) {
    const Membership& member = fusion.membership[value];
    form += cat(';', emission.layouts.order(value));
    if (!emission.layouts.is_dense(value))
      form += cat(emission.layouts.offset(value, generic_index(emission.graph[value].type.shape)));
    if (member.group == number) form += cat(member.position, member.reduced);
    if (const auto& stored = fusion.storage[value]) {
      const auto element = uniform_value(emission.graph, value);
      form += cat(*stored, emission.weights[value], emission.packed[value],
                  element ? cat('=', element->bits) : "");
    }
  }
  return form;
}

}  // namespace

EmittedKernel ProductCache::emit(const Emission& emission, int number, DType index_type) {
  const Fusion& fusion = emission.fusion;
  const Group& group = fusion.groups[number];
  if (!emission.starts.empty() || !is_coded(emission, emission.graph[group.anchor].operands[1]))
    return emit_product(emission, number, index_type);

  const Excerpt excerpt(emission.graph, group.outputs, [&](ValueId value) {
    return fusion.storage[value] && fusion.membership[value].group != number;
  });
  const auto [entry, is_new] = written_.try_emplace(kernel_form(emission, number, excerpt));
  Written& written = entry->second;
  if (is_new) written = {emit_product(emission, number, index_type), excerpt.values};

  std::map<ValueId, ValueId> renamed;
  for (std::size_t i = 0; i < written.values.size(); ++i)
    renamed[written.values[i]] = excerpt.values[i];
  EmittedKernel kernel = written.kernel;
  for (int& tag : kernel.launch.buffers) {
    if (tag >= 0 && tag < emission.graph.size()) tag = renamed.at(tag);
  }
  for (Elements::Check& check : kernel.checks) check.node = renamed.at(check.node);
  kernel.computed.clear();
  for (const ValueId value : written.kernel.computed) kernel.computed.insert(renamed.at(value));
  return kernel;
}

}  // namespace treadle
