#include "ops/subscripts.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

using prim::kIndexed;

/// What is taken from one axis of the data: evenly spaced elements, or those at `positions`.
struct Choice {
  Dim start;
  Dim length;
  std::int64_t step = 1;
  std::optional<Array> positions;  ///< Has the result's rank.
  int result_axis = kIndexed;      ///< Where a run of elements lies in the result.
};

struct Update {
  std::optional<Fn> combine;
  bool unique = false;
};

struct Selection {
  std::vector<Choice> axes;
  Shape shape;
  std::optional<Array> inside;  ///< Where every position is in range, if some may be skipped.

  bool is_static() const {
    return std::ranges::none_of(axes, [](const Choice& c) { return c.positions.has_value(); });
  }
};

Choice run_of(const Span& span, const Dim& size, Guards& guards) {
  if (span.step == 0) fail(ErrorKind::argument, "the step of a slice cannot be 0");
  const bool forwards = span.step > 0;
  const Dim low = forwards ? 0 : -1;
  const Dim high = low + size;
  const auto bound = [&](const std::optional<Dim>& given, const Dim& otherwise) {
    if (!given) return otherwise;
    return guards.less(*given, 0) ? guards.max(*given + size, low) : guards.min(*given, high);
  };
  const Dim start = bound(span.start, forwards ? low : high);
  const Dim stop = bound(span.stop, forwards ? high : low);
  const Dim distance = guards.max(forwards ? stop - start : start - stop, 0);
  return {start, ceil_div(distance, std::abs(span.step)), span.step};
}

/// `positions` in a type that holds `size`, with the negative ones counted from the end.
Array from_front(const Array& positions, const Dim& size) {
  const bool narrow = bit_width(positions.dtype()) <= 32 && positions.dtype() != DType::u32 &&
                      positions.guards().less(size, std::numeric_limits<std::int32_t>::max());
  const Array wide = cast(positions.dtype() == DType::u64 ? minimum(positions, size) : positions,
                          narrow ? DType::i32 : DType::i64);
  return is_signed(positions.dtype()) ? where(wide < 0, wide + size, wide) : wide;
}

/// The axis of the result along which `positions` merely counts, as `arange` does, or `kIndexed`.
int counted_axis(const Array& positions, const Dim& size, const Shape& result) {
  const Graph& graph = positions.graph();
  const Node* node = &graph[positions.id()];
  while (node->is<prim::Reshape, prim::Cast>() && is_signed(node->type.dtype) &&
         bit_width(node->type.dtype) >= 32) {
    node = &graph[node->operands[0]];
  }
  const Shape shape = positions.shape();
  const auto own = std::ranges::find(shape, size);
  if (!node->is<prim::Iota>() || own == shape.end() || positions.count() != size) return kIndexed;
  const int axis = static_cast<int>(std::ssize(result) - (shape.end() - own));
  return result[axis] == size ? axis : kIndexed;
}

/// Lays out the result. The axes of all arrays of positions, broadcast together, stand where those
/// subscripts do, or else first if others stand between them.
class Selector {
 public:
  Selector(const Array& x, Beyond beyond) : x_(x), beyond_(beyond) {}

  Selection select(Subscripts subscripts) {
    const auto used = std::ranges::count_if(
        subscripts, [](const Subscript& s) { return !std::holds_alternative<NewAxis>(s); });
    if (used > x_.rank()) fail(ErrorKind::argument, "too many indices for ", x_.type());
    subscripts.resize(subscripts.size() + x_.rank() - used, Span{});
    place_block(subscripts);

    for (const Subscript& subscript : subscripts) {
      if (std::ssize(result_.shape) == block_axis_) add_block();
      if (const auto* span = std::get_if<Span>(&subscript)) {
        result_.axes.push_back(run_of(*span, next_size(), x_.guards()));
        result_.axes.back().result_axis = static_cast<int>(result_.shape.size());
        result_.shape.push_back(result_.axes.back().length);
      } else if (const auto* position = std::get_if<Dim>(&subscript)) {
        add_position(*position);
      } else if (const auto* positions = std::get_if<Array>(&subscript)) {
        add_positions(*positions);
      } else {
        result_.shape.emplace_back(1);
      }
    }
    return result_;
  }

 private:
  Dim next_size() const { return x_.size(static_cast<int>(result_.axes.size())); }

  void place_block(const Subscripts& subscripts) {
    std::vector<int> members;
    for (int i = 0; i < std::ssize(subscripts); ++i) {
      const auto* positions = std::get_if<Array>(&subscripts[i]);
      if (positions != nullptr) block_ = broadcast_shapes(block_, positions->shape(), x_.guards());
      if (positions != nullptr || std::holds_alternative<Dim>(subscripts[i])) members.push_back(i);
    }
    const int count = static_cast<int>(members.size());
    const bool together = count > 0 && members.back() - members.front() == count - 1;
    block_axis_ = together ? members.front() : 0;
    after_block_ = static_cast<int>(subscripts.size()) - count - block_axis_;
  }

  void add_block() { result_.shape.insert(result_.shape.end(), block_.begin(), block_.end()); }

  void add_position(const Dim& position) {
    Guards& guards = x_.guards();
    const Dim size = next_size();
    const Dim start = guards.less(position, 0) ? position + size : position;
    if (!guards.less(start, 0) && guards.less(start, size)) {
      result_.axes.push_back({start, 1});
    } else if (beyond_ == Beyond::error) {
      fail(ErrorKind::argument, "index ", guards.example(position), " is out of range for axis ",
           result_.axes.size(), " of size ", guards.example(size));
    } else {
      add_positions(Operand(position).in(x_.graph(), DType::i64));
    }
  }

  void add_positions(const Array& given) {
    if (!is_integer(given.dtype())) {
      fail(ErrorKind::argument, "an index must be an integer, not ", given.dtype());
    }
    Array positions = expand_dims(given, axis_range(given.rank(), given.rank() + after_block_));
    if (beyond_ != Beyond::error && counted_axis(given, next_size(), block_) == kIndexed) {
      const Array asked = from_front(positions, next_size());
      positions = clip(asked, 0, next_size() - 1);
      const Array inside = equal(positions, asked) & (asked >= 0);
      if (beyond_ == Beyond::skip) result_.inside = inside & result_.inside.value_or(inside);
    }
    result_.axes.push_back({0, next_size(), 1, positions});
  }

  Array x_;
  Beyond beyond_;
  Shape block_;
  int block_axis_ = 0;
  int after_block_ = 0;
  Selection result_;
};

Array runs_in(Array x, const Selection& selection) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Choice& choice = selection.axes[axis];
    x = slice(x, axis, choice.start, choice.length, choice.step);
  }
  return x;
}

/// Makes runs of positions that merely count, while others remain. They need no check, and update
/// in parallel.
void find_runs(Selection& selection) {
  auto indexed = std::ranges::count_if(selection.axes, [](auto& c) { return !!c.positions; });
  for (Choice& choice : selection.axes) {
    if (!choice.positions || indexed == 1) continue;
    const int axis = counted_axis(*choice.positions, choice.length, selection.shape);
    if (axis == kIndexed || std::ranges::count(selection.axes, axis, &Choice::result_axis) != 0)
      continue;
    choice = {0, choice.length, 1, std::nullopt, axis};
    --indexed;
  }
}

/// The `follows` of a Gather or Scatter, whose indices it adds to `operands`.
Axes address(const Selection& selection, Arrays& operands) {
  Graph& graph = operands[0].graph();
  const int rank = static_cast<int>(selection.shape.size());
  Axes follows;
  for (const Choice& choice : selection.axes) {
    const bool is_run = choice.result_axis != kIndexed;
    const bool plain = is_run && !choice.positions && choice.start == 0 && choice.step == 1;
    follows.push_back(plain ? choice.result_axis : kIndexed);
    if (plain) continue;
    Array index =
        choice.positions ? *choice.positions : Operand(choice.start).in(graph, DType::i64);
    if (is_run) {
      const Array counted =
          cast(iota(graph, choice.length, choice.result_axis, rank), index.dtype());
      index = index + (choice.step == 1 ? counted : counted * choice.step);
    }
    operands.push_back(broadcast_to(index, selection.shape));
  }
  return follows;
}

/// A choice between the data and the padded values fuses with its neighbours, which a Scatter does
/// not, but it visits every element.
bool is_worth_a_pass(const Array& x, const Selection& selection) {
  constexpr std::int64_t kFewElements = 64;
  const auto is_dense = [](const Choice& choice) { return choice.step == 1; };
  const std::int64_t count = x.guards().example(x.count());
  return std::ranges::all_of(selection.axes, is_dense) &&
         (count <= kFewElements || count <= 2 * x.guards().example(product(selection.shape)));
}

Array overlay(const Array& x, const Selection& selection, Array values, std::optional<Fn> combine) {
  Shape lengths;
  for (const Choice& choice : selection.axes) lengths.push_back(choice.length);
  values = reshape(values, lengths);
  if (combine) values = map(*combine, {runs_in(x, selection), values});
  std::optional<Array> inside;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Choice& choice = selection.axes[axis];
    if (choice.length == x.size(axis)) continue;
    const Dim stop = choice.start + choice.length;
    values = pad(values, axis, choice.start, x.size(axis) - stop);
    const Array at = iota(x.graph(), x.size(axis), axis, x.rank());
    const Array within = (at >= choice.start) & (at < stop);
    inside = inside ? *inside & within : within;
  }
  return inside ? where(*inside, values, x) : values;
}

Array scatter(const Array& x, const Selection& selection, const Array& values, const Update& how) {
  Arrays operands{x, values};
  const Axes follows = address(selection, operands);
  if (operands.size() == 2) return overlay(x, selection, values, how.combine);
  return ops::apply(prim::Scatter{follows, how.combine, how.unique}, operands);
}

/// Sends what is out of range to one more element of the first indexed axis, and cuts that off.
Array scatter_inside(const Array& x, Selection selection, const Array& values) {
  const auto first = std::ranges::find_if(selection.axes, [](auto& c) { return !!c.positions; });
  const int axis = static_cast<int>(first - selection.axes.begin());
  first->positions = where(*selection.inside, *first->positions, x.size(axis));
  return slice(scatter(pad(x, axis, 0, 1), selection, values, {}), axis, 0, x.size(axis));
}

Selection block_in(const Array& x, const Arrays& starts, const Shape& sizes) {
  Guards& guards = x.guards();
  if (std::ssize(starts) != x.rank() || std::ssize(sizes) != x.rank()) {
    fail(ErrorKind::argument, "a block of ", x.type(), " needs a start and a size for each axis");
  }
  Selection selection{{}, sizes};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim room = x.size(axis) - sizes[axis];
    if (guards.less(room, 0) || guards.less(sizes[axis], 0)) {
      fail(ErrorKind::argument, "a block of shape ", guards.example(sizes), " does not fit in ",
           x.type());
    }
    if (starts[axis].rank() != 0 || !is_integer(starts[axis].dtype())) {
      fail(ErrorKind::argument, "a start must be one integer, not ", starts[axis].type());
    }
    Choice& choice = selection.axes.emplace_back(0, sizes[axis], 1, std::nullopt, axis);
    const auto* known = x.graph()[starts[axis].id()].as<prim::Constant>();
    if (known != nullptr && starts[axis].dtype() != DType::u64) {
      const std::int64_t start = known->value[0].to_int();
      choice.start = guards.min(guards.max(start < 0 ? start + x.size(axis) : start, 0), room);
    } else if (room != 0) {
      choice.positions = clip(from_front(starts[axis], x.size(axis)), 0, room);
    }
  }
  return selection;
}

Array read_selected(const Array& x, const Selection& selection) {
  if (selection.is_static()) return reshape(runs_in(x, selection), selection.shape);
  Arrays operands{x};
  const Axes follows = address(selection, operands);
  return ops::apply(prim::Gather{follows}, operands);
}

Array update_selected(const Array& x, const Selection& selection, const Array& values, Update how) {
  if (product(selection.shape) == 0) return x;
  if (selection.is_static() && is_worth_a_pass(x, selection)) {
    return overlay(x, selection, values, how.combine);
  }
  if (!selection.inside) return scatter(x, selection, values, how);
  if (x.count() == 0) return x;
  // One block meets no other, so where it is out of range it can write back what it finds.
  if (!how.combine && how.unique) {
    return scatter(x, selection, where(*selection.inside, values, read_selected(x, selection)),
                   how);
  }
  if (!how.combine) return scatter_inside(x, selection, values);
  const Array neutral = constant(x.graph(), Scalar::identity(*how.combine, x.dtype()));
  return scatter(x, selection, where(*selection.inside, values, neutral), {how.combine});
}

Selection select(const Array& x, const Subscripts& subscripts, const Access& access) {
  Selection selection = Selector(x, access.beyond).select(subscripts);
  find_runs(selection);
  if (!access.as_data || product(selection.shape) == 0) return selection;
  for (Choice& choice : selection.axes) {
    if (choice.start != 0) choice.positions = access.as_data(choice.start);
  }
  return selection;
}

}  // namespace

Array read(const Array& x, const Subscripts& subscripts, const Access& access,
           const Operand& filler) {
  const Selection selection = select(x, subscripts, access);
  if (x.count() == 0 && (selection.inside || product(selection.shape) == 0)) {
    return full(x.graph(), {x.dtype(), selection.shape}, filler);
  }
  const Array found = read_selected(x, selection);
  return selection.inside ? where(*selection.inside, found, filler) : found;
}

Array update(const Array& x, const Subscripts& subscripts, const Array& values,
             std::optional<Fn> combine, const Access& access) {
  const Selection selection = select(x, subscripts, access);
  const auto is_single = [](const Subscript& subscript) {
    const auto* positions = std::get_if<Array>(&subscript);
    return positions == nullptr || positions->count() == 1;
  };
  const bool unique = (access.unique && access.beyond == Beyond::error) ||
                      std::ranges::all_of(subscripts, is_single);
  const int extra = std::max(values.rank() - static_cast<int>(selection.shape.size()), 0);
  const Array spread = broadcast_to(squeeze(values, axis_range(0, extra)), selection.shape);
  return update_selected(x, selection, spread, {combine, unique});
}

Array read_block(const Array& x, const Arrays& starts, const Shape& sizes) {
  return read_selected(x, block_in(x, starts, sizes));
}

Array update_block(const Array& x, const Arrays& starts, const Array& block) {
  return update_selected(x, block_in(x, starts, block.shape()), block, {.unique = true});
}

}  // namespace treadle::ops
