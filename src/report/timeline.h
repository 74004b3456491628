#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "treadle/report.h"

/// What the page and the trace share.
namespace treadle::report {

using Json = nlohmann::json;

/// A step's part of one run, in which the median times lie end to end. That of a loop, a branch or
/// a stage covers the steps inside it.
struct Span {
  std::int64_t start = 0;  ///< In nanoseconds, so that neighbours meet exactly.
  std::int64_t duration = 0;
  Floor floor;
  std::int64_t alive_bytes = 0;  ///< In the arena.
  std::vector<int> nodes = {};   ///< Those that it computes, or that were merged into it.
};

struct Timeline {
  /// Only a profile gets times and floors.
  Timeline(const Plan& plan, const ReportOptions& options);

  std::vector<Span> spans;  ///< By step.
  Span whole;
  /// Sentences that say what the times and the floors are.
  std::vector<std::string> method;
};

const char* name_of(Plan::Step::Kind kind);

/// As ASCII. Names in a model need not be valid UTF-8, and get U+FFFD where they are not.
std::string dump(const Json& json);

}  // namespace treadle::report
