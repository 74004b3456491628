#include "onnx/operators.h"

#include <algorithm>
#include <unordered_map>

#include "base/fork.h"
#include "onnx/narrow.h"
#include "onnx/operators/microsoft_quantized.h"

namespace treadle::onnx {

namespace {

/// An operator that only moves elements, and so takes the narrow types: see `moving`.
struct Mover {
  std::string_view type;
  std::vector<int> data = {0};
  int typed = std::numeric_limits<int>::max();
};

std::vector<Mover> movers() {
  // clang-format off
  return {{"Concat", {}}, {"DepthToSpace"}, {"Expand"}, {"Flatten"}, {"Gather"}, {"GatherElements"},
          {"GatherND"}, {"Pad", {0, 2}}, {"Reshape"}, {"Shape", {0}, 0}, {"Size", {0}, 0},
          {"Slice"}, {"SpaceToDepth"}, {"Split"}, {"Squeeze"}, {"TensorScatter", {0, 1}}, {"Tile"},
          {"Transpose"}, {"Unsqueeze"}, {"Where", {1, 2}}};
  // clang-format on
}

/// Whether an attribute says what its absence would.
bool is_off(const Attribute& attribute) {
  const auto* number = std::get_if<std::int64_t>(&attribute);
  const auto* word = std::get_if<std::string>(&attribute);
  return (number != nullptr && *number == 0) || (word != nullptr && *word == "NONE");
}

}  // namespace

Operator only(const Operator& known, int inputs, std::vector<std::string_view> attributes) {
  return {known.type, [=, convert = known.convert](const Call& call) {
            for (int i = inputs; i < std::ssize(call.values()); ++i) {
              if (!call.has(i)) continue;
              fail(ErrorKind::unsupported, "its input number ", i + 1, " is not supported");
            }
            for (const std::string& name : call.attribute_names()) {
              const Attribute* given = call.find(name);
              if (given == nullptr || is_off(*given) || std::ranges::count(attributes, name) > 0) {
                continue;
              }
              fail(ErrorKind::unsupported, "its attribute \"", name, "\" is not supported");
            }
            return convert(call);
          }};
}

const Operator* find_operator(std::string_view type) {
  const NoFork no_fork;  // A child would wait for ever for a table that is half made.
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> rows;
    for (const auto part : {attention_operators,     block_operators,
                            control_operators,       conversion_operators,
                            convolution_operators,   elementwise_operators,
                            indexing_operators,      microsoft_attention_operators,
                            microsoft_operators,     microsoft_quantized_operators,
                            normalization_operators, optimizer_operators,
                            quantization_operators,  random_operators,
                            recurrent_operators,     reduction_operators,
                            region_operators,        resize_operators,
                            selection_operators,     sequence_operators,
                            shape_operators,         spectral_operators,
                            stateful_operators}) {
      for (const Operator& row : part()) rows.emplace(row.type, row);
    }
    for (const auto& [type, data, typed] : movers())
      rows[type] = moving(rows.at(type), data, typed);
    return rows;
  }();
  const auto found = table.find(type);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace treadle::onnx
