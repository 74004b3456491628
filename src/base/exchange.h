#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "base/error.h"
#include "base/function.h"
#include "treadle/host_function.h"

namespace treadle {

/// What all ranks of a job do together, to each of some tensors.
///
/// It travels as the `call` of a host function with an effect, so every pass keeps it, in order.
/// The runtime recognises it, and carries it out itself.
struct Exchange {
  enum class Kind : std::uint8_t {
    all_reduce,
    all_gather,      ///< The result has a new first axis, for the ranks.
    reduce_scatter,  ///< The operand has such an axis, and the result has not.
    broadcast,
    /// Only in programs, where the others merely begin. Its one scalar says how many steps back the
    /// exchange lies that it ends, and it names the same buffers.
    wait,
  };

  Kind kind = Kind::all_reduce;
  Fn fn = Fn::add;  ///< A reduction's: add, min or max, of types with 32 or 64 bits.
  int root = 0;     ///< A broadcast's.
  /// The rest only helps ranks to see that they disagree.
  bool of_derivatives = false;
  bool averages = false;  ///< Whether the sum is then divided.
  int axis = 0;           ///< Along which the user's arrays are joined or cut.
  /// Tells which of the user's arrays the tensors are, where Treadle has chosen among them.
  std::uint64_t selection = 0;

  auto operator<=>(const Exchange&) const = default;

  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
  /// Whether a result has its operand's shape, and so may take its place.
  bool keeps_shape() const { return kind == Kind::all_reduce || kind == Kind::broadcast; }

  void operator()(HostTensors /*inputs*/, HostTensors /*outputs*/) const {
    fail(ErrorKind::unsupported, "only compiled programs exchange tensors between ranks");
  }
};

constexpr std::string_view to_string(Exchange::Kind kind) {
  constexpr std::array kNames{"all_reduce", "all_gather", "reduce_scatter", "broadcast", "wait"};
  return kNames.at(static_cast<std::size_t>(kind));
}

/// Null for any other function.
inline const Exchange* exchange_of(const HostFunction& function) {
  return function.call.target<Exchange>();
}

}  // namespace treadle
