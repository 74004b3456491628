#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "treadle/error.h"
#include "treadle/offload/region.h"

namespace treadle::offload {

struct LaunchOptions {
  Grid workgroups = {};
  /// In each workgroup. A kernel is compiled for each value of this.
  Grid threads = {};
  /// The size of `Shared<T>::dynamic()`.
  std::int64_t shared_bytes = 0;
  /// Empty stands for TREADLE_DEVICE, else "cpu".
  std::string_view device = {};
  /// Runs slowly on the CPU, and throws at a race, a divergent barrier or reliance on one subgroup
  /// size. TREADLE_CHECK=1 turns it on for all launches on the CPU.
  bool check = false;
};

/// Why a launch was refused. Nothing has run or been copied.
class TREADLE_API LaunchError : public Error {
 public:
  LaunchError(const std::string& message, std::optional<int> argument)
      : Error(ErrorKind::argument, message), argument_(argument) {}
  /// Which of the kernel's arguments is at fault, from 0. There is none if an option is.
  std::optional<int> argument() const noexcept { return argument_; }

 private:
  std::optional<int> argument_;
};

namespace trace {

/// A strategy of any type.
struct Partition {
  const void* strategy = nullptr;  ///< Null if its region has been moved from.
  Grid sizes;
  std::string (*check)(const void* strategy, std::int64_t length, Grid workgroups,
                       Grid threads) = nullptr;
  /// Marks the elements that some thread has.
  void (*cover)(const void* strategy, std::vector<bool>& covered, Grid workgroups,
                Grid threads) = nullptr;
};

struct Argument {
  DType dtype = DType::f32;
  bool is_scalar = false;
  bool writable = false;
  std::uint64_t bits = 0;
  std::optional<double> misfit;  ///< A number that its parameter's type cannot hold.
  Buffer buffer;
  std::optional<Partition> partition;
};

TREADLE_API void launch(const Body& body, const LaunchOptions& options,
                        std::span<const Argument> arguments);

}  // namespace trace

/// How a kernel's parameter of type `P` is declared, and which arguments it takes.
template <class P>
struct Parameter {
  static_assert(sizeof(P) == 0, "a kernel's parameters are traced scalars, In<T> and Region<T, S>");
};

template <class T>
struct Parameter<Traced<T>> {
  static Traced<T> declare() {
    return Traced<T>(trace::declare(trace::Code::scalar, dtype_of<T>()));
  }
  /// An integer's value is checked at the launch. No other number may narrow.
  template <Element N>
    requires std::same_as<N, T> || (Integer<N> && Integer<T>) ||
             (std::same_as<N, float> && std::same_as<T, double>)
  static trace::Argument pack(N number) {
    trace::Argument argument{
        dtype_of<T>(), true, false, trace::bits_of(static_cast<T>(number)), {}, {}, {}};
    if constexpr (Integer<T>) {
      if (!trace::keeps<T>(number)) argument.misfit = static_cast<double>(number);
    }
    return argument;
  }
};

template <class T>
struct Parameter<In<T>> {
  static In<T> declare() { return In<T>(trace::declare(trace::Code::input, dtype_of<T>())); }
  template <BufferOf<const T> B>
  static trace::Argument pack(B&& buffer) {
    return {dtype_of<T>(), false, false, 0, {}, trace::Buffer(buffer), {}};
  }
};

template <class T, class S>
struct Parameter<Region<T, S>> {
  static Region<T, S> declare() {
    const auto code = Strategy<S> ? trace::Code::region : trace::Code::atomic_region;
    return Region<T, S>(trace::declare(code, dtype_of<T>()));
  }
  static trace::Argument pack(const Region<T, S>& region) {
    return pack(region.buffer_, region.strategy_ ? &*region.strategy_ : nullptr);
  }
  /// A bare buffer will do if the strategy has no sizes.
  template <LastingBufferOf<T> B>
    requires std::is_empty_v<S>
  static trace::Argument pack(B&& buffer) {
    static const S kStrategy{};
    return pack(trace::Buffer(buffer), &kStrategy);
  }

 private:
  static trace::Argument pack(trace::Buffer buffer, const S* strategy) {
    trace::Partition partition{strategy, strategy ? sizes_of(*strategy) : Grid(), nullptr, nullptr};
    if constexpr (Strategy<S>) {
      partition.check = [](const void* self, std::int64_t length, Grid workgroups, Grid threads) {
        return static_cast<const S*>(self)->check_launch(length, workgroups, threads);
      };
      partition.cover = [](const void* self, std::vector<bool>& covered, Grid workgroups,
                           Grid threads) {
        visit_views(*static_cast<const S*>(self), std::ssize(covered), workgroups, threads,
                    [&](std::int64_t i) { covered[static_cast<std::size_t>(i)] = true; });
      };
    }
    return {dtype_of<T>(), false, !std::is_const_v<T>, 0, {}, buffer, partition};
  }
};

template <class A, class P>
concept Fits = requires(A&& argument) { Parameter<P>::pack(std::forward<A>(argument)); };

template <class Signature>
class Kernel;

/// A lambda whose parameters are traced scalars, `In<T>` and `Region<T, S>`.
///
/// Every launch runs the lambda on the host and looks for compiled code by what it recorded, so
/// captures and globals count with the values that they have then. They are constants of that
/// code: what changes often should be a parameter.
template <class... Parameters>
class Kernel<void(Parameters...)> {
 public:
  template <std::invocable<Parameters...> Lambda>
  explicit Kernel(Lambda lambda)
      : body_([lambda = std::move(lambda)] {
          // Braces declare the parameters from left to right.
          std::apply(lambda, std::tuple<Parameters...>{Parameter<Parameters>::declare()...});
        }) {}

  /// The kernel as it is now, with the present values of all that its lambda reads. Launching that
  /// does not run the lambda, which saves time if it is long.
  Kernel frozen() const {
    Kernel copy = *this;
    copy.body_ = trace::freeze(body_);
    return copy;
  }

  const trace::Body& body() const { return body_; }

  template <class... Arguments>
  static auto pack(Arguments&&... arguments) {
    constexpr bool kCounted = sizeof...(Arguments) == sizeof...(Parameters);
    static_assert(kCounted, "a launch takes one argument for each of the kernel's parameters");
    if constexpr (kCounted) {
      static_assert((Fits<Arguments, Parameters> && ...),
                    "an argument does not fit its parameter of the kernel");
      return std::array<trace::Argument, sizeof...(Parameters)>{
          Parameter<Parameters>::pack(std::forward<Arguments>(arguments))...};
    }
  }

 private:
  trace::Body body_;
};

namespace trace {

template <class... Parameters>
auto signature_of(const std::function<void(Parameters...)>&)
    -> void (*)(std::remove_cvref_t<Parameters>...);

}  // namespace trace

template <class Lambda>
Kernel(Lambda) -> Kernel<
    std::remove_pointer_t<decltype(trace::signature_of(std::function(std::declval<Lambda>())))>>;

/// Checks a launch, and then queues it behind the device's earlier ones. It waits for the kernel
/// only if it is given a host container. Any thread may call it.
///
/// A scalar parameter takes a number. `In<T>` takes a host container or a `Memory`. A region takes
/// a `Region`, which it borrows, or one of those two if its strategy has no sizes.
///
/// Throws `LaunchError` if it refuses. An index out of range in a kernel is an `Error` from the
/// first call that waits for that kernel.
template <class Signature, class... Arguments>
void launch(const Kernel<Signature>& kernel, const LaunchOptions& options,
            Arguments&&... arguments) {
  trace::launch(kernel.body(), options, kernel.pack(std::forward<Arguments>(arguments)...));
}

}  // namespace treadle::offload
