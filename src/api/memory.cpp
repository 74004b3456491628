#include "treadle/memory.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "api/resident.h"
#include "base/error.h"
#include "base/fork.h"

namespace treadle {

struct Memory::State {
  State(const Descriptor& wanted, const Place& home)
      : descriptor(wanted.resolved()), row_major(wanted.dims(), wanted.dtype()), place(home) {}

  const Descriptor descriptor;
  const Descriptor row_major;  ///< How `read` and `write` take the elements.
  const Place& place;

  Mutex mutex;  ///< Guards what follows.
  std::optional<Resident> bound;
};

namespace {

void raise_faults(const Place& place) {
  if (place.device) place.device->raise_faults();
}

/// Memory of the caller's, for the length of a call.
Resident on_host(const Descriptor& descriptor, const void* data) {
  // It is written only where the caller gave it as mutable.
  return {&descriptor, &host_place(), {std::shared_ptr<void>(), const_cast<void*>(data)}};
}

/// Users read and write many sizes once each, so a plain copy is not worth a kernel.
void exchange(const Resident& from, const Resident& to) {
  const bool plain = from.descriptor->is_row_major() && to.descriptor->is_row_major();
  plain && !overlap(from, to) ? copy_buffer(from, to) : transfer(from, to);
}

void fill_with_zeros(const Resident& memory) {
  constexpr std::int64_t kPiece = 1 << 20;
  const AlignedBuffer<std::byte> zeros(std::min(memory.bytes(), kPiece));
  for (std::int64_t done = 0; done < memory.bytes(); done += kPiece) {
    copy_bytes(*memory.place, static_cast<std::byte*>(memory.data()) + done, host_place(),
               zeros.data(), std::min(memory.bytes() - done, kPiece));
  }
}

/// Takes the buffer over first, so that it is freed even if it is refused.
std::shared_ptr<void> own(UserBuffer& buffer) {
  if (!buffer.deleter) return {buffer.data, [](void*) {}};
  return {buffer.data, std::move(buffer.deleter)};
}

/// Lets go of a user's buffer on a GPU only when the queue needs neither it nor its stream.
std::shared_ptr<void> queued(std::shared_ptr<void> owner, Device& device, bool adopted) {
  void* data = owner.get();
  return {data, [owner = std::move(owner), &device, adopted](void*) {
            try {
              adopted ? device.synchronize() : device.join(nullptr);
            } catch (const Error&) {
              return;  // A device that has failed fails again, at the next call.
            }
          }};
}

void check_buffer(const Descriptor& descriptor, const Place& place, const UserBuffer& buffer) {
  if (buffer.bytes < descriptor.bytes()) {
    fail(ErrorKind::argument, "the buffer has ", buffer.bytes, " bytes, but ", descriptor,
         " needs ", descriptor.bytes());
  }
  if (buffer.stream != nullptr && !place.device) {
    fail(ErrorKind::argument, "a buffer on cpu can have no stream");
  }
  if (descriptor.bytes() == 0) return;
  if (buffer.data == nullptr) {
    fail(ErrorKind::argument, "the buffer for ", descriptor,
         " is null. To bind one later, use Memory::unbound");
  }
  const int alignment =
      place.device ? place.device->target().vector_bytes : descriptor.element_bytes();
  if (const auto excess = std::bit_cast<std::uintptr_t>(buffer.data) % alignment; excess != 0) {
    fail(ErrorKind::argument, "the buffer for ", descriptor, " on ", place.name,
         " is misaligned: its address is ", excess, " past a multiple of ", alignment);
  }
  if (!place.device) return;
  const auto* first = static_cast<const std::byte*>(buffer.data);
  if (!place.device->can_reach(first) || !place.device->can_reach(first + descriptor.bytes() - 1)) {
    fail(ErrorKind::argument, "the buffer for ", descriptor, " does not lie in memory that ",
         place.name, " can use. Copy it there with write or reorder");
  }
}

void bind_owned(Memory::State& state, const UserBuffer& buffer, std::shared_ptr<void> owner,
                bool adopted) {
  check_buffer(state.descriptor, state.place, buffer);
  std::optional<Resident> bound = Resident{&state.descriptor, &state.place, std::move(owner)};
  if (state.place.device) {
    bound->buffer = queued(std::move(bound->buffer), *state.place.device, adopted);
    bound->stream = buffer.stream;
  }
  const std::scoped_lock lock(state.mutex);
  state.bound.swap(bound);  // The old buffer's deleter runs after the lock has gone.
}

}  // namespace

Resident resident(const Memory& memory, std::string_view role) {
  Memory::State& state = memory.state();
  const std::scoped_lock lock(state.mutex);
  if (!state.bound) {
    fail(ErrorKind::argument, role, " (", state.descriptor, ") has no buffer. Bind one first");
  }
  return *state.bound;
}

Memory::Memory(const Descriptor& descriptor, std::string_view device)
    : Memory(unbound(descriptor, device)) {
  const Descriptor& layout = state_->descriptor;
  state_->bound = allocate_resident(layout, state_->place);
  if (layout.padded_dims() != layout.dims()) fill_with_zeros(*state_->bound);
}

Memory::Memory(const Descriptor& descriptor, std::string_view device, UserBuffer buffer) {
  const bool adopted = static_cast<bool>(buffer.deleter);
  std::shared_ptr<void> owner = own(buffer);
  if (descriptor.is_any()) {
    fail(ErrorKind::argument, "a buffer that exists has a layout, so it cannot be ", descriptor);
  }
  state_ = unbound(descriptor, device).state_;
  bind_owned(*state_, buffer, std::move(owner), adopted);
}

Memory::Memory(const Tensor& tensor)
    : Memory({tensor.shape(), tensor.dtype()}, tensor.device(),
             {tensor.data(), tensor.bytes(), nullptr, [owner = tensor.memory()](void*) {}}) {}

Memory Memory::unbound(const Descriptor& descriptor, std::string_view device) {
  return Memory(std::make_shared<State>(descriptor, place_named(device)));
}

const Descriptor& Memory::descriptor() const { return state_->descriptor; }
const std::string& Memory::device() const { return state_->place.name; }
void* Memory::data() const { return resident(*this).data(); }

bool Memory::has_buffer() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->bound.has_value();
}

void Memory::bind(UserBuffer buffer) const {
  const bool adopted = static_cast<bool>(buffer.deleter);
  bind_owned(*state_, buffer, own(buffer), adopted);
}

std::shared_ptr<void> Memory::share() const {
  const Resident mine = resident(*this);
  mine.join();
  if (!mine.on_host()) mine.place->device->synchronize();
  raise_faults(*mine.place);
  return mine.buffer;
}

Tensor Memory::tensor() const {
  if (!descriptor().is_row_major()) {
    fail(ErrorKind::argument, "a tensor is row-major, but the memory object is ", descriptor(),
         ". Reorder it first");
  }
  return {descriptor().dtype(), descriptor().dims(), share(), device()};
}

Memory Memory::copy_to(std::string_view device) const {
  const Memory copy(descriptor(), device);
  copy_buffer(resident(*this), resident(copy));
  raise_faults(state_->place);
  return copy;
}

Memory Memory::reordered(const Descriptor& descriptor) const {
  const Memory result(descriptor, device());
  reorder(*this, result);
  return result;
}

void Memory::require_type(const Descriptor& descriptor, DType given) {
  if (given != descriptor.dtype()) {
    fail(ErrorKind::argument, "the elements of ", descriptor, " are not ", given,
         ". To convert them, use reorder");
  }
}

void Memory::require_elements(DType dtype, std::int64_t count) const {
  require_type(descriptor(), dtype);
  if (count != descriptor().count()) {
    fail(ErrorKind::argument, descriptor(), " has ", descriptor().count(), " elements, not ",
         count);
  }
  resident(*this);
}

void Memory::read_elements(DType dtype, void* values, std::int64_t count) const {
  require_elements(dtype, count);
  exchange(resident(*this), on_host(state_->row_major, values));
  raise_faults(state_->place);
}

void Memory::write_elements(DType dtype, const void* values, std::int64_t count) const {
  require_elements(dtype, count);
  exchange(on_host(state_->row_major, values), resident(*this));
  raise_faults(state_->place);
}

void* Memory::host_buffer(DType dtype) const {
  require_type(descriptor(), dtype);
  if (state_->place.device) {
    fail(ErrorKind::argument, "the memory object lies on ", device(),
         ", so it has no span. Use map or to_vector");
  }
  return data();
}

Memory::Window Memory::map_buffer(DType dtype) const {
  require_type(descriptor(), dtype);
  const Resident mine = resident(*this);
  if (mine.on_host()) return {mine.buffer, mine.buffer};
  if (mine.place->device->shares_memory()) {
    mine.place->device->synchronize();
    raise_faults(state_->place);
    return {mine.buffer, mine.buffer};
  }
  const Resident copy = allocate_resident(descriptor(), host_place());
  copy_buffer(mine, copy);
  raise_faults(state_->place);
  return {copy.buffer, mine.buffer, mine.stream.value_or(nullptr)};
}

void Memory::write_back(const Window& window) const {
  copy_buffer(on_host(descriptor(), window.host.get()),
              {&descriptor(), &state_->place, window.buffer, window.stream});
}

void reorder(const Memory& from, const Memory& to) {
  if (from.descriptor().dims() != to.descriptor().dims()) {
    fail(ErrorKind::argument, "cannot reorder ", from.descriptor(), " into ", to.descriptor(),
         ", whose dimensions differ");
  }
  const Resident source = resident(from, "the source");
  const Resident destination = resident(to, "the destination");
  transfer(source, destination);
  if (source.place != destination.place) raise_faults(*source.place);
}

}  // namespace treadle
