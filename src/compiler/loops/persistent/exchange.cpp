#include "compiler/loops/persistent/exchange.h"

#include "tiles/thread_ops.h"

namespace treadle::loops::persistent {
namespace {

using kernel::MemoryRef;
using kernel::Op;
using kernel::Value;

class WithinWorkgroup final : public Exchange {
 public:
  WithinWorkgroup(Writer& writer, const Plan& plan, const Seat& seat)
      : Exchange(writer, plan, seat) {
    builder_.barrier();
  }

  void post(int board, int piece, const Dim& tick, Value element) override {
    builder_.store(boards_[board],
                   offset(board, tick, seat_.line, piece * plan_.units + seat_.unit),
                   builder_.less(seat_.copy, 1), element);
  }
  void await(int /*level*/, const Dim& /*tick*/) override { builder_.barrier(); }
};

/// The parts write into each other's memory, and each counts the bytes that have come. A barrier
/// would also wait for the stores of the outputs to reach main memory.
class AcrossParts final : public Exchange {
 public:
  AcrossParts(Writer& writer, const Plan& plan, const Seat& seat)
      : Exchange(writer, plan, seat),
        mailboxes_(builder_.workgroup_memory(DType::u64, std::int64_t{2} * cell_.last_level)),
        leader_(builder_.less(builder_.thread(), 1)) {
    for (int number = 0; number < 2 * cell_.last_level; ++number) {
      builder_.emit({Op::open_mailbox, {}, {mailbox(number / 2, number).id, leader_.id}}, false);
    }
    order(builder_, Op::parts_barrier, 1);
  }

  void post(int board, int piece, const Dim& tick, Value element) override {
    const Dim column = piece * plan_.units + seat_.unit;
    const Value place = address(builder_, boards_[board], offset(board, tick, seat_.line, column));
    const Value counter = mailbox(cell_.boards[board].level, tick);
    for (int first = 0; first < plan_.parts; first += seat_.copies) {
      const Dim part = first + seat_.copy;
      const Value exists = builder_.less(part, plan_.parts);
      builder_.emit(
          {Op::send, {}, {place.id, counter.id, builder_.value(part).id, exists.id, element.id}},
          false);
    }
  }

  void await(int level, const Dim& tick) override {
    std::int64_t bytes = 0;
    for (int board = 0; board < std::ssize(boards_); ++board) {
      if (cell_.boards[board].level == level) bytes += 4 * width(board) * plan_.rows;
    }
    const Value round = builder_.value(tick / 2 % 2);
    builder_.emit({Op::receive, {}, {mailbox(level, tick).id, leader_.id, round.id}, bytes}, false);
  }

  void close() override { order(builder_, Op::parts_barrier, 0); }

 private:
  Value mailbox(int level, const Dim& tick) {
    return address(builder_, mailboxes_, 2 * level + tick % 2);
  }

  MemoryRef mailboxes_;
  Value leader_;
};

/// Elements pass through main memory, each in one word with the number of its step. Readers poll
/// the words themselves, which saves the two round trips of a fence and a flag.
class AcrossWorkgroups final : public Exchange {
 public:
  AcrossWorkgroups(Writer& writer, const Plan& plan, const Seat& seat)
      : Exchange(writer, plan, seat), words_(writer.cleared(DType::u64)), starts_{0} {
    for (int board = 0; board < std::ssize(boards_); ++board) {
      starts_.push_back(starts_.back() + width(board) * plan.rows);
    }
    builder_.barrier();
  }

  void post(int board, int piece, const Dim& tick, Value element) override {
    const Value high = builder_.map(
        Fn::shift_left, {cast(stamp(tick), DType::u64), builder_.constant(DType::u64, 32)});
    const Dim position = seat_.line * width(board) + piece * plan_.units + seat_.unit;
    announce(words_, start(board, tick) + position, builder_.less(seat_.copy, 1),
             high | cast(bitcast(element, DType::u32), DType::u64), false);
  }

  void await(int level, const Dim& tick) override {
    for (int board = 0; board < std::ssize(boards_); ++board) {
      if (cell_.boards[board].level != level) continue;
      const Dim each = ceil_div(width(board) * plan_.rows, seat_.threads);
      const Dim rounds = ceil_div(each, kMostPolled);
      const auto count = static_cast<int>(ceil_div(each, rounds).value());
      builder_.loop(rounds, [&](const Dim& round) {
        fetch(board, tick, round * count * seat_.threads + builder_.thread(), count);
      });
    }
    builder_.barrier();
  }

  Dim cleared_bytes() const override { return seat_.teams * 2 * starts_.back() * 8; }

 private:
  Value stamp(const Dim& tick) { return cast(builder_.value(tick + 1), DType::u32); }
  Dim start(int board, const Dim& tick) const {
    return (seat_.team * 2 + tick % 2) * starts_.back() + starts_[board];
  }

  /// Copies `count` of this thread's elements to the board, again and again until all are new.
  void fetch(int board, const Dim& tick, const Dim& first, int count) {
    const std::int64_t size = width(board) * plan_.rows;
    const kernel::Variable stale = builder_.variable(builder_.always());
    builder_.repeat(stale, [&] {
      std::vector<std::pair<Dim, Value>> words;
      for (int i = 0; i < count; ++i) {
        const Dim position = builder_.min(first + i * seat_.threads, size - 1);
        words.emplace_back(position,
                           observe(builder_, words_, start(board, tick) + position, false));
      }
      Value fresh = builder_.always();
      for (int i = 0; const auto& [position, word] : words) {
        const Value high = builder_.map(Fn::shift_right, {word, word.like(32)});
        fresh = fresh & builder_.map(Fn::equal, {cast(high, DType::u32), stamp(tick)});
        builder_.store(boards_[board],
                       offset(board, tick, position / width(board), position % width(board)),
                       builder_.less(first + i++ * seat_.threads, size),
                       bitcast(cast(word, DType::u32), DType::f32));
      }
      stale.set(~fresh);
    });
  }

  MemoryRef words_;
  std::vector<std::int64_t> starts_;
};

}  // namespace

Seat::Seat(Writer& writer, const Plan& plan)
    : threads(static_cast<int>(plan.units / plan.parts * plan.shares)),
      across(writer.target.subgroup / plan.shares),
      copies(plan.shares / plan.rows),
      teams(ceil_div(writer.cell.rows, plan.rows)) {
  kernel::Builder& builder = writer.builder;
  const int separate = plan.clustered ? 1 : plan.parts;
  if (separate > 1) teams = plan.teams;
  builder.arrange(plan.parts / separate, 1, separate > 1);
  const Dim workgroup = builder.workgroups(teams * separate, threads);
  const Dim part = plan.clustered
                       ? builder.name(builder.emit({Op::part, {builder.index_type()}}, true),
                                      {0, plan.parts - 1})
                       : workgroup % separate;
  team = writer.named(workgroup / separate);
  const auto digit = [&](int step, int count) {
    return builder.name(builder.value(builder.thread() / step % count), {0, count - 1});
  };
  const int subgroups = threads / writer.target.subgroup;
  const Dim subgroup = part * subgroups + digit(writer.target.subgroup, subgroups);
  unit = builder.name(builder.value(subgroup), {0, plan.units / across - 1}) * across +
         digit(1, across);
  line = digit(across, plan.rows);
  copy = digit(across * plan.rows, copies);
  share = copy * plan.rows + line;
}

std::unique_ptr<Exchange> Exchange::make(Writer& writer, const Plan& plan, const Seat& seat) {
  if (plan.parts == 1) return std::make_unique<WithinWorkgroup>(writer, plan, seat);
  if (plan.clustered) return std::make_unique<AcrossParts>(writer, plan, seat);
  return std::make_unique<AcrossWorkgroups>(writer, plan, seat);
}

std::int64_t Exchange::pitch(const Plan& plan, const Cell::Board& board) {
  // The rows are posted together, and must miss each other's banks.
  return round_up(plan.units * std::ssize(board.pieces), plan.depth_step).value() +
         (plan.rows > 1 ? 4 : 0);
}

Exchange::Exchange(Writer& writer, const Plan& plan, const Seat& seat)
    : writer_(writer), builder_(writer.builder), cell_(writer.cell), plan_(plan), seat_(seat) {
  for (const Cell::Board& board : cell_.boards) {
    const std::int64_t size = 2 * pitch(plan, board) * plan.rows;
    boards_.push_back(builder_.workgroup_memory(board.dtype, size));
    builder_.loop(ceil_div(size, seat.threads), [&](const Dim& round) {
      const Dim position = round * seat.threads + builder_.thread();
      builder_.store(boards_.back(), position, builder_.less(position, size),
                     builder_.constant(board.filler()));
    });
  }
}

Dim Exchange::offset(int board, const Dim& tick, const Dim& line, const Dim& column) const {
  return (writer_.named(tick % 2) * plan_.rows + line) * pitch(plan_, cell_.boards[board]) + column;
}

Value Exchange::read(int board, const Dim& tick, const Dim& line, const Dim& column, Value mask) {
  return builder_.load(boards_[board], offset(board, tick, line, column), mask);
}

}  // namespace treadle::loops::persistent
