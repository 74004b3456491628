#pragma once

#include <optional>

#include "compiler/passes.h"
#include "ops/array.h"

/// Products of quantized factors, which are recognised by their structure.
namespace treadle {

/// Multiplies as integers where both factors are bytes, less zero points and times scales that do
/// not vary along the depth. Where only a constant right factor is made of small integers, keeps
/// their bits packed, so that the product decodes them as it reads.
///
/// The finished products are composites, which no pass takes apart until the next `simplify`.
Graph quantize_products(const Graph& graph, const PassContext& context);

/// Whether `value` is bytes, less any zero point and times any scale.
bool is_quantized(const Graph& graph, ValueId value);

/// Whether `node` is a view or a step in the decoding of a value that is marked as `packed`.
bool reads_packed(const Node& node, const std::vector<bool>& packed);

/// Whether `node` picks columns of a large matrix. If that is constant, it is packed as a right
/// factor would be, so that embeddings which also give the logits are kept once.
bool looks_up_columns(const Graph& graph, const Node& node);

/// The rewrites. Each gives the result, or nothing if the operands have another form.
std::optional<ops::Array> integer_product(const prim::Dot& dot, const ops::Array& left,
                                          const ops::Array& right, const Target& target);
std::optional<ops::Array> coded_product(const ops::Array& left, const ops::Array& right,
                                        const Target& target);
std::optional<ops::Array> coded_lookup(const ops::Array& matrix, const ops::Array& columns,
                                       const Target& target);

/// The product, as a composite.
ops::Array finished_product(const prim::Dot& dot, const ops::Array& left, const ops::Array& right);

/// The same value as `factor`, [batch, depth, columns], as a view of a stored copy that is
/// [batch][columns / width][depth / terms][width][terms]. It is padded with zeros to whole panels.
ops::Array in_panels(const ops::Array& factor, int width, int terms = 1);

}  // namespace treadle
