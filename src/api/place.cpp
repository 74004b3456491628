#include "api/place.h"

#include <cstdlib>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "base/host_memory.h"
#include "runtime/context.h"
#include "treadle/aligned_buffer.h"

namespace treadle {
namespace {

constexpr std::size_t kLine = AlignedBuffer<char>::kAlignment;

std::shared_ptr<void> allocate_on_host(std::int64_t bytes, bool aligned) {
  const std::size_t size = (static_cast<std::size_t>(bytes) / kLine + 1) * kLine;
  void* data = aligned ? std::aligned_alloc(kLine, size) : std::malloc(size);
  if (data == nullptr) fail(ErrorKind::memory, "no memory for a tensor of ", bytes, " bytes");
  std::shared_ptr<void> block(data, std::free);
  claim_pages({static_cast<std::byte*>(data), size});
  return block;
}

}  // namespace

const Place& host_place() {
  static const auto& host = *new Place{std::string(kHost), nullptr};
  return host;
}

const Place& place_named(std::string_view device) {
  if (device == kHost) return host_place();
  NamedDevice opened = open_device(device);
  if (opened.name == kHost) return host_place();
  static Mutex mutex;
  static auto& places = *new std::map<const Device*, Place>;
  const std::scoped_lock lock(mutex);
  const Device* key = opened.device.get();
  return places.try_emplace(key, std::move(opened)).first->second;
}

std::shared_ptr<void> allocate_at(const Place& place, std::int64_t bytes) {
  if (place.device) return allocate(*place.device, bytes, "a tensor");
  // Whole cache lines keep vector stores fast; for a few elements a quick call matters more.
  return allocate_on_host(bytes, static_cast<std::size_t>(bytes) >= 16 * kLine);
}

std::shared_ptr<void> allocate_zeroed(std::size_t count, std::size_t size) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) {
    fail(ErrorKind::memory, count, " items of ", size, " bytes are larger than any memory");
  }
  std::shared_ptr<void> data = allocate_on_host(bytes, /*aligned=*/true);
  std::memset(data.get(), 0, bytes);
  return data;
}

void copy_bytes(const Place& to_place, void* to, const Place& from_place, const void* from,
                std::int64_t bytes) {
  const auto size = static_cast<std::size_t>(bytes);
  if (size == 0) return;
  for (const Place* place : {&to_place, &from_place}) {
    if (place->device) require_usable(*place->device);
  }
  if (!to_place.device && !from_place.device) {
    std::memcpy(to, from, size);
  } else if (&to_place == &from_place) {
    to_place.device->copy(to, from, size);
  } else if (!from_place.device) {
    to_place.device->upload(to, 0, {static_cast<const std::byte*>(from), size});
  } else if (!to_place.device) {
    from_place.device->download({static_cast<std::byte*>(to), size}, from, 0);
  } else {
    const std::shared_ptr<void> staged = allocate_at(host_place(), bytes);
    copy_bytes(host_place(), staged.get(), from_place, from, bytes);
    copy_bytes(to_place, to, host_place(), staged.get(), bytes);
  }
}

}  // namespace treadle
