#pragma once

#include <functional>
#include <optional>

#include "compiler/emit.h"

/// A thin product takes a GPU hardly longer than it takes to start a kernel. So its kernel also
/// does the groups around it, which are its guests:
///
/// - A small sweep that makes its rows, such as a norm, is repeated by each workgroup.
/// - Where one sweep, update or thin product is all that reads it, that becomes the host, and
///   computes elements of the product as it needs them. It may need several for a result, as a
///   gated unit or a rotation does, or one for many results, as squeeze and excitation do.
namespace treadle {

/// The largest space of a sweep that is repeated.
inline constexpr std::int64_t kMostRepeated = 1 << 14;

/// How the points of a host's space are dealt out, so that each weight is read once.
struct Dealing {
  Shape space;
  /// The axes that choose columns of the products. The others choose rows.
  Axes columns;
  /// An item has `partners` points, which lie `distance` apart on the axis `shared`.
  int shared = 0;
  int partners = 1;
  Dim distance = 1;
  /// See `ThinProducts` for these.
  std::int64_t step_bytes = 0;
  bool spreads = false;
};

struct Host {
  std::vector<int> products;  ///< The groups of its thin products, which may include its own.
  std::vector<int> prologue;  ///< The groups that each workgroup repeats, in order.
  Dealing dealing;
};

struct Hosts {
  std::map<int, Host> by_group;
  std::vector<bool> is_guest;  ///< By group.
};

/// `memory_of` gives stored values the same number if they may overlap.
Hosts find_hosts(const Emission& emission, const std::function<int(ValueId)>& memory_of);

/// There is none unless group `number` needs each element of the `products` just once.
std::optional<Dealing> deal_out(const Emission& emission, int number,
                                const std::vector<int>& products);

/// Writes the kernel of a host. That of a Scatter only writes the updates.
EmittedKernel emit_host(const Emission& emission, int number, const Host& host, DType index_type);

}  // namespace treadle
