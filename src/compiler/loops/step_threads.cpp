// A loop on a GPU: one thread for each lane of each chunk.

#include <algorithm>
#include <bit>

#include "compiler/index_maps.h"
#include "compiler/loops/stepper.h"
#include "schedules/context.h"

namespace treadle::loops {
namespace {

using kernel::Value;
using kernel::Variable;
using Strand = Stepper::Strand;

/// Steps go in blocks, whose loads are all issued before the first is needed. Where threads are too
/// few to hide the memory's latency, each also loads a block ahead.
class ThreadSchedule {
 public:
  explicit ThreadSchedule(Stepper& stepper)
      : stepper_(stepper), loop_(stepper.loop), builder_(stepper.builder) {
    const Shape space = joined(Shape{loop_.chunks()}, loop_.lanes);
    const std::int64_t per_core = stepper.guards.example(product(space)) / stepper.target.cores;
    const auto threads = static_cast<int>(std::clamp<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(per_core / 2)), 32, 128));
    const Dim group = builder_.workgroups(ceil_div(product(space), threads), threads);
    const Dim number = group * threads + builder_.thread();
    exists_ = builder_.less(number, product(space));
    const Index at = kernel::coordinates(builder_, number, space);
    place_ = {Index(at.begin() + 1, at.end()), at[0], builder_.always()};

    const Effort effort(loop_);
    ahead_ = per_core < kEnoughThreads;
    const double registers = ahead_ ? 64 : 24;
    const double steps = std::min(registers / std::max(effort.streams, 1.0),
                                  kMostUnrolled / std::max(effort.operations, 1.0));
    block_ = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp(steps, 1.0, 32.0))));
    while (block_ > loop_.length.range().max) block_ /= 2;
    for (const Stepper::Tensor& tensor : stepper.streams) {
      const bool along = tensor.runs_along({Role::Kind::step});
      for (Strand& strand : tensor.strands(true)) {
        const int run = strand.count() * (along ? block_ : 1);
        const int widest = stepper.target.vector_bytes / byte_width(tensor.port->type.dtype);
        moves_.push_back({std::move(strand), along, std::min({run & -run, widest, 4})});
      }
    }
  }

  void run() {
    builder_.branch(exists_, [&] {
      constants_ = stepper_.load_constants(place_);
      builder_.branch(stepper_.is_wanted(place_, constants_), [&] { run_steps(); });
    });
  }

 private:
  static constexpr std::int64_t kEnoughThreads = 768;  ///< On one core.
  static constexpr int kPrefetched = 3;                ///< Blocks ahead.
  static constexpr double kMostUnrolled = 384;         ///< Operations.

  struct Move {
    Strand strand;
    bool along;  ///< Whether consecutive steps are neighbours in memory.
    int width;
  };

  /// Visits the accesses of a move in `count` steps from `first`, with the number in the block of
  /// the step and the scalar in each lane.
  template <class Visit>
  void each_access(const Move& move, const Dim& first, int count, const Visit& visit) const {
    const int scalars = move.strand.count();
    const int width = count == block_ ? move.width : 1;
    const bool backwards = move.along && loop_.reverse;
    for (int start = 0; start < count * scalars; start += width) {
      const Dim at = builder_.lane(width) + start;
      std::vector<std::pair<int, ValueId>> lanes;
      for (int i = start; i < start + width; ++i) {
        lanes.emplace_back(backwards ? count - 1 - i / scalars : i / scalars,
                           move.strand.scalars[i % scalars]);
      }
      visit(first + (backwards ? count - 1 - at / scalars : at / scalars), at % scalars, lanes);
    }
  }

  std::vector<Value> load(const Dim& first, int count) const {
    std::vector<Value> loaded;
    for (const Move& move : moves_) {
      if (move.strand.is_result) continue;
      each_access(move, first, count, [&](const Dim& step, const Dim& number, const auto& lanes) {
        const Value value = stepper_.load(move.strand, place_, step, number);
        loaded.push_back(splat(value, static_cast<int>(lanes.size())));
      });
    }
    return loaded;
  }

  void advance(const Dim& first, int count, const std::vector<Value>& loaded) {
    std::vector<Stepper::Values> values(count, constants_);
    auto next = loaded.begin();
    for (const Move& move : moves_) {
      if (move.strand.is_result) continue;
      each_access(move, first, count,
                  [&](const Dim& /*step*/, const Dim& /*number*/, const auto& lanes) {
                    for (int i = 0; const auto& [step, scalar] : lanes)
                      values[step][scalar] = slice(*next, i++, 1);
                    ++next;
                  });
    }
    std::vector<Value> state = current();
    for (Stepper::Values& step : values) state = stepper_.step(state, step, place_.mask);
    for (std::size_t i = 0; i < state.size(); ++i) state_[i].set(state[i]);
    for (const Move& move : moves_) {
      if (!move.strand.is_result) continue;
      each_access(move, first, count, [&](const Dim& step, const Dim& number, const auto& lanes) {
        std::vector<Value> parts;
        for (const auto& [offset, scalar] : lanes) parts.push_back(values[offset].at(scalar));
        stepper_.store(move.strand, place_, step, number,
                       permute(parts, axis_range(0, static_cast<int>(parts.size()))));
      });
    }
  }

  std::vector<Value> current() const {
    std::vector<Value> state;
    state.reserve(state_.size());
    for (const Variable& variable : state_) state.push_back(variable.get());
    return state;
  }

  void run_blocks(const Dim& blocks) {
    std::vector<Variable> coming;
    if (ahead_) {
      for (const Value value : load(0, block_)) coming.push_back(builder_.variable(value));
    }
    builder_.loop(blocks, [&](const Dim& block) {
      const Dim wanted = ahead_ ? builder_.min(block + 1, blocks - 1) : block;
      std::vector<Value> now;
      now.reserve(coming.size());
      for (const Variable& variable : coming) now.push_back(variable.get());
      const std::vector<Value> loaded = load(wanted * block_, block_);
      for (std::size_t i = 0; i < coming.size(); ++i) coming[i].set(loaded[i]);
      if (ahead_ && loop_.chunk == 0) prefetch((block + kPrefetched) * block_);
      advance(block * block_, block_, ahead_ ? now : loaded);
    });
  }

  /// Neighbouring threads share cache lines, so each asks for another step of the block.
  void prefetch(const Dim& first) const {
    const Dim step = first + builder_.thread() % block_;
    for (const Move& move : moves_) {
      if (move.strand.is_result) continue;
      stepper_.elements.prefetch(move.strand.tensor, stepper_.index(move.strand, place_, step, 0));
    }
  }

  void run_steps() {
    for (const Value first : stepper_.first_state(place_, constants_)) {
      state_.push_back(builder_.variable(first));
    }
    const Dim steps = stepper_.steps_of(place_);
    const Dim blocks = steps / block_;
    builder_.branch(builder_.less(0, blocks), [&] { run_blocks(blocks); });
    builder_.loop(steps % block_, [&](const Dim& extra) {
      const Dim step = blocks * block_ + extra;
      advance(step, 1, load(step, 1));
    });
    stepper_.finish(current(), place_, constants_);
  }

  Stepper& stepper_;
  const LaneLoop& loop_;
  kernel::Builder& builder_;
  Value exists_;
  Stepper::Place place_;
  bool ahead_ = false;
  int block_ = 1;
  std::vector<Move> moves_;
  Stepper::Values constants_;
  std::vector<Variable> state_;
};

}  // namespace

void step_with_threads(Stepper& stepper) { ThreadSchedule(stepper).run(); }

}  // namespace treadle::loops
