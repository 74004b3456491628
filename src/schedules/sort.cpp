#include "schedules/sort.h"

#include <algorithm>
#include <array>
#include <bit>

#include "tiles/vector_loads.h"

namespace treadle::kernel {
namespace {

/// One vector for each word.
using Element = std::vector<Value>;

constexpr int kMostRegisterBits = 3;
/// A GPU skips one vector of its workgroup memory after so many, which spreads every round's
/// accesses over all banks.
constexpr int kBankVectors = 8;

std::int64_t two_to(int bits) { return std::int64_t{1} << bits; }
int floor_log2(std::int64_t count) { return std::bit_width<std::uint64_t>(count) - 1; }
int ceil_log2(std::int64_t count) { return count <= 1 ? 0 : floor_log2(count - 1) + 1; }

void order(Element& low, Element& high) {
  if (low.size() == 1) {
    const Value least = min(low[0], high[0]);
    high[0] = max(low[0], high[0]);
    low[0] = least;
    return;
  }
  const Value swaps = (high[0] < low[0]) | ((high[0] <= low[0]) & (high[1] < low[1]));
  for (std::size_t word = 0; word < low.size(); ++word) {
    const Value least = select(swaps, high[word], low[word]);
    high[word] = select(swaps, low[word], high[word]);
    low[word] = least;
  }
}

/// Rotates the bits of the positions in two vectors, so that the highest lane bit tells the two
/// apart.
void rotate(Element& a, Element& b) {
  for (std::size_t word = 0; word < a.size(); ++word) {
    const std::vector<Value> zipped = interleave(std::array{a[word], b[word]});
    a[word] = zipped[0];
    b[word] = zipped[1];
  }
}

}  // namespace

SortingNetwork::SortingNetwork(const Target& target, Guards& guards, Dim rows, Dim length,
                               DType key, bool positions)
    : rows_(std::move(rows)),
      length_(std::move(length)),
      words_{key},
      row_bits_(std::max(ceil_log2(guards.example(length_)), 1)),
      lane_bits_(floor_log2(target.vector_bytes / byte_width(key))),
      register_bits_(std::clamp(row_bits_ - lane_bits_, 1, kMostRegisterBits)) {
  if (positions) words_.push_back(DType::u32);
  // The program serves the lengths that have this network.
  guards.less(two_to(row_bits_), length_);
  if (row_bits_ > 1) guards.less(two_to(row_bits_ - 1), length_);

  const int thread_bits = lane_bits_ + register_bits_;
  const std::int64_t bytes = byte_width(key) + (positions ? 4 : 0);
  const int room = floor_log2(target.workgroup_bytes * kBankVectors / (kBankVectors + 1) / bytes);
  const int most = target.is_gpu() ? thread_bits + floor_log2(std::min(target.max_threads, 256))
                                   : floor_log2((64 << 10) / bytes);
  const int wanted = row_bits_ > thread_bits && !target.is_gpu() ? row_bits_ : thread_bits + 7;
  const int needed = ceil_log2(guards.example(padded_count()));
  block_bits_ = std::max(std::min({std::max(row_bits_, wanted), needed, most, room}), thread_bits);

  for (int level = 1; level <= row_bits_; ++level) {
    for (int bit = level - 1; bit >= 0; --bit) add({level, bit});
  }
  if (!target.is_gpu()) return;
  // Neighbouring threads should touch neighbouring addresses of a buffer.
  const Round spread{block_bits_ - register_bits_, register_bits_};
  for (std::vector<Round>& rounds : kernels_) {
    if (rounds.size() == 1) continue;
    if (rounds.front().low == lane_bits_) rounds.insert(rounds.begin(), spread);
    rounds.push_back(spread);
  }
}

void SortingNetwork::add(Stage stage) {
  const int bit = stage.bit;
  if (kernels_.empty()) kernels_.push_back({{lane_bits_, register_bits_}});
  const Round& last = kernels_.back().back();
  if (bit >= lane_bits_ && (bit < last.low || bit >= last.low + last.bits)) {
    if (bit >= block_bits_) {
      const int most = words_.size() == 1 ? kMostRegisterBits + 1 : kMostRegisterBits;
      const int bits = (bit - block_bits_) % most + 1;
      kernels_.push_back({{bit + 1 - bits, bits}});
    } else {
      if (last.low >= block_bits_) kernels_.emplace_back();
      const int low = bit - (bit - lane_bits_) % register_bits_;
      kernels_.back().push_back({std::min(low, block_bits_ - register_bits_), register_bits_});
    }
  }
  kernels_.back().back().stages.push_back(stage);
}

class SortingNetwork::Writer {
 public:
  Writer(const SortingNetwork& network, const Context& context, int kernel, const Hooks& hooks)
      : network_(network),
        builder_(context.builder),
        hooks_(hooks),
        rounds_(network.kernels_[kernel]),
        gpu_(context.target.is_gpu()),
        first_(kernel == 0),
        last_(kernel == network.kernel_count() - 1),
        lanes_(1 << network.lane_bits_),
        block_(two_to(network.block_bits_)),
        row_(two_to(network.row_bits_)) {}

  void write() {
    const std::int64_t tasks = std::max<std::int64_t>(block_ / lanes_ >> rounds_[0].bits, 1);
    const Dim groups = ceil_div(network_.padded_count(), tasks * lanes_ << rounds_[0].bits);
    const Dim group = builder_.workgroups(groups, gpu_ ? static_cast<int>(tasks) : 1);
    if (rounds_.size() > 1) {
      for (const DType word : network_.words_)
        memories_.push_back(builder_.workgroup_memory(word, local(block_).value()));
    }
    for (const Round& round : rounds_) {
      const auto run = [&](const Dim& task) {
        const bool far = round.low >= network_.block_bits_;
        play(round, far ? 0 : group * block_, far ? group * tasks + task : task);
      };
      if (&round != &rounds_.front()) builder_.barrier();
      gpu_ ? run(builder_.thread()) : builder_.loop(tasks, run);
    }
  }

 private:
  Dim local(const Dim& place) const {
    return gpu_ ? place + place / (std::int64_t{lanes_} * kBankVectors) * lanes_ : place;
  }

  void play(const Round& round, const Dim& origin, const Dim& task) {
    const std::int64_t step = two_to(round.low);
    const Dim start =
        task / (step / lanes_) * (step << round.bits) + task % (step / lanes_) * lanes_;
    std::vector<Dim> places;
    std::vector<Element> held;
    for (int i = 0; i < 1 << round.bits; ++i) {
      places.push_back(start + i * step);
      held.push_back(load(round, origin, places.back()));
    }
    for (const Stage& stage : round.stages) {
      if (stage.bit == stage.level - 1) {
        for (std::size_t i = 0; i < held.size(); ++i)
          turn(held[i], origin + places[i], stage.level);
      }
      if (stage.bit >= network_.lane_bits_) {
        const std::size_t distance = two_to(stage.bit - round.low);
        for (std::size_t i = 0; i < held.size(); ++i) {
          if ((i & distance) == 0) order(held[i], held[i + distance]);
        }
      } else if (stage.bit == 0) {
        for (std::size_t i = 0; i < held.size(); i += 2)
          order_lanes(held[i], held[i + 1], stage.level);
      }
    }
    for (std::size_t i = 0; i < held.size(); ++i) store(round, origin, places[i], held[i]);
  }

  /// Does all the stages of `level` that compare lanes.
  void order_lanes(Element& a, Element& b, int level) const {
    for (int bit = network_.lane_bits_ - 1; bit >= 0; --bit) {
      rotate(a, b);
      if (bit < level) order(a, b);
    }
    rotate(a, b);
  }

  /// Every other run must end up descending. Such runs are complemented for the time of a level, so
  /// that all comparisons are alike. This undoes that for the last level, and does it for the next.
  void turn(Element& element, const Dim& place, int level) const {
    const Dim lane = level <= network_.lane_bits_ ? builder_.lane(lanes_) : 0;
    const Value column = cast(builder_.value(place + lane), DType::u32);
    const auto bit = [&](int number) {
      if (number == 0 || number == network_.row_bits_) return column.like(0);
      return builder_.map(Fn::shift_right, {column, column.like(number)}) & column.like(1);
    };
    const Value turns = bit(level - 1) ^ bit(level);
    for (Value& word : element) word = word ^ (word.like(0) - cast(turns, word.dtype()));
  }

  /// Whether the lanes from `place` on hold elements, and not padding.
  Value exists(const Dim& place) const {
    const Dim position = place + builder_.lane(lanes_);
    return builder_.less(position / row_, network_.rows_) &
           builder_.less(position % row_, network_.length_);
  }

  Element load(const Round& round, const Dim& origin, const Dim& place) const {
    const Dim lane = builder_.lane(lanes_);
    const Dim position = origin + place + lane;
    Element element;
    if (&round != &rounds_.front()) {
      for (const MemoryRef memory : memories_)
        element.push_back(builder_.load(memory, local(place) + lane, builder_.always()));
    } else if (!first_) {
      for (int word = 0; word < std::ssize(network_.words_); ++word)
        element.push_back(builder_.load(hooks_.spill(word), position, builder_.always()));
    } else {
      const Value mask = exists(origin + place);
      const Value greatest = builder_.constant(Scalar::identity(Fn::min, network_.words_[0]));
      element = {select(mask, hooks_.key(position / row_, position % row_, mask), greatest),
                 cast(builder_.value(position % row_), DType::u32)};
      element.resize(network_.words_.size());
      for (Value& word : element) word = splat(word, lanes_);
    }
    return element;
  }

  void store(const Round& round, const Dim& origin, const Dim& place,
             const Element& element) const {
    const Dim lane = builder_.lane(lanes_);
    const Dim position = origin + place + lane;
    if (&round == &rounds_.back() && last_)
      return hooks_.put(position / row_, position % row_, exists(origin + place), element);
    for (int word = 0; word < std::ssize(element); ++word) {
      if (&round == &rounds_.back()) {
        builder_.store(hooks_.spill(word), position, builder_.always(), element[word]);
      } else {
        builder_.store(memories_[word], local(place) + lane, builder_.always(), element[word]);
      }
    }
  }

  const SortingNetwork& network_;
  Builder& builder_;
  const Hooks& hooks_;
  const std::vector<Round>& rounds_;
  bool gpu_;
  bool first_;
  bool last_;
  int lanes_;
  std::int64_t block_;
  std::int64_t row_;
  std::vector<MemoryRef> memories_;
};

void SortingNetwork::schedule(const Context& context, int kernel, const Hooks& hooks) const {
  Writer(*this, context, kernel, hooks).write();
}

}  // namespace treadle::kernel
