#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "options.h"

/// Each command gives a report, which --json prints as it is. The text is made from the report, so
/// a script can learn all that a person can.
namespace treadle::cli {

using Json = nlohmann::ordered_json;

Json run(const Options& options);
Json bench(const Options& options);
Json inspect(const Options& options);
Json compile(const Options& options);
Json list_members(const Options& options);
Json extract(const Options& options);
Json list_devices(const Options& options);

std::string run_text(const Json& report);
std::string bench_text(const Json& report);
std::string inspect_text(const Json& report);
std::string compile_text(const Json& report);
std::string members_text(const Json& report);
std::string extract_text(const Json& report);
std::string devices_text(const Json& report);

}  // namespace treadle::cli
