#include "base/limits.h"

#include <charconv>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "base/error.h"

namespace treadle {

std::optional<std::int64_t> bytes_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const std::string_view text = value;
  std::int64_t count = -1;
  const std::string_view unit(std::from_chars(text.begin(), text.end(), count).ptr, text.end());
  for (int shift = 0; const std::string_view prefix : {"", "K", "M", "G", "T"}) {
    const bool named = unit == prefix || unit == cat(prefix, 'B') || unit == cat(prefix, "iB");
    if (named && count >= 0 && count <= std::numeric_limits<std::int64_t>::max() >> shift) {
      return count << shift;
    }
    shift += 10;
  }
  fail(ErrorKind::argument, variable, " is \"", text,
       "\", but must be a number of bytes, such as 1000000, 512M or 2G");
}

std::optional<std::int64_t> number_in(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    char* end = nullptr;
    const std::int64_t number = std::strtoll(&line[key.size()], &end, 10);
    return end != &line[key.size()] ? std::optional(number) : std::nullopt;
  }
  return std::nullopt;
}

std::vector<std::string> control_groups(std::string_view controller, const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, names, group; std::getline(file, number, ':') &&
                                         std::getline(file, names, ':') &&
                                         std::getline(file, group);) {
    const bool unified = names.empty();
    if (!unified && cat(',', names, ',').find(cat(',', controller, ',')) == std::string::npos) {
      continue;
    }
    // A container sees its own group at the top, whatever the path says.
    const std::string top = cat(root, "/sys/fs/cgroup", unified ? "" : cat('/', controller));
    for (; group.size() > 1 && group.starts_with('/'); group.resize(group.rfind('/'))) {
      folders.push_back(top + group);
    }
    folders.push_back(top);
  }
  return folders;
}

}  // namespace treadle
