#include "treadle/distributed.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "array/functions.h"
#include "base/hash.h"
#include "distributed/world.h"
#include "ops/collectives.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::distributed {

using namespace array;

namespace {

using Kind = Exchange::Kind;

/// Gradients go in about so many buckets. Only the last is not hidden behind the backward pass, but
/// each costs a round of messages.
constexpr std::int64_t kBuckets = 16;
constexpr std::int64_t kLeastBucketBytes = std::int64_t{1} << 20;
constexpr std::int64_t kMostBucketBytes = std::int64_t{32} << 20;

/// Starting MPI waits for the other ranks, and the frontend's other threads need not.
World* world() {
  static std::atomic<World*> found = nullptr;
  if (launcher() && found == nullptr) run_unlocked([] { found = World::get(); });
  return found;
}

ops::Arrays among_ranks(const Exchange& what, ops::Arrays data) {
  if (const World* all = world(); all != nullptr && !data.empty()) {
    return ops::exchange(what, {all->rank(), all->size()}, data);
  }
  for (ops::Array& x : data) {
    if (what.kind == Kind::all_gather) x = ops::expand_dims(x, {0});
    if (what.kind == Kind::reduce_scatter) x = ops::squeeze(x, {0});
  }
  return data;
}

ops::Array share_of_one(const ops::Array& total) {
  return size() == 1 ? total : ops::widen(total) / size();
}

/// The types of the results are NumPy's, except that narrow integers stay narrow.
Arrays reduce_among_ranks(Exchange what, Reduction reduction, const Arrays& arrays) {
  if (reduction == Reduction::max) what.fn = Fn::max;
  if (reduction == Reduction::min) what.fn = Fn::min;
  const bool is_mean = what.averages = reduction == Reduction::mean;
  ArrayTypes types;
  ops::Arrays data;
  for (const Array& x : arrays) {
    ArrayType& type = types.emplace_back(x.type());
    if (what.fn != Fn::add && type.dtype.complex) {
      fail(ErrorKind::argument, "complex numbers have no order, so ", type, " has no ", what.fn);
    }
    if (reduction == Reduction::sum && type.dtype == DType::boolean) type.dtype = default_int();
    if (is_mean && !is_inexact(type)) type.dtype = default_float();
    data.push_back(value_of(x, type.dtype).data);
    if (is_mean && size() > 1) data.back() = ops::widen(data.back());  // The sum may overflow.
  }
  data = among_ranks(what, data);
  for (std::size_t i = 0; is_mean && i < data.size(); ++i) {
    data[i] = ops::cast(share_of_one(data[i]), types[i].dtype.real);
  }
  return arrays_of(data, types);
}

/// Groups of those gradients that are not `sharded`, in the order in which they are computed.
std::vector<std::vector<int>> fill_buckets(const Arrays& gradients,
                                           const std::vector<bool>& sharded) {
  const ops::Arrays data = data_of(gradients);
  const std::vector<ValueId> awaited = ops::find_last_awaited(current_graph());
  std::vector<int> order(gradients.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int i) { return sharded[i]; });
  std::ranges::stable_sort(order, {}, [&](int i) { return awaited[data[i].id()]; });

  // A symbol's example may differ from rank to rank, so the sizes are pinned.
  const auto bytes = [&](int i) {
    return gradients[i].count().value() * byte_width(data[i].dtype());
  };
  std::int64_t total = 0;
  for (const int i : order) total += bytes(i);
  const std::int64_t full = std::clamp(total / kBuckets, kLeastBucketBytes, kMostBucketBytes);
  std::vector<std::vector<int>> buckets;
  for (std::int64_t filled = full; const int i : order) {
    if (filled >= full) {
      buckets.emplace_back();
      filled = 0;
    }
    buckets.back().push_back(i);
    filled += bytes(i);
  }
  std::ranges::for_each(buckets, std::ranges::sort);
  return buckets;
}

}  // namespace

int rank() { return launcher() ? world()->rank() : 0; }
int size() { return launcher() ? world()->size() : 1; }
int local_rank() { return launcher() ? launcher()->local_rank : 0; }

std::string transport(std::string_view device) {
  const Place& place = device.empty() ? default_place() : place_named(device);
  if (!launcher()) return "none";
  bool linked = false;
  run_unlocked([&] { linked = place.device && World::get()->link(*place.device) != nullptr; });
  return linked ? "nccl" : "mpi";
}

Arrays all_reduce(const Arrays& arrays, Reduction reduction) {
  return operations("all_reduce", [&] { return reduce_among_ranks({}, reduction, arrays); });
}

Arrays all_gather(const Arrays& arrays, int axis) {
  return operations("all_gather", [&] {
    ops::Arrays data = among_ranks({.kind = Kind::all_gather, .axis = axis}, data_of(arrays));
    for (std::size_t i = 0; i < data.size(); ++i) {
      const int along = ops::normalize_axis(axis, std::max(arrays[i].rank(), 1));
      if (arrays[i].rank() == 0) continue;
      data[i] = ops::merge_axes(ops::move_axis(data[i], 0, along), along, along + 2);
    }
    return arrays_of(data, argument_types(arrays));
  });
}

Arrays reduce_scatter(const Arrays& arrays, int axis, Reduction reduction) {
  return operations("reduce_scatter", [&] {
    if (reduction != Reduction::sum && reduction != Reduction::mean) {
      fail(ErrorKind::argument, "it takes a sum or a mean. For an extreme, use all_reduce");
    }
    Arrays parts;
    for (const Array& x : arrays) {
      const int along = ops::normalize_axis(axis, x.rank());
      const ops::Array data = value_of(x).data;
      if (!data.guards().equal(data.size(along) % size(), 0)) {
        fail(ErrorKind::argument, "axis ", axis, " of ", x.type(), " cannot be cut into ", size(),
             " equal parts, one for each rank. Pad it");
      }
      const ops::Array split = ops::split_axis(data, along, {size(), data.size(along) / size()});
      parts.push_back(array_like(ops::move_axis(split, along, 0), x.type()));
    }
    return reduce_among_ranks({.kind = Kind::reduce_scatter, .axis = axis}, reduction, parts);
  });
}

Arrays broadcast(const Arrays& arrays, int root) {
  return operations("broadcast", [&] {
    if (root < 0 || root >= size()) {
      fail(ErrorKind::argument, "the root is ", root, ", but the ranks go from 0 to ", size() - 1);
    }
    return arrays_of(among_ranks({.kind = Kind::broadcast, .root = root}, data_of(arrays)),
                     argument_types(arrays));
  });
}

void barrier() {
  operations("barrier", [] {
    among_ranks({}, {ops::full(current_graph(), {DType::i32, {}}, 0)});
    return Arrays();
  });
}

Arrays average_gradients(const Arrays& gradients, const std::vector<bool>& sharded) {
  if (!sharded.empty() && sharded.size() != gradients.size()) {
    fail(ErrorKind::argument, "`sharded` needs an entry for each array of the gradient, or none");
  }
  if (!launcher()) return gradients;
  return operations("average_gradients", [&] {
    Arrays means = gradients;
    // The backward pass has already summed what all ranks' losses owe to a shard.
    for (std::size_t i = 0; i < sharded.size(); ++i) {
      if (!sharded[i]) continue;
      const ops::Array total = value_of(gradients[i]).data;
      means[i] = array_like(ops::cast(share_of_one(total), total.dtype()), gradients[i].type());
    }
    const std::vector<bool> shards = sharded.empty() ? std::vector<bool>(means.size()) : sharded;
    for (const std::vector<int>& bucket : fill_buckets(gradients, shards)) {
      Exchange what;
      Arrays members;
      for (const int i : bucket) {
        what.selection = mix(what.selection, i);
        members.push_back(gradients[i]);
      }
      members = reduce_among_ranks(what, Reduction::mean, members);
      for (std::size_t i = 0; i < bucket.size(); ++i) means[bucket[i]] = members[i];
    }
    return means;
  });
}

}  // namespace treadle::distributed
