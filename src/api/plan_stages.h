#pragma once

#include "api/stages.h"

namespace treadle {

/// Joins the plans of stages, each under a step that says what the host does before it.
Plan describe_stages(const onnx::Outline& main, const Visits& visits);

}  // namespace treadle
