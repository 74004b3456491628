#include "onnx/operators.h"

#include <unordered_map>

#include "base/fork.h"

namespace treadle::onnx {

const Operator* find_operator(std::string_view type) {
  const NoFork no_fork;  // A child would wait for ever for a table that is half made.
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> rows;
    for (const auto part :
         {attention_operators, control_operators, sequence_operators, convolution_operators,
          elementwise_operators, indexing_operators, normalization_operators,
          quantization_operators, recurrent_operators, reduction_operators, resize_operators,
          selection_operators, shape_operators, spectral_operators}) {
      for (const Operator& row : part()) rows.emplace(row.type, row);
    }
    return rows;
  }();
  const auto found = table.find(type);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace treadle::onnx
