#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/devices.h"
#include "treadle/export.h"
#include "treadle/plan.h"

/// Shows where the time and the memory of a plan go. The plans come from `plan` and `profile` of a
/// session, a jitted function or a language model.
namespace treadle {

struct ReportOptions {
  std::string title = {};
  std::vector<std::string> notes = {};  ///< Lines for the reader, such as the inputs' shapes.
  /// The operations and the bytes a second that floors are for. What is 0 gets measured, once in a
  /// process.
  double peak = 0;
  double bandwidth = 0;
};

/// Writes one page that needs nothing else: the graph of the steps, the arena, and each step's
/// source and nodes. For a profile it also has each step's time beside its floor.
TREADLE_API void write_html(const Plan& plan, const std::string& path,
                            const ReportOptions& options = {});

/// Writes a profile as a trace that Perfetto opens.
TREADLE_API void write_trace(const Plan& profile, const std::string& path,
                             const ReportOptions& options = {});

/// "computed", "merged", "constant" or "unused".
TREADLE_API std::string_view to_string(Plan::Node::Fate fate);

/// The least time that a device needs for a step's arithmetic, or for its bytes if that is more.
struct Floor {
  double seconds = 0;  ///< In a profile, for all the step's launches.
  bool by_arithmetic = false;
};

/// The rates that `options` state, and for the others those of the plan's device.
TREADLE_API DeviceRates rates_for(const Plan& plan, const ReportOptions& options = {});
/// One for each step.
TREADLE_API std::vector<Floor> find_floors(const Plan& plan, const DeviceRates& rates);

}  // namespace treadle
