#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/loops/loop.h"

/// Loops whose bodies multiply the carries by constant matrices, as one kernel that stays on its
/// cores from the first step to the last.
///
/// Such a body treats the rows of a batch apart. Within a row, the columns of every value are dealt
/// out to `units` in turn, so that one unit of an LSTM has its own column of each gate and of each
/// carry. What a unit needs of the others, such as the factor of a product, they post on a board.
namespace treadle::loops::persistent {

/// The symbols in a cell's indices.
struct Place {
  Dim row;
  Dim unit;
};

/// The work of one unit, in one row and one step.
struct Cell {
  /// An element of the loop's operand `number`. That of a sequence is in the step's own slice.
  struct Operand {
    int number;
    Index index;
    bool is_sequence;
    bool operator==(const Operand&) const = default;
  };
  /// What the unit's state `number` held when the step began.
  struct Held {
    int number;
    bool operator==(const Held&) const = default;
  };
  /// A board's row times its weights `number`, or else its reduction.
  struct Sum {
    int board;
    int number;
    bool operator==(const Sum&) const = default;
  };
  struct Posted {
    int board;
    Dim column;
    bool operator==(const Posted&) const = default;
  };
  /// `value`, or with a `size` whether it lies in [0, size).
  struct Position {
    Dim value;
    std::optional<Dim> size;
    bool operator==(const Position&) const = default;
  };
  using Leaf = std::variant<Operand, Held, Sum, Posted, Position>;

  /// One element of a value for each of the first `units` units.
  struct Piece {
    ValueId term;
    Index index;
    std::int64_t units;
  };
  /// A piece of the carry or the output that is the loop's result `number`.
  struct Result {
    int number;
    Piece piece;
  };
  /// For each unit, a column of the constant factor of the body's `dot`.
  struct Weights {
    ValueId dot;
    Dim column;  ///< Its only symbol is the unit.
    bool operator==(const Weights&) const = default;
  };
  struct Board {
    DType dtype;  ///< A compute type.
    std::vector<Piece> pieces;
    int level = 0;
    std::vector<Weights> weights;
    std::optional<Fn> reduction;

    int sums() const { return reduction ? 1 : static_cast<int>(weights.size()); }
    /// What stands where a piece has no element.
    Scalar filler() const {
      return reduction ? Scalar::identity(*reduction, dtype) : Scalar{dtype};
    }
    /// How much of a row is in use, if each piece takes `stride` elements.
    std::int64_t depth(std::int64_t stride) const {
      return (std::ssize(pieces) - 1) * stride + pieces.back().units;
    }
  };

  const Leaf* leaf(ValueId term) const {
    const auto* input = terms[term].as<prim::Input>();
    return input != nullptr ? &leaves[input->number] : nullptr;
  }
  template <class Kind>
  const Kind* as(ValueId term) const {
    return std::get_if<Kind>(leaf(term));
  }
  /// About how many instructions the terms take.
  int cost() const;

  Dim length;
  bool reverse = false;
  Dim rows;
  /// If the products are batches of matrices, how many consecutive rows share their weights.
  std::optional<std::int64_t> sharing;
  std::int64_t units = 1;
  Place symbols;
  /// Scalars. Its inputs are the `leaves`.
  Graph terms;
  std::vector<Leaf> leaves;
  /// By term: how many exchanges of a step it has to wait for. A board is posted at the highest
  /// level of its pieces, and read from the next level on.
  std::vector<int> levels;
  int last_level = 0;
  std::vector<Board> boards;
  std::vector<Result> states;  ///< Their terms are the next values.
  std::vector<Result> outputs;
};

/// Which operand of `dot`, a node of the body, varies from step to step.
int varying_side(const Loop& loop, const Node& dot);

/// The loop's cells, one for each number of units that suits it, or else why there is none. Their
/// operands are the first carries, then the constants, then the sequences.
std::vector<Cell> find_cells(const Loop& loop, std::string& obstacle);

}  // namespace treadle::loops::persistent
