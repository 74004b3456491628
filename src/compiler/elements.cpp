#include "compiler/elements.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "tiles/maths.h"
#include "tiles/thread_ops.h"
#include "tiles/vector_loads.h"
#include "tiles/wide_loads.h"

namespace treadle {

using kernel::Value;

namespace {

/// Whether `node` is x / (sqrt(y) + epsilon) in f32, as in norms and optimizers. Nobody counts on
/// such a quotient to be whole, and its divisor has a normal reciprocal unless it is 0 or infinite.
bool divides_by_root(const Graph& graph, const Node& node) {
  if (!node.is(Fn::div) || compute_type(node.type.dtype) != DType::f32) return false;
  const Node& divisor = graph[viewed(graph, node.operands[1])];
  if (!divisor.is(Fn::add)) return divisor.is(Fn::sqrt);
  const std::optional<Scalar> epsilon = uniform_value(graph, divisor.operands[1]);
  return graph[divisor.operands[0]].is(Fn::sqrt) && epsilon && epsilon->to_double() > 1e-30 &&
         epsilon->to_double() <= 1;
}

}  // namespace

/// One evaluation. It remembers its results, as a value may be reached along many paths.
class Elements::Walk {
 public:
  Walk(Elements& owner, const Known& known)
      : owner_(owner),
        graph_(owner.graph_),
        builder_(owner.builder_),
        known_(known),
        unpadded_(builder_.always()) {}

  /// Whether no padding was met so far.
  Value unpadded() const { return unpadded_; }

  Value get(ValueId value, Index index, Value mask) {
    if (const auto found = known_.find(value); found != known_.end()) {
      owner_.computed_.insert(value);
      return found->second;
    }
    const Node& node = graph_[value];
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (node.type.shape[axis] == 1) index[axis] = 0;
    }
    if (const auto found = owner_.diverted_.find(value); found != owner_.diverted_.end())
      return found->second(value, index, mask);
    if (!owner_.is_computed_here(value)) {
      const bool overhangs = parts_ > 0 && owner_.neighbour_;
      return overhangs ? load_in_part(value, index, mask) : owner_.load(value, index, mask);
    }
    if (is_view(node)) return get(node.operands[0], index_in_operand(graph_, node, index), mask);

    for (auto [it, end] = results_.equal_range(value); it != end; ++it) {
      if (it->second.mask == mask.id && it->second.index == index) return it->second.element;
    }
    if (!node.operands.empty() && !is_widening(graph_, node)) owner_.computed_.insert(value);
    const At at{value, node, index, mask};
    const Value element = std::visit([&](const auto& p) { return compute(p, at); }, node.primitive);
    results_.emplace(value, Result{std::move(index), mask.id, element});
    return element;
  }

  Index locate(ValueId value, const Index& index, Value& mask) {
    const Node& node = graph_[value];
    const auto* gather = node.as<prim::Gather>();
    const Axes& follows = gather != nullptr ? gather->follows : node.as<prim::Scatter>()->follows;
    auto next = node.operands.begin() + (gather != nullptr ? 1 : 2);
    const Value wanted = mask;
    Index place;
    for (const int followed : follows) {
      const Check check{value, static_cast<int>(place.size()),
                        graph_[node.operands[0]].type.shape[place.size()]};
      place.push_back(followed == prim::kIndexed
                          ? owner_.checked(check, get(*next++, index, wanted), mask)
                          : index[followed]);
    }
    return place;
  }

 private:
  struct At {
    ValueId value;
    const Node& node;
    const Index& index;
    Value mask;
  };
  struct Result {
    Index index;
    kernel::Id mask;
    Value element;
  };

  Value operand(const At& at, int number) {
    return get(at.node.operands[number], at.index, at.mask);
  }

  Value compute(const auto& /*primitive*/, const At& at) {
    if (at.node.is<prim::Dot, prim::Reduce>() && owner_.supplier_)
      return owner_.supplier_(at.value, at.index, at.mask);
    if (!at.node.is<prim::Constant, prim::Map, prim::Cast, prim::Bitcast>()) {
      bug(cat(name_of(at.node.primitive), " cannot be computed element by element"));
    }
    std::vector<Value> operands;
    operands.reserve(at.node.operands.size());
    for (int i = 0; i < std::ssize(at.node.operands); ++i) operands.push_back(operand(at, i));
    return owner_.apply(graph_, at.node, operands);
  }

  Value compute(const prim::Size& size, const At& /*at*/) {
    return cast(builder_.value(size.value), DType::i64);
  }

  Value compute(const prim::Iota& /*iota*/, const At& at) {
    return cast(builder_.value(at.index[0]), DType::i64);
  }

  Value compute(const prim::Stored& /*stored*/, const At& at) { return operand(at, 0); }

  /// Loads from a part of a padded or joined value, which may hold only some rows of a square.
  Value load_in_part(ValueId value, const Index& index, Value mask) {
    const int neighbour = std::exchange(owner_.neighbour_, std::nullopt).value();
    const int before = builder_.scattered_accesses();
    const Value plain = owner_.load(value, index, mask);
    owner_.neighbour_ = neighbour;
    const bool gathered = builder_.scattered_accesses() > before;
    const bool uniform = mask.lanes() == 1 || mask.is_true();
    if (!gathered || !uniform || owner_.emission_.context.target.is_gpu()) return plain;
    Index last = graph_[value].type.shape;
    for (Dim& position : last) position += -1;
    const std::pair bounds(owner_.offset(value, Index(last.size())), owner_.offset(value, last));
    return cast(
        load_across(builder_, owner_.memory(value), owner_.offset(value, index), neighbour, bounds),
        plain.dtype());
  }

  /// `part` where it covers the index, which it does from `start` on along `axis`, else `rest`.
  Value overlay(const At& at, ValueId part, int axis, const Dim& start, std::optional<Value> rest) {
    const Dim end = start + graph_[part].type.shape[axis];
    Index index = at.index;
    index[axis] += -start;
    Value inside = builder_.always();
    if (start != 0) inside = builder_.less(start - 1, at.index[axis]);
    if (end != at.node.type.shape[axis]) inside = inside & builder_.less(at.index[axis], end);
    if (at.node.is<prim::Pad>()) {
      if (owner_.unpadded_) inside = builder_.always();
      unpadded_ = unpadded_ & ~any(~inside);
    }
    if (inside.is_false()) {
      return rest.value_or(builder_.constant(compute_type(at.node.type.dtype), 0));
    }
    // One field of a record is always in range. Without a mask, the fields share their work, and
    // so do the lanes of a vector that crosses them.
    const bool field = at.node.is<prim::Concat>() && end == start + 1 &&
                       (axis == at.node.type.rank() - 1 || inside.lanes() > 1);
    ++parts_;
    const Value element = get(part, std::move(index), field ? at.mask : at.mask & inside);
    --parts_;
    return rest ? select(inside, element, *rest) : element;
  }

  Value compute(const prim::Pad& pad, const At& at) {
    const Value filler = get(at.node.operands[1], {}, builder_.always());
    return overlay(at, at.node.operands[0], pad.axis, pad.before, filler);
  }

  Value compute(const prim::Concat& concat, const At& at) {
    std::optional<Value> element;
    Dim start;
    for (const ValueId part : at.node.operands) {
      element = overlay(at, part, concat.axis, start, element);
      start += graph_[part].type.shape[concat.axis];
    }
    return element.value();
  }

  Value compute(const prim::Gather& /*gather*/, const At& at) {
    Value valid = at.mask;
    Index place = locate(at.value, at.index, valid);
    // A bad index has been replaced by 0, which is safe to read unless there is nothing at all.
    const ValueId data = at.node.operands[0];
    const bool masked = owner_.trying_ || product(graph_[data].type.shape) == 0;
    return get(data, std::move(place), masked ? valid : at.mask);
  }

  Elements& owner_;
  const Graph& graph_;
  kernel::Builder& builder_;
  const Known& known_;
  Value unpadded_;
  int parts_ = 0;  ///< Of how many padded or joined values it is reading a part.
  std::multimap<ValueId, Result> results_;
};

Elements::Elements(const Emission& emission, kernel::Builder& builder, int group,
                   std::vector<int> guests)
    : emission_(emission),
      graph_(emission.graph),
      builder_(builder),
      group_(group),
      groups_(std::move(guests)) {
  groups_.push_back(group);
  for (int number = 0; number < std::ssize(emission.counters); ++number) {
    const Dim& counter = emission.counters[number];
    const auto moves = [&](ValueId value) { return mentions(emission.starts[value], counter); };
    const auto counts = [&](int member) {
      const Group& own = emission.fusion.groups[member];
      return std::ranges::any_of(own.inputs, moves) || std::ranges::any_of(own.outputs, moves);
    };
    if (std::ranges::none_of(groups_, counts)) continue;
    const kernel::MemoryRef memory = builder.buffer(
        graph_.size() + number, kernel::Memory::Kind::input, counter_type(emission.context.target));
    counters_[to_string(counter)] =
        builder.name(builder.load(memory, 0, builder.always()), counter.range());
  }
}

Value Elements::get(ValueId value, const Index& index, Value mask, const Known& known) {
  return Walk(*this, known).get(value, index, mask);
}

void Elements::try_out(ValueId value, const Index& index, const Known& known) {
  trying_ = true;
  get(value, index, builder_.always(), known);
  trying_ = false;
}

bool Elements::is_computed_here(ValueId value) const {
  const Fusion& fusion = emission_.fusion;
  return !fusion.storage[value] || std::ranges::count(groups_, fusion.membership[value].group) > 0;
}

Value Elements::apply(const Graph& graph, const Node& node, const std::vector<Value>& operands) {
  const DType dtype = node.type.dtype;
  if (const auto* constant = node.as<prim::Constant>()) {
    ensure(constant->value.count() == 1, "a tensor was not hoisted");
    return builder_.constant(constant->value[0].cast(compute_type(dtype)));
  }
  if (node.is<prim::Cast>()) return cast(cast(operands[0], dtype), compute_type(dtype));
  if (node.is<prim::Bitcast>()) {
    const Value stored = cast(operands[0], graph[node.operands[0]].type.dtype);
    return cast(bitcast(stored, dtype), compute_type(dtype));
  }
  const PassContext& context = emission_.context;
  const bool rough = context.options.precision != DType::f32;
  if (rough && context.target.is_gpu() && divides_by_root(graph, node))
    return operands[0] * kernel::estimate(kernel::Estimate::reciprocal, operands[1]);
  return (rough ? kernel::apply_roughly : kernel::apply)(node.as<prim::Map>()->fn, operands,
                                                         context.target);
}

void Elements::prefetch(ValueId value, const Index& index) {
  prefetching_ = true;
  if (emission_.fusion.storage[value]) {
    load(value, index, builder_.always());
  } else {
    get(value, index, builder_.always());
  }
  prefetching_ = false;
}

Value Elements::avoids_padding(ValueId value, const Index& index) {
  const Known none;
  Walk walk(*this, none);
  walk.get(value, index, ~builder_.always());
  return walk.unpadded();
}

void Elements::without_padding(const std::function<void()>& body) {
  unpadded_ = true;
  body();
  unpadded_ = false;
}

Index Elements::locate(ValueId node, const Index& index, Value& mask) {
  computed_.insert(node);
  return Walk(*this, {}).locate(node, index, mask);
}

void Elements::write(std::span<const ValueId> outputs, const Index& point, Value mask,
                     Value store_mask, const Known& known) {
  Walk walk(*this, known);
  for (const ValueId output : outputs) {
    const Index index = instantiate(emission_.fusion.membership[output].position, point);
    store(output, index, mask & store_mask, walk.get(output, index, mask));
  }
}

void Elements::write_record(std::span<const ValueId> outputs, std::span<const Index> points,
                            Value mask, Value store_mask, std::span<const Known> known) {
  for (const ValueId output : outputs) {
    std::vector<Index> indices;
    std::vector<Value> fields;
    std::optional<Dim> start;
    bool adjacent = true;
    for (std::size_t i = 0; i < points.size(); ++i) {
      indices.push_back(instantiate(emission_.fusion.membership[output].position, points[i]));
      fields.push_back(
          cast(get(output, indices[i], mask, known[i]), emission_.fusion.storage[output].value()));
      const Dim offset = this->offset(output, indices[i]);
      if (!start) start = offset;
      adjacent = adjacent && offset - *start == static_cast<std::int64_t>(i);
    }
    if (adjacent && store_record(builder_, memory(output), *start, mask & store_mask, fields))
      continue;
    for (std::size_t i = 0; i < points.size(); ++i)
      store(output, indices[i], mask & store_mask, fields[i]);
  }
}

kernel::MemoryRef Elements::memory(ValueId value) {
  using Kind = kernel::Memory::Kind;
  Kind kind = emission_.weights[value] ? Kind::weight : Kind::input;
  if (emission_.fusion.membership[value].group == group_) kind = Kind::output;
  return builder_.buffer(value, kind, emission_.fusion.storage[value].value());
}

Dim Elements::offset(ValueId value, const Index& index) const {
  Dim within = emission_.layouts.offset(value, index);
  if (emission_.starts.empty()) return within;
  // A band has strides of its own, so where a value starts may depend on the index.
  const Dim start = instantiate({emission_.starts[value]}, index)[0];
  return within + start.substitute([&](const Dim::Atom& symbol) {
    const auto found = counters_.find(symbol.name);
    return found != counters_.end() ? std::optional(found->second) : std::nullopt;
  });
}

/// Where the fastest axes are short and their indices constant, the element is a field of a record.
/// Loading all of that serves the other fields too.
std::optional<Value> Elements::load_field(ValueId value, const Index& index, Value mask) {
  const Shape& shape = graph_[value].type.shape;
  std::int64_t size = 1;
  std::int64_t field = 0;
  for (const int axis : emission_.layouts.order(value) | std::views::reverse) {
    if (!index[axis].is_constant() || shape[axis].range().max > kernel::kLongestRecord / size)
      break;
    if (!shape[axis].is_constant()) break;
    field += index[axis].value() * size;
    size *= shape[axis].value();
  }
  // So is each half of a pair that a view has made of neighbours.
  if (size == 1 && !emission_.context.target.is_gpu() && product(shape).divisor() % 2 == 0) {
    size = 2;
    field = offset(value, index).offset() & 1;
  }
  const Dim start = offset(value, index) - field;
  const bool pays = emission_.context.target.is_gpu() ? size == 2 || builder_.lanes_of(start) > 1
                                                      : builder_.lanes_of(start) > 1;
  if (!pays || field < 0 || field >= size || start.divisor() % size != 0) return std::nullopt;
  const auto fields = load_record(builder_, memory(value), start, mask, static_cast<int>(size));
  return fields.empty() ? std::nullopt : std::optional(fields[field]);
}

Value Elements::load(ValueId value, const Index& index, Value mask) {
  if (const auto field = load_field(value, index, mask))
    return cast(*field, compute_type(graph_[value].type.dtype));
  const Dim offset = this->offset(value, index);
  if (prefetching_) {
    builder_.prefetch(memory(value), offset, emission_.context.target.is_gpu() ? 2 : 1);
    return builder_.constant(compute_type(graph_[value].type.dtype), 0);
  }
  if (emission_.context.target.is_gpu() && emission_.packed[value] &&
      builder_.lanes_of(offset) == 1) {
    const Dim count = product(graph_[value].type.shape);
    return cast(kernel::load_widely(builder_, memory(value), count, offset, mask),
                compute_type(graph_[value].type.dtype));
  }
  const int before = builder_.scattered_accesses();
  Value stored = emission_.context.target.is_gpu()
                     ? builder_.load(memory(value), offset, mask)
                     : load_nearby(builder_, memory(value), offset, mask);
  if (builder_.scattered_accesses() > before) {
    gathers_.push_back(offset);
    if (neighbour_ && mask.is_true())
      stored = load_across(builder_, memory(value), offset, *neighbour_);
  }
  return cast(stored, compute_type(graph_[value].type.dtype));
}

void Elements::store(ValueId value, const Index& index, Value mask, Value element) {
  builder_.store(memory(value), offset(value, index), mask,
                 cast(element, emission_.fusion.storage[value].value()));
}

Dim Elements::checked(const Check& check, Value index, Value& mask) {
  if (prefetching_) return builder_.name(cast(index, DType::i64), {0, check.size.range().max});
  const Dim& size = check.size;
  if (index.dtype() == DType::u64) {
    index = min(index, builder_.constant(DType::u64, std::numeric_limits<std::int64_t>::max()));
  }
  index = cast(index, DType::i64);
  const Value limit = cast(builder_.value(size), DType::i64);
  const Value zero = index.like(0);
  const Value wrapped = select(index < zero, index + limit, index);
  const Value valid = bitcast(wrapped, DType::u64) < bitcast(limit, DType::u64);

  const Value bad = trying_ ? ~builder_.always() : mask & ~valid;
  builder_.branch(any(bad), [&] {
    const auto number = std::ranges::find(checks_, check) - checks_.begin();
    if (number == std::ssize(checks_)) checks_.push_back(check);
    const kernel::MemoryRef status = builder_.buffer(BufferTag::of_check(static_cast<int>(number)),
                                                     kernel::Memory::Kind::output, DType::i64);
    const Value lowest = builder_.constant(Scalar::identity(Fn::max, DType::i64));
    builder_.store(status, 0, builder_.always(), index.like(1));
    builder_.store(status, 1, builder_.always(), reduce_lanes(Fn::max, select(bad, index, lowest)));
  });
  mask = mask & valid;
  return builder_.name(select(valid, wrapped, zero),
                       {0, std::max<std::int64_t>(size.range().max, 1) - 1});
}

}  // namespace treadle
