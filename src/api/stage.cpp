#include "api/stage.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "compiler/without_winograd.h"
#include "ops/narrow.h"

namespace treadle {
namespace {

/// The most elements of a tensor that the host reads, to know a shape.
constexpr std::int64_t kMostRead = 1 << 16;

bool can_be_symbol(std::int64_t size) {
  static const Range range = Dim::symbol("size").range();
  return size >= range.min && size <= range.max;
}

/// The element as a number whose magnitude a symbol could stand for.
std::optional<std::int64_t> as_symbolic(Scalar element) {
  const std::optional<Dim> whole = whole_number(element);
  if (!whole || element.dtype == DType::boolean) return std::nullopt;
  const std::int64_t number = whole->value();
  return can_be_symbol(number) || can_be_symbol(-1 - number) ? std::optional(number) : std::nullopt;
}

bool fits(const Dim& pattern, std::int64_t number, Bindings& sizes) {
  if (pattern.is_constant()) return pattern.offset() == number;
  const Dim::Term& term = pattern.terms().front();
  const std::int64_t size = number * term.coefficient;
  return can_be_symbol(size) && sizes.emplace(term.factors[0]->name, size).first->second == size;
}

bool fits(const Stage::Pattern& pattern, Held& tensor, Device& device, Bindings& sizes) {
  const auto size_fits = [&](const Dim& size, std::int64_t n) { return fits(size, n, sizes); };
  if (pattern.type.dtype != tensor.dtype ||
      !std::ranges::equal(pattern.type.shape, tensor.sizes, size_fits)) {
    return false;
  }
  std::int64_t position = 0;
  return !pattern.elements || std::ranges::all_of(*pattern.elements, [&](const auto& wanted) {
    const Scalar element = tensor.read(device, position++);
    if (const auto* exact = std::get_if<Scalar>(&wanted)) return *exact == element;
    const std::optional<std::int64_t> number = as_symbolic(element);
    return number && fits(std::get<Dim>(wanted), *number, sizes);
  });
}

/// The same guards, for an example that has more symbols.
Guards with_example(const Guards& old, const Bindings& example) {
  Guards guards(example);
  for (const Guards::Condition& condition : old.conditions()) require_again(condition, guards);
  return guards;
}

bool has_bit(std::uint64_t bits, std::int64_t number) {
  return number < 64 && ((bits >> number) & 1U) != 0;
}

}  // namespace

bool Stage::serves(Slots& slots, Device& device, Bindings& sizes) const {
  sizes.clear();
  for (const Use& use : uses) {
    Datum* datum = slots[use.slot].get();
    if (datum == nullptr || use.is_absent) {
      if (datum != nullptr || !use.is_absent) return false;
      continue;
    }
    const auto item_fits = [&](const Pattern& pattern, Held& tensor) {
      return fits(pattern, tensor, device, sizes);
    };
    if (datum->is_sequence != use.is_sequence ||
        !std::ranges::equal(use.items, datum->items, item_fits)) {
      return false;
    }
  }
  return guards->hold(sizes);
}

std::shared_ptr<const Executable> StageBuilder::operator()(const Graph& graph) const {
  return build(*setup, *model, direct ? without_winograd(graph) : graph, setup->ships_stages());
}

/// One attempt at importing a stage.
class StageCompiler::Draft {
 public:
  Draft(StageCompiler& compiler, Slots& slots, bool symbolic)
      : importer(graph, {.has_stages = true,
                         .is_setting = [this](int n) { return held(stage.inputs[n]).folded; }}),
        compiler_(compiler),
        slots_(slots),
        symbolic_(symbolic) {}

  Held& held(Stage::Item item) const { return slots_[item.slot]->items[item.number]; }

  onnx::Value load(int slot, const std::string& name) {
    const DatumPtr& datum = slots_[slot];
    Stage::Use use{slot, name, !datum, datum && datum->is_sequence};
    const std::string origin = graph.origin();
    graph.set_origin(name);
    ops::Arrays arrays;
    for (int number = 0; datum && number < std::ssize(datum->items); ++number) {
      arrays.push_back(load({slot, number}, use.items.emplace_back()));
    }
    graph.set_origin(origin);
    stage.uses.push_back(std::move(use));
    if (!datum) return {};
    if (const DType dtype = arrays.empty() ? DType::u8 : datum->items[0].dtype; is_narrow(dtype)) {
      if (datum->is_sequence) fail(ErrorKind::unsupported, "a sequence cannot hold ", dtype);
      return onnx::Narrow{ops::from_low_bits(arrays[0], dtype), dtype};
    }
    return datum->is_sequence ? onnx::Value(onnx::Sequence(arrays)) : arrays[0];
  }

  /// Completes the stage, which must leave these values and is followed by the one at `end`.
  Stage finish(const onnx::Outline::Stores& stores, int end) {
    for (const auto& [slot, value] : stores) {
      Stage::Store& store = stage.stores.emplace_back(Stage::Store{slot});
      if (const auto* sequence = std::get_if<onnx::Sequence>(&value)) {
        store.is_sequence = true;
        for (const ops::Array& item : sequence->items()) store.items.push_back(source_of(item));
      } else if (std::holds_alternative<std::monostate>(value)) {
        store.is_absent = true;
      } else if (const auto* narrow = std::get_if<onnx::Narrow>(&value)) {
        store.narrow = narrow->dtype;
        store.items.push_back(source_of(ops::to_low_bits(narrow->held, narrow->dtype)));
      } else {
        store.items.push_back(source_of(onnx::tensor_of(value, "a value between stages")));
      }
    }
    stage.end = end;
    stage.spent = compiler_.outline_->last_used(compiler_.position_, end);
    stage.guards = graph.shared_guards();
    if (!graph.outputs().empty()) {
      stage.executable = compiler_.build_(graph);
    }
    return std::move(stage);
  }

  Stage stage;
  Graph graph;
  onnx::Importer importer;

 private:
  ops::Array load(Stage::Item item, Stage::Pattern& pattern) {
    Held& tensor = held(item);
    pattern.type.dtype = tensor.dtype;
    if (!compiler_.read_.contains(item) || tensor.count() > kMostRead || is_narrow(tensor.dtype)) {
      for (int axis = 0; axis < std::ssize(tensor.sizes); ++axis) {
        pattern.type.shape.push_back(
            dim_for(item, axis, tensor.sizes[axis], has_bit(tensor.varying_axes, axis)));
      }
      stage.inputs.push_back(item);
      return ops::input(graph,
                        {is_narrow(tensor.dtype) ? DType::u8 : tensor.dtype, pattern.type.shape});
    }
    pattern.type.shape.assign(tensor.sizes.begin(), tensor.sizes.end());
    std::vector<FoldedElement>& elements = pattern.elements.emplace();
    ops::Arrays parts;
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      const Scalar element = tensor.read(*compiler_.build_.setup->device.device, i);
      // A lone number from the device is a count or a length. A list also holds fixed sizes.
      const bool expected =
          tensor.folded ? has_bit(tensor.varying_elements, i) : tensor.count() == 1;
      const std::optional<std::int64_t> number = as_symbolic(element);
      const Dim size = number ? dim_for(item, -1 - i, *number, expected) : Dim();
      elements.push_back(size.is_constant() ? FoldedElement(element) : size);
      parts.push_back(size.is_constant() ? ops::constant(graph, element)
                                         : ops::Operand(size).in(graph, tensor.dtype));
    }
    return parts.empty() ? ops::full(graph, pattern.type, 0)
                         : ops::reshape(ops::stack(parts, 0), pattern.type.shape);
  }

  Dim dim_for(Stage::Item item, std::int64_t axis, std::int64_t value, bool expected_to_vary) {
    History& history = compiler_.histories_[{item, axis}];
    if (history.latest != compiler_.compilations_) {
      history = {compiler_.compilations_, value, mix(history.hash, value),
                 history.varies || (history.latest >= 0 && history.value != value)};
    }
    history.varies = history.varies || expected_to_vary;
    const std::int64_t size = std::abs(value);
    if (!symbolic_ || !history.varies || !can_be_symbol(size)) return value;
    const auto [place, is_new] =
        symbols_.try_emplace({history.hash, value}, cat("size", symbols_.size()));
    if (is_new) {
      example_[place->second] = size;
      graph.guards() = with_example(graph.guards(), example_);
    }
    return Dim::symbol(place->second) * (value < 0 ? -1 : 1);
  }

  Stage::Source source_of(const ops::Array& x) {
    if (const Folded* folded = importer.peek(x)) return {*folded};
    if (const auto* input = graph[x.id()].as<prim::Input>()) return {stage.inputs[input->number]};
    Stage::Source source{static_cast<int>(graph.outputs().size())};
    graph.add_output(x.id());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!x.size(axis).is_constant()) source.varying_axes |= std::uint64_t{1} << axis;
    }
    return source;
  }

  StageCompiler& compiler_;
  Slots& slots_;
  bool symbolic_;
  std::map<std::pair<std::uint64_t, std::int64_t>, std::string> symbols_;
  Bindings example_;
};

std::shared_ptr<const Stage> StageCompiler::compile(Slots& slots) {
  ++compilations_;
  try {
    return std::make_shared<const Stage>(cut(slots, /*symbolic=*/true));
  } catch (const Error& error) {
    // What cannot be done for symbolic sizes can often be done for known ones.
    if (error.kind() != ErrorKind::unsupported) throw;
  }
  return std::make_shared<const Stage>(cut(slots, /*symbolic=*/false));
}

bool StageCompiler::must_read(const Draft& draft, std::span<const int> inputs) {
  const std::size_t before = read_.size();
  for (const int input : inputs) read_.insert(draft.stage.inputs[input]);
  return read_.size() > before;
}

/// Each attempt learns of a value to read or of an earlier end. The one that succeeds starts
/// afresh, so that no failure leaves it an input or a guard.
Stage StageCompiler::cut(Slots& slots, bool symbolic) {
  const auto is_sequence = [&](int slot) { return slots[slot] && slots[slot]->is_sequence; };
  const auto loader = [](Draft& draft) {
    return [&draft](int slot, const std::string& name) { return draft.load(slot, name); };
  };
  for (int end = outline_->size();;) {
    Draft draft(*this, slots, symbolic);
    int position = position_;
    try {
      return draft.finish(
          outline_->import(draft.importer, loader(draft), is_sequence, position, end), end);
    } catch (const onnx::NeedsValue& need) {
      if (!must_read(draft, need.inputs)) {
        fail(ErrorKind::unsupported, need.what(), ", which has more than ", kMostRead, " elements");
      }
    } catch (const onnx::NeedsData& need) {
      if (position > position_) {
        end = position;
        continue;
      }
      Draft host(*this, slots, symbolic);
      onnx::Outline::Stores constants;
      host.stage.host = outline_->for_host(host.importer, loader(host), position, constants);
      if (host.stage.host) return host.finish(constants, position + 1);
      if (!must_read(draft, need.inputs)) {
        fail(ErrorKind::unsupported, "in ", outline_->statement(position), ": ", need.what(),
             ", and no stage can end inside this operator");
      }
    }
  }
}

}  // namespace treadle
