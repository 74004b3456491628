#include "allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/host_memory.h"

namespace treadle::cpu {
namespace {

constexpr std::size_t kHugePage = 2 << 20;
/// A multiple of every small page size. A block's tail is not rounded up to a huge page, which
/// would nearly double some weights.
constexpr std::size_t kGranule = 64 << 10;

using Block = std::span<std::byte>;

std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

void unmap(Block block) {
  if (!block.empty()) munmap(block.data(), block.size());
}

/// Empty if there is too little memory.
Block map(std::size_t size) {
  if (exceeds_the_machine(size)) return {};
  void* start =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  const Block whole(static_cast<std::byte*>(start), size + kHugePage);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
  unmap(whole.first(skipped));
  unmap(whole.subspan(skipped + size));
  madvise(&whole[skipped], size, MADV_HUGEPAGE);
  return whole.subspan(skipped, size);
}

/// Nobody waits for its lock, which a thread that a fork left behind may hold for ever.
class BlockCache {
 public:
  BlockCache() { blocks_.reserve(kMostCapacity / kHugePage); }

  Block take(std::size_t size) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return map(size);
    const auto fits = [&](Block block) {
      return block.size() >= size && block.size() <= size + size / 4;
    };
    if (const auto found = std::ranges::find_if(blocks_, fits); found != blocks_.end()) {
      const Block block = *found;
      blocks_.erase(found);
      bytes_ -= block.size();
      return block;
    }
    if (const Block block = map(size); !block.empty()) return block;
    shrink_to(0);
    return map(size);
  }

  void give(Block block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || block.size() > kMostCapacity) return unmap(block);
    // A large size that is freed again and again is a result, and worth more room.
    if (block.size() > capacity_ / 4 && std::exchange(last_large_, block.size()) == block.size()) {
      capacity_ = std::min(4 * block.size(), kMostCapacity);
    }
    if (block.size() > capacity_) return unmap(block);
    shrink_to(capacity_ - block.size());
    blocks_.push_back(block);
    bytes_ += block.size();
  }

 private:
  static constexpr std::size_t kMostCapacity = 512 << 20;

  void shrink_to(std::size_t bytes) {
    while (bytes_ > bytes) {
      unmap(blocks_.front());
      bytes_ -= blocks_.front().size();
      blocks_.erase(blocks_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  ///< Oldest first.
  std::size_t bytes_ = 0;
  std::size_t capacity_ = 64 << 20;
  std::size_t last_large_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_memory(std::int64_t bytes, std::int64_t alignment) {
  ensure(bytes >= 0, "a negative size");
  const std::size_t size = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  if (size < kHugePage) {
    if (void* block = std::aligned_alloc(alignment, size)) return {block, std::free};
  } else {
    static const auto cache = std::make_shared<BlockCache>();
    if (const Block block = cache->take(round_up(size, kGranule)); !block.empty()) {
      return {block.data(), [block, home = cache](void*) { home->give(block); }};
    }
  }
  fail(ErrorKind::memory, "device \"cpu\" has too little memory for ", bytes, " more bytes");
}

}  // namespace treadle::cpu
