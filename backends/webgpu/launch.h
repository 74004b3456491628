#pragma once

#include <array>

#include "webgpu/kernel.h"

namespace treadle::webgpu {

/// What a kernel may reach of a buffer argument. With no block, or no bytes, that is nothing.
struct Extent {
  Location start;
  std::int64_t bytes = -1;  ///< If negative, up to the block's end.
};

/// A kernel with its arguments bound. It keeps no block of theirs alive, and must not be encoded
/// once one is gone. All of it needs the queue's lock.
class Launch {
 public:
  struct Arguments {
    std::array<std::int64_t, 3> workgroups;
    std::int64_t workgroup_bytes;
    std::span<const Extent> buffers;
    std::span<const std::int64_t> scalars;
  };

  /// It shares the bind group of an `earlier` launch of the kernel, if it can.
  Launch(Queue& queue, const Kernel& kernel, const Arguments& arguments,
         const Launch* earlier = nullptr);

  /// Whether encoding it submits the encoder's work, and waits.
  bool pauses() const { return state_bytes_ > 0; }
  void encode(Encoder& encoder) const;

 private:
  /// A block's address, and a number within the block.
  using Page = std::pair<std::uint64_t, std::int64_t>;
  /// A range that is copied to `gathered_` for the launch.
  struct Move {
    std::weak_ptr<Block> block;
    std::int64_t from;
    std::int64_t to;
    std::int64_t bytes;
    bool written;
  };
  /// One dispatch.
  struct Part {
    std::array<std::uint32_t, 3> workgroups;
    std::vector<std::uint32_t> parameters;
    Owned<WGPUBindGroup> uniforms;
  };

  std::vector<Extent> used_extents(std::span<const Extent> buffers);
  std::vector<Page> pages_of(const Extent& extent) const;
  void gather(std::vector<Extent>& extents);
  void bind(std::span<const Extent> extents, std::int64_t workgroup_bytes, const Launch* earlier);
  void divide(const std::array<std::int64_t, 3>& workgroups, std::vector<std::uint32_t> parameters);
  void dispatch(Encoder& encoder, const Part& part) const;
  void dispatch_until_done(Encoder& encoder, const Part& part) const;

  Queue& queue_;
  const Kernel& kernel_;
  const Pipeline* pipeline_ = nullptr;
  std::vector<Page> bound_;
  Owned<WGPUBindGroup> group_;
  std::vector<Part> parts_;
  std::int64_t state_bytes_ = 0;  ///< For each workgroup.
  std::vector<std::shared_ptr<Block>> shared_;
  std::shared_ptr<Block> empty_;  ///< Stands in for buffers that have no bytes.
  std::shared_ptr<Block> gathered_;
  std::vector<Move> moves_;
};

}  // namespace treadle::webgpu
