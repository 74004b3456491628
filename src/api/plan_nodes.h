#pragma once

#include <span>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "treadle/plan.h"

namespace treadle {

/// The nodes of a model, each with the steps that it became in a plan for these outputs. The nodes
/// of a subgraph come before the one that holds it.
std::vector<Plan::Node> trace_nodes(const Plan& plan, const onnx::Model& model,
                                    std::span<const std::string> outputs);

}  // namespace treadle
