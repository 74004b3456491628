#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// What the system and the environment allow this process.
namespace treadle {

/// The bytes that an environment variable gives, as in "1000000", "512M" or "2GiB".
std::optional<std::int64_t> bytes_from_environment(const char* variable);

/// The number after `key` on the first line of a file that starts with it.
std::optional<std::int64_t> number_in(const std::string& path, std::string_view key = "");

/// The folders of this process's control group and of those above it, in either version of the
/// hierarchy. Some may not exist. `root` is where /proc and /sys lie.
std::vector<std::string> control_groups(std::string_view controller, const std::string& root = "");

}  // namespace treadle
