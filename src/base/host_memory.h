#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

/// A kernel that overcommits grants any size, and kills the process once the pages are touched. So
/// large blocks are checked against the limits first.
namespace treadle {

/// A bound on memory, and how to tell what counts against it.
struct MemoryLimit {
  std::string name;
  std::int64_t bytes = 0;
  std::string report;              ///< A file of counts.
  std::vector<const char*> taken;  ///< The keys of those that the system cannot take back.
  std::int64_t unit = 1;

  std::int64_t room() const;
};

/// TREADLE_MEMORY_LIMIT if it is set, and otherwise those of the control groups. `root` is where
/// /proc and /sys lie.
std::vector<MemoryLimit> find_memory_limits(const std::string& root = "");

/// Throws `ErrorKind::memory` unless the machine and the limits have room for a new block, none of
/// whose pages has been touched. Where room is short it takes the pages at once, and asks again as
/// it goes, so that two threads or processes cannot both count on the same room.
void claim_pages(std::span<std::byte> block);

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

/// At least so many bytes, in whole huge pages if the system has any. One of those costs as much to
/// fault in as some twenty small ones. Throws `std::bad_alloc`.
std::shared_ptr<void> allocate_huge_pages(std::size_t bytes);

}  // namespace treadle
