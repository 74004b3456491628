#include "webgpu/launch.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"

namespace treadle::webgpu {
namespace {

constexpr std::string_view kBinding = "binding a kernel's arguments";
/// The unit of a buffer's offset among the parameters.
constexpr std::int64_t kUnit = 16;
/// Kernels count a buffer's words in 32 bits, from the start of its first page.
constexpr std::int64_t kFarthest = std::int64_t{1} << 34;
constexpr std::int64_t kStateHeaderBytes = 4 * wgsl::Interface::kStateHeaderWords;

Owned<WGPUBindGroup> make_group(const Gpu& gpu, WGPUBindGroupLayout layout,
                                std::span<const WGPUBuffer> buffers) {
  std::vector<WGPUBindGroupEntry> entries;
  for (WGPUBuffer buffer : buffers) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .buffer = buffer,
                       .size = WGPU_WHOLE_SIZE});
  }
  const WGPUBindGroupDescriptor descriptor{
      .layout = layout, .entryCount = entries.size(), .entries = entries.data()};
  return gpu.own(wgpuDeviceCreateBindGroup(gpu.device(), &descriptor), wgpuBindGroupRelease,
                 kBinding);
}

Owned<WGPUBindGroup> make_uniforms(const Gpu& gpu, WGPUBindGroupLayout layout,
                                   std::span<const std::uint32_t> words) {
  const std::int64_t bytes = (4 * std::ssize(words) + kUnit - 1) & -kUnit;
  const Owned<WGPUBuffer> buffer = gpu.make_buffer(bytes, WGPUBufferUsage_Uniform, true);
  std::memcpy(wgpuBufferGetMappedRange(buffer.get(), 0, bytes), words.data(), words.size_bytes());
  wgpuBufferUnmap(buffer.get());
  return make_group(gpu, layout, std::array{buffer.get()});
}

}  // namespace

Launch::Launch(Queue& queue, const Kernel& kernel, const Arguments& arguments,
               const Launch* earlier)
    : queue_(queue), kernel_(kernel) {
  if (std::ranges::count(arguments.workgroups, 0) > 0) return;
  const wgsl::Interface& interface = kernel.interface();
  const std::int64_t workgroup_bytes =
      std::max(arguments.workgroup_bytes, interface.workgroup_bytes);
  if (interface.state_words > 0) {
    state_bytes_ = 4 * interface.state_words + ((workgroup_bytes + kUnit - 1) & -kUnit);
  }
  std::vector<Extent> extents = used_extents(arguments.buffers);
  gather(extents);
  bind(extents, workgroup_bytes, earlier);

  std::vector<std::uint32_t> parameters(wgsl::Interface::kFixedParameters);
  for (const Extent& extent : extents)
    parameters.push_back(extent.start.offset % queue.page_bytes() / kUnit);
  for (const int word : interface.scalar_words) {
    parameters.push_back(arguments.scalars[word / 2] >> (word % 2 * 32));
  }
  divide(arguments.workgroups, std::move(parameters));
}

/// An extent, of at least a byte, for each buffer of the interface.
std::vector<Extent> Launch::used_extents(std::span<const Extent> buffers) {
  std::vector<Extent> extents;
  for (const wgsl::Interface::Buffer& buffer : kernel_.interface().buffers) {
    auto [start, bytes] =
        buffer.argument >= 0
            ? buffers[buffer.argument]
            : Extent{{buffer.argument == wgsl::kLocks ? queue_.locks() : queue_.saved_state()}};
    const std::int64_t room = start.block ? start.block->bytes - start.offset : 0;
    bytes = bytes < 0 ? room : std::min(bytes, room);
    if (bytes == 0) {
      if (!empty_) empty_ = queue_.make_block(1);
      extents.push_back({{empty_}, 1});
      continue;
    }
    ensure(start.offset % kUnit == 0, "a kernel's buffer is misaligned");
    if (start.offset % queue_.page_bytes() + bytes > kFarthest) {
      fail(ErrorKind::unsupported, "a kernel has a tensor of ", bytes,
           " bytes, but on WebGPU one must stay below 14 GiB. Split it");
    }
    if (start.block->host) shared_.push_back(start.block);
    extents.push_back({start, bytes});
  }
  return extents;
}

std::vector<Launch::Page> Launch::pages_of(const Extent& extent) const {
  const auto& [block, offset] = extent.start;
  std::vector<Page> pages;
  const std::int64_t last = (offset + extent.bytes - 1) / queue_.page_bytes();
  for (std::int64_t page = offset / queue_.page_bytes(); page <= last; ++page)
    pages.emplace_back(block->address, page);
  return pages;
}

/// If the extents lie in more pages than there are bindings, moves what the least used blocks hold
/// into one.
void Launch::gather(std::vector<Extent>& extents) {
  const int most = most_bindings(queue_.gpu());
  std::set<Page> pages;
  std::map<std::uint64_t, Move> ranges;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    for (const Page& page : pages_of(extents[i])) pages.insert(page);
    const auto& [block, offset] = extents[i].start;
    Move& range = ranges.try_emplace(block->address, block, offset).first->second;
    const std::int64_t end =
        std::max(range.from + range.bytes, (offset + extents[i].bytes + kUnit - 1) & -kUnit);
    range.from = std::min(range.from, offset);
    range.bytes = end - range.from;
    range.written = range.written || kernel_.interface().buffers[i].accesses.writes();
  }
  if (pauses()) ranges.erase(queue_.saved_state()->address);

  std::int64_t total = 0;
  while (std::ssize(pages) + (total + queue_.page_bytes() - 1) / queue_.page_bytes() > most) {
    if (ranges.empty()) {
      fail(ErrorKind::unsupported, "one kernel needs ", total, " bytes of tensors, but ",
           queue_.gpu().name, " can bind only ", most, " times ", queue_.page_bytes(),
           ". Use smaller inputs");
    }
    const auto smallest = ranges.extract(
        std::ranges::min_element(ranges, {}, [](const auto& entry) { return entry.second.bytes; }));
    std::erase_if(pages, [&](const Page& page) { return page.first == smallest.key(); });
    moves_.push_back(smallest.mapped());
    moves_.back().to = std::exchange(total, total + moves_.back().bytes);
  }
  if (moves_.empty()) return;
  gathered_ = queue_.make_block(total);
  for (Extent& extent : extents) {
    const auto move =
        std::ranges::find(moves_, extent.start.block, [](const Move& m) { return m.block.lock(); });
    if (move != moves_.end())
      extent.start = {gathered_, move->to + extent.start.offset - move->from};
  }
}

// A page must be writable in all of its bindings or in none. Each extent has bindings of its own if
// there are enough, since the kernel was built for that.
void Launch::bind(std::span<const Extent> extents, std::int64_t workgroup_bytes,
                  const Launch* earlier) {
  const auto& buffers = kernel_.interface().buffers;
  std::set<Page> writable;
  std::int64_t count = 0;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const std::vector<Page> pages = pages_of(extents[i]);
    count += std::ssize(pages);
    if (!buffers[i].read_only) writable.insert(pages.begin(), pages.end());
  }
  const bool shares = count > most_bindings(queue_.gpu());

  wgsl::Layout layout{.workgroup_bytes = workgroup_bytes};
  std::vector<wgsl::Accesses> accesses;
  std::vector<WGPUBuffer> handles;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    std::vector<int>& bindings = layout.pages.emplace_back();
    for (const Page& page : pages_of(extents[i])) {
      const auto binding =
          (shares ? std::ranges::find(bound_, page) : bound_.end()) - bound_.begin();
      if (binding == std::ssize(bound_)) {
        bound_.push_back(page);
        accesses.emplace_back();
        handles.push_back(extents[i].start.block->pages[page.second].get());
      }
      accesses[binding].bits |= buffers[i].accesses.bits;
      bindings.push_back(static_cast<int>(binding));
    }
    if (bindings.size() > 1) layout.page_bytes = queue_.page_bytes();
  }
  for (std::size_t i = 0; i < bound_.size(); ++i) {
    layout.bindings.push_back({accesses[i].width(), writable.contains(bound_[i])});
  }
  pipeline_ = &kernel_.pipeline(layout);
  const bool same =
      earlier != nullptr && earlier->pipeline_ == pipeline_ && earlier->bound_ == bound_;
  group_ = same ? earlier->group_ : make_group(queue_.gpu(), pipeline_->buffers.get(), handles);
}

/// Cuts the grid into parts that the device can dispatch, and whose state it can save.
void Launch::divide(const std::array<std::int64_t, 3>& workgroups,
                    std::vector<std::uint32_t> parameters) {
  std::int64_t room =
      pauses() ? (queue_.saved_state()->bytes - kStateHeaderBytes) / state_bytes_ : kFarthest;
  if (room == 0)
    fail(ErrorKind::unsupported, "a kernel with long loops has too many variables to pause");
  std::array<std::int64_t, 3> step{};
  for (int axis = 0; axis < 3; ++axis) {
    step.at(axis) = std::min<std::int64_t>(
        {workgroups.at(axis), room, queue_.gpu().limits.maxComputeWorkgroupsPerDimension});
    room /= step.at(axis);
  }
  if (workgroups[0] > std::numeric_limits<std::uint32_t>::max()) {
    fail(ErrorKind::memory, "a tensor is too large for a GPU's memory: its kernel needs ",
         workgroups[0], " workgroups. Use smaller inputs");
  }
  for (std::array<std::int64_t, 3> first{}; first[2] < workgroups[2];) {
    Part& part = parts_.emplace_back();
    for (int axis = 0; axis < 3; ++axis) {
      parameters[1 + axis] = first.at(axis);
      part.workgroups.at(axis) = std::min(step.at(axis), workgroups.at(axis) - first.at(axis));
    }
    part.parameters = parameters;
    if (pipeline_->parameters)
      part.uniforms = make_uniforms(queue_.gpu(), pipeline_->parameters.get(), parameters);
    for (int axis = 0; (first.at(axis) += step.at(axis)) >= workgroups.at(axis) && axis < 2; ++axis)
      first.at(axis) = 0;
  }
}

void Launch::encode(Encoder& encoder) const {
  for (const Move& move : moves_)
    encoder.copy({gathered_, move.to}, {move.block.lock(), move.from}, move.bytes);
  for (const Part& part : parts_)
    pauses() ? dispatch_until_done(encoder, part) : dispatch(encoder, part);
  for (const Move& move : moves_) {
    if (move.written)
      encoder.copy({move.block.lock(), move.from}, {gathered_, move.to}, move.bytes);
  }
  for (const std::shared_ptr<Block>& block : shared_) encoder.uses(block);
}

void Launch::dispatch(Encoder& encoder, const Part& part) const {
  WGPUComputePassEncoder pass = encoder.pass();
  wgpuComputePassEncoderSetPipeline(pass, pipeline_->handle.get());
  wgpuComputePassEncoderSetBindGroup(pass, 0, group_.get(), 0, nullptr);
  if (part.uniforms) {
    wgpuComputePassEncoderSetBindGroup(pass, 1, part.uniforms.get(), 0, nullptr);
  } else {
    wgpuComputePassEncoderSetPushConstants(pass, 0, 4 * part.parameters.size(),
                                           part.parameters.data());
  }
  const auto [x, y, z] = part.workgroups;
  wgpuComputePassEncoderDispatchWorkgroups(pass, x, y, z);
}

void Launch::dispatch_until_done(Encoder& encoder, const Part& part) const {
  const std::shared_ptr<Block>& state = queue_.saved_state();
  const auto [x, y, z] = part.workgroups;
  std::int64_t stale = kStateHeaderBytes + state_bytes_ * x * y * z;
  for (std::uint32_t unfinished = 1; unfinished != 0; stale = kStateHeaderBytes) {
    wgpuCommandEncoderClearBuffer(encoder.outside(), state->pages[0].get(), 0, stale);
    dispatch(encoder, part);
    for (const std::shared_ptr<Block>& block : shared_) encoder.uses(block);
    queue_.download(std::as_writable_bytes(std::span(&unfinished, 1)), {state}, encoder.finish());
  }
}

}  // namespace treadle::webgpu
