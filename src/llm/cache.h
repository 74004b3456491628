#pragma once

#include <memory>
#include <vector>

#include "device/device.h"
#include "llm/decoder.h"

namespace treadle::llm {

/// The keys and values of some sequences. It has addresses for the whole context from the start, so
/// it never moves, but where the device allows, it has memory only for the positions in use.
class Cache {
 public:
  Cache(const std::shared_ptr<Device>& device, const Config& config, const CacheLayout& layout,
        std::int64_t sequences);

  /// Makes the first `span` positions of each sequence usable. New ones hold zeros, since attention
  /// multiplies what it does not see by 0.
  void extend(std::int64_t span);
  /// Of the buffers, which are in the order of `Past::caches`.
  int count() const { return static_cast<int>(buffers_.size()); }
  void* data(int number, std::int64_t sequence) const;

 private:
  bool on_host_;
  std::int64_t capacity_;
  std::int64_t sequences_;
  std::int64_t lanes_ = 1;           ///< Of a sequence. In each, the positions follow one another.
  std::int64_t position_bytes_ = 0;  ///< In a lane.
  std::int64_t span_ = 0;
  std::vector<std::unique_ptr<Reservation>> buffers_;
};

}  // namespace treadle::llm
