#pragma once

#include <optional>
#include <ranges>
#include <tuple>
#include <vector>

#include "treadle/memory.h"
#include "treadle/offload/arrays.h"
#include "treadle/offload/strategies.h"

namespace treadle::offload {

/// A tensor of a model, as a custom operator sees it: it has a type and a shape, and no elements.
struct GraphTensor {
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape;
  std::int64_t count = 0;
  int number = -1;  ///< Its place among the tensors of one `OperatorCall`.
};

/// A contiguous host container, array or span of `T`, which can be written unless `T` is const.
template <class R, class T>
concept HostArrayOf = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                      std::same_as<std::ranges::range_value_t<R>, std::remove_const_t<T>> &&
                      std::convertible_to<decltype(std::ranges::data(std::declval<R&>())), T*>;

/// What can hold an argument's elements. The element type of the last two is checked at the launch.
template <class B, class T>
concept BufferOf = HostArrayOf<B, T> || std::same_as<std::remove_cvref_t<B>, Memory> ||
                   std::same_as<std::remove_cvref_t<B>, GraphTensor>;

/// The same, less containers that are about to end.
template <class B, class T>
concept LastingBufferOf = BufferOf<B, T> && (!HostArrayOf<B, T> || std::ranges::borrowed_range<B>);

namespace trace {

/// Refers to any `BufferOf`.
struct Buffer {
  Buffer() = default;
  explicit Buffer(const Memory& object) : memory(&object) {}
  explicit Buffer(const GraphTensor& tensor) : graph_tensor(tensor.number) {}
  template <std::ranges::contiguous_range R>
  explicit Buffer(const R& range)
      : host(std::ranges::data(range)), length(std::ranges::ssize(range)) {}

  const void* host = nullptr;
  std::int64_t length = 0;
  const Memory* memory = nullptr;
  std::optional<int> graph_tensor;
};

/// Calls `body` with as many of the first arguments as it takes.
template <std::size_t kCount, class Body, class Arguments>
void call_with_first(Body& body, const Arguments& arguments) {
  [&]<std::size_t... kAt>(std::index_sequence<kAt...>) {
    if constexpr (kCount == 1 || std::invocable<Body&, std::tuple_element_t<kAt, Arguments>...>) {
      body(std::tuple_element_t<kAt, Arguments>(std::get<kAt>(arguments))...);
    } else {
      call_with_first<kCount - 1>(body, arguments);
    }
  }(std::make_index_sequence<kCount>());
}

}  // namespace trace

/// Elements that the strategy `S` shares out among the threads of a launch. It is the only kind of
/// argument that a kernel can write; with a const `T` it can only be read.
///
/// On the host it refers to a buffer, and in a kernel it gives each thread its view.
template <Element T, class S = Linear>
  requires Strategy<S> || (std::same_as<S, Atomic> && Word<T> && !std::is_const_v<T>)
class Region {
  using Value = std::remove_const_t<T>;

 public:
  /// A host container must outlive the region.
  template <LastingBufferOf<T> B>
  Region(B&& buffer, S strategy)
      : Region(trace::Buffer(buffer), std::optional(std::move(strategy))) {}
  template <LastingBufferOf<T> B>
    requires std::is_empty_v<S>
  explicit Region(B&& buffer) : Region(std::forward<B>(buffer), S{}) {}
  explicit Region(trace::Node array) : array_(array) {}

  /// Two copies could be written at once. One that has been moved from cannot be launched.
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  Region(Region&& other) noexcept
      : Region(other.buffer_, std::exchange(other.strategy_, std::nullopt)) {
    array_ = other.array_;
  }
  Region& operator=(Region&&) = delete;
  ~Region() = default;

  /// The same elements for another launch, under this strategy or another. No launch takes both.
  Region reborrow() { return {buffer_, strategy_}; }
  template <class Other>
  Region<T, Other> reborrow(Other other) {
    return {buffer_, strategy_ ? std::optional(std::move(other)) : std::nullopt};
  }

  // The rest is for kernels.

  Index size() const { return Index(array_ + 1); }
  /// The strategy's `sizes()`, such as the width and height of a tiled region.
  Xyz<Index> sizes() const { return trace::axes(array_ + 2); }
  Index index() const
    requires Strategy<S>
  {
    return S::index(place());
  }

  /// The mutable view: runs `body(Ref<T> element, Index position)` for each element that this
  /// thread has, which may be none. `body` may leave off its last parameters.
  template <class Body>
    requires Strategy<S> && (!std::is_const_v<T>)
  void mine(Body&& body, trace::Where where = trace::Where::current()) const {
    walk<Ref<Value>>(body, where);
  }
  /// The read-only view, whose `body` takes a `Traced<T>`.
  template <class Body>
    requires Strategy<S>
  void read(Body&& body, trace::Where where = trace::Where::current()) const {
    walk<Traced<Value>>(body, where);
  }

  auto operator[](Subscript at) const
    requires std::same_as<S, Atomic>
  {
    return AtomicRef<Value>(array_, at);
  }

 private:
  template <Element U, class Other>
    requires Strategy<Other> || (std::same_as<Other, Atomic> && Word<U> && !std::is_const_v<U>)
  friend class Region;
  template <class P>
  friend struct Parameter;

  Region(trace::Buffer buffer, std::optional<S> strategy)
      : buffer_(buffer), strategy_(std::move(strategy)) {
    if (buffer.memory != nullptr) buffer_.memory = &memory_.emplace(*buffer.memory);
  }

  Place<Index> place() const {
    return {thread_id(), workgroup_id(), workgroup_size(), workgroup_count(),
            global_id(), size(),         sizes()};
  }

  template <class Item, class Body>
  void walk(Body& body, trace::Where where) const {
    trace::act(trace::Code::view, {}, where, array_);
    visit_view<S>(place(), [&](Index position, const auto&... more) {
      const trace::Node own =
          trace::act(trace::Code::own, DType::i32, where, array_, position.node());
      const Item item = Ref<Value>(array_, {own, where});
      if constexpr (sizeof...(more) == 0) {
        trace::call_with_first<2>(body, std::tuple(item, position));
      } else {
        trace::call_with_first<1 + sizeof...(more)>(body, std::tuple(item, more...));
      }
    });
  }

  trace::Buffer buffer_;
  std::optional<Memory> memory_;  ///< Keeps a memory object alive.
  std::optional<S> strategy_;
  trace::Node array_;
};

template <std::ranges::contiguous_range R, class S = Linear>
Region(R&&, S = {}) -> Region<std::remove_reference_t<std::ranges::range_reference_t<R>>, S>;

template <Word T>
using AtomicRegion = Region<T, Atomic>;

}  // namespace treadle::offload
