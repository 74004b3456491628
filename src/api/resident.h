#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "device/registry.h"
#include "treadle/memory.h"

namespace treadle {

/// A tensor at a known place: what one use of a memory object works on, even if another thread
/// binds that object anew. It must not outlive the descriptor and the device's name.
struct Resident {
  const Descriptor* descriptor = nullptr;
  /// The device itself is null for host memory, which needs no back end until a kernel runs.
  const NamedDevice* place = nullptr;
  std::shared_ptr<void> buffer;
  /// Set for a user's buffer on a GPU. Work on it must name this stream: see `Dispatch::streams`.
  std::optional<Stream> stream;

  void* data() const { return buffer.get(); }
  std::int64_t bytes() const { return descriptor->bytes(); }
  bool on_host() const { return place->device == nullptr; }
};

/// Throws if `memory` has no buffer, and then calls it `role`: "the source", "argument 2".
Resident resident(const Memory& memory, std::string_view role = "the memory object");

/// Whether the two share a byte, gaps between strides included.
bool overlap(const Resident& a, const Resident& b);

}  // namespace treadle
