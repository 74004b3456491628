#include "compiler/loops/scalarize.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "compiler/index_maps.h"
#include "compiler/loops/lane_axes.h"
#include "compiler/rewrite.h"
#include "graph/fold.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;
using ops::Arrays;

/// These bound the time to compile a kernel, and the registers that it needs.
constexpr int kMostScalars = 4096;
constexpr std::int64_t kMostElements = 512;
constexpr std::int64_t kMostStates = 128;
/// The longest scan inside a body that is written out.
constexpr std::int64_t kMostInnerSteps = 32;

/// Thrown where a body cannot become scalar code.
struct Obstacle {
  std::string text;
};

/// Writes each value of the body as its scalars in one lane, in row-major order.
class Scalarizer {
 public:
  Scalarizer(const Loop& loop, std::int64_t unrolled)
      : loop_(loop),
        body_(loop.body),
        axes_(find_lanes(loop, unrolled)),
        scalars_(body_.size()),
        folder_(*loop.outer) {
    out_.body = Graph(body_.shared_guards());
    out_.lanes = axes_.lanes;
    out_.length = loop.length;
    out_.reverse = loop.reverse;
  }

  LaneLoop run() && {
    for (const Loop::Port& port : loop_.sequences) {
      local_shape(port.inner);
      scalars_[port.inner] = out_.read(port.outer, stacked_roles(port.inner));
    }
    for (const Loop::Carry& carry : loop_.carries) {
      local_shape(carry.inner);
      for (const Array& first : out_.read(carry.first, axes_.roles[carry.inner])) {
        scalars_[carry.inner].push_back(ops::input(out_.body, first.type()));
        out_.states.push_back({scalars_[carry.inner].back().id(), first.id()});
      }
      if (std::ssize(out_.states) > kMostStates)
        throw Obstacle{"its state does not fit in registers"};
    }
    for (ValueId value = 0; value < body_.size(); ++value) {
      if (!body_[value].is<prim::Input>()) write(value);
    }
    auto state = out_.states.begin();
    for (const Loop::Carry& carry : loop_.carries) {
      for (const Array& next : scalars(carry.next)) state++->next = next.id();
      if (carry.slot != Loop::kUnused) give(carry.inner, axes_.roles[carry.inner]);
    }
    for (const Loop::Output& output : loop_.outputs)
      give(output.inner, stacked_roles(output.inner));
    out_.prune();
    return std::move(out_);
  }

 private:
  std::vector<Role> stacked_roles(ValueId value) const {
    std::vector<Role> roles = axes_.roles[value];
    roles.insert(roles.begin(), {Role::Kind::step});
    return roles;
  }

  void give(ValueId value, std::vector<Role> roles) {
    Shape sizes;
    for (int axis = 0; const Role& role : axes_.roles[value]) {
      if (role.kind == Role::Kind::unrolled) sizes.push_back(body_[value].type.shape[axis]);
      ++axis;
    }
    std::vector<ValueId> ids;
    for (const Array& scalar : scalars(value)) ids.push_back(scalar.id());
    out_.write(std::move(roles), sizes, std::move(ids));
  }

  /// The part of a value that one lane has.
  Shape local_shape(ValueId value) const {
    const Shape shape = LaneLoop::Port{body_[value].type, axes_.roles[value]}.unrolled();
    if (const Dim count = product(shape); !count.is_constant() || count.value() > kMostElements) {
      throw Obstacle{cat("elements meet across a long axis of a value of ", body_[value].type)};
    }
    if (product(shape) == 0) throw Obstacle{"it has an empty value"};
    return shape;
  }

  /// Constants are read when they are first needed, as a table never is.
  const Arrays& scalars(ValueId value) {
    if (!scalars_[value].empty()) return scalars_[value];
    const Array& outer = std::ranges::find(loop_.constants, value, &Loop::Port::inner)->outer;
    const Folded* known = local_shape(value) == outer.shape() ? folder_.peek(outer.id()) : nullptr;
    const auto is_number = [](const FoldedElement& e) { return std::holds_alternative<Scalar>(e); };
    if (known == nullptr || !std::ranges::all_of(known->elements, is_number)) {
      return scalars_[value] = out_.read(outer, axes_.roles[value]);
    }
    for (const FoldedElement& element : known->elements) {
      scalars_[value].push_back(ops::constant(out_.body, std::get<Scalar>(element)));
    }
    return scalars_[value];
  }

  Array at(ValueId value, const Index& index) {
    const auto position = flatten(index, local_shape(value)).constant();
    if (!position) throw Obstacle{"a position in it depends on a size that varies"};
    return scalars(value)[*position];
  }

  void each_index(const Shape& shape, const std::function<void(const Index&)>& visit) const {
    for (std::int64_t position = 0; position < product(shape).value(); ++position) {
      visit(unflatten(position, shape));
      if (out_.body.size() > kMostScalars) throw Obstacle{"it is too large for one thread"};
    }
  }

  void write(ValueId value) {
    const Node& node = body_[value];
    if (has_results(node.primitive)) throw Obstacle{cat("it holds a ", name_of(node.primitive))};
    if (const auto* scatter = node.as<prim::Scatter>()) return update(*scatter, value);
    each_index(local_shape(value), [&](const Index& index) {
      scalars_[value].push_back(
          is_view(node) ? at(node.operands[0], viewed_index(value, index))
                        : std::visit([&](const auto& p) { return element(p, value, index); },
                                     node.primitive));
    });
  }

  Index viewed_index(ValueId value, const Index& index) const {
    const Node& view = body_[value];
    if (!view.is<prim::Reshape>()) return index_in_operand(body_, view, index);
    return unflatten(flatten(index, local_shape(value)), local_shape(view.operands[0]));
  }

  ValueId operand(ValueId value, int number = 0) const { return body_[value].operands[number]; }

  Array element(const auto& primitive, ValueId value, const Index& index) {
    const Node& node = body_[value];
    if (!node.is<prim::Map, prim::Cast, prim::Bitcast>()) {
      throw Obstacle{cat("it holds a ", name_of(node.primitive))};
    }
    Arrays operands;
    for (const ValueId source : node.operands) operands.push_back(at(source, index));
    return ops::apply(primitive, operands);
  }

  Array element(const prim::Constant& constant, ValueId /*value*/, const Index& /*index*/) {
    return ops::constant(out_.body, constant.value[0]);
  }

  Array element(const prim::Stored& /*p*/, ValueId value, const Index& index) {
    return at(operand(value), index);
  }

  Array element(const prim::Pad& pad, ValueId value, Index index) {
    index[pad.axis] += -pad.before;
    const std::int64_t position = body_.guards().pin(index[pad.axis]);
    const bool inside = position >= 0 && position < local_shape(operand(value))[pad.axis].value();
    return inside ? at(operand(value), index) : at(operand(value, 1), {});
  }

  Array element(const prim::Concat& concat, ValueId value, Index index) {
    for (int part = 0;; ++part) {
      const Dim length = local_shape(operand(value, part))[concat.axis];
      if (index[concat.axis].value() < length.value()) return at(operand(value, part), index);
      index[concat.axis] += -length;
    }
  }

  Array element(const prim::Reduce& reduce, ValueId value, Index index) {
    Arrays terms;
    each_index(pick(local_shape(operand(value)), reduce.axes), [&](const Index& within) {
      for (std::size_t i = 0; i < within.size(); ++i) index[reduce.axes[i]] = within[i];
      terms.push_back(at(operand(value), index));
    });
    // In pairs, which keeps the chain from one step to the next short.
    for (std::size_t i = 0; i + 1 < terms.size(); i += 2) {
      terms.push_back(ops::map(reduce.fn, {terms[i], terms[i + 1]}));
    }
    return terms.back();
  }

  Array element(const prim::Cumulative& cumulative, ValueId value, Index index) {
    const Array term = at(operand(value), index);
    if (index[cumulative.axis] == 0) return term;
    index[cumulative.axis] += -1;
    return ops::map(cumulative.fn, {at(value, index), term});
  }

  Array element(const prim::Dot& dot, ValueId value, const Index& index) {
    const Shape shape = local_shape(operand(value));
    const std::span<const Dim> here = index;
    const std::size_t kept = shape.size() - dot.depth;
    std::optional<Array> sum;
    each_index(Shape(shape.end() - dot.depth, shape.end()), [&](const Index& depth) {
      const Array left = at(operand(value), joined(here.first(kept), depth));
      const Array right =
          at(operand(value, 1), joined(here.first(dot.batch), depth, here.subspan(kept)));
      sum = sum ? multiply_add(left, right, *sum) : left * right;
    });
    return *sum;
  }

  /// Visits each element of `data` that `index` of a Gather or Scatter may mean, with whether it
  /// does.
  void each_candidate(ValueId value, const Axes& follows, const Index& index,
                      const std::function<void(const Index&, const std::optional<Array>&)>& visit) {
    const Node& node = body_[value];
    Shape choices = local_shape(node.operands[0]);
    Index fixed(choices.size());
    std::vector<std::pair<int, Array>> positions;
    int next = node.is<prim::Gather>() ? 1 : 2;
    for (int axis = 0; axis < std::ssize(follows); ++axis) {
      const std::int64_t size = choices[axis].value();
      if (follows[axis] != prim::kIndexed) {
        fixed[axis] = index[follows[axis]];
      } else if (const Array given = at(node.operands[next++], index); is_within(given, size)) {
        fixed[axis] = (uniform_value(out_.body, given.id())->to_int() + size) % size;
      } else {
        // Gathering from 0, 1, 2 and so on checks an index, and counts it from the start.
        positions.emplace_back(
            axis, ops::apply(prim::Gather{{prim::kIndexed}}, {ops::iota(out_.body, size), given}));
        continue;
      }
      choices[axis] = 1;
    }
    each_index(choices, [&](const Index& choice) {
      Index place = fixed;
      std::optional<Array> meant;
      for (const auto& [axis, position] : positions) {
        place[axis] = choice[axis];
        const Array same = ops::equal(position, choice[axis].value());
        meant = meant ? *meant & same : same;
      }
      visit(place, meant);
    });
  }

  bool is_within(const Array& index, std::int64_t size) const {
    const auto known = uniform_value(out_.body, index.id());
    return known && known->to_double() >= static_cast<double>(-size) &&
           known->to_double() < static_cast<double>(size);
  }

  Array element(const prim::Gather& gather, ValueId value, const Index& index) {
    if (reads_table(loop_, body_[value])) return look_up(gather, value, index);
    std::optional<Array> found;
    each_candidate(value, gather.follows, index, [&](const Index& place, const auto& meant) {
      const Array candidate = at(operand(value), place);
      found = meant ? ops::where(*meant, candidate, found.value_or(candidate)) : candidate;
    });
    return *found;
  }

  Array look_up(const prim::Gather& gather, ValueId value, const Index& index) {
    const Array& outer =
        std::ranges::find(loop_.constants, operand(value), &Loop::Port::inner)->outer;
    if (!tables_.contains(outer.id())) tables_.emplace(outer.id(), out_.read(outer, {})[0]);
    Arrays operands{tables_.at(outer.id())};
    int next = 1;
    for (const int followed : gather.follows) {
      if (followed == prim::kIndexed) {
        operands.push_back(at(operand(value, next++), index));
      } else if (const Role role = axes_.roles[value][followed]; role.kind == Role::Kind::lane) {
        operands.push_back(out_.read(ops::iota(*loop_.outer, out_.lanes[role.number]), {role})[0]);
      } else {
        operands.push_back(ops::Operand(index[followed]).in(out_.body, DType::i64));
      }
    }
    return ops::apply(prim::Gather{Axes(gather.follows.size(), prim::kIndexed)}, operands);
  }

  void update(const prim::Scatter& scatter, ValueId value) {
    scalars_[value] = scalars(operand(value));
    each_index(local_shape(operand(value, 1)), [&](const Index& index) {
      const Array given = at(operand(value, 1), index);
      each_candidate(value, scatter.follows, index, [&](const Index& place, const auto& meant) {
        Array& element = scalars_[value][flatten(place, local_shape(value)).value()];
        const Array updated =
            scatter.combine ? ops::map(*scatter.combine, {element, given}) : given;
        element = meant ? ops::where(*meant, updated, element) : updated;
      });
    });
  }

  const Loop& loop_;
  const Graph& body_;
  LaneAxes axes_;
  LaneLoop out_;
  std::vector<Arrays> scalars_;
  std::map<ValueId, Array> tables_;
  Folder folder_;
};

Arrays write_out(Graph& graph, const prim::Scan& scan, const Arrays& operands) {
  const std::int64_t length = scan.length.value();
  Arrays arguments = operands;
  std::vector<Arrays> results(scan.body->outputs().size());
  for (std::int64_t step = 0; step < length; ++step) {
    for (std::size_t i = scan.constants + scan.carries; i < operands.size(); ++i) {
      arguments[i] = ops::pick(operands[i], 0, scan.reverse ? length - 1 - step : step);
    }
    for (int i = 0; const Array& result : ops::call(graph, *scan.body, arguments)) {
      if (i < scan.carries) arguments[scan.constants + i] = result;
      results[i].insert(scan.reverse ? results[i].begin() : results[i].end(), result);
      ++i;
    }
  }
  Arrays all(arguments.begin() + scan.constants, arguments.begin() + scan.constants + scan.carries);
  for (const Arrays& steps : std::span(results).subspan(scan.carries))
    all.push_back(ops::stack(steps, 0));
  return all;
}

/// Whether nobody can tell that a branch ran in vain: it is short, and meets no index and no
/// effect.
bool is_harmless(const Subgraph& branch) {
  constexpr int kLongest = 64;
  for (ValueId value = 0; value < branch->size(); ++value) {
    const Node& node = (*branch)[value];
    if (node.is<prim::Gather, prim::Scatter>() || has_results(node.primitive)) return false;
  }
  return branch->size() <= kLongest;
}

Arrays select_branch(Graph& graph, const prim::Cond& cond, const Arrays& operands) {
  const Arrays arguments(operands.begin() + 1, operands.end());
  Arrays results = ops::call(graph, *cond.branches[0], arguments);
  for (int number = 1; number < std::ssize(cond.branches); ++number) {
    for (int i = 0; const Array& result : ops::call(graph, *cond.branches[number], arguments)) {
      results[i] = ops::where(operands[0] >= number, result, results[i]);
      ++i;
    }
  }
  return results;
}

/// Two scans of about one length are the halves of a long one, as checkpointing makes them.
bool can_flatten(const Node& node, std::int64_t outer_steps) {
  if (const auto* cond = node.as<prim::Cond>())
    return std::ranges::all_of(cond->branches, is_harmless);
  const auto* scan = node.as<prim::Scan>();
  return scan != nullptr && scan->length.is_constant() &&
         scan->length.value() <= std::min(kMostInnerSteps, outer_steps / 4) &&
         scan->length.value() * scan->body->size() <= kMostScalars;
}

}  // namespace

void flatten_body(Loop& loop) {
  for (bool found = loop.body.effects().empty(); found && loop.body.size() <= kMostScalars;) {
    const Graph old = loop.body;
    std::map<ValueId, Arrays> results;
    loop.rewrite([&](Loop& fresh, ValueId value, const auto& operands) -> std::optional<ValueId> {
      const Node& node = old[value];
      if (node.is<prim::Result>() && results.contains(node.operands[0])) {
        return results.at(node.operands[0])[node.as<prim::Result>()->number].id();
      }
      if (!can_flatten(node, old.guards().example(loop.length))) return std::nullopt;
      Arrays arrays;
      for (const ValueId operand : operands) arrays.push_back(fresh.inside(operand));
      results[value] = node.is<prim::Scan>()
                           ? write_out(fresh.body, *node.as<prim::Scan>(), arrays)
                           : select_branch(fresh.body, *node.as<prim::Cond>(), arrays);
      return LaneLoop::kNone;
    });
    found = !results.empty();
  }
}

Scalarized scalarize(const Loop& loop, std::int64_t unrolled) {
  try {
    return {Scalarizer(loop, unrolled).run()};
  } catch (Obstacle& obstacle) {
    return {.obstacle = std::move(obstacle.text)};
  }
}

}  // namespace treadle::loops
