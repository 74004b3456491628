#include "cuda/pool.h"

#include <algorithm>

namespace treadle::cuda {
namespace {

constexpr std::int64_t kMostIdleBytes = std::int64_t{256} << 20;
constexpr std::size_t kMostIdleBlocks = 256;
constexpr std::int64_t kSmallestBlock = 512;

}  // namespace

std::shared_ptr<void> Pool::allocate(std::int64_t bytes, Placement placement) {
  bytes = std::max(bytes, kSmallestBlock);
  Blocks block = reuse(bytes, placement);
  if (block.empty()) block = create(bytes, placement);
  void* pointer = block.front().pointer;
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
  Blocks block{{nullptr, bytes, placement}};
  void** pointer = &block.front().pointer;
  const auto ask = [&] {
    return placement == Placement::shared
               ? driver().cuMemHostAlloc(pointer, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
               : driver().cuMemAlloc(reinterpret_cast<CUdeviceptr*>(pointer), bytes);
  };
  const Current current(context_);
  CUresult result = ask();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    trim(0);
    result = ask();
  }
  check(result, cat("allocating ", bytes, " bytes"));
  return block;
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
  Blocks surplus;
  {
    const std::scoped_lock lock(mutex_);
    while (idle_bytes_ > bytes || idle_.size() > kMostIdleBlocks) {
      idle_bytes_ -= idle_.back().bytes;
      surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
    }
  }
  for (const Block& block : surplus) {
    const Current current(context_);
    if (block.placement == Placement::shared) {
      driver().cuMemFreeHost(block.pointer);
    } else {
      driver().cuMemFree(reinterpret_cast<CUdeviceptr>(block.pointer));
    }
  }
}

}  // namespace treadle::cuda
