#include "compiler/hosts.h"

#include <algorithm>
#include <set>

#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "compiler/scatters.h"
#include "compiler/thin_product.h"

namespace treadle {
namespace {

/// How many groups a guest may pass on the way to its host.
constexpr int kFarthestGuest = 32;
constexpr std::size_t kMostHosts = 4;
constexpr std::size_t kMostHostedProducts = 4;
/// A repeated sweep's size times the weights of its hosts, at which the repeats cost as much as a
/// launch.
constexpr std::int64_t kMostRepeats = std::int64_t{1} << 37;

class HostFinder {
 public:
  HostFinder(const Emission& emission, const std::function<int(ValueId)>& memory_of)
      : emission_(emission),
        graph_(emission.graph),
        groups_(emission.fusion.groups),
        memory_of_(memory_of),
        readers_(graph_.size()),
        kernels_(groups_.size()),
        hosts_{.is_guest = std::vector<bool>(groups_.size())} {
    for (int number = 0; number < std::ssize(groups_); ++number) {
      thin_.push_back(ThinProduct::of(emission, number));
      for (const ValueId input : groups_[number].inputs) readers_[input].push_back(number);
    }
    for (const ValueId output : graph_.outputs()) readers_[output].push_back(kCaller);
  }

  Hosts run() && {
    const int count = static_cast<int>(groups_.size());
    for (int number = 0; number < count; ++number) host_products(number);
    for (const auto& [number, host] : hosts_.by_group) {
      for (const int product : host.products) kernels_[product] = {number};
    }
    for (int number = count - 1; number >= 0 && fuses(); --number) repeat_in_readers(number);
    return std::move(hosts_);
  }

 private:
  static constexpr int kCaller = -1;

  bool fuses() const { return emission_.context.options.fuse; }

  /// Whether `guest` would still find its inputs in the kernel of `host`.
  bool can_wait(int guest, int host) const {
    if (host - guest > kFarthestGuest) return false;
    std::set<int> read;
    for (const ValueId input : groups_[guest].inputs) read.insert(memory_of_(input));
    const auto overwrites = [&](ValueId output) { return read.contains(memory_of_(output)); };
    return std::all_of(&groups_[guest], &groups_[host] + 1, [&](const Group& group) {
      return std::ranges::none_of(group.outputs, overwrites);
    });
  }

  /// The stored values that a group does not read result by result: a product's factors, or the
  /// data of a Scatter.
  std::vector<ValueId> read_whole(int number) const {
    const Node& anchor = graph_[groups_[number].anchor];
    if (!thin_[number] && !anchor.is<prim::Scatter>()) return {};
    const ValueId root = thin_[number] ? thin_[number]->total() : anchor.operands[0];
    return find_sources(graph_, emission_.fusion, {&root, 1}, number);
  }

  bool can_host(int number) const {
    const Node& anchor = graph_[groups_[number].anchor];
    const auto* scatter = anchor.as<prim::Scatter>();
    if (scatter == nullptr) return thin_[number] || !is_anchor(anchor);
    const Shape& updates = graph_[anchor.operands[1]].type.shape;
    return !scatter->combine &&
           (scatter->unique || product(pick(updates, classify_axes(graph_, anchor).serial)) == 1);
  }

  /// The earlier hosts whose products `number` could take over.
  std::set<int> find_guests(int number) const {
    const std::vector<ValueId> whole = read_whole(number);
    std::set<int> guests;
    for (const ValueId input : groups_[number].inputs) {
      const int guest = emission_.fusion.membership[input].group;
      if (guest == Membership::kNone || !thin_[guest]) continue;
      const bool blocked = thin_[guest]->is_blocked();
      const auto is_own = [&](ValueId output) {
        return readers_[output] == std::vector{number} && std::ranges::count(whole, output) == 0 &&
               std::ranges::count(groups_[number].outputs, memory_of_(output), memory_of_) == 0 &&
               emission_.fusion.membership[output].reduced == blocked;
      };
      const auto waits = [&](int product) { return can_wait(product, number); };
      if (std::ranges::all_of(groups_[guest].outputs, is_own) &&
          std::ranges::all_of(hosts_.by_group.at(guest).products, waits)) {
        guests.insert(guest);
      }
    }
    return guests;
  }

  void host_products(int number) {
    if (!can_host(number)) return;
    const std::vector<int> own(thin_[number] ? 1 : 0, number);
    const std::set<int> guests = fuses() ? find_guests(number) : std::set<int>();
    std::vector<int> products = own;
    for (const int guest : guests)
      std::ranges::copy(hosts_.by_group.at(guest).products, std::back_inserter(products));
    const bool tries = !guests.empty() && products.size() <= kMostHostedProducts;
    if (auto dealing = tries ? deal_out(emission_, number, products) : std::nullopt) {
      for (const int guest : guests) {
        hosts_.by_group.erase(guest);
        hosts_.is_guest[guest] = true;
      }
      hosts_.by_group[number] = {products, {}, std::move(*dealing)};
    } else if (thin_[number]) {
      hosts_.by_group[number] = {own, {}, deal_out(emission_, number, own).value()};
    }
  }

  /// The hosts in whose kernels a group's outputs are read, if only factors need them.
  std::set<int> find_reading_hosts(int number) const {
    std::set<int> hosts;
    for (const ValueId output : groups_[number].outputs) {
      for (const int reader : readers_[output]) {
        if (reader == kCaller || kernels_[reader].empty() ||
            (thin_[reader] && std::ranges::count(read_whole(reader), output) == 0)) {
          return {};
        }
        hosts.insert(kernels_[reader].begin(), kernels_[reader].end());
      }
    }
    return hosts;
  }

  std::int64_t bytes_of(int number) const {
    Dim bytes;
    for (const ValueId output : groups_[number].outputs) {
      bytes += emission_.fusion.bytes(graph_, output);
    }
    return bytes.value();
  }

  void repeat_in_readers(int number) {
    const Node& anchor = graph_[groups_[number].anchor];
    const bool reduces = anchor.is<prim::Reduce>();
    if (!is_plain_sweep(anchor) || hosts_.by_group.contains(number)) return;
    const Shape& space = reduces ? graph_[anchor.operands[0]].type.shape : anchor.type.shape;
    const std::int64_t size = product(space).constant().value_or(0);
    if (size == 0 || size > kMostRepeated) return;
    const std::set<int> hosts = find_reading_hosts(number);
    if (hosts.empty() || hosts.size() > kMostHosts) return;

    std::int64_t weights = 0;
    for (const int other : hosts) {
      const Host& host = hosts_.by_group.at(other);
      std::int64_t bytes = bytes_of(number);
      for (const int later : host.prologue) bytes += bytes_of(later);
      for (const int product : host.products) weights += thin_[product]->weight_count();
      if (bytes > emission_.context.target.workgroup_bytes / 4 || !can_wait(number, other)) return;
    }
    if (weights > kMostRepeats / size) return;
    for (const int host : hosts) {
      std::vector<int>& prologue = hosts_.by_group.at(host).prologue;
      prologue.insert(prologue.begin(), number);
    }
    kernels_[number] = hosts;
    hosts_.is_guest[number] = true;
  }

  const Emission& emission_;
  const Graph& graph_;
  const std::vector<Group>& groups_;
  const std::function<int(ValueId)>& memory_of_;
  std::vector<std::optional<ThinProduct>> thin_;  ///< By group.
  std::vector<std::vector<int>> readers_;         ///< By value: groups.
  std::vector<std::set<int>> kernels_;            ///< By product or repeated sweep: its hosts.
  Hosts hosts_;
};

}  // namespace

Hosts find_hosts(const Emission& emission, const std::function<int(ValueId)>& memory_of) {
  if (!emission.context.target.is_gpu())
    return {.is_guest = std::vector<bool>(emission.fusion.groups.size())};
  return HostFinder(emission, memory_of).run();
}

}  // namespace treadle
