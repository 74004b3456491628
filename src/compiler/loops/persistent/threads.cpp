// A cell on a GPU. Some threads of a subgroup share a unit, and keep its weights in their
// registers.

#include <map>

#include "compiler/loops/persistent/exchange.h"

namespace treadle::loops::persistent {
namespace {

using kernel::Value;
using kernel::Variable;

/// How many steps ahead sequences are called into the cache.
constexpr int kFarAhead = 8;

class ThreadEmitter {
 public:
  ThreadEmitter(Writer& writer, const Plan& plan)
      : writer_(writer),
        builder_(writer.builder),
        cell_(writer.cell),
        plan_(plan),
        seat_(writer, plan),
        exchange_(Exchange::make(writer, plan, seat_)),
        speaks_(builder_.less(seat_.copy, 1)) {}

  std::vector<EmittedKernel> run() && {
    const Dim teams = ceil_div(cell_.rows, plan_.rows);
    const Dim turns = teams == seat_.teams ? 1 : ceil_div(teams - seat_.team, seat_.teams);
    builder_.loop(turns, [&](const Dim& turn) {
      first_row_ = (turn * seat_.teams + seat_.team) * plan_.rows;
      place_ = {first_row_ + seat_.line, seat_.unit};
      load_weights();
      run_steps(turn * cell_.length);
    });
    exchange_->close();
    return writer_.finish(exchange_->cleared_bytes());
  }

 private:
  std::vector<Value> weights_at(int board, const Dim& chunk) {
    std::vector<Value> weights;
    for (int sum = 0; sum < std::ssize(cell_.boards[board].weights); ++sum) {
      const Dim depth = seat_.share * kChunk + builder_.lane(kChunk);
      weights.push_back(writer_.weight(board, first_row_, {chunk, sum, seat_.unit, depth}));
    }
    return weights;
  }

  void load_weights() {
    std::int64_t room = plan_.resident;
    for (int number = 0; number < std::ssize(cell_.boards); ++number) {
      const Cell::Board& board = cell_.boards[number];
      std::vector<std::vector<Value>>& chunks = resident_.emplace_back();
      const std::int64_t size = kChunk * std::ssize(board.weights);
      for (; std::ssize(chunks) < plan_.depth(board) / plan_.depth_step && size <= room;
           room -= size) {
        chunks.push_back(weights_at(number, std::ssize(chunks)));
      }
    }
  }

  /// An element of a sequence as it is stored, since converting it would wait for the load.
  Value read_early(ValueId term, const Dim& step) {
    return as_stored(writer_.read(*cell_.as<Cell::Operand>(term), step, place_));
  }

  void run_steps(const Dim& first_tick) {
    states_.clear();
    for (const Cell::Result& state : cell_.states) {
      states_.push_back(builder_.variable(writer_.first_value(state, place_)));
    }
    Writer::Values constants(cell_.terms.size());
    std::map<ValueId, Variable> upcoming;
    for (const ValueId term : cell_.terms.inputs()) {
      const auto* operand = cell_.as<Cell::Operand>(term);
      if (operand == nullptr) continue;
      if (operand->is_sequence) {
        upcoming.emplace(term, builder_.variable(read_early(term, 0)));
      } else {
        constants[term] = writer_.read(*operand, 0, place_);
      }
    }
    builder_.loop(cell_.length, [&](const Dim& step) {
      values_ = constants;
      for (const auto& [term, element] : upcoming) {
        values_[term] = cast(element.get(), compute_type(cell_.terms[term].type.dtype));
      }
      run_step(step, first_tick + step, [&] {
        for (const auto& [term, element] : upcoming) {
          element.set(read_early(term, step + 1));
          writer_.prefetch(*cell_.as<Cell::Operand>(term), step + kFarAhead, place_);
        }
      });
    });
    for (std::size_t i = 0; i < states_.size(); ++i) {
      writer_.store(cell_.states[i], std::nullopt, place_, speaks_, states_[i].get());
    }
  }

  /// `meanwhile` is done while the first boards are on their way.
  void run_step(const Dim& step, const Dim& tick, const std::function<void()>& meanwhile) {
    const auto fetch = [&](ValueId term) -> std::optional<Value> {
      if (const auto* sum = cell_.as<Cell::Sum>(term)) return sums_.at(sum->board)[sum->number];
      if (const auto* held = cell_.as<Cell::Held>(term)) return states_[held->number].get();
      const auto* posted = cell_.as<Cell::Posted>(term);
      if (posted == nullptr) return std::nullopt;
      const auto [column, exists] = writer_.locate(*posted, place_, plan_.units);
      return exchange_->read(posted->board, tick, seat_.line, column, exists);
    };
    const auto get = [&](ValueId term) {
      return writer_.compute(term, step, place_, values_, fetch);
    };
    for (int level = 0; level <= cell_.last_level; ++level) {
      for (int number = 0; number < std::ssize(cell_.boards); ++number) {
        if (cell_.boards[number].level + 1 == level) sums_[number] = sum(number, tick);
      }
      for (int number = 0; number < std::ssize(cell_.boards); ++number) {
        const Cell::Board& board = cell_.boards[number];
        for (int i = 0; i < std::ssize(board.pieces) && board.level == level; ++i) {
          const Cell::Piece& piece = board.pieces[i];
          exchange_->post(number, i, tick, writer_.posted(board, piece, place_, get(piece.term)));
        }
      }
      for (const Cell::Result& output : cell_.outputs) {
        if (cell_.levels[output.piece.term] != level) continue;
        writer_.store(output, step, place_, speaks_, get(output.piece.term));
      }
      if (level == 0) meanwhile();
      if (level < cell_.last_level) exchange_->await(level, tick);
    }
    for (const Cell::Result& state : cell_.states) get(state.piece.term);
    for (std::size_t i = 0; i < states_.size(); ++i)
      states_[i].set(get(cell_.states[i].piece.term));
  }

  /// The board's sums for this thread's unit and row.
  std::vector<Value> sum(int number, const Dim& tick) {
    const Cell::Board& board = cell_.boards[number];
    const Fn fn = board.reduction.value_or(Fn::add);
    // A few sums would each wait for their last multiply-add, so they are split.
    const int lanes = board.sums() * plan_.rows < kChunk ? kChunk : 1;
    std::vector<Variable> totals;
    for (int i = 0; i < board.sums() * plan_.rows; ++i) {
      totals.push_back(builder_.variable(builder_.constant(board.filler(), lanes)));
    }
    const auto add_chunk = [&](const Dim& chunk, const std::vector<Value>& weights) {
      const Dim depth = chunk * plan_.depth_step + seat_.share * kChunk + builder_.lane(kChunk);
      for (int row = 0; row < plan_.rows; ++row) {
        const Value elements = exchange_->read(number, tick, row, depth, builder_.always());
        for (int k = 0; k < kChunk; k += lanes) {
          const Value element = slice(elements, k, lanes);
          for (int sum = 0; sum < board.sums(); ++sum) {
            const Variable& total = totals[sum * plan_.rows + row];
            total.set(board.reduction ? builder_.map(fn, {total.get(), element})
                                      : fma(element, slice(weights[sum], k, lanes), total.get()));
          }
        }
      }
    };
    const std::int64_t held = std::ssize(resident_[number]);
    for (int chunk = 0; chunk < held; ++chunk) add_chunk(chunk, resident_[number][chunk]);
    builder_.loop(
        plan_.depth(board) / plan_.depth_step - held,
        [&](const Dim& chunk) { add_chunk(held + chunk, weights_at(number, held + chunk)); }, 2);

    std::vector<Value> sums;
    for (int sum = 0; sum < board.sums(); ++sum) {
      std::vector<Value> rows;
      for (int row = 0; row < plan_.rows; ++row) {
        rows.push_back(reduce_lanes(fn, totals[sum * plan_.rows + row].get()));
      }
      sums.push_back(combine_shares(fn, std::move(rows)));
    }
    return sums;
  }

  /// Threads trade halves of their rows until each has only its own, and then combine the copies.
  Value combine_shares(Fn fn, std::vector<Value> rows) {
    for (int half = plan_.rows / 2; half > 0; half /= 2) {
      const Value keeps_first = builder_.less(seat_.line / half % 2, 1);
      for (int i = 0; i < half; ++i) {
        const Value given = select(keeps_first, rows[i + half], rows[i]);
        rows[i] = builder_.map(fn, {select(keeps_first, rows[i], rows[i + half]),
                                    builder_.shuffle_xor(given, half * seat_.across)});
      }
    }
    Value total = rows[0];
    for (int distance = plan_.rows; distance < plan_.shares; distance *= 2) {
      total = builder_.map(fn, {total, builder_.shuffle_xor(total, distance * seat_.across)});
    }
    return total;
  }

  Writer& writer_;
  kernel::Builder& builder_;
  const Cell& cell_;
  const Plan& plan_;
  Seat seat_;
  std::unique_ptr<Exchange> exchange_;
  Value speaks_;  ///< Whether it is the copy that stores.
  Dim first_row_;
  Place place_;
  std::vector<std::vector<std::vector<Value>>> resident_;  ///< By board, chunk and sum.
  std::vector<Variable> states_;
  Writer::Values values_;
  std::map<int, std::vector<Value>> sums_;
};

}  // namespace

std::vector<EmittedKernel> emit_threads(Writer& writer, const Plan& plan) {
  return ThreadEmitter(writer, plan).run();
}

}  // namespace treadle::loops::persistent
