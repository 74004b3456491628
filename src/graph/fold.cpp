#include "graph/fold.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// The most elements of a value that is folded unasked. Larger constants are compiled.
constexpr std::int64_t kSmall = 64;
/// The most elements of all forced values together.
constexpr std::int64_t kMostForced = std::int64_t{1} << 22;

using Position = std::vector<std::int64_t>;
using Values = std::vector<std::optional<Folded>>;

std::size_t offset_of(const Folded& tensor, const Position& position) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    // An axis of size 1 ignores the position, which is all that broadcasting and reducing take.
    if (tensor.sizes[axis] != 1) offset = offset * tensor.sizes[axis] + position[axis];
  }
  return offset;
}

const FoldedElement& at(const Folded& tensor, const Position& position) {
  return tensor.elements[offset_of(tensor, position)];
}

template <class Visit>
void for_each_position(const Position& sizes, const Visit& visit) {
  if (std::ranges::count(sizes, 0) != 0) return;
  Position position(sizes.size());
  for (bool more = true; more;) {
    visit(position);
    more = false;
    for (std::size_t axis = sizes.size(); !more && axis-- > 0;) {
      more = ++position[axis] < sizes[axis];
      if (!more) position[axis] = 0;
    }
  }
}

Folded evaluate(const Node& node, const Values& values, Guards& guards, std::int64_t limit);

/// One overload for each primitive, which fills in the elements of `out`.
struct Evaluation {
  const std::vector<const Folded*>& in;
  Guards& guards;
  std::int64_t limit;
  Folded& out;

  template <class Rule>
  void generate(const Rule& rule) const {
    for_each_position(out.sizes, [&](const Position& p) { out.elements.emplace_back(rule(p)); });
  }
  FoldedElement combine(Fn fn, const FoldedElement& a, const FoldedElement& b) const {
    const std::array operands{a, b};
    return fold_function(fn, out.dtype, operands, guards);
  }
  /// The position in the data of a Gather or Scatter, whose indices are the operands from `next`
  /// on.
  Position locate(const Axes& follows, const Position& p, std::size_t next) const {
    Position place;
    for (const int followed : follows) {
      const std::int64_t size = in[0]->sizes[place.size()];
      const std::int64_t index =
          followed == prim::kIndexed ? guards.pin(to_dim(at(*in[next++], p))) : p[followed];
      if (index < -size || index >= size) {
        fail(ErrorKind::argument, "index ", index, " is out of range for an axis of size ", size);
      }
      place.push_back(index < 0 ? index + size : index);
    }
    return place;
  }

  void operator()(const prim::Input& /*unused*/) const { bug("an input cannot be folded"); }
  void operator()(const prim::Constant& c) const {
    for (std::int64_t i = 0; i < c.value.count(); ++i) out.elements.emplace_back(c.value[i]);
  }
  void operator()(const prim::Size& size) const {
    out.elements = {to_element(size.value, out.dtype, guards)};
  }
  void operator()(const prim::Iota& /*unused*/) const {
    generate([&](const Position& p) { return Scalar::of(out.dtype, p[0]); });
  }
  void operator()(const prim::Map& map) const {
    std::vector<FoldedElement> operands(in.size());
    generate([&](const Position& p) {
      for (std::size_t i = 0; i < in.size(); ++i) operands[i] = at(*in[i], p);
      return fold_function(map.fn, in.back()->dtype, operands, guards);
    });
  }
  void operator()(const prim::Cast& cast) const {
    generate([&](const Position& p) -> FoldedElement {
      const FoldedElement& element = at(*in[0], p);
      if (const auto* scalar = std::get_if<Scalar>(&element)) return scalar->cast(cast.to);
      return to_element(to_dim(element), cast.to, guards);
    });
  }
  void operator()(const prim::Reshape& /*unused*/) const { out.elements = in[0]->elements; }
  void operator()(const prim::Stored& /*unused*/) const { out.elements = in[0]->elements; }
  void operator()(const prim::Barrier& /*unused*/) const { out.elements = in[0]->elements; }
  void operator()(const prim::Transpose& transpose) const {
    Position source(out.sizes.size());
    generate([&](const Position& p) {
      for (std::size_t axis = 0; axis < p.size(); ++axis) source[transpose.order[axis]] = p[axis];
      return at(*in[0], source);
    });
  }
  void operator()(const prim::Broadcast& /*unused*/) const {
    generate([&](const Position& p) { return at(*in[0], p); });
  }
  void operator()(const prim::Slice& slice) const {
    generate([&](Position p) {
      p[slice.axis] = guards.pin(slice.start) + p[slice.axis] * slice.step;
      return at(*in[0], p);
    });
  }
  void operator()(const prim::Pad& pad) const {
    generate([&](Position p) {
      p[pad.axis] -= guards.pin(pad.before);
      const bool inside = p[pad.axis] >= 0 && p[pad.axis] < in[0]->sizes[pad.axis];
      return inside ? at(*in[0], p) : in[1]->elements[0];
    });
  }
  void operator()(const prim::Concat& concat) const {
    out.elements.resize(product(Shape(out.sizes.begin(), out.sizes.end())).value());
    std::int64_t start = 0;
    for (const Folded* part : in) {
      for_each_position(part->sizes, [&](const Position& p) {
        Position place = p;
        place[concat.axis] += start;
        out.elements[offset_of(out, place)] = at(*part, p);
      });
      start += part->sizes[concat.axis];
    }
  }
  void operator()(const prim::Windows& windows) const {
    generate([&](Position p) {
      p[windows.axis] = p[windows.axis] * windows.stride + p[windows.axis + 1] * windows.dilation;
      p.erase(p.begin() + windows.axis + 1);
      return at(*in[0], p);
    });
  }
  void operator()(const prim::Gather& gather) const {
    generate([&](const Position& p) { return at(*in[0], locate(gather.follows, p, 1)); });
  }
  void operator()(const prim::Scatter& scatter) const {
    out.elements = in[0]->elements;
    for_each_position(in[1]->sizes, [&](const Position& p) {
      FoldedElement& element = out.elements[offset_of(out, locate(scatter.follows, p, 2))];
      element = scatter.combine ? combine(*scatter.combine, element, at(*in[1], p)) : at(*in[1], p);
    });
  }
  void operator()(const prim::Reduce& reduce) const {
    generate([&](const Position& /*unused*/) { return Scalar::identity(reduce.fn, out.dtype); });
    for_each_position(in[0]->sizes, [&](const Position& p) {
      FoldedElement& element = out.elements[offset_of(out, p)];
      element = combine(reduce.fn, element, at(*in[0], p));
    });
  }
  void operator()(const prim::Cumulative& cumulative) const {
    generate([&](Position p) {
      const FoldedElement& element = at(*in[0], p);
      return p[cumulative.axis]-- == 0 ? element : combine(cumulative.fn, at(out, p), element);
    });
  }
  void operator()(const auto& other) const {
    fail(ErrorKind::unsupported, "the result of ", name_of(other), " cannot decide a shape");
  }
  void operator()(const prim::Composite& composite) const {
    const Graph& body = *composite.body;
    Values values;
    for (ValueId value = 0; value < body.size(); ++value) {
      const auto* input = body[value].as<prim::Input>();
      values.emplace_back(input != nullptr ? *in[input->number]
                                           : evaluate(body[value], values, guards, limit));
    }
    out = values[body.outputs()[0]].value();
  }
};

Folded evaluate(const Node& node, const Values& values, Guards& guards, std::int64_t limit) {
  if (guards.example(product(node.type.shape)) > limit) {
    fail(ErrorKind::unsupported, "deciding a shape takes a tensor of shape ",
         guards.example(node.type.shape), ", which passes the limit of ", kMostForced,
         " elements in all");
  }
  Folded result{node.type.dtype, {}, {}};
  for (const Dim& size : node.type.shape) result.sizes.push_back(guards.pin(size));
  std::vector<const Folded*> operands;
  for (const ValueId operand : node.operands) operands.push_back(&values[operand].value());
  std::visit(Evaluation{operands, guards, limit, result}, node.primitive);
  return result;
}

bool is_small(const Shape& shape) {
  const auto modest = [](const Dim& size) { return size.is_constant() && size.value() <= kSmall; };
  return std::ranges::all_of(shape, modest) && product(shape).value() <= kSmall;
}

std::optional<Folded> evaluate_for_free(const Node& node, const Values& values,
                                        const Guards& guards) {
  if (node.is<prim::Input, prim::Dot, prim::Mix, prim::Sort, prim::Fourier, prim::Bitcast>() ||
      has_results(node.primitive) ||
      !std::ranges::all_of(node.operands, [&](ValueId v) { return values[v].has_value(); }) ||
      !is_small(node.type.shape) || !std::ranges::all_of(node.operands, [&](ValueId v) {
        return std::ssize(values[v].value().elements) <= kSmall;
      })) {
    return std::nullopt;
  }
  Guards trial = guards;
  try {
    Folded result = evaluate(node, values, trial, kSmall);
    if (trial.conditions().size() == guards.conditions().size()) return result;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Nothing may need this node. If something does, forcing or running it reports the fault.
  }
  return std::nullopt;
}

}  // namespace

void Folder::catch_up() {
  while (std::ssize(known_) < graph_->size()) {
    const Node& node = (*graph_)[static_cast<ValueId>(known_.size())];
    known_.push_back(evaluate_for_free(node, known_, graph_->guards()));
  }
}

std::vector<ValueId> Folder::unknown_ancestors(ValueId value) {
  catch_up();
  std::set<ValueId> found;
  for (std::vector pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (known_[next] || !found.insert(next).second) continue;
    const std::vector<ValueId>& operands = (*graph_)[next].operands;
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  return {found.begin(), found.end()};
}

const Folded* Folder::peek(ValueId value) {
  catch_up();
  const std::optional<Folded>& known = known_[value];
  return known && std::ssize(known->elements) <= kSmall ? &*known : nullptr;
}

const Folded& Folder::force(ValueId value) {
  for (const ValueId next : unknown_ancestors(value)) {
    known_[next] =
        evaluate((*graph_)[next], known_, graph_->guards(), kMostForced - forced_elements_);
    forced_elements_ += std::ssize(known_[next].value().elements);
  }
  return known_[value].value();
}

std::vector<int> Folder::inputs_of(ValueId value) {
  std::vector<int> numbers;
  for (const ValueId next : unknown_ancestors(value)) {
    if (const auto* input = (*graph_)[next].as<prim::Input>()) numbers.push_back(input->number);
  }
  return numbers;
}

}  // namespace treadle
