#include "array/eager.h"

#include <algorithm>
#include <list>

#include "array/compiled.h"
#include "base/fork.h"
#include "base/hash.h"
#include "graph/subgraphs.h"

namespace treadle::array {
namespace {

/// The cache holds at most this many graphs, with this many bytes of constants.
constexpr std::size_t kMostGraphs = 4096;
constexpr std::int64_t kMostBytes = std::int64_t{256} << 20;

std::uintptr_t address(const auto& pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer.get());
}

std::uint64_t hash_of(const Graph& graph) {
  std::uint64_t hash = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    hash = mix(mix(hash, node.primitive.index()), static_cast<std::uint64_t>(node.type.dtype));
    for (const ValueId operand : node.operands) hash = mix(hash, operand);
    for (const Dim& size : node.type.shape) hash = mix(hash, size.hash());
    if (const auto* map = node.as<prim::Map>()) hash = mix(hash, static_cast<int>(map->fn));
    if (const auto* slice = node.as<prim::Slice>()) hash = mix(hash, slice->start.hash());
    if (const auto* host = node.as<prim::Host>()) hash = mix(hash, address(host->function));
    if (const auto* custom = node.as<prim::Custom>()) hash = mix(hash, address(custom->program));
    const auto* constant = node.as<prim::Constant>();
    if (constant != nullptr && constant->value.is_small()) hash = mix(hash, constant->value.hash());
    for (const Subgraph& inner : subgraphs_of(node.primitive)) hash = mix(hash, hash_of(*inner));
  }
  return hash;
}

std::int64_t constant_bytes(const Graph& graph) {
  std::int64_t bytes = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (const auto* constant = graph[value].as<prim::Constant>()) {
      bytes += std::ssize(constant->value.bytes());
    }
    for (const Subgraph& inner : subgraphs_of(graph[value].primitive)) {
      bytes += constant_bytes(*inner);
    }
  }
  return bytes;
}

bool same_graph(const Graph& a, const Graph& b);

/// Whether two nodes compute the same, although their subgraphs and constants are other objects.
bool same_node(const Node& a, const Node& b) {
  if (a.operands != b.operands || a.primitive.index() != b.primitive.index() || a.type != b.type) {
    return false;
  }
  if (a.primitive == b.primitive) return true;
  if (const auto* constant = a.as<prim::Constant>()) {
    return std::ranges::equal(constant->value.bytes(), b.as<prim::Constant>()->value.bytes());
  }
  const std::vector<Subgraph> inner = subgraphs_of(a.primitive);
  const auto same = [](const Subgraph& x, const Subgraph& y) { return same_graph(*x, *y); };
  if (inner.empty() || !std::ranges::equal(inner, subgraphs_of(b.primitive), same)) return false;
  if (const auto* scan = a.as<prim::Scan>()) {
    prim::Scan other = *b.as<prim::Scan>();
    other.body = scan->body;
    return other == *scan;
  }
  return true;  // The others mean what their subgraphs do.
}

bool same_graph(const Graph& a, const Graph& b) {
  if (a.size() != b.size() || a.outputs() != b.outputs()) return false;
  for (ValueId value = 0; value < a.size(); ++value) {
    if (!same_node(a[value], b[value])) return false;
  }
  return true;
}

/// The graphs that were run last, and their code. Any thread may call it.
class Cache {
 public:
  std::shared_ptr<Compiled> get(const Subgraph& graph, const Place& place) {
    const std::uint64_t hash = hash_of(*graph);
    if (auto found = find(hash, *graph, place)) return found;
    const auto compiled = std::make_shared<Compiled>(*graph, place);
    std::list<Entry> dropped;  // It goes after the lock, since it may hold the user's functions.
    const std::scoped_lock lock(mutex_);
    entries_.push_front({hash, graph, constant_bytes(*graph), compiled});
    by_hash_.emplace(hash, entries_.begin());
    bytes_ += entries_.front().bytes;
    while (entries_.size() > kMostGraphs || (bytes_ > kMostBytes && entries_.size() > 1)) {
      const auto oldest = std::prev(entries_.end());
      auto known = by_hash_.equal_range(oldest->hash).first;
      while (known->second != oldest) ++known;
      by_hash_.erase(known);
      bytes_ -= oldest->bytes;
      dropped.splice(dropped.end(), entries_, oldest);
    }
    return compiled;
  }

 private:
  struct Entry {
    std::uint64_t hash;
    Subgraph graph;
    std::int64_t bytes;
    std::shared_ptr<Compiled> compiled;
  };

  std::shared_ptr<Compiled> find(std::uint64_t hash, const Graph& graph, const Place& place) {
    const std::scoped_lock lock(mutex_);
    for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
      const Entry& entry = *known->second;
      if (&entry.compiled->place() != &place || !same_graph(*entry.graph, graph)) continue;
      entries_.splice(entries_.begin(), entries_, known->second);
      return entry.compiled;
    }
    return nullptr;
  }

  Mutex mutex_;
  std::list<Entry> entries_;  ///< The latest is first.
  std::unordered_multimap<std::uint64_t, std::list<Entry>::iterator> by_hash_;
  std::int64_t bytes_ = 0;
};

/// The input whose elements are those of `value`, in the same order.
const prim::Input* reshaped_input(const Graph& graph, ValueId value) {
  while (graph[value].is<prim::Reshape>()) value = graph[value].operands[0];
  return graph[value].as<prim::Input>();
}

/// The results, if they only give the inputs' elements other shapes.
std::optional<Arrays> share_inputs(const Traced& traced) {
  const Graph& graph = *traced.graph;
  Arrays results;
  for (const ValueId output : graph.outputs()) {
    const prim::Input* input = reshaped_input(graph, output);
    if (input == nullptr) return std::nullopt;
    results.push_back(make_array(traced.results[results.size()],
                                 buffer_of(traced.captured[input->number].owned())));
  }
  return graph.effects().empty() ? std::optional(std::move(results)) : std::nullopt;
}

}  // namespace

Arrays run_at_once(const Traced& traced, const Bindings& sizes) {
  if (std::optional<Arrays> shared = share_inputs(traced)) return std::move(*shared);
  const Location location = locate(traced.captured);
  static auto& cache = *new Cache;  // Threads may use it during exit.
  const auto compiled = sizes.empty() ? cache.get(traced.graph, *location.place)
                                      : std::make_shared<Compiled>(*traced.graph, *location.place);
  return compiled->run(traced.captured, traced.results, location.committed, sizes);
}

}  // namespace treadle::array
