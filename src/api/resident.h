#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "api/place.h"
#include "treadle/memory.h"

namespace treadle {

/// A tensor at a known place: what one use of a memory object works on, even if another thread
/// binds that object anew. It must not outlive the descriptor.
struct Resident {
  const Descriptor* descriptor = nullptr;
  const Place* place = nullptr;
  std::shared_ptr<void> buffer;
  /// Set for a user's buffer on a GPU. Work on it must name this stream: see `Dispatch::streams`.
  std::optional<Stream> stream;

  void* data() const { return buffer.get(); }
  std::int64_t bytes() const { return descriptor->bytes(); }
  bool on_host() const { return place->device == nullptr; }
  /// Makes the device's later work follow the user's earlier work on the buffer.
  void join() const {
    if (stream) place->device->join(*stream);
  }
};

/// Throws if `memory` has no buffer, and then calls it `role`: "the source", "argument 2".
Resident resident(const Memory& memory, std::string_view role = "the memory object");

/// Whether the two share a byte, gaps between strides included.
bool overlap(const Resident& a, const Resident& b);

/// A new buffer that holds anything.
inline Resident allocate_resident(const Descriptor& descriptor, const Place& place) {
  return {&descriptor, &place, allocate_at(place, descriptor.bytes())};
}

/// `reorder`, for two of the same dimensions. It reports no fault of an earlier launch.
void transfer(const Resident& from, const Resident& to);
/// Copies the bytes of the same descriptor as they are, gaps and all.
void copy_buffer(const Resident& from, const Resident& to);

}  // namespace treadle
