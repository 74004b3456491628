#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace treadle {

/// A 128-bit hash of `text`, in hexadecimal.
std::string digest(std::string_view text);

/// Files under TREADLE_CACHE_DIR, else under treadle/ in the user's cache folder, which processes
/// may share. It only ever saves time: a folder that cannot be used acts as an empty one. The
/// entries that have gone unused the longest make way once it holds TREADLE_CACHE_LIMIT bytes.
class DiskCache {
 public:
  /// Each kind of entry has a folder of its own, and all count towards one limit.
  static constexpr const char* kKernels = "kernels";
  static constexpr const char* kPrograms = "programs";
  static constexpr const char* kChoices = "choices";

  explicit DiskCache(const char* kind = kKernels);

  /// The entry, if it is there and whole. `key` is a digest.
  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, std::string_view content) const;

 private:
  void sweep() const;

  std::string root_;  ///< Empty if there is none.
  std::string folder_;
  std::int64_t limit_;
};

}  // namespace treadle
