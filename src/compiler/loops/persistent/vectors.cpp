// A cell on a CPU. Units are the lanes of vectors, and each core reads the same weights at every
// step, so that they stay in its cache.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "compiler/loops/persistent/plan.h"
#include "kernel/lines.h"

namespace treadle::loops::persistent {
namespace {

using kernel::MemoryRef;
using kernel::Op;
using kernel::Value;
using kernel::Variable;

/// Two lines, since cores fetch them in pairs.
constexpr std::int64_t kApart = 128;
/// The independent sums that keep two multiply-adders busy.
constexpr int kChains = 8;
constexpr int kMostTeamRows = 64;

/// Lets the cores of a team go through a series of phases together, each of which has a task for
/// every part. A core does the task of its own part, and then any that nobody has begun. So it
/// never waits for a thread that is not running, and one thread alone can do all.
class Team {
 public:
  static std::int64_t bytes(int parts) { return 2 * kApart * parts; }

  Team(Writer& writer, int parts, const Dim& own, const Dim& start)
      : writer_(writer),
        builder_(writer.builder),
        parts_(parts),
        own_(own),
        start_(start),
        phase_(builder_.variable(builder_.constant(DType::u64, 0))),
        alone_(builder_.variable(~builder_.always())) {}

  void run_phase(const std::function<void(const Dim& part)>& task) {
    if (parts_ == 1) return task(0);
    const MemoryRef words = writer_.cleared(DType::u64);
    const Value phase = phase_.get();
    const Value next = phase + phase.like(1);
    const Value patience = select(alone_.get(), phase.like(0), phase.like(kPolls));
    alone_.set(~builder_.always());
    builder_.loop(parts_, [&](const Dim& turn) {
      const Dim part = writer_.named((own_ + turn) % parts_);
      const Dim done = (start_ + part * 2 * kApart) / 8;
      const Dim begun = done + kApart / 8;
      const Value is_own = builder_.less(turn, 1);
      const Variable polls = builder_.variable(select(is_own, patience, phase.like(0)));
      const Variable waiting = builder_.variable(builder_.always());
      builder_.repeat(waiting, [&] {
        builder_.branch(patience <= polls.get(), [&] {
          builder_.branch(observe(builder_, words, begun, false) < next, [&] {
            builder_.branch(claim(words, begun, phase, next), [&] {
              task(part);
              announce(words, done, builder_.always(), next, true);
              alone_.set(~is_own);
            });
          });
        });
        polls.set(polls.get() + phase.like(1));
        waiting.set(observe(builder_, words, done, true) < next);
      });
    });
    phase_.set(next);
  }

 private:
  /// Looking sooner whether a task has been begun would take that line from its owner's cache.
  static constexpr int kPolls = 4096;

  Value claim(MemoryRef words, const Dim& offset, Value expected, Value wanted) {
    const kernel::Instruction exchange{
        Op::atomic,
        {DType::u64},
        {builder_.value(offset).id, builder_.always().id, wanted.id, expected.id},
        static_cast<int>(kernel::Atomic::compare_exchange),
        words.id};
    return builder_.map(Fn::equal, {builder_.emit(exchange, false), expected});
  }

  Writer& writer_;
  kernel::Builder& builder_;
  int parts_;
  Dim own_;
  Dim start_;
  Variable phase_;
  Variable alone_;
};

class VectorEmitter {
 public:
  VectorEmitter(Writer& writer, const Plan& plan)
      : writer_(writer),
        builder_(writer.builder),
        cell_(writer.cell),
        plan_(plan),
        teams_(ceil_div(cell_.rows, plan.rows)),
        bytes_(Team::bytes(plan.parts)) {
    const Dim workgroup = builder_.workgroups(teams_ * plan.parts);
    team_ = writer.named(workgroup / plan.parts);
    own_part_ = writer.named(workgroup % plan.parts);
    first_row_ = team_ * plan.rows;
    for (const Cell::Result& state : cell_.states) states_.push_back(table_for(state.piece.term));
    for (const Cell::Board& board : cell_.boards) {
      boards_.push_back(add_table(board.dtype, 2, plan.units * std::ssize(board.pieces)));
    }
    find_kept_terms();
  }

  // A phase reaches from one exchange to the next, and so across the end of a step.
  std::vector<EmittedKernel> run() && {
    Team team(writer_, plan_.parts, own_part_, team_ * bytes_);
    builder_.loop(cell_.length + 1, [&](const Dim& count) {
      const Value goes_on = builder_.less(count, cell_.length);
      const Range steps{0, cell_.length.range().max - 1};
      const Dim step = builder_.name(builder_.value(count), steps);
      team.run_phase([&](const Dim& part) {
        const auto end_step = [&] {
          sweep(part, builder_.name(builder_.value(count - 1), steps), cell_.last_level);
        };
        builder_.branch(builder_.less(0, count), end_step, [&] { move_states(part, true); });
        builder_.branch(goes_on, [&] { sweep(part, step, 0); }, [&] { move_states(part, false); });
      });
      builder_.branch(goes_on, [&] {
        for (int level = 1; level < cell_.last_level; ++level) {
          team.run_phase([&](const Dim& part) { sweep(part, step, level); });
        }
      });
    });
    return writer_.finish(plan_.parts > 1 ? teams_ * bytes_ : 0);
  }

 private:
  /// Lines of elements, for each of the team's rows.
  struct Table {
    MemoryRef memory;
    std::int64_t start;  ///< In bytes, among those that a team of several cores shares.
    std::int64_t pitch;
  };
  /// By board and number: the sums of a tile, row by row and within that vector by vector.
  using Sums = std::map<std::pair<int, int>, std::vector<Value>>;

  Table add_table(DType dtype, int copies, std::int64_t width) {
    // The rows of a tile must not all fall into one set of the cache.
    const std::int64_t pitch = round_up(width, 64).value() + (plan_.rows > 1 ? 16 : 0);
    const std::int64_t count = pitch * copies * plan_.rows;
    if (plan_.parts == 1) return {builder_.workgroup_memory(dtype, count), 0, pitch};
    const std::int64_t size = round_up(count * byte_width(dtype), kApart).value();
    return {writer_.cleared(dtype), std::exchange(bytes_, bytes_ + size), pitch};
  }
  Table table_for(ValueId term) {
    return add_table(compute_type(cell_.terms[term].type.dtype), 1, plan_.units);
  }
  Dim offset(const Table& table, const Dim& line, const Dim& column) const {
    const Dim start = plan_.parts > 1 ? team_ * bytes_ + table.start : 0;
    return start / byte_width(builder_[table.memory].dtype) + line * table.pitch + column;
  }
  Value load(const Table& table, const Dim& line, const Dim& column) {
    return builder_.load(table.memory, offset(table, line, column), builder_.always());
  }
  void store(const Table& table, const Dim& line, const Dim& column, Value value) {
    builder_.store(table.memory, offset(table, line, column), builder_.always(), value);
  }

  /// Each term is computed at the first level that needs it, and kept if a later one does too.
  void find_kept_terms() {
    homes_.assign(cell_.terms.size(), cell_.last_level);
    std::vector<int> last_use(cell_.terms.size());
    const auto use = [&](ValueId term, int level) {
      homes_[term] = std::min(homes_[term], level);
      last_use[term] = std::max(last_use[term], level);
    };
    for (const Cell::Result& state : cell_.states) use(state.piece.term, cell_.last_level);
    for (const Cell::Result& each : cell_.outputs)
      use(each.piece.term, cell_.levels[each.piece.term]);
    for (const Cell::Board& board : cell_.boards) {
      for (const Cell::Piece& piece : board.pieces) use(piece.term, board.level);
    }
    for (ValueId term = cell_.terms.size() - 1; term >= 0; --term) {
      const bool is_sum = cell_.as<Cell::Sum>(term) != nullptr;
      if (is_sum) homes_[term] = cell_.levels[term];
      const std::vector<ValueId>& operands = cell_.terms[term].operands;
      for (const ValueId operand : operands) use(operand, homes_[term]);
      if (last_use[term] > homes_[term] && (is_sum || !operands.empty())) {
        kept_.emplace(term, table_for(term));
      }
    }
  }

  /// Visits the part's blocks of units, and in each the team's rows, `tile_rows` at a time. Going
  /// back and forth in turns, it begins with the weights that are nearest.
  void each_tile(const Dim& part, const Dim& backwards, int tile_rows,
                 const std::function<void(const Dim& block, const Dim& line)>& visit) {
    const std::int64_t blocks = plan_.units / (std::int64_t{plan_.vectors} * plan_.lanes);
    const Dim first = part * blocks / plan_.parts;
    const Dim count = blocks % plan_.parts == 0 ? blocks / plan_.parts
                                                : (part + 1) * blocks / plan_.parts - first;
    const Dim rows = round_up(builder_.min(cell_.rows - first_row_, plan_.rows), plan_.tile_rows);
    builder_.loop(writer_.named(count), [&](const Dim& number) {
      const Dim position = first + number + backwards * (count - 1 - 2 * number);
      const Dim block = blocks == 1 ? 0 : builder_.name(builder_.value(position), {0, blocks - 1});
      builder_.loop(ceil_div(rows, tile_rows),
                    [&](const Dim& tile) { visit(block, tile * tile_rows); });
    });
  }

  Place place_of(const Dim& block, const Dim& line, const Dim& vector) {
    return {first_row_ + line,
            (block * plan_.vectors + vector) * plan_.lanes + builder_.lane(plan_.lanes)};
  }

  void move_states(const Dim& part, bool in) {
    each_tile(part, 0, 1, [&](const Dim& block, const Dim& line) {
      builder_.loop(plan_.vectors, [&](const Dim& vector) {
        const Place place = place_of(block, line, vector);
        for (std::size_t i = 0; i < states_.size(); ++i) {
          if (in) {
            store(states_[i], line, place.unit, writer_.first_value(cell_.states[i], place));
          } else {
            writer_.store(cell_.states[i], std::nullopt, place, builder_.always(),
                          load(states_[i], line, place.unit));
          }
        }
      });
    });
  }

  void sweep(const Dim& part, const Dim& step, int level) {
    const Dim side = writer_.named(step % 2);
    if (plan_.parts > 1) fetch_boards(side, level);
    each_tile(part, level == 0 ? 0 : side, plan_.tile_rows, [&](const Dim& block, const Dim& line) {
      Sums sums;
      for (int number = 0; number < std::ssize(boards_); ++number) {
        const Cell::Board& board = cell_.boards[number];
        if (board.level + 1 != level || board.sums() == 0) continue;
        const Dim first = side * plan_.rows + line;
        board.reduction ? reduce(number, first, sums) : multiply(number, first, block, sums);
      }
      const auto finish = [&](const Dim& position) {
        const Dim own_line = line + position / plan_.vectors;
        const Place place = place_of(block, own_line, position % plan_.vectors);
        finish_units({step, side, level, own_line, place}, [&](const Cell::Sum& sum) {
          return sums.at({sum.board, sum.number})[position.value()];
        });
      };
      const int count = plan_.tile_rows * plan_.vectors;
      if (sums.empty()) return builder_.loop(count, finish);
      for (int position = 0; position < count; ++position) finish(position);
    });
  }

  void multiply(int number, const Dim& line, const Dim& block, Sums& sums) {
    const Cell::Board& board = cell_.boards[number];
    const int across = board.sums() * plan_.vectors;
    const int count = across * plan_.tile_rows;
    const int ways =
        std::min<int>(std::bit_ceil<unsigned>((kChains + count - 1) / count), plan_.depth_step);
    const Value zero = builder_.constant(Scalar{board.dtype}, plan_.lanes);
    std::vector<Variable> totals;
    for (int i = 0; i < count * ways; ++i) totals.push_back(builder_.variable(zero));
    const auto add_terms = [&](const Dim& depth, std::span<const Variable> into) {
      std::vector<std::optional<Value>> factors(plan_.tile_rows);
      for (int term = 0; term < count; ++term) {
        // The shorter side of the tile stays in registers, and the other passes through one.
        const int row = across < plan_.tile_rows ? term / across : term % plan_.tile_rows;
        const int i = across < plan_.tile_rows ? term % across : term / plan_.tile_rows;
        if (!factors[row]) factors[row] = load(boards_[number], line + row, depth);
        const Dim unit = i % plan_.vectors * plan_.lanes + builder_.lane(plan_.lanes);
        const Value weight =
            writer_.weight(number, first_row_, {block, depth, i / plan_.vectors, unit});
        const Variable& total = into[row * across + i];
        total.set(fma(*factors[row], weight, total.get()));
      }
    };
    const auto add_round = [&](const Dim& round) {
      for (int way = 0; way < ways; ++way) {
        add_terms(round * ways + way, std::span(totals).subspan(std::size_t{1} * way * count));
      }
    };
    builder_.loop(plan_.depth(board) / ways, add_round, count * ways > kChains ? 1 : 2);
    for (int i = 0; i < count; ++i) {
      Value total = totals[i].get();
      for (int way = 1; way < ways; ++way) total = total + totals[way * count + i].get();
      sums[{number, i % across / plan_.vectors}].push_back(total);
    }
  }

  /// Asks for all that the other cores have posted at once. The sums would miss line after line.
  void fetch_boards(const Dim& side, int level) {
    for (std::size_t number = 0; number < boards_.size(); ++number) {
      const Cell::Board& board = cell_.boards[number];
      if (board.level + 1 != level) continue;
      const int step = kernel::kLineBytes / byte_width(board.dtype);
      builder_.loop(plan_.tile_rows, [&](const Dim& row) {
        builder_.loop(ceil_div(plan_.depth(board), step), [&](const Dim& line) {
          const Table& table = boards_[number];
          builder_.prefetch(table.memory, offset(table, side * plan_.rows + row, line * step), 1);
        });
      });
    }
  }

  void reduce(int number, const Dim& line, Sums& sums) {
    const Cell::Board& board = cell_.boards[number];
    const Fn fn = board.reduction.value();
    for (int row = 0; row < plan_.tile_rows; ++row) {
      const Variable total = builder_.variable(builder_.constant(board.filler(), plan_.lanes));
      builder_.loop(ceil_div(board.depth(plan_.units), plan_.lanes), [&](const Dim& vector) {
        const Dim column = vector * plan_.lanes + builder_.lane(plan_.lanes);
        total.set(builder_.map(fn, {total.get(), load(boards_[number], line + row, column)}));
      });
      std::vector<Value>& values = sums[{number, 0}];
      values.insert(values.end(), plan_.vectors, reduce_lanes(fn, total.get()));
    }
  }

  struct Moment {
    Dim step;
    Dim side;  ///< Which copy of the boards the step uses.
    int level;
    Dim line;
    Place place;
  };

  /// All of a level but its sums, for one vector of units.
  void finish_units(const Moment& now, const std::function<Value(const Cell::Sum&)>& sum_of) {
    const Dim board_line = now.side * plan_.rows + now.line;
    const Dim& unit = now.place.unit;
    const auto fetch = [&](ValueId term) -> std::optional<Value> {
      if (kept_.contains(term) && homes_[term] < now.level) {
        return load(kept_.at(term), now.line, unit);
      }
      if (const auto* sum = cell_.as<Cell::Sum>(term)) return sum_of(*sum);
      if (const auto* held = cell_.as<Cell::Held>(term)) {
        return load(states_[held->number], now.line, unit);
      }
      if (const auto* posted = cell_.as<Cell::Posted>(term)) {
        const auto [column, exists] = writer_.locate(*posted, now.place, plan_.units);
        const Table& board = boards_[posted->board];
        return builder_.load(board.memory, offset(board, board_line, column), exists);
      }
      const auto* operand = cell_.as<Cell::Operand>(term);
      if (operand != nullptr && operand->is_sequence) {
        writer_.prefetch(*operand, now.step + 2, now.place);
      }
      return std::nullopt;
    };
    Writer::Values values;
    const auto get = [&](ValueId term) {
      return writer_.compute(term, now.step, now.place, values, fetch);
    };
    for (std::size_t number = 0; number < boards_.size(); ++number) {
      const Cell::Board& board = cell_.boards[number];
      for (int i = 0; i < std::ssize(board.pieces) && board.level == now.level; ++i) {
        const Cell::Piece& piece = board.pieces[i];
        store(boards_[number], board_line, i * plan_.units + unit,
              writer_.posted(board, piece, now.place, get(piece.term)));
      }
    }
    for (const auto& [term, table] : kept_) {
      if (homes_[term] == now.level) store(table, now.line, unit, get(term));
    }
    for (const Cell::Result& output : cell_.outputs) {
      if (cell_.levels[output.piece.term] != now.level) continue;
      writer_.store(output, now.step, now.place, builder_.always(), get(output.piece.term));
    }
    if (now.level < cell_.last_level) return;
    for (const Cell::Result& state : cell_.states) get(state.piece.term);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      store(states_[i], now.line, unit, get(cell_.states[i].piece.term));
    }
  }

  Writer& writer_;
  kernel::Builder& builder_;
  const Cell& cell_;
  const Plan& plan_;
  Dim teams_;
  Dim team_;
  Dim own_part_;
  Dim first_row_;
  std::int64_t bytes_;
  std::vector<Table> states_;
  std::vector<Table> boards_;
  std::map<ValueId, Table> kept_;
  std::vector<int> homes_;
};

/// The cycles of one step, for all rows.
double cycles(const Plan& plan, const Demand& demand, const Target& target) {
  const Cell& cell = demand.cell;
  const double blocks =
      std::ceil(static_cast<double>(plan.units) / plan.vectors / plan.lanes / plan.parts);
  const double tiles = static_cast<double>(plan.rows) / plan.tile_rows;
  const int vector_bytes = plan.lanes * demand.weight_bytes;
  double issue = 0;
  double bytes = 0;
  double posted = 0;
  for (const Cell::Board& board : cell.boards) {
    const double across = static_cast<double>(board.weights.size()) * plan.vectors;
    const double depth = static_cast<double>(plan.depth(board)) * blocks;
    if (across > 0) issue += depth * (across * plan.tile_rows / 2 + (across + plan.tile_rows) / 5);
    bytes += depth * across * vector_bytes;
    posted += static_cast<double>(plan.depth(board)) * plan.rows * byte_width(board.dtype);
  }
  constexpr double kFirstCache = 32 << 10;
  const double near = std::hypot(issue, std::max(bytes - kFirstCache, 0.0) / 48);
  const double far = std::max(bytes - static_cast<double>(target.workgroup_bytes), 0.0) / 24;
  // Each tile waits for its last sums and then for its terms, and is a little more to compile.
  const int count = plan.tile_rows * plan.vectors;
  const double terms = tiles * blocks * (count * cell.cost() / 2.0 + 60) + count;
  const double exchanges =
      plan.parts > 1 ? cell.last_level * (1200 + 40.0 * plan.parts) + posted / 8 : 0;
  const double teams = std::ceil(static_cast<double>(demand.rows) / plan.rows);
  return (tiles * near + far + terms + exchanges) * std::ceil(teams * plan.parts / target.cores);
}

}  // namespace

std::optional<Plan> plan_vectors(const Demand& demand, const Target& target) {
  const Cell& cell = demand.cell;
  const int sums = std::max(std::ranges::max(cell.boards, {}, &Cell::Board::sums).sums(), 1);
  Plan plan;
  plan.lanes = static_cast<int>(std::clamp<std::int64_t>(
      std::bit_ceil<std::uint64_t>(cell.units), plan.depth_step,
      std::max(target.vector_bytes / byte_width(cell.boards.front().dtype), plan.depth_step)));
  std::optional<Plan> best;
  for (plan.vectors = 1; plan.vectors <= kChains; ++plan.vectors) {
    const int block = plan.vectors * plan.lanes;
    plan.units = round_up(cell.units, block).value();
    for (plan.tile_rows = 1; plan.tile_rows <= demand.rows; ++plan.tile_rows) {
      const int across = sums * plan.vectors;
      const int held = across * plan.tile_rows + std::min(across, plan.tile_rows) + 1;
      if (held > target.vector_registers && plan.vectors * plan.tile_rows > 1) break;
      const auto most_parts = std::min<std::int64_t>(target.cores, plan.units / block);
      for (plan.parts = 1; plan.parts <= most_parts; ++plan.parts) {
        const Dim share = ceil_div(demand.rows, target.cores / plan.parts);
        const Dim even = ceil_div(share, ceil_div(share, kMostTeamRows));
        plan.rows = static_cast<int>(round_up(even, plan.tile_rows).value());
        if (cell.sharing) {
          if (*cell.sharing % plan.tile_rows != 0) continue;
          while (*cell.sharing % plan.rows != 0) plan.rows -= plan.tile_rows;
        }
        plan.microseconds = cycles(plan, demand, target) / 3500;
        if (!best || plan.microseconds < best->microseconds) best = plan;
      }
    }
  }
  return best;
}

std::vector<EmittedKernel> emit_vectors(Writer& writer, const Plan& plan) {
  return VectorEmitter(writer, plan).run();
}

}  // namespace treadle::loops::persistent
