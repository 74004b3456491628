#include "device/pool.h"

#include <algorithm>

#include "treadle/error.h"

namespace treadle {
namespace {

constexpr std::int64_t kMostIdleBytes = std::int64_t{256} << 20;
constexpr std::size_t kMostIdleBlocks = 256;
constexpr std::int64_t kSmallestBlock = 512;

}  // namespace

std::shared_ptr<void> Pool::allocate(std::int64_t bytes, Placement placement) {
  bytes = std::max(bytes, kSmallestBlock);
  Blocks block = reuse(bytes, placement);
  if (block.empty()) block = create(bytes, placement);
  void* pointer = block.front().memory.get();
  return {pointer, [pool = shared_from_this(), block = std::move(block)](void*) mutable {
            pool->release(block);
          }};
}

Pool::Blocks Pool::reuse(std::int64_t bytes, Placement placement) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(idle_, [&](const Block& block) {
    return block.placement == placement && bytes <= block.bytes && block.bytes - bytes <= bytes / 4;
  });
  Blocks block;
  if (found != idle_.end()) {
    idle_bytes_ -= found->bytes;
    block.splice(block.end(), idle_, found);
  }
  return block;
}

Pool::Blocks Pool::create(std::int64_t bytes, Placement placement) {
  try {
    return {{source_(bytes, placement), bytes, placement}};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
  }
  trim(0);
  return {{source_(bytes, placement), bytes, placement}};
}

void Pool::release(Blocks& block) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    const std::int64_t bytes = block.front().bytes;
    idle_bytes_ += bytes;
    // One that cannot stay goes first, and does not push out all the others.
    idle_.splice(bytes > kMostIdleBytes ? idle_.end() : idle_.begin(), block);
  }
  trim(kMostIdleBytes);
}

void Pool::trim(std::int64_t bytes) noexcept {
  Blocks surplus;  // It is freed after the lock has gone.
  const std::scoped_lock lock(mutex_);
  while (idle_bytes_ > bytes || idle_.size() > kMostIdleBlocks) {
    idle_bytes_ -= idle_.back().bytes;
    surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
  }
}

}  // namespace treadle
