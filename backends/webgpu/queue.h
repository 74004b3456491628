#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "device/device.h"
#include "webgpu/gpu.h"

namespace treadle::webgpu {

/// An allocation: a run of buffers, its pages, each of which fits a binding.
struct Block {
  ~Block();

  /// Of its first byte, among addresses that no host has and that are never used twice.
  std::uint64_t address = 0;
  std::int64_t bytes = 0;
  std::vector<Owned<WGPUBuffer>> pages;
  /// With `Placement::shared`, the memory that the host uses, and what the pages are known to hold.
  std::shared_ptr<std::byte> host;
  std::vector<std::byte> known;
};

struct Location {
  std::shared_ptr<Block> block;
  std::int64_t offset = 0;

  Location operator+(std::int64_t bytes) const { return {block, offset + bytes}; }
};

/// Commands that can be submitted once, and the shared blocks that they use.
struct Work {
  Owned<WGPUCommandBuffer> commands;
  std::vector<std::shared_ptr<Block>> shared;
};

class Queue;

class Encoder {
 public:
  explicit Encoder(const Queue& queue) : queue_(queue) {}

  /// The encoder, outside any pass.
  WGPUCommandEncoder outside();
  /// The open pass, or a new one.
  WGPUComputePassEncoder pass(const WGPUComputePassTimestampWrites* timestamps = nullptr);
  /// All numbers are multiples of 4, and the blocks differ.
  void copy(const Location& to, const Location& from, std::int64_t bytes);
  void uses(const std::shared_ptr<Block>& shared);
  /// The encoder can then be used afresh.
  Work finish();

 private:
  const Queue& queue_;
  Owned<WGPUCommandEncoder> encoder_;
  Owned<WGPUComputePassEncoder> pass_;
  std::vector<std::shared_ptr<Block>> shared_;
};

/// A device's memory, and the order of all work on it. The host cannot address that memory, so data
/// passes through two staging buffers, and what it uploads goes with the next submission.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(WGPUAdapter adapter);

  const Gpu& gpu() const { return gpu_; }
  std::int64_t page_bytes() const { return page_bytes_; }

  /// A block that has no address for users.
  std::shared_ptr<Block> make_block(std::int64_t bytes) const;
  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement);
  /// The block is null unless `data` lies in one, or at its end.
  Location find(const void* data) const;

  /// What follows needs this lock.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  void upload(const Location& to, std::span<const std::byte> from);
  /// `work` goes first, in the same submission.
  void download(std::span<std::byte> to, const Location& from, const Work& work = {});
  void copy(const Location& to, const Location& from, std::int64_t bytes);
  void submit(const Work& work);
  /// Submits `work`, calls `meanwhile`, waits for everything, and updates the shared blocks.
  void finish(const Work& work = {}, const std::function<void()>& meanwhile = {});

  /// Where the workgroups of a kernel that pauses save their state. It is one page.
  const std::shared_ptr<Block>& saved_state();
  /// See `wgsl::kLocks`. WebGPU fills new buffers with zeros.
  const std::shared_ptr<Block>& locks();

 private:
  /// A buffer that the host maps.
  struct Staging {
    Owned<WGPUBuffer> buffer;
    bool mapped = false;
  };
  struct Read {
    std::span<std::byte> to;
    Location from;
  };

  void map(Staging& staging, WGPUMapMode mode, std::int64_t bytes);
  void await(const Staging& staging) const;
  void stage(const Location& to, std::span<const std::byte> from);
  void prepare(const Work& work);
  void flush(std::initializer_list<WGPUCommandBuffer> commands);
  void fetch(std::vector<Read> reads, WGPUCommandBuffer first,
             const std::function<void()>& meanwhile);
  void settle(std::vector<Read> reads, const Work& work, const std::function<void()>& meanwhile);

  Gpu gpu_;
  std::int64_t page_bytes_;

  mutable std::mutex blocks_mutex_;
  std::map<std::uintptr_t, std::shared_ptr<Block>> blocks_;

  std::mutex mutex_;
  Staging outgoing_;
  Staging incoming_;
  std::int64_t staged_bytes_ = 0;
  Encoder uploads_{*this};
  std::vector<std::shared_ptr<Block>> uploaded_;  ///< Kept alive until they are submitted.
  std::vector<std::shared_ptr<Block>> unread_;    ///< Shared blocks that kernels have had.
  std::shared_ptr<Block> saved_state_;
  std::shared_ptr<Block> locks_;
};

}  // namespace treadle::webgpu
