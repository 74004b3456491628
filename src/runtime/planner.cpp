#include "runtime/planner.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>

#include "base/error.h"
#include "base/hash.h"

namespace treadle {
namespace {

/// The search visits at most about this many pairs of buffers, so its time is bounded.
constexpr std::int64_t kSearchBudget = std::int64_t{1} << 23;
constexpr std::int64_t kMostRounds = 200;
/// No device holds this much, and below it no sum of sizes overflows.
constexpr std::int64_t kMostBytes = std::int64_t{1} << 60;

using Buffers = std::span<const Lifetime>;

template <class Key>
std::vector<int> sorted_by(Buffers buffers, Key key) {
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return key(buffers[i]); });
  return order;
}

/// Calls `born` and `died` for the buffers that hold anything, in the order of time.
template <class Born, class Died>
void sweep(Buffers buffers, Born born, Died died) {
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> alive;
  for (const int i : sorted_by(buffers, [](const Lifetime& buffer) { return buffer.first; })) {
    if (buffers[i].bytes == 0) continue;
    for (; !alive.empty() && alive.top().first < buffers[i].first; alive.pop()) {
      died(alive.top().second);
    }
    born(i);
    alive.emplace(buffers[i].last, i);
  }
}

/// The unused parts of an arena without end.
class FreeList {
 public:
  FreeList() { insert(0, 2 * kMostBytes); }

  std::int64_t take(std::int64_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    erase(by_offset_.find(offset));
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void give(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += erase(after);
    }
    const auto before = std::reverse_iterator(by_offset_.lower_bound(offset));
    if (before != by_offset_.rend() && before->first + before->second == offset) {
      offset = before->first;
      bytes += erase(by_offset_.find(offset));
    }
    insert(offset, bytes);
  }

 private:
  void insert(std::int64_t offset, std::int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  std::int64_t erase(std::map<std::int64_t, std::int64_t>::iterator gap) {
    const std::int64_t bytes = gap->second;
    by_size_.erase({bytes, gap->first});
    by_offset_.erase(gap);
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

/// Places buffers as malloc would: quickly for any number of them, but with no foresight.
/// Also counts the pairs of buffers that are alive together.
ArenaPlan place_in_time(Buffers buffers, std::int64_t& pairs) {
  ArenaPlan plan{std::vector<std::int64_t>(buffers.size())};
  FreeList free;
  std::int64_t alive_bytes = 0;
  std::int64_t alive = 0;
  const auto born = [&](int i) {
    plan.offsets[i] = free.take(buffers[i].bytes);
    plan.bytes = std::max(plan.bytes, plan.offsets[i] + buffers[i].bytes);
    alive_bytes += buffers[i].bytes;
    plan.most_alive = std::max(plan.most_alive, alive_bytes);
    pairs += alive++;
  };
  sweep(buffers, born, [&](int i) {
    free.give(plan.offsets[i], buffers[i].bytes);
    alive_bytes -= buffers[i].bytes;
    --alive;
  });
  return plan;
}

/// For each buffer, those that are alive together with it.
std::vector<std::vector<int>> find_rivals(Buffers buffers) {
  std::vector<std::vector<int>> rivals(buffers.size());
  std::vector<int> alive;
  const auto born = [&](int i) {
    rivals[i] = alive;
    for (const int other : alive) rivals[other].push_back(i);
    alive.push_back(i);
  };
  sweep(buffers, born, [&](int i) { std::erase(alive, i); });
  return rivals;
}

/// Puts each buffer in turn at the lowest offset that its placed rivals leave free.
ArenaPlan place_in_order(Buffers buffers, std::span<const std::vector<int>> rivals,
                         std::span<const int> order) {
  ArenaPlan plan{std::vector<std::int64_t>(buffers.size(), -1)};
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  for (const int i : order) {
    taken.clear();
    for (const int rival : rivals[i]) {
      if (plan.offsets[rival] >= 0) taken.emplace_back(plan.offsets[rival], buffers[rival].bytes);
    }
    std::ranges::sort(taken);
    std::int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (offset + buffers[i].bytes <= start) break;
      offset = std::max(offset, start + bytes);
    }
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, offset + buffers[i].bytes);
  }
  return plan;
}

/// Tries a few orders, and mends each by moving the buffers that stuck out to its front. Each
/// takes some rival along, or the same few would only take turns.
void improve(ArenaPlan& best, Buffers buffers, std::int64_t rounds) {
  const std::vector<std::vector<int>> rivals = find_rivals(buffers);
  std::vector<std::vector<int>> orders{
      sorted_by(buffers, [](const Lifetime& b) { return -b.bytes; }),
      sorted_by(buffers, [](const Lifetime& b) { return std::pair(b.first - b.last, -b.bytes); }),
      sorted_by(buffers, [](const Lifetime& b) { return -b.last; }),
      sorted_by(buffers, [](const Lifetime& b) { return b.first; })};
  const std::int64_t good_enough = best.most_alive + best.most_alive / 50;
  for (std::int64_t round = 0; round < rounds && best.bytes > good_enough; ++round) {
    std::vector<int>& order = orders[round % orders.size()];
    ArenaPlan plan = place_in_order(buffers, rivals, order);
    std::vector<bool> moves(order.size());
    for (const int i : order) {
      if (plan.offsets[i] + buffers[i].bytes <= good_enough) continue;
      moves[i] = true;
      if (!rivals[i].empty()) moves[rivals[i][mix(round, i) % rivals[i].size()]] = true;
    }
    std::ranges::stable_partition(order, [&](int i) { return moves[i]; });
    if (plan.bytes < best.bytes) best = {std::move(plan.offsets), plan.bytes, best.most_alive};
  }
}

}  // namespace

ArenaPlan plan_arena(std::span<const Lifetime> buffers, std::int64_t alignment) {
  std::vector<Lifetime> aligned(buffers.begin(), buffers.end());
  std::int64_t total = 0;
  for (Lifetime& buffer : aligned) {
    if (buffer.bytes > kMostBytes - total) {
      fail(ErrorKind::memory, "the model's values need more memory than can be addressed");
    }
    buffer.bytes = (buffer.bytes + alignment - 1) / alignment * alignment;
    total += buffer.bytes;
  }
  std::int64_t pairs = 0;
  ArenaPlan plan = place_in_time(aligned, pairs);
  const std::int64_t rounds = std::min(kMostRounds, kSearchBudget / (pairs + 1));
  if (plan.bytes > plan.most_alive && rounds > 0) improve(plan, aligned, rounds);
  return plan;
}

}  // namespace treadle
