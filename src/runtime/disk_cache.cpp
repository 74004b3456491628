#include "runtime/disk_cache.h"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "base/limits.h"
#include "base/text.h"

namespace treadle {
namespace {

constexpr std::size_t kDigestLength = 32;
constexpr std::size_t kDiskBlock = 4096;
/// Far above any kernel's binary, so that a stray file is not read whole.
constexpr std::uintmax_t kLargestEntry = std::uintmax_t{1} << 30U;

using File = std::unique_ptr<std::FILE, decltype([](std::FILE* file) { std::fclose(file); })>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string find_root() {
  for (const auto& [name, suffix] :
       {std::pair{"TREADLE_CACHE_DIR", ""}, std::pair{"XDG_CACHE_HOME", "/treadle"},
        std::pair{"HOME", "/.cache/treadle"}}) {
    if (!variable(name).empty()) return variable(name) + suffix;
  }
  return "";
}

/// A sweep leaves other files alone. Drafts are left by processes that were killed.
bool is_entry_or_draft(const std::string& name) {
  const std::string key = name.substr(0, name.find('.'));
  return key.size() == kDigestLength && key.find_first_not_of("0123456789abcdef") == key.npos;
}

/// It covers the key, so that an entry under another's name counts as damaged.
std::string checksum(const std::string& key, std::string_view content) {
  return digest(key + digest(content));
}

}  // namespace

std::string digest(std::string_view text) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(text.data(), text.size()));
  std::string digits;
  for (const unsigned byte : hash.digest) {
    for (const unsigned digit : {byte / 16, byte % 16}) digits += "0123456789abcdef"[digit];
  }
  return digits;
}

DiskCache::DiskCache(const char* kind)
    : root_(find_root()),
      folder_(cat(root_, '/', kind)),
      limit_(bytes_from_environment("TREADLE_CACHE_LIMIT").value_or(std::int64_t{1} << 30)) {}

std::optional<std::string> DiskCache::read(const std::string& key) const {
  if (root_.empty()) return std::nullopt;
  const std::string path = cat(folder_, '/', key);
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error || size < kDigestLength || size > kLargestEntry) return std::nullopt;

  std::string entry(size, '\0');
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file || std::fread(entry.data(), 1, size, file.get()) != size) return std::nullopt;
  std::string content = entry.substr(kDigestLength);
  if (!entry.starts_with(checksum(key, content))) return std::nullopt;
  return content;
}

void DiskCache::write(const std::string& key, std::string_view content) const {
  if (root_.empty() || limit_ == 0) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const std::string path = cat(folder_, '/', key);
  std::string draft = path + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) return;

  const std::string entry = cat(checksum(key, content), content);
  const bool whole = ::write(descriptor, entry.data(), entry.size()) == std::ssize(entry);
  if (close(descriptor) != 0 || !whole || std::rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
  }
  // Processes share no count, so the key draws lots: one sweep for about every sixteenth of the
  // limit that is written.
  const std::uint64_t lot = XXH3_64bits(key.data(), key.size());
  if (lot % (limit_ / 16 + 1) < std::max(entry.size(), kDiskBlock)) sweep();
}

void DiskCache::sweep() const {
  struct Entry {
    std::pair<std::int64_t, std::int64_t> last_use;
    std::int64_t bytes;
    std::filesystem::path path;
  };
  std::vector<Entry> entries;
  for (const char* kind : {kKernels, kPrograms, kChoices}) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(cat(root_, '/', kind), error);
         !error && file != end(file); file.increment(error)) {
      struct stat status{};
      if (!is_entry_or_draft(file->path().filename()) || lstat(file->path().c_str(), &status) != 0)
        continue;
      entries.push_back({std::max(std::pair(status.st_atim.tv_sec, status.st_atim.tv_nsec),
                                  std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec)),
                         std::max<std::int64_t>(status.st_size, kDiskBlock), file->path()});
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_use);
  // A quarter stays free for what comes before the next sweep.
  for (std::int64_t room = limit_ - limit_ / 4; const Entry& entry : entries) {
    room -= entry.bytes;
    if (room < 0) unlink(entry.path.c_str());
  }
}

}  // namespace treadle
