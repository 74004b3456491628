#include "webgpu/queue.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "codegen/wgsl_interface.h"

namespace treadle::webgpu {
namespace {

constexpr std::int64_t kAlignment = 256;
/// WebGPU copies only whole words.
constexpr std::int64_t kWord = 4;
constexpr std::int64_t kStagingBytes = 8 << 20;
constexpr std::int64_t kSavedStateBytes = 32 << 20;
/// Kernels count a buffer's words in 32 bits.
constexpr std::int64_t kLargestPage = std::int64_t{1} << 31;
constexpr std::int64_t kLargestBlock = std::int64_t{1} << 40;

std::int64_t aligned(std::int64_t bytes, std::int64_t unit) { return (bytes + unit - 1) & -unit; }

std::uint64_t next_address(std::int64_t bytes) {
  static std::atomic<std::uint64_t> next = std::uint64_t{1} << 61;
  return next.fetch_add(bytes + kAlignment);
}

/// Calls `visit(page, offset in it, bytes done, bytes)` for each part of a range.
template <class Visit>
void each_page(const Location& start, std::int64_t bytes, std::int64_t page_bytes, Visit visit) {
  ensure(start.block && start.offset + bytes <= start.block->bytes, "a copy leaves its allocation");
  for (std::int64_t done = 0; done < bytes;) {
    const std::int64_t at = start.offset + done;
    const std::int64_t count = std::min(bytes - done, page_bytes - at % page_bytes);
    visit(start.block->pages[at / page_bytes].get(), at % page_bytes, done, count);
    done += count;
  }
}

void add_once(std::vector<std::shared_ptr<Block>>& blocks, const std::shared_ptr<Block>& block) {
  if (std::ranges::find(blocks, block) == blocks.end()) blocks.push_back(block);
}

}  // namespace

// Bind groups may still refer to the pages, and would keep their memory.
Block::~Block() {
  for (const Owned<WGPUBuffer>& page : pages) wgpuBufferDestroy(page.get());
}

WGPUCommandEncoder Encoder::outside() {
  if (pass_) wgpuComputePassEncoderEnd(std::exchange(pass_, {}).get());
  if (!encoder_) {
    const Gpu& gpu = queue_.gpu();
    encoder_ = gpu.own(wgpuDeviceCreateCommandEncoder(gpu.device(), nullptr),
                       wgpuCommandEncoderRelease, "recording commands");
  }
  return encoder_.get();
}

WGPUComputePassEncoder Encoder::pass(const WGPUComputePassTimestampWrites* timestamps) {
  if (!pass_ || timestamps != nullptr) {
    const WGPUComputePassDescriptor descriptor{.timestampWrites = timestamps};
    pass_ = queue_.gpu().own(wgpuCommandEncoderBeginComputePass(outside(), &descriptor),
                             wgpuComputePassEncoderRelease, "recording commands");
  }
  return pass_.get();
}

void Encoder::copy(const Location& to, const Location& from, std::int64_t bytes) {
  const std::int64_t page = queue_.page_bytes();
  each_page(to, bytes, page, [&](WGPUBuffer target, auto at, auto done, auto count) {
    each_page(from + done, count, page, [&](WGPUBuffer source, auto start, auto part, auto size) {
      wgpuCommandEncoderCopyBufferToBuffer(outside(), source, start, target, at + part, size);
    });
  });
}

void Encoder::uses(const std::shared_ptr<Block>& shared) { add_once(shared_, shared); }

Work Encoder::finish() {
  if (!encoder_) return {};
  outside();
  const Owned<WGPUCommandEncoder> encoder = std::exchange(encoder_, {});
  return {queue_.gpu().own(wgpuCommandEncoderFinish(encoder.get(), nullptr),
                           wgpuCommandBufferRelease, "recording commands"),
          std::exchange(shared_, {})};
}

Queue::Queue(WGPUAdapter adapter)
    : gpu_(adapter),
      page_bytes_(std::bit_floor(std::min<std::uint64_t>(
          {gpu_.limits.maxStorageBufferBindingSize, gpu_.limits.maxBufferSize, kLargestPage}))) {}

std::shared_ptr<Block> Queue::make_block(std::int64_t bytes) const {
  // A software driver promises any amount, and the system then kills the process.
  const bool software = gpu_.type == WGPUAdapterType_CPU;
  if (bytes > (software ? sysconf(_SC_PHYS_PAGES) * getpagesize() : kLargestBlock)) {
    fail(ErrorKind::memory, bytes, " bytes are more than ", gpu_.name, " has");
  }
  constexpr WGPUBufferUsage kUsage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc |
                                     WGPUBufferUsage_CopyDst | WGPUBufferUsage_QueryResolve;
  const auto block = std::make_shared<Block>();
  block->bytes = aligned(std::max<std::int64_t>(bytes, 1), kAlignment);
  for (std::int64_t rest = block->bytes; rest > 0; rest -= page_bytes_) {
    block->pages.push_back(gpu_.make_buffer(std::min(rest, page_bytes_), kUsage));
  }
  block->address = next_address(block->bytes);
  return block;
}

std::shared_ptr<void> Queue::allocate(std::int64_t bytes, Placement placement) {
  const std::shared_ptr<Block> block = make_block(bytes);
  std::uintptr_t start = block->address;
  if (placement == Placement::shared) {
    block->known.resize(block->bytes);
    constexpr std::align_val_t kAligned{kAlignment};
    block->host = {new (kAligned) std::byte[block->bytes](),
                   [](std::byte* data) { operator delete[](data, kAligned); }};
    start = std::bit_cast<std::uintptr_t>(block->host.get());
  }
  std::unique_lock lock(blocks_mutex_);
  blocks_.emplace(start, block);
  lock.unlock();
  return {std::bit_cast<void*>(start), [queue = shared_from_this(), start](void*) {
            const std::scoped_lock freeing(queue->blocks_mutex_);
            queue->blocks_.erase(start);
          }};
}

Location Queue::find(const void* data) const {
  const auto address = std::bit_cast<std::uintptr_t>(data);
  const std::scoped_lock lock(blocks_mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return {};
  const auto& [start, block] = *std::prev(after);
  if (address - start > static_cast<std::uintptr_t>(block->bytes)) return {};
  return {block, static_cast<std::int64_t>(address - start)};
}

const std::shared_ptr<Block>& Queue::saved_state() {
  if (!saved_state_) saved_state_ = make_block(kSavedStateBytes);
  return saved_state_;
}

const std::shared_ptr<Block>& Queue::locks() {
  if (!locks_) locks_ = make_block(kWord * wgsl::kLockCount);
  return locks_;
}

void Queue::upload(const Location& to, std::span<const std::byte> from) {
  if (to.block->host) {
    finish();
    std::ranges::copy(from, to.block->host.get() + to.offset);
    return;
  }
  const auto merge = [&](const Location& at, std::span<const std::byte> part) {
    if (part.empty()) return;
    const Location start{at.block, at.offset & -kWord};
    std::array<std::byte, kWord> word{};
    download(word, start);
    std::ranges::copy(part, word.begin() + at.offset % kWord);
    stage(start, word);
  };
  const std::int64_t head = std::min(-to.offset & (kWord - 1), std::ssize(from));
  const std::int64_t body = (std::ssize(from) - head) & -kWord;
  merge(to, from.first(head));
  merge(to + (head + body), from.subspan(head + body));
  stage(to + head, from.subspan(head, body));
}

void Queue::download(std::span<std::byte> to, const Location& from, const Work& work) {
  if (from.block->host) {
    finish(work);
    std::memcpy(to.data(), from.block->host.get() + from.offset, to.size());
    return;
  }
  settle({{to, from}}, work, {});
}

void Queue::copy(const Location& to, const Location& from, std::int64_t bytes) {
  const bool direct =
      (to.offset | from.offset) % kWord == 0 && !to.block->host && !from.block->host;
  const std::int64_t whole = direct ? bytes & -kWord : 0;
  Encoder encoder(*this);
  // A buffer cannot be both ends of a copy.
  const Location between{to.block == from.block && whole > 0 ? make_block(whole) : nullptr};
  if (between.block) encoder.copy(between, from, whole);
  encoder.copy(to, between.block ? between : from, whole);
  finish(encoder.finish());
  for (std::int64_t done = whole; done < bytes; done += kStagingBytes) {
    std::vector<std::byte> part(std::min(bytes - done, kStagingBytes));
    download(part, from + done);
    upload(to + done, part);
  }
}

void Queue::submit(const Work& work) {
  prepare(work);
  flush({work.commands.get()});
}

void Queue::finish(const Work& work, const std::function<void()>& meanwhile) {
  settle({}, work, meanwhile);
}

void Queue::map(Staging& staging, WGPUMapMode mode, std::int64_t bytes) {
  const auto on_mapping = [](WGPUMapAsyncStatus status, WGPUStringView message, void* mapped,
                             void*) {
    *static_cast<bool*>(mapped) = status == WGPUMapAsyncStatus_Success;
    if (status == WGPUMapAsyncStatus_Error) note_failure(WGPUErrorType_Unknown, message);
  };
  wgpuBufferMapAsync(staging.buffer.get(), mode, 0, bytes,
                     {.mode = WGPUCallbackMode_AllowSpontaneous,
                      .callback = on_mapping,
                      .userdata1 = &staging.mapped});
}

void Queue::await(const Staging& staging) const {
  if (!staging.mapped) gpu_.wait();
  gpu_.check("copying memory");
  if (!staging.mapped) fail(ErrorKind::device, "WebGPU failed to map a staging buffer");
}

void Queue::stage(const Location& to, std::span<const std::byte> from) {
  if (!outgoing_.buffer) {
    outgoing_.buffer =
        gpu_.make_buffer(kStagingBytes, WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc);
    map(outgoing_, WGPUMapMode_Write, kStagingBytes);
  }
  WGPUBuffer staging = outgoing_.buffer.get();
  for (std::int64_t done = 0; done < std::ssize(from); done += kStagingBytes) {
    const std::int64_t bytes = std::min(std::ssize(from) - done, kStagingBytes);
    if (staged_bytes_ + bytes > kStagingBytes) flush({});
    await(outgoing_);
    std::memcpy(wgpuBufferGetMappedRange(staging, staged_bytes_, bytes), from.data() + done, bytes);
    each_page(to + done, bytes, page_bytes_, [&](WGPUBuffer page, auto at, auto part, auto count) {
      wgpuCommandEncoderCopyBufferToBuffer(uploads_.outside(), staging, staged_bytes_ + part, page,
                                           at, count);
    });
    staged_bytes_ += aligned(bytes, kAlignment);
    uploaded_.push_back(to.block);
  }
}

/// Uploads what the host has changed in the shared blocks.
void Queue::prepare(const Work& work) {
  for (const std::shared_ptr<Block>& block : work.shared) {
    add_once(unread_, block);
    if (std::memcmp(block->known.data(), block->host.get(), block->bytes) == 0) continue;
    std::memcpy(block->known.data(), block->host.get(), block->bytes);
    stage({block}, block->known);
  }
}

/// Submits the uploads, and then those of `commands` that are not null.
void Queue::flush(std::initializer_list<WGPUCommandBuffer> commands) {
  const auto alive = std::exchange(uploaded_, {});
  const bool uploads = std::exchange(staged_bytes_, 0) > 0;
  const Work first = uploads_.finish();
  std::vector<WGPUCommandBuffer> all{first.commands.get()};
  all.insert(all.end(), commands);
  std::erase(all, nullptr);
  if (uploads) {
    wgpuBufferUnmap(outgoing_.buffer.get());
    outgoing_.mapped = false;
  }
  if (!all.empty()) gpu_.submit(all);
  if (uploads) map(outgoing_, WGPUMapMode_Write, kStagingBytes);
}

/// Does the reads, as many at a time as the staging buffer holds. `first` goes before them.
void Queue::fetch(std::vector<Read> reads, WGPUCommandBuffer first,
                  const std::function<void()>& meanwhile) {
  if (!incoming_.buffer) {
    incoming_.buffer =
        gpu_.make_buffer(kStagingBytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
  }
  WGPUBuffer staging = incoming_.buffer.get();
  for (bool again = false; !again || !reads.empty(); again = true) {
    Encoder encoder(*this);
    std::vector<std::pair<std::span<std::byte>, std::int64_t>> placed;
    std::int64_t used = 0;
    while (!reads.empty() && used < kStagingBytes) {
      auto& [to, from] = reads.back();
      const std::int64_t skipped = from.offset % kWord;
      const std::int64_t bytes = std::min(std::ssize(to), kStagingBytes - used - skipped);
      const std::int64_t words = aligned(skipped + bytes, kWord);
      each_page(from + -skipped, words, page_bytes_,
                [&](WGPUBuffer page, auto at, auto done, auto count) {
                  wgpuCommandEncoderCopyBufferToBuffer(encoder.outside(), page, at, staging,
                                                       used + done, count);
                });
      placed.emplace_back(to.first(bytes), used + skipped);
      used += words;
      to = to.subspan(bytes);
      from.offset += bytes;
      if (to.empty()) reads.pop_back();
    }
    flush({again ? nullptr : first, encoder.finish().commands.get()});
    if (used > 0) map(incoming_, WGPUMapMode_Read, used);
    // Whatever fails, the buffer must not be mapped at the next submission.
    const std::shared_ptr<void> unmapping(nullptr, [&](void*) {
      if (used > 0) wgpuBufferUnmap(staging);
      incoming_.mapped = false;
    });
    if (!again && meanwhile) meanwhile();
    gpu_.wait();
    if (used == 0) return;
    await(incoming_);
    const auto* data =
        static_cast<const std::byte*>(wgpuBufferGetConstMappedRange(staging, 0, used));
    for (const auto& [to, at] : placed) std::memcpy(to.data(), data + at, to.size());
  }
}

void Queue::settle(std::vector<Read> reads, const Work& work,
                   const std::function<void()>& meanwhile) {
  prepare(work);
  const auto shared = std::exchange(unread_, {});
  std::vector<std::vector<std::byte>> found;
  for (const std::shared_ptr<Block>& block : shared) {
    reads.push_back({found.emplace_back(block->bytes), {block}});
  }
  fetch(std::move(reads), work.commands.get(), meanwhile);
  for (std::size_t i = 0; i < shared.size(); ++i) {
    if (found[i] == shared[i]->known) continue;
    std::ranges::copy(found[i], shared[i]->host.get());
    shared[i]->known = std::move(found[i]);
  }
}

}  // namespace treadle::webgpu
