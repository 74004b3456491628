// A loop on a CPU: lanes or chunks lie across vectors, and a workgroup takes a span of those.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "compiler/index_maps.h"
#include "compiler/loops/stepper.h"
#include "kernel/lines.h"
#include "schedules/context.h"
#include "tiles/vector_loads.h"

namespace treadle::loops {
namespace {

using kernel::Value;
using kernel::Variable;
using Kind = Role::Kind;
using Place = Stepper::Place;
using Strand = Stepper::Strand;

/// How a stream gets into vectors or out of them.
enum class Way : std::uint8_t {
  direct,      ///< Each scalar is one access, which may be a gather.
  woven,       ///< The scalars of a lane are neighbours, so whole vectors are shuffled.
  transposed,  ///< The steps of a lane are neighbours, so a block of them goes through a tile.
};

/// The axes that lie across a vector: the chunks, or some neighbouring lane axes.
struct Across {
  std::vector<Role> roles;
  Shape sizes;

  bool is_chunks() const { return !roles.empty() && roles[0].kind == Kind::chunk; }
  bool varies(const Stepper::Tensor& tensor) const {
    return (is_chunks() && tensor.port->has({Kind::step})) ||
           std::ranges::any_of(roles, [&](auto r) { return tensor.port->has(r); });
  }
  bool ends(const Stepper::Tensor& tensor) const {
    return tensor.order.size() >= roles.size() &&
           std::ranges::equal(std::span(tensor.order).last(roles.size()), roles);
  }
  Way way_of(const Stepper::Tensor& tensor) const {
    if (roles.empty() || !varies(tensor)) return Way::direct;
    if (tensor.runs_along({Kind::step})) return Way::transposed;
    return ends(tensor) && product(pick(tensor.port->type.shape, tensor.inner)) != 1 ? Way::woven
                                                                                     : Way::direct;
  }
};

Across choose_across(const Stepper& stepper, int native) {
  const LaneLoop& loop = stepper.loop;
  const double operations = Effort(loop).operations + 1;
  const auto cost_of = [&](const Across& across) {
    double cost = operations;
    for (const auto* tensors : {&stepper.streams, &stepper.others}) {
      for (const Stepper::Tensor& tensor : *tensors) {
        double each = across.way_of(tensor) == Way::transposed ? 8 : 1;
        if (each == 1 && across.varies(tensor) && !across.ends(tensor)) each = 3.0 * native;
        if (!tensor.port->is_stream()) each /= 64;
        cost += each * static_cast<double>(tensor.port->scalars.size());
      }
    }
    const std::int64_t length = stepper.guards.example(product(across.sizes));
    return cost * static_cast<double>(ceil_div(length, native).value()) /
           static_cast<double>(length);
  };
  std::vector<Across> candidates;
  for (int last = static_cast<int>(loop.lanes.size()) - 1; last >= 0; --last) {
    Across across;
    for (int lane = last; lane >= 0; --lane) {
      across.roles.insert(across.roles.begin(), {Kind::lane, lane});
      across.sizes.insert(across.sizes.begin(), loop.lanes[lane]);
      candidates.push_back(across);
    }
  }
  if (loop.chunk != 0) candidates.push_back({{{Kind::chunk}}, {loop.chunks()}});
  return candidates.empty() ? Across() : std::ranges::min(candidates, {}, cost_of);
}

/// Whether no state reads another and no step stores, so that states can be stepped one by one.
bool is_separable(const Stepper& stepper) {
  const LaneLoop& loop = stepper.loop;
  const auto stands_alone = [&](const LaneLoop::State& state) {
    const std::vector<bool> needed = loop.find_needed({state.now});
    return std::ranges::count_if(loop.states, [&](const auto& any) { return needed[any.now]; }) ==
           1;
  };
  return std::ranges::none_of(stepper.streams, &Stepper::Tensor::is_result) &&
         std::ranges::all_of(loop.states, stands_alone);
}

/// Each step of a span reads and writes whole rows, so time goes in blocks, and the vectors of the
/// span take turns within one. Between blocks their state waits in the cache.
class VectorSchedule {
 public:
  explicit VectorSchedule(Stepper& stepper)
      : stepper_(stepper),
        loop_(stepper.loop),
        builder_(stepper.builder),
        native_(stepper.target.vector_bytes / 4),
        across_(choose_across(stepper, native_)),
        length_(product(across_.sizes)),
        rest_(joined(Shape{loop_.chunks()}, loop_.lanes)) {
    for (const Role& role : across_.roles) rest_[position_of(role)] = 1;
    choose_sizes();
    for (const Stepper::Tensor& tensor : stepper.streams) {
      const Way way = width_ == 1 ? Way::direct : across_.way_of(tensor);
      for (Strand& strand : tensor.strands(way != Way::direct)) {
        const bool varies = across_.varies(tensor);
        Move move{std::move(strand), way, varies, varies && across_.ends(tensor)};
        if (way == Way::transposed) {
          block_ = side_;
          move.tile = builder_.workgroup_memory(compute_type(tensor.port->type.dtype),
                                                std::int64_t{side_} * move.strand.count() * width_);
        }
        moves_.push_back(std::move(move));
      }
    }
    for (const LaneLoop::State& state : loop_.states) {
      waiting_.push_back(builder_.workgroup_memory(compute_type(loop_.body[state.now].type.dtype),
                                                   2 * span_ * width_));
    }
  }

  void run() {
    const Dim vectors = ceil_div(length_, width_);
    const Shape grid = joined(rest_, Shape{ceil_div(vectors, span_)});
    at_ = kernel::coordinates(builder_, builder_.workgroups(product(grid)), grid);
    const Dim first = at_.back() * span_;
    const auto each_vector = [&](const std::function<void(const Turn&)>& visit) {
      const Dim count = vectors % span_ == 0 ? Dim(span_) : builder_.min(vectors - first, span_);
      builder_.loop(span_ == 1 ? 1 : count, [&](const Dim& number) {
        Dim start = (first + number) * width_;
        if (!masked_ && length_ % width_ != 0) start = builder_.min(start, length_ - width_);
        const Place place = place_at(start + builder_.lane(width_));
        Turn turn{start, (first + number) * width_, number * width_ + builder_.lane(width_), place,
                  stepper_.load_constants(place)};
        builder_.branch(stepper_.is_wanted(place, turn.constants), [&] { visit(turn); });
      });
    };

    each_vector(
        [&](Turn turn) { save(turn.waiting, stepper_.first_state(turn.place, turn.constants)); });
    const Dim steps = across_.is_chunks() ? Dim(loop_.chunk) : stepper_.steps_of(place_at(0));
    if (block_ == 0) {
      each_vector([&](const Turn& turn) { run_block(turn, 0, steps); });
    } else {
      builder_.loop(ceil_div(steps, block_), [&](const Dim& block) {
        const Dim from = block * block_;
        const Dim count = steps % block_ == 0 ? Dim(block_) : builder_.min(steps - from, block_);
        each_vector([&](const Turn& turn) { run_block(turn, from, count); });
      });
    }
    each_vector(
        [&](const Turn& turn) { stepper_.finish(last_state(turn), turn.place, turn.constants); });
  }

 private:
  static constexpr int kAhead = 32;  ///< The steps by which prefetches lead.

  struct Move {
    Strand strand;
    Way way;
    bool varies;   ///< Whether the lanes of a vector differ in it.
    bool in_rows;  ///< Whether the lanes of a vector are neighbours in memory.
    kernel::MemoryRef tile;
  };
  /// One vector of the span.
  struct Turn {
    Dim start;    ///< The position of its first lane.
    Dim fresh;    ///< That of the first which the vector before it does not have.
    Dim waiting;  ///< Where its state waits.
    Place place;
    Stepper::Values constants;
  };

  static std::size_t position_of(const Role& role) {
    return role.kind == Kind::chunk ? 0 : role.number + 1;
  }

  void choose_sizes() {
    const Guards& guards = stepper_.guards;
    const Effort effort(loop_);
    const std::int64_t length = guards.example(length_);
    const std::int64_t others = guards.example(product(rest_));
    const std::int64_t share = ceil_div(length, ceil_div(stepper_.target.cores, others)).value();
    const bool rows = std::ranges::any_of(stepper_.streams, [&](const Stepper::Tensor& tensor) {
      return across_.varies(tensor) && across_.ends(tensor);
    });
    double registers = 0;
    for (const LaneLoop::State& state : loop_.states) {
      registers += byte_width(loop_.body[state.now].type.dtype) > 4 ? 2 : 1;
    }
    // Masks are slow, so the last vector overlaps the one before it where there is room.
    const auto fills = [&](int width) { return !stepper_.guards.less(length_, width); };
    width_ = static_cast<int>(
        std::bit_floor(static_cast<std::uint64_t>(std::min<std::int64_t>(length, native_))));
    masked_ = !length_.is_constant() && !fills(native_);
    if (masked_) width_ = native_;
    side_ = width_;
    const double room = stepper_.target.vector_registers * 0.75;
    group_ = loop_.states.size();
    if (registers > room && is_separable(stepper_)) {
      const double groups = std::ceil(registers / room);
      group_ = static_cast<std::size_t>(std::ceil(static_cast<double>(group_) / groups));
    }
    // Several registers side by side hide the latency from one step to the next.
    for (int together = 2; together <= 4 && !masked_; together *= 2) {
      const bool busy = effort.operations * together > 16 * effort.chain + 8;
      const bool crowded = 2 * registers * together > stepper_.target.vector_registers;
      const bool spare =
          round_up(length, 2 * width_).value() * 4 > round_up(length, width_).value() * 5;
      if (busy || crowded || spare || share <= width_ * 3 / 2 || !fills(2 * width_)) break;
      width_ *= 2;
    }
    if (!rows) return;
    // Cores that share short rows would fetch each other's lines.
    constexpr std::int64_t kShortestRow = 16;
    constexpr std::int64_t kLongestRow = 1024;
    const bool light = effort.operations < 8 * effort.streams;
    const std::int64_t row = std::clamp(share, light ? kShortestRow : 1, kLongestRow);
    span_ = ceil_div(std::min(row, length), width_).value();
    // Each step of a block is a stream through memory, and the hardware follows only a few.
    if (span_ > 1) block_ = light && span_ * width_ >= kLongestRow / 4 ? 4 : 16;
  }

  /// The place at `position` across, which may have a lane in it.
  Place place_at(const Dim& position) const {
    Index index = at_;
    const Index within = unflatten(position, across_.sizes);
    for (std::size_t i = 0; i < within.size(); ++i)
      index[position_of(across_.roles[i])] = within[i];
    return {Index(index.begin() + 1, index.end() - 1), index[0],
            masked_ ? builder_.less(position, length_) : builder_.always()};
  }

  void save(const Dim& position, const std::vector<Value>& state) const {
    for (std::size_t i = 0; i < state.size(); ++i) {
      builder_.store(waiting_[i], position, builder_.always(), state[i]);
    }
  }
  std::vector<Value> restore(const Dim& position) const {
    std::vector<Value> state;
    state.reserve(waiting_.size());
    for (const kernel::MemoryRef memory : waiting_) {
      state.push_back(builder_.load(memory, position, builder_.always()));
    }
    return state;
  }

  Value exists(const Place& place, const Dim& step) const {
    if (loop_.chunk != 0 ? loop_.length % loop_.chunk == 0 : loop_.length % side_ == 0) {
      return builder_.always();
    }
    return builder_.less(place.chunk * loop_.chunk + step, loop_.length);
  }

  /// Moves `side_` elements of each of `side_` lanes between memory and the tile.
  void transpose_square(const Move& move, const Turn& turn, const Dim& from, const Index& square,
                        bool masked) const {
    const Strand& strand = move.strand;
    const Dim lane = builder_.lane(side_);
    const Dim element = square[1] * side_ + lane;
    const Dim offset = element / strand.count();
    const Dim step = from + (loop_.reverse ? side_ - 1 - offset : offset);
    const auto in_tile = [&](int row) {
      return (square[1] * side_ + row) * width_ + square[0] * side_ + lane;
    };
    const auto row_at = [&](int row) {
      Place place = place_at(turn.start + square[0] * side_ + row);
      place.mask = masked ? place.mask & exists(place, step) : builder_.always();
      return place;
    };
    std::vector<Value> rows;
    for (int row = 0; row < side_; ++row) {
      const Value loaded = strand.is_result
                               ? builder_.load(move.tile, in_tile(row), builder_.always())
                               : stepper_.load(strand, row_at(row), step, element % strand.count());
      rows.push_back(splat(loaded, side_));
    }
    rows = transposed(std::move(rows));
    for (int row = 0; row < side_; ++row) {
      // Two cores that both stored the lanes which they share would fight over every line.
      const Value is_own = strand.is_result && !masked_ && length_ % width_ != 0
                               ? builder_.less(turn.fresh - 1, turn.start + square[0] * side_ + row)
                               : builder_.always();
      builder_.branch(is_own, [&] {
        if (strand.is_result) {
          stepper_.store(strand, row_at(row), step, element % strand.count(), rows[row]);
        } else {
          builder_.store(move.tile, in_tile(row), builder_.always(), rows[row]);
        }
        if (masked) return;
        const Index coming = stepper_.index(strand, row_at(row), from + kAhead, square[1] * side_);
        stepper_.elements.prefetch(strand.tensor, coming);
      });
    }
  }

  void transpose_blocks(bool results, const Turn& turn, const Dim& from) const {
    for (const Move& move : moves_) {
      if (move.way != Way::transposed || move.strand.is_result != results) continue;
      builder_.loop(width_ / side_, [&](const Dim& lanes) {
        const auto squares = [&](bool masked) {
          builder_.loop(move.strand.count(), [&](const Dim& elements) {
            transpose_square(move, turn, from, {lanes, elements}, masked);
          });
        };
        const Place last = place_at(turn.start + lanes * side_ + side_ - 1);
        builder_.branch(
            last.mask & exists(last, from + side_ - 1), [&] { squares(false); },
            [&] { squares(true); });
      });
    }
  }

  /// Loads or stores one step of a move. `offset` is the step's number in its block.
  void move_step(const Move& move, const Turn& turn, const Place& place, const Dim& step,
                 const Dim& offset, Stepper::Values& values) const {
    const Strand& strand = move.strand;
    const Dim lane = builder_.lane(width_);
    std::vector<Value> vectors;
    if (strand.is_result) {
      for (const ValueId scalar : strand.scalars)
        vectors.push_back(splat(values.at(scalar), width_));
      if (move.way == Way::woven) vectors = interleave(vectors);
    }
    for (int number = 0; number < strand.count(); ++number) {
      if (move.way == Way::transposed) {
        const Dim row = (loop_.reverse ? side_ - 1 - offset : offset) * strand.count() + number;
        if (strand.is_result) {
          builder_.store(move.tile, row * width_ + lane, builder_.always(), vectors[number]);
        } else {
          vectors.push_back(builder_.load(move.tile, row * width_ + lane, builder_.always()));
        }
        continue;
      }
      const Dim element = move.way == Way::woven ? lane + number * width_ : Dim(0);
      Place here = move.way == Way::woven ? place_at(turn.start + element / strand.count()) : place;
      if (move.way == Way::woven && !here.mask.is_true()) {
        here.mask = builder_.less(turn.start * strand.count() + element, length_ * strand.count());
      }
      if (strand.is_result) {
        stepper_.store(strand, here, step, element % strand.count(), vectors[number]);
      } else {
        vectors.push_back(stepper_.load(strand, here, step, element % strand.count()));
      }
    }
    if (move.in_rows) prefetch_row(strand, turn, step);
    if (strand.is_result) return;
    if (move.way == Way::woven) {
      for (Value& vector : vectors) vector = splat(vector, width_);
      vectors = deinterleave(vectors);
    }
    for (int number = 0; number < strand.count(); ++number)
      values[strand.scalars[number]] = vectors[number];
  }

  void prefetch_row(const Strand& strand, const Turn& turn, const Dim& step) const {
    const int in_line = kernel::kLineBytes / byte_width(strand.port->type.dtype);
    for (int element = 0; element < width_ * strand.count(); element += in_line) {
      const Place place = place_at(turn.start + element / strand.count());
      stepper_.elements.prefetch(
          strand.tensor, stepper_.index(strand, place, step + (block_ == 4 ? block_ : kAhead / 2),
                                        element % strand.count()));
    }
  }

  /// Whether one lane of a vector may be a short last chunk. It runs on, under a mask, but its
  /// state is put aside after its last step.
  bool is_ragged() const { return across_.is_chunks() && loop_.length % loop_.chunk != 0; }

  std::vector<Value> last_state(const Turn& turn) const {
    std::vector<Value> state = restore(turn.waiting);
    if (!is_ragged()) return state;
    const Value is_last = builder_.less(loop_.chunks() - 2, turn.place.chunk);
    for (int i = 0; const Value aside : restore(turn.waiting + span_ * width_)) {
      state[i] = select(is_last, aside, state[i]);
      ++i;
    }
    return state;
  }

  void run_block(const Turn& turn, const Dim& from, const Dim& count) const {
    transpose_blocks(false, turn, from);
    std::size_t first = 0;
    do {
      const std::size_t end = std::min(first + group_, waiting_.size());
      run_steps(turn, from, count, std::exchange(first, end), end);
    } while (first < waiting_.size());
    transpose_blocks(true, turn, from);
  }

  /// Steps the states from `first` up to `end`. The code for any others is unused.
  void run_steps(const Turn& turn, const Dim& from, const Dim& count, std::size_t first,
                 std::size_t end) const {
    const std::vector<Value> before = restore(turn.waiting);
    std::vector<Variable> variables;
    for (std::size_t i = first; i < end; ++i) variables.push_back(builder_.variable(before[i]));
    const auto current = [&] {
      std::vector<Value> state = before;
      for (std::size_t i = first; i < end; ++i) state[i] = variables[i - first].get();
      return state;
    };
    const auto save_at = [&](const Dim& position) {
      for (std::size_t i = first; i < end; ++i) {
        builder_.store(waiting_[i], position, builder_.always(), variables[i - first].get());
      }
    };
    const Value steps = cast(builder_.value(stepper_.steps_of(turn.place)), DType::i32);
    builder_.loop(count, [&](const Dim& offset) {
      const Dim step = from + offset;
      const Value runs =
          is_ragged() ? cast(builder_.value(step), DType::i32) < steps : builder_.always();
      const Place place{turn.place.lanes, turn.place.chunk, turn.place.mask & runs};
      Stepper::Values values = turn.constants;
      for (const Move& move : moves_) {
        if (move.strand.is_result) continue;
        move_step(move, turn, move.varies ? place : turn.place, step, offset, values);
      }
      const std::vector<Value> next = stepper_.step(current(), values, place.mask);
      for (std::size_t i = first; i < end; ++i) variables[i - first].set(next[i]);
      for (const Move& move : moves_) {
        if (move.strand.is_result) move_step(move, turn, place, step, offset, values);
      }
      if (!is_ragged()) return;
      const Value last = builder_.value((loop_.length - 1) % loop_.chunk);
      builder_.branch(builder_.map(Fn::equal, {builder_.value(step), last}),
                      [&] { save_at(turn.waiting + span_ * width_); });
    });
    save_at(turn.waiting);
  }

  Stepper& stepper_;
  const LaneLoop& loop_;
  kernel::Builder& builder_;
  int native_;  ///< The f32 lanes of a register.
  Across across_;
  Dim length_;  ///< Across.
  Shape rest_;  ///< The chunks and the lane axes, with size 1 for those that lie across.
  int width_ = 1;
  bool masked_ = false;
  int side_ = 1;  ///< Of a square.
  std::int64_t span_ = 1;
  std::size_t group_ = 0;  ///< The states that go through a block together.
  int block_ = 0;          ///< Steps, or 0 for all of them.
  std::vector<Move> moves_;
  std::vector<kernel::MemoryRef> waiting_;
  Index at_;  ///< The workgroup's position in `rest_`, and then its span.
};

}  // namespace

void step_with_vectors(Stepper& stepper) { VectorSchedule(stepper).run(); }

}  // namespace treadle::loops
