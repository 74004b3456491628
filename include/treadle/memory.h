#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/aligned_buffer.h"
#include "treadle/descriptor.h"
#include "treadle/tensor.h"

namespace treadle {

/// A contiguous range of elements, such as a `std::span` or a `std::vector`.
template <class R>
concept ElementRange = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                       Element<std::ranges::range_value_t<R>>;

/// Memory that the user has: on a GPU aligned to 16 bytes, on the host to its elements.
struct UserBuffer {
  void* data = nullptr;
  std::int64_t bytes = 0;
  /// The `cudaStream_t` on which the user works with it; null is the legacy default stream. Each
  /// use by Treadle follows that stream's earlier work, and precedes its later work. The stream
  /// must outlive the memory object.
  void* stream = nullptr;
  /// If set, the buffer is adopted: this frees it after the last use, or at once if it is refused.
  std::function<void(void*)> deleter = nullptr;
};

template <class T>
class Mapping;

/// A device, a descriptor and a buffer. It is a handle: copies share all three, and keep the device
/// and the buffer alive. Any thread may call it, but users order their own writes to the elements.
///
/// An empty device name stands for TREADLE_DEVICE, else "cpu". Reads, writes and maps follow all
/// earlier launches on the device, and throw the faults that those found.
class TREADLE_API Memory {
 public:
  /// Allocates a buffer, whose elements hold anything and whose padding is zero.
  explicit Memory(const Descriptor& descriptor, std::string_view device = {});
  /// Borrows or adopts a buffer that lies on `device`.
  Memory(const Descriptor& descriptor, std::string_view device, UserBuffer buffer);
  /// Shares a tensor's elements.
  explicit Memory(const Tensor& tensor);
  /// Has no buffer until `bind` gives it one.
  static Memory unbound(const Descriptor& descriptor, std::string_view device = {});

  /// Borrows host memory, which must outlive its uses.
  template <ElementRange R>
    requires std::ranges::borrowed_range<R>
  static Memory borrow(const Descriptor& descriptor, R&& buffer) {
    require_type(descriptor, dtype_of<std::ranges::range_value_t<R>>());
    const std::span elements(buffer);
    static_assert(!std::is_const_v<typename decltype(elements)::element_type>,
                  "a memory object can be written, so it cannot borrow constant elements");
    return {descriptor, "cpu", {elements.data(), static_cast<std::int64_t>(elements.size_bytes())}};
  }
  /// Takes over host memory.
  template <Element T>
  static Memory adopt(const Descriptor& descriptor, AlignedBuffer<T> buffer) {
    require_type(descriptor, dtype_of<T>());
    const auto bytes = static_cast<std::int64_t>(buffer.size() * sizeof(T));
    const std::shared_ptr<void> owner = buffer.release();
    return {descriptor, "cpu", {owner.get(), bytes, nullptr, [owner](void*) {}}};
  }
  /// A vector on `device` that holds a copy of `values`.
  template <ElementRange R>
  static Memory of(const R& values, std::string_view device = {}) {
    const Memory memory({{std::ranges::ssize(values)}, dtype_of<std::ranges::range_value_t<R>>()},
                        device);
    memory.write(values);
    return memory;
  }

  // Moving copies, so that no handle is ever empty.
  Memory(const Memory&) = default;
  Memory& operator=(const Memory&) = default;
  ~Memory() = default;

  /// It is never `any`: the library has chosen.
  const Descriptor& descriptor() const;
  /// The device's full name, such as "cuda:0".
  const std::string& device() const;
  bool has_buffer() const;
  /// The buffer's address on its device. It waits for nothing. Throws if there is no buffer.
  void* data() const;
  /// Gives every copy of this handle a buffer, in place of any that it had.
  void bind(UserBuffer buffer) const;

  /// The elements in row-major order, whatever the layout.
  template <Element T>
  std::vector<T> to_vector() const {
    // A std::vector<bool> has no array of elements.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    require_elements(dtype_of<T>(), descriptor().count());
    std::vector<Stored> values(descriptor().count());
    read_elements(dtype_of<T>(), values.data(), std::ssize(values));
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }
  /// The same, into a range of exactly as many.
  template <ElementRange R>
  void read(R&& values) const {
    read_elements(dtype_of<std::ranges::range_value_t<R>>(), std::ranges::data(values),
                  std::ranges::ssize(values));
  }
  /// Sets all elements from `values`, which are in row-major order.
  template <ElementRange R>
  void write(const R& values) const {
    write_elements(dtype_of<std::ranges::range_value_t<R>>(), std::ranges::data(values),
                   std::ranges::ssize(values));
  }
  void write(const std::vector<bool>& values) const {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    write_elements(DType::boolean, bytes.data(), std::ssize(bytes));
  }

  /// The buffer as it is laid out, where the host can use it: in place, or else as a copy that goes
  /// back when the mapping ends, unless `T` is const.
  template <Element T>
  Mapping<T> map() const {
    return {*this, map_buffer(dtype_of<T>())};
  }
  /// The buffer itself, as it is laid out. Throws unless it is in host memory.
  template <Element T>
  std::span<T> span() const {
    return {static_cast<T*>(host_buffer(dtype_of<T>())), descriptor().bytes() / sizeof(T)};
  }
  /// Waits for earlier launches, and gives the buffer to someone who is not in their queue.
  std::shared_ptr<void> share() const;
  /// The same, as a tensor. Throws unless the layout is row-major.
  Tensor tensor() const;

  /// A copy on `device`, in the same layout.
  Memory copy_to(std::string_view device) const;
  /// A copy on the same device, in another layout or type.
  Memory reordered(const Descriptor& descriptor) const;

  struct State;
  State& state() const { return *state_; }

 private:
  template <class T>
  friend class Mapping;

  /// The host's way to a buffer. They are one and the same if the host can use the buffer.
  struct Window {
    std::shared_ptr<void> host;
    std::shared_ptr<void> buffer;
    void* stream = nullptr;
  };

  explicit Memory(std::shared_ptr<State> state) : state_(std::move(state)) {}
  static void require_type(const Descriptor& descriptor, DType given);
  void require_elements(DType dtype, std::int64_t count) const;
  void read_elements(DType dtype, void* values, std::int64_t count) const;
  void write_elements(DType dtype, const void* values, std::int64_t count) const;
  void* host_buffer(DType dtype) const;
  Window map_buffer(DType dtype) const;
  void write_back(const Window& window) const;

  std::shared_ptr<State> state_;
};

/// A range over the buffer of a memory object, in host memory.
template <class T>
class Mapping {
 public:
  Mapping(Mapping&&) noexcept = default;
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping() {
    try {
      unmap();
    } catch (const Error&) {  // NOLINT(*-empty-catch): a device that has failed fails again.
    }
  }

  T* data() const { return static_cast<T*>(window_.host.get()); }
  std::size_t size() const { return window_.host ? memory_.descriptor().bytes() / sizeof(T) : 0; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  T& operator[](std::size_t i) const { return data()[i]; }

  /// Ends the mapping now. Unlike the destructor, it throws if the device fails.
  void unmap() {
    const Memory::Window window = std::move(window_);
    if (!std::is_const_v<T> && window.host != window.buffer) memory_.write_back(window);
  }

 private:
  friend class Memory;
  Mapping(const Memory& memory, Memory::Window window)
      : memory_(memory), window_(std::move(window)) {}

  Memory memory_;
  Memory::Window window_;
};

/// Copies the elements of `from` into `to`, which has the same dimensions and any layout, type and
/// device. Padding becomes zero, and the gaps between strides stay as they are. The two may
/// overlap. Within one GPU it is ordered like a launch, and may return before the work is done.
TREADLE_API void reorder(const Memory& from, const Memory& to);

}  // namespace treadle
