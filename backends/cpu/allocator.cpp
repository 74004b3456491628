#include "allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/host_memory.h"

namespace treadle::cpu {
namespace {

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

[[noreturn]] void refuse(std::size_t bytes) {
  fail(ErrorKind::memory, "device \"cpu\" has too little memory for ", bytes, " more bytes");
}

Block map(std::size_t size) {
  void* start =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) refuse(size);
  const Block whole(static_cast<std::byte*>(start), size + kHugePage);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
  unmap(whole.first(skipped));
  unmap(whole.subspan(skipped + size));
  const Block block = whole.subspan(skipped, size);
  madvise(block.data(), size, MADV_HUGEPAGE);
  try {
    claim_pages(block);
  } catch (...) {
    unmap(block);
    throw;
  }
  return block;
}

/// Nobody waits for its lock, which a thread that a fork left behind may hold for ever.
class BlockCache {
 public:
  BlockCache() { blocks_.reserve(kMostCapacity / kHugePage); }

  Block take(std::size_t size) {
    if (const Block block = reuse(size); !block.empty()) return block;
    try {
      return map(size);
    } catch (const Error&) {
      const std::unique_lock lock(mutex_, std::try_to_lock);
      if (!lock || bytes_ == 0) throw;
      shrink_to(0);
    }
    return map(size);
  }

  void give(Block block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || block.size() > kMostCapacity) return unmap(block);
    if (block.size() > capacity_ / 4 && keeps_coming(block.size())) {
      capacity_ = std::min(4 * block.size(), kMostCapacity);
    }
    if (block.size() > capacity_) return unmap(block);
    shrink_to(capacity_ - block.size());
    blocks_.push_back(block);
    bytes_ += block.size();
  }

 private:
  static constexpr std::size_t kMostCapacity = 512 << 20;

  /// A large size that is freed again and again is a result, and worth more room. An idle arena
  /// comes seldom.
  bool keeps_coming(std::size_t size) {
    const auto now = std::chrono::steady_clock::now();
    const bool is_soon = now - std::exchange(last_time_, now) < std::chrono::seconds(2);
    repeats_ = std::exchange(last_large_, size) == size && is_soon ? repeats_ + 1 : 0;
    return repeats_ >= 2;
  }

  Block reuse(std::size_t size) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto found = std::ranges::find_if(blocks_, [&](Block block) {
      return block.size() >= size && block.size() <= size + size / 4;
    });
    if (found == blocks_.end()) return {};
    const Block block = *found;
    blocks_.erase(found);
    bytes_ -= block.size();
    return block;
  }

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
  std::chrono::steady_clock::time_point last_time_;
  int repeats_ = 0;
};

BlockCache& cache = *new BlockCache;  // Threads may use it during exit.

class Mapping final : public Reservation {
 public:
  explicit Mapping(std::size_t size) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) refuse(size);
    block_ = {static_cast<std::byte*>(start), size};
    madvise(start, size, MADV_NOHUGEPAGE);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() override { unmap(block_); }

  void* data() const override { return block_.data(); }
  void commit(std::int64_t /*offset*/, std::int64_t /*bytes*/) override {}

 private:
  Block block_;
};

}  // namespace

std::unique_ptr<Reservation> reserve_addresses(std::int64_t bytes) {
  return std::make_unique<Mapping>(bytes);
}

std::shared_ptr<void> allocate_memory(std::int64_t bytes, std::int64_t alignment) {
  ensure(bytes >= 0, "a negative size");
  const std::size_t size = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  if (size < kHugePage) {
    void* block = std::aligned_alloc(alignment, size);
    if (block == nullptr) refuse(size);
    return {block, std::free};
  }
  const Block block = cache.take(round_up(size, kGranule));
  return {block.data(), [block](void*) { cache.give(block); }};
}

}  // namespace treadle::cpu
