#pragma once

#include <memory>

#include "compiler/loops/persistent/plan.h"

namespace treadle::loops::persistent {

/// How much of a board a thread reads at once.
inline constexpr int kChunk = 4;
/// The most words that a thread polls at once.
inline constexpr int kMostPolled = 16;

/// Where a GPU's thread stands in its team. Within a subgroup, the unit varies fastest, then the
/// row, and then the copy. Row and copy together number the thread's share of each sum.
struct Seat {
  Seat(Writer& writer, const Plan& plan);

  int threads;
  int across;  ///< The units in a subgroup.
  int copies;  ///< The threads that end up with the same unit of the same row.
  Dim teams;   ///< Those that are launched, which may each have several turns.
  Dim team;
  Dim unit;
  Dim share;
  Dim line;  ///< Its row among the team's.
  Dim copy;
};

/// Gives every part of a team its own copy of the boards, in the workgroup's memory.
///
/// Each board has two sides, which the steps use in turn. A part can only get to the next step but
/// one after it has heard from all threads in the next, so no side is written while it is read.
class Exchange {
 public:
  static std::unique_ptr<Exchange> make(Writer& writer, const Plan& plan, const Seat& seat);
  /// The elements in a row of a board.
  static std::int64_t pitch(const Plan& plan, const Cell::Board& board);
  virtual ~Exchange() = default;

  /// `tick` counts the team's steps. Every thread must post every piece.
  virtual void post(int board, int piece, const Dim& tick, kernel::Value element) = 0;
  /// Waits until the boards of `level` are whole.
  virtual void await(int level, const Dim& tick) = 0;
  virtual void close() {}
  virtual Dim cleared_bytes() const { return 0; }

  kernel::Value read(int board, const Dim& tick, const Dim& line, const Dim& column,
                     kernel::Value mask);

 protected:
  Exchange(Writer& writer, const Plan& plan, const Seat& seat);
  Dim offset(int board, const Dim& tick, const Dim& line, const Dim& column) const;
  std::int64_t width(int board) const {
    return plan_.units * std::ssize(cell_.boards[board].pieces);
  }

  Writer& writer_;
  kernel::Builder& builder_;
  const Cell& cell_;
  const Plan& plan_;
  const Seat& seat_;
  std::vector<kernel::MemoryRef> boards_;
};

}  // namespace treadle::loops::persistent
