#include "base/host_memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>

#include "base/error.h"
#include "base/limits.h"
#include "base/memory_room.h"

namespace treadle {
namespace {

/// Less than this is not worth reading a file for.
constexpr std::int64_t kPiece = 16 << 20;
constexpr std::int64_t kPage = 4096;

std::int64_t machine_bytes() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return static_cast<std::int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
}

/// Each process finds them once. It takes no lock, which a fork could leave held.
const std::vector<MemoryLimit>& limits() {
  static std::atomic<const std::vector<MemoryLimit>*> known = nullptr;
  if (const auto* found = known.load()) return *found;
  auto found = std::make_unique<const std::vector<MemoryLimit>>(find_memory_limits());
  const std::vector<MemoryLimit>* first = nullptr;
  return known.compare_exchange_strong(first, found.get()) ? *found.release() : *first;
}

}  // namespace

std::int64_t require_room(std::int64_t bytes) {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const MemoryLimit& limit : limits()) {
    least = std::min(least, limit.room());
    if (least >= bytes) continue;
    fail(ErrorKind::memory, bytes, " more bytes are needed, but ", limit.name, " of ", limit.bytes,
         " bytes leaves ", least, ". Use smaller inputs, or raise the limit");
  }
  return least;
}

std::int64_t MemoryLimit::room() const {
  std::int64_t left = bytes;
  for (const char* key : taken) left -= unit * number_in(report, key).value_or(0);
  return std::max<std::int64_t>(left, 0);
}

std::vector<MemoryLimit> find_memory_limits(const std::string& root) {
  constexpr const char* kVariable = "TREADLE_MEMORY_LIMIT";
  if (const std::optional<std::int64_t> bytes = bytes_from_environment(kVariable)) {
    if (*bytes == 0) return {};
    return {{kVariable, *bytes, root + "/proc/self/status", {"RssAnon:", "RssShmem:"}, 1024}};
  }
  std::vector<MemoryLimit> found;
  for (const std::string& folder : control_groups("memory", root)) {
    const auto add = [&](const char* file, std::vector<const char*> taken) {
      const std::optional<std::int64_t> bytes = number_in(folder + file);
      if (!bytes || *bytes >= machine_bytes()) return;
      found.push_back(
          {"the control group's limit", *bytes, folder + "/memory.stat", std::move(taken)});
    };
    add("/memory.max", {"anon ", "shmem "});
    add("/memory.limit_in_bytes", {"total_rss ", "total_shmem "});
  }
  return found;
}

std::shared_ptr<void> allocate_huge_pages(std::size_t bytes) {
  const std::size_t size = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  const std::size_t mapped = size + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  void* block = static_cast<char*>(start) + -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
  madvise(block, size, MADV_HUGEPAGE);
  return {block, [start, mapped](void* /*block*/) { munmap(start, mapped); }};
}

void claim_pages(std::span<std::byte> block) {
  const std::int64_t bytes = std::ssize(block);
  if (bytes < kPiece) return;
  if (bytes > machine_bytes()) {
    fail(ErrorKind::memory, bytes, " bytes are more than all the memory of this machine");
  }
  // With plenty of room, the threads that use the pages fault them in faster.
  if (require_room(bytes) / 16 > bytes) return;
  volatile std::byte* pages = block.data();
  for (std::int64_t offset = 0; offset < bytes; offset += kPage) {
    if (offset > 0 && offset % kPiece == 0) require_room(bytes - offset);
    pages[offset] = std::byte{0};
  }
}

}  // namespace treadle
