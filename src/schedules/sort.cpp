#include "schedules/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "tiles/vector_loads.h"

namespace treadle::kernel {
namespace {

constexpr int kMostRegisterBits = 3;
/// A GPU skips one vector of its workgroup memory after so many, which spreads every round's
/// accesses over all banks.
constexpr int kBankVectors = 8;

std::int64_t two_to(int bits) { return std::int64_t{1} << bits; }
int floor_log2(std::int64_t count) { return std::bit_width<std::uint64_t>(count) - 1; }
int ceil_log2(std::int64_t count) { return count <= 1 ? 0 : floor_log2(count - 1) + 1; }

/// Rotates the bits of the positions in two vectors, so that the highest lane bit tells the two
/// apart.
void rotate(Words& a, Words& b) {
  for (std::size_t word = 0; word < a.size(); ++word) {
    const std::vector<Value> zipped = interleave(std::array{a[word], b[word]});
    a[word] = zipped[0];
    b[word] = zipped[1];
  }
}

}  // namespace

Value precedes(const Words& a, const Words& b) {
  return a.size() == 1 ? a[0] < b[0] : (a[0] < b[0]) | ((a[0] <= b[0]) & (a[1] < b[1]));
}

void order(Words& low, Words& high) {
  if (low.size() == 1) {
    const Value least = min(low[0], high[0]);
    high[0] = max(low[0], high[0]);
    low[0] = least;
    return;
  }
  const Value swaps = precedes(high, low);
  for (std::size_t word = 0; word < low.size(); ++word) {
    const Value least = select(swaps, high[word], low[word]);
    high[word] = select(swaps, low[word], high[word]);
    low[word] = least;
  }
}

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

  // Written out, the levels of a block would take seconds to compile. A GPU spares the first few a
  // trip through its memory.
  const int first_looped = target.is_gpu() || row_bits_ <= thread_bits - 2 ? thread_bits + 1 : 1;
  const int looped = std::min(row_bits_, block_bits_) - first_looped + 1;
  kernels_.push_back({{lane_bits_, register_bits_}});
  for (int level = 1; level <= row_bits_; ++level) {
    if (level == first_looped && looped > 0) {
      Round loop{lane_bits_, register_bits_, {}, looped};
      for (int bit = thread_bits - 1; bit >= 0; --bit) loop.stages.push_back({level, bit});
      kernels_.back().push_back(loop);
      if (!target.is_gpu()) kernels_.back().push_back({lane_bits_, register_bits_});
      level += looped - 1;
      continue;
    }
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
    const auto each_task = [&](bool waits, const std::function<void(const Dim&)>& run) {
      if (waits) builder_.barrier();
      gpu_ ? run(builder_.thread()) : builder_.loop(tasks, run);
    };
    for (const Round& round : rounds_) {
      const bool far = round.low >= network_.block_bits_;
      const Dim origin = far ? 0 : group * block_;
      // Each level takes a few rounds on the bits above the round's own, and then the round.
      builder_.loop(std::max(round.levels, 1), [&](const Dim& step) {
        if (round.levels > 0) {
          const Dim level = round.stages[0].level + step;
          builder_.loop(
              ceil_div(level - round.low - round.bits, round.bits), [&](const Dim& number) {
                const Dim high = builder_.name(builder_.value(level),
                                               {round.low + round.bits + 1, level.range().max});
                each_task(true,
                          [&](const Dim& task) { play_above(round, high, number, origin, task); });
              });
        }
        each_task(&round != &rounds_.front(), [&](const Dim& task) {
          play(round, step, origin, far ? group * tasks + task : task);
        });
      });
    }
  }

 private:
  Dim local(const Dim& place) const {
    return gpu_ ? place + place / (std::int64_t{lanes_} * kBankVectors) * lanes_ : place;
  }

  static void order_registers(std::span<Words> held, int bit) {
    const std::size_t distance = two_to(bit);
    for (std::size_t i = 0; i < held.size(); ++i) {
      if ((i & distance) == 0) order(held[i], held[i + distance]);
    }
  }

  /// Round `number` of `level`, on bits that only the running kernel knows. The last may reach into
  /// those of the next round, where doing a stage again changes nothing.
  void play_above(const Round& round, const Dim& level, const Dim& number, const Dim& origin,
                  const Dim& task) const {
    const Value shift = builder_.value(level - round.bits * (number + 1) - network_.lane_bits_);
    const Value stride = builder_.map(Fn::shift_left, {shift.like(1), shift});
    const Value below = builder_.value(task) & (stride - shift.like(1));
    const Value start = (builder_.value(task) - below) * shift.like(1 << round.bits) + below;
    std::vector<Dim> places;
    std::vector<Words> held;
    for (int i = 0; i < 1 << round.bits; ++i) {
      places.push_back(builder_.name(start + stride * shift.like(i), {0, block_ / lanes_ - 1}) *
                       lanes_);
      held.push_back(load(round, origin, places.back()));
      turn(held.back(), origin + places.back(), level, builder_.less(number, 1));
    }
    for (int bit = round.bits - 1; bit >= 0; --bit) order_registers(held, bit);
    for (std::size_t i = 0; i < held.size(); ++i) store(round, origin, places[i], held[i]);
  }

  /// Makes a `change` to elements in registers, if `wanted`.
  void when(Value wanted, std::span<Words> held, const std::function<void()>& change) const {
    if (wanted.constant()) return builder_.branch(wanted, change);
    std::vector<Variable> kept;
    for (const Value word : held | std::views::join) kept.push_back(builder_.variable(word));
    builder_.branch(wanted, [&] {
      change();
      for (int i = 0; const Value word : held | std::views::join) kept[i++].set(word);
    });
    for (int i = 0; Value& word : held | std::views::join) word = kept[i++].get();
  }

  /// Plays its stages for the levels that are `later` than theirs.
  void play(const Round& round, const Dim& later, const Dim& origin, const Dim& task) {
    const std::int64_t step = two_to(round.low);
    const Dim start =
        task / (step / lanes_) * (step << round.bits) + task % (step / lanes_) * lanes_;
    std::vector<Dim> places;
    std::vector<Words> held;
    for (int i = 0; i < 1 << round.bits; ++i) {
      places.push_back(start + i * step);
      held.push_back(load(round, origin, places.back()));
    }
    for (const Stage& stage : round.stages) {
      const Dim level = stage.level + later;
      // A loop begins its first levels here, and the others in `play_above`.
      if (round.levels > 0 ? &stage == round.stages.data() : stage.bit == stage.level - 1) {
        when(builder_.less(level, round.levels > 0 ? stage.bit + 2 : level + 1), held, [&] {
          for (std::size_t i = 0; i < held.size(); ++i)
            turn(held[i], origin + places[i], level, builder_.always());
        });
      }
      if (stage.bit >= network_.lane_bits_) {
        when(builder_.less(stage.bit, level), held,
             [&] { order_registers(held, stage.bit - round.low); });
      } else if (stage.bit == 0) {
        for (std::size_t i = 0; i < held.size(); i += 2) order_lanes({&held[i], 2}, level);
      }
    }
    for (std::size_t i = 0; i < held.size(); ++i) store(round, origin, places[i], held[i]);
  }

  /// Does all the stages of `level` that compare lanes.
  void order_lanes(std::span<Words> pair, const Dim& level) const {
    for (int bit = network_.lane_bits_ - 1; bit >= 0; --bit) {
      rotate(pair[0], pair[1]);
      when(builder_.less(bit, level), pair, [&] { order(pair[0], pair[1]); });
    }
    rotate(pair[0], pair[1]);
  }

  /// Every other run must end up descending. Such runs are complemented for the time of a level, so
  /// that all comparisons are alike. This undoes that for the last level, and does it for the next.
  void turn(Words& element, const Dim& place, const Dim& level, Value wanted) const {
    const Dim lane = level.range().min <= network_.lane_bits_ ? builder_.lane(lanes_) : 0;
    const auto word_of = [&](const Dim& index) { return cast(builder_.value(index), DType::u32); };
    const auto shifted = [&](Value bits, const Dim& count) {
      return builder_.map(Fn::shift_right, {bits, word_of(count)});
    };
    const Value column = word_of(place + lane) & word_of(row_ - 2);
    const Value turns = shifted(column ^ shifted(column, 1), level - 1) & cast(wanted, DType::u32);
    for (Value& word : element) word = word ^ (word.like(0) - cast(turns, word.dtype()));
  }

  /// Whether the lanes from `place` on hold elements, and not padding.
  Value exists(const Dim& place) const {
    const Dim position = place + builder_.lane(lanes_);
    return builder_.less(position / row_, network_.rows_) &
           builder_.less(position % row_, network_.length_);
  }

  Words load(const Round& round, const Dim& origin, const Dim& place) const {
    const Dim lane = builder_.lane(lanes_);
    const Dim position = origin + place + lane;
    Words element;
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

  void store(const Round& round, const Dim& origin, const Dim& place, const Words& element) const {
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
