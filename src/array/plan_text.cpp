#include "base/text.h"
#include "treadle/flat/jit.h"

namespace treadle {

std::string to_string(const Plan& plan) {
  std::string text =
      cat("steps: ", plan.steps.size(), ", kernels: ", plan.sources.size(),
          ", arena: ", plan.arena_bytes, " bytes, constants: ", plan.weight_bytes, " bytes\n");
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    const std::string indent(2 * static_cast<std::size_t>(step.depth + 1), ' ');
    text += cat(indent, "step ", i, ": ", step.label,
                step.origins.empty() ? "" : ", for " + step.origins.back(), '\n');
    if (step.form.empty()) continue;
    text += cat(indent, "  form: ", step.form,
                step.reason.empty() ? "" : "; reason: " + step.reason, '\n');
    if (step.downloads.empty() && step.uploads.empty()) continue;
    text += cat(indent, "  bytes to the host: ", step.downloads, ", back: ", step.uploads, '\n');
  }
  for (const auto& [work, chosen, replaced, gain] : plan.choices)
    text += cat("  tuned ", work, ": ", chosen, ", ", gain, " times as fast as ", replaced, '\n');
  for (const Plan::Value& value : plan.values) {
    text +=
        cat("  at ", value.offset, ": ", value.dtype, value.shape, " in steps ", value.first_step,
            " to ", value.last_step, value.name.empty() ? "" : ", from " + value.name, '\n');
  }
  return text;
}

}  // namespace treadle
