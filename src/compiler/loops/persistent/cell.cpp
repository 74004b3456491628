// Finds the cell of a loop, by following one unit's elements back through the body.

#include "compiler/loops/persistent/cell.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"

namespace treadle::loops::persistent {
namespace {

/// These bound the size of the kernel, and the recursion that finds it.
constexpr int kMostPieces = 16;
constexpr int kMostSums = 16;
constexpr int kMostTerms = 2000;
constexpr int kMostNodes = 1000;
/// A reduction of no more terms is spelled out.
constexpr int kShortReduction = 4;

/// The names are not valid UTF-8, so no model has them.
constexpr std::string_view kRow = "\xFDrow";
constexpr std::string_view kUnit = "\xFDunit";

struct Unfit {
  std::string why;
};

void expect(bool condition, std::string_view why) {
  if (!condition) throw Unfit{std::string(why)};
}

constexpr std::string_view kMixesRows = "its body mixes the rows of its products";

bool has_row(const Dim& position) {
  return position.any_symbol([](const Dim::Atom& symbol) { return symbol.name == kRow; });
}

/// A value as a matrix: which of its axes make the rows, and which the columns.
struct Matrix {
  Matrix(Shape sizes, Axes row_axes) : shape(std::move(sizes)), rows(std::move(row_axes)) {
    std::erase_if(rows, [&](int axis) { return shape[axis] == 1; });
    columns = axis_range(0, static_cast<int>(shape.size()));
    std::erase_if(columns, [&](int axis) { return std::ranges::count(rows, axis) != 0; });
  }

  std::int64_t width() const {
    const auto count = product(pick(shape, columns)).constant();
    expect(count.has_value(), "the width of its state varies");
    return *count;
  }
  Index index(const Dim& row, const Dim& column) const {
    Index index(shape.size());
    for (const auto& [axes, position] : {std::pair(rows, row), std::pair(columns, column)}) {
      const Index part = unflatten(position, pick(shape, axes));
      for (std::size_t i = 0; i < axes.size(); ++i) index[axes[i]] = part[i];
    }
    return index;
  }
  /// The column of an element that must lie in `row`.
  Dim column(const Index& index, const Dim& row) const {
    Dim position = flatten(pick(index, columns), pick(shape, columns));
    expect(!has_row(position), kMixesRows);
    expect(rows.empty() || flatten(pick(index, rows), pick(shape, rows)) == row, kMixesRows);
    return position;
  }

  Shape shape;
  Axes rows;
  Axes columns;
};

/// The varying factor of a product, and the product, as matrices with the same rows.
std::pair<Matrix, Matrix> matrices_of(const Loop& loop, const Node& node) {
  const prim::Dot& dot = *node.as<prim::Dot>();
  const int side = varying_side(loop, node);
  const TensorType& factor = loop.body[node.operands[side]].type;
  const int free = factor.rank() - dot.batch - dot.depth;
  const auto rows_of = [&](const TensorType& type) {
    const int first = side == 0 ? dot.batch : type.rank() - free;
    Axes rows = axis_range(0, dot.batch);
    for (const int axis : axis_range(first, first + free)) rows.push_back(axis);
    return Matrix(type.shape, rows);
  };
  return {rows_of(factor), rows_of(node.type)};
}

class Finder {
 public:
  /// `blank` has its sizes.
  Finder(const Loop& loop, const Cell& blank)
      : loop_(&loop), cell_(blank), carries_(loop.carries.size()) {
    const auto symbol = [](std::string_view name, const Dim& count) {
      return count == 1 ? 0 : Dim::symbol(std::string(name), {0, count.range().max - 1});
    };
    cell_.symbols = {symbol(kRow, blank.rows), symbol(kUnit, blank.units)};
  }

  /// The products tell which axes are rows, first of their factors and then of the carries behind
  /// those. For the rest, each way is tried.
  Cell run(std::span<const ValueId> dots) && {
    for (const ValueId dot : dots) factor_board(body()[dot]);
    advance_carries();
    for (int number = 0; number < std::ssize(carries_); ++number) {
      if (carries_[number]) continue;
      try_rows(loop_->carries[number].inner,
               [&](Finder& trial, const Matrix& matrix) { trial.add_states(number, matrix); });
    }
    for (int number = static_cast<int>(carries_.size()); const auto& output : loop_->outputs) {
      try_rows(output.inner, [&](Finder& trial, const Matrix& matrix) {
        for (Cell::Piece& piece : trial.pieces(output.inner, matrix)) {
          trial.cell_.outputs.push_back({number, std::move(piece)});
        }
      });
      ++number;
    }
    return std::move(cell_);
  }

 private:
  struct Carry {
    Matrix matrix;
    int first_state;
    bool advanced = false;
  };
  struct Known {
    Index index;
    ValueId term;
  };

  const Graph& body() const { return loop_->body; }

  void try_rows(ValueId value, const std::function<void(Finder&, const Matrix&)>& add) {
    const Shape& shape = body()[value].type.shape;
    const auto rank = static_cast<int>(shape.size());
    const auto attempt = [&](const Axes& rows) {
      Finder trial = *this;
      add(trial, Matrix(shape, rows));
      trial.advance_carries();
      *this = std::move(trial);
    };
    for (int first = 0; first < rank && cell_.rows != 1; ++first) {
      for (int end = first + 1; end <= rank; ++end) {
        if (product(pick(shape, axis_range(first, end))) != cell_.rows) continue;
        try {
          return attempt(axis_range(first, end));
        } catch (const Unfit& unfit) {
          if (unfit.why != kMixesRows) throw;
        }
      }
    }
    attempt({});  // All rows share it.
  }

  /// Where a value's pieces lie. One of a single column is the same in all units.
  std::vector<Cell::Piece> outline(const Matrix& matrix) const {
    const std::int64_t width = matrix.width();
    expect(width > 0 && width <= kMostPieces * cell_.units, "its values differ widely in width");
    std::vector<Cell::Piece> pieces;
    for (std::int64_t first = 0; first < width; first += cell_.units) {
      const Dim column = width == 1 ? 0 : first + cell_.symbols.unit;
      pieces.push_back(
          {-1, matrix.index(cell_.symbols.row, column), std::min(cell_.units, width - first)});
    }
    return pieces;
  }

  std::vector<Cell::Piece> pieces(ValueId value, const Matrix& matrix) {
    std::vector<Cell::Piece> all = outline(matrix);
    for (Cell::Piece& piece : all) piece.term = get(value, piece.index);
    return all;
  }

  void add_states(int number, const Matrix& matrix) {
    carries_[number] = {matrix, static_cast<int>(cell_.states.size())};
    for (Cell::Piece& piece : outline(matrix)) cell_.states.push_back({number, std::move(piece)});
  }

  /// Finds the next value of each carry that has been met, which may meet others.
  void advance_carries() {
    const auto is_due = [](const auto& carry) { return carry && !carry->advanced; };
    for (auto due = carries_.begin();
         (due = std::ranges::find_if(carries_, is_due)) != carries_.end();) {
      Carry& carry = due->value();
      carry.advanced = true;
      int state = carry.first_state;
      for (Cell::Piece& piece : pieces(loop_->carries[due - carries_.begin()].next, carry.matrix)) {
        cell_.states[state++].piece = std::move(piece);
      }
    }
  }

  int board(ValueId value, const Matrix& matrix, std::optional<Fn> reduction = {}) {
    const std::tuple key(value, matrix.rows, reduction);
    if (const auto found = boards_.find(key); found != boards_.end()) return found->second;
    Cell::Board board{compute_type(body()[value].type.dtype), pieces(value, matrix)};
    board.reduction = reduction;
    for (const Cell::Piece& piece : board.pieces) {
      board.level = std::max(board.level, cell_.levels[piece.term]);
    }
    cell_.last_level = std::max(cell_.last_level, board.level + 1);
    cell_.boards.push_back(std::move(board));
    return boards_[key] = static_cast<int>(cell_.boards.size()) - 1;
  }

  int factor_board(const Node& dot) {
    return board(dot.operands[varying_side(*loop_, dot)], matrices_of(*loop_, dot).first);
  }

  ValueId add(const Primitive& primitive, const std::vector<ValueId>& operands) {
    int level = 0;
    for (const ValueId operand : operands) level = std::max(level, cell_.levels[operand]);
    const ValueId term = cell_.terms.add(primitive, operands);
    cell_.levels.resize(cell_.terms.size(), level);
    return term;
  }

  ValueId add(const Cell::Leaf& leaf, DType dtype, int level = 0) {
    const auto found = std::ranges::find(cell_.leaves, leaf);
    if (found != cell_.leaves.end()) return cell_.terms.inputs()[found - cell_.leaves.begin()];
    cell_.leaves.push_back(leaf);
    cell_.levels.push_back(level);
    return cell_.terms.add_input({dtype});
  }

  ValueId get(ValueId value, Index index) {
    const Node& node = body()[value];
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (node.type.shape[axis] == 1) index[axis] = 0;
    }
    for (auto [it, end] = known_.equal_range(value); it != end; ++it) {
      if (it->second.index == index) return it->second.term;
    }
    expect(cell_.terms.size() < kMostTerms && known_.size() < std::size_t{10} * kMostTerms,
           "its body is too long for one kernel");
    const ValueId term = compute(value, node, index);
    known_.emplace(value, Known{std::move(index), term});
    return term;
  }

  ValueId compute(ValueId value, const Node& node, const Index& index) {
    if (is_view(node)) return get(node.operands[0], index_in_operand(body(), node, index));
    if (node.is<prim::Stored>()) return get(node.operands[0], index);
    if (node.is<prim::Input>()) return read_port(value, index);
    if (node.is<prim::Dot>()) return multiply(value, index);
    if (node.is<prim::Reduce>()) return reduce(node, index);
    if (node.is<prim::Iota>()) return add(Cell::Position{index[0]}, DType::i64);
    if (const auto* size = node.as<prim::Size>())
      return add(Cell::Position{size->value}, DType::i64);
    if (const auto element = uniform_value(body(), value)) return constant(*element);
    if (const auto* pad = node.as<prim::Pad>()) {
      return overlay(node.operands[0], index, pad->axis, pad->before, get(node.operands[1], {}));
    }
    if (const auto* concat = node.as<prim::Concat>()) {
      ValueId term = constant({node.type.dtype});
      Dim start;
      for (const ValueId part : node.operands) {
        term = overlay(part, index, concat->axis, start, term);
        start += body()[part].type.shape[concat->axis];
      }
      return term;
    }
    expect(node.is<prim::Map, prim::Cast, prim::Bitcast>(),
           cat("its body has a ", name_of(node.primitive), " beside its products"));
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : operands) operand = get(operand, index);
    return add(node.primitive, operands);
  }

  ValueId constant(Scalar element) {
    return add(prim::Constant{Literal::of(element.dtype, {}, {&element, 1})}, {});
  }

  /// `part` where it covers the index, which it does from `start` on along `axis`, else `rest`.
  ValueId overlay(ValueId part, Index index, int axis, const Dim& start, ValueId rest) {
    const Dim& size = body()[part].type.shape[axis];
    index[axis] += -start;
    const Range position = index[axis].range();
    const Range room = (size - index[axis]).range();
    if (position.max < 0 || room.max <= 0) return rest;
    if (position.min >= 0 && room.min > 0) return get(part, index);
    const ValueId inside = add(Cell::Position{index[axis], size}, DType::boolean);
    return add(prim::Map{Fn::select}, {inside, get(part, index), rest});
  }

  Matrix matrix_at(const Shape& shape, const Index& index) const {
    Axes rows = axis_range(0, static_cast<int>(shape.size()));
    std::erase_if(rows, [&](int axis) { return !has_row(index[axis]); });
    expect(rows.empty() || product(pick(shape, rows)) == cell_.rows, kMixesRows);
    return {shape, rows};
  }

  ValueId read_port(ValueId value, const Index& index) {
    const TensorType& type = body()[value].type;
    int number = 0;
    for (const Loop::Carry& carry : loop_->carries) {
      if (carry.inner == value) return read_carry(number, value, index);
      ++number;
    }
    for (const auto* ports : {&loop_->constants, &loop_->sequences}) {
      for (const Loop::Port& port : *ports) {
        const Cell::Operand operand{number++, index, ports == &loop_->sequences};
        if (port.inner == value) return add(operand, type.dtype);
      }
    }
    throw Unfit{"its body has an input that nothing feeds"};
  }

  ValueId read_carry(int number, ValueId value, const Index& index) {
    const TensorType& type = body()[value].type;
    if (!carries_[number]) add_states(number, matrix_at(type.shape, index));
    const Carry& carry = carries_[number].value();
    const Dim column = carry.matrix.column(index, cell_.symbols.row);
    const std::int64_t width = carry.matrix.width();
    const auto first = width == 1 ? 0 : (column - cell_.symbols.unit).constant();
    if (first && *first % cell_.units == 0 && *first >= 0 && *first < width) {
      return add(Cell::Held{carry.first_state + static_cast<int>(*first / cell_.units)},
                 type.dtype);
    }
    return add(Cell::Posted{board(value, carry.matrix), column}, type.dtype, 1);
  }

  ValueId multiply(ValueId dot, const Index& index) {
    const Node& node = body()[dot];
    const Dim column = matrices_of(*loop_, node).second.column(index, cell_.symbols.row);
    expect(!column.any_symbol([](const Dim::Atom& symbol) { return symbol.name != kUnit; }),
           "the width of its state varies");
    const int number = factor_board(node);
    Cell::Board& board = cell_.boards[number];
    const Cell::Weights weights{dot, column};
    const auto sum = std::ranges::find(board.weights, weights) - board.weights.begin();
    if (sum == board.sums()) board.weights.push_back(weights);
    expect(sum < kMostSums, "its products are much wider than its state");
    return add(Cell::Sum{number, static_cast<int>(sum)}, node.type.dtype, board.level + 1);
  }

  ValueId reduce(const Node& node, const Index& index) {
    const auto& [fn, axes] = *node.as<prim::Reduce>();
    const Shape& shape = body()[node.operands[0]].type.shape;
    const Shape sizes = pick(shape, axes);
    if (const auto count = product(sizes).constant(); count && *count <= kShortReduction) {
      ValueId total = -1;
      for (int i = 0; i < *count; ++i) {
        Index place = index;
        const Index part = unflatten(i, sizes);
        for (std::size_t j = 0; j < axes.size(); ++j) place[axes[j]] = part[j];
        const ValueId term = get(node.operands[0], place);
        total = i == 0 ? term : add(prim::Map{fn}, {total, term});
      }
      return total;
    }
    const Matrix result = matrix_at(node.type.shape, index);
    result.column(index, cell_.symbols.row);
    expect(result.width() == 1, "its body reduces a part of a row");
    const int number = board(node.operands[0], Matrix(shape, result.rows), fn);
    return add(Cell::Sum{number, 0}, node.type.dtype, cell_.boards[number].level + 1);
  }

  const Loop* loop_;
  Cell cell_;
  std::vector<std::optional<Carry>> carries_;
  std::map<std::tuple<ValueId, Axes, std::optional<Fn>>, int> boards_;
  std::multimap<ValueId, Known> known_;
};

bool is_constant(const Loop& loop, ValueId value) {
  return std::ranges::count(loop.constants, value, &Loop::Port::inner) != 0;
}

/// Sets the rows of `blank`, on which all products must agree. Gives the numbers of units that are
/// worth trying.
std::set<std::int64_t> find_sizes(const Loop& loop, std::span<const ValueId> dots, Cell& blank) {
  std::set<std::int64_t> widths;
  Dim matrices;
  for (const ValueId dot : dots) {
    const Node& node = loop.body[dot];
    expect(is_float(node.type.dtype), "its products are of integers");
    expect(is_constant(loop, node.operands[1 - varying_side(loop, node)]),
           "both factors of a product vary");
    const auto [factor, result] = matrices_of(loop, node);
    const Dim rows = product(pick(factor.shape, factor.rows));
    const Dim batch = product(std::span(factor.shape).first(node.as<prim::Dot>()->batch));
    expect(dot == dots.front() || (rows == blank.rows && batch == matrices),
           "its products differ in their rows");
    blank.rows = rows;
    matrices = batch;
    widths.insert({factor.width(), result.width()});
  }
  if (matrices != 1) blank.sharing = loop.body.guards().pin(blank.rows / matrices);
  for (const Loop::Carry& carry : loop.carries) {
    const auto width = (carry.first.count() / blank.rows).constant();
    if (width > 0) widths.insert(*width);
  }
  return widths;
}

}  // namespace

int Cell::cost() const {
  int sum = 0;
  for (ValueId term = 0; term < terms.size(); ++term) {
    const auto* map = terms[term].as<prim::Map>();
    sum += map != nullptr && is_transcendental(map->fn) ? 16 : 1;
  }
  return sum;
}

int varying_side(const Loop& loop, const Node& dot) {
  return is_constant(loop, dot.operands[1]) ? 0 : 1;
}

std::vector<Cell> find_cells(const Loop& loop, std::string& obstacle) {
  std::vector<ValueId> dots = axis_range(0, loop.body.size());
  std::erase_if(dots, [&](ValueId value) { return !loop.body[value].is<prim::Dot>(); });
  std::vector<Cell> cells;
  if (dots.empty()) return cells;
  try {
    expect(loop.body.effects().empty(), "its body calls the host");
    expect(loop.body.size() <= kMostNodes, "its body is too long for one kernel");
    Cell blank{
        .length = loop.length, .reverse = loop.reverse, .terms = Graph(loop.body.shared_guards())};
    for (const std::int64_t units : find_sizes(loop, dots, blank)) {
      blank.units = units;
      try {
        cells.push_back(Finder(loop, blank).run(dots));
      } catch (Unfit& unfit) {
        obstacle = std::move(unfit.why);
      }
    }
  } catch (Unfit& unfit) {
    obstacle = std::move(unfit.why);
  }
  return cells;
}

}  // namespace treadle::loops::persistent
