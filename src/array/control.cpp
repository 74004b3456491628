#include "treadle/flat/control.h"

#include "array/functions.h"
#include "base/error.h"
#include "ops/elementwise.h"
#include "transforms/support.h"

namespace treadle::flat {

using namespace array;
using transforms::from;
using transforms::joined;
using transforms::part;

namespace {

std::string name_of(const Names& names, std::size_t position) {
  return names ? names(static_cast<int>(position)) : cat('[', position, ']');
}

/// Whether a weak array must take another type to meet one of `other`.
bool must_adopt(const ArrayType& type, const ArrayType& other) {
  if (!can_adopt(type, other)) return false;
  if (!other.weak) return true;
  const bool same_kind = can_adopt(other, type);
  return !same_kind || bit_width(other.dtype.real) > bit_width(type.dtype.real);
}

/// The body of a loop, traced for carries whose types it keeps.
struct Body {
  /// `f` takes the carries and then arrays of `others`, and gives the next carries first.
  Body(std::string_view loop, const StepFunction& f, const Arrays& first, const ArrayTypes& others,
       const Names& names) {
    for (const Array& x : first) carries.push_back(x.type());
    const std::size_t count = carries.size();
    for (bool settled = false; !settled;) {
      const ArrayTypes assumed = carries;
      const auto flattened = [&](const Arrays& inputs) {
        Step next = f(part(inputs, 0, count), from(inputs, count));
        settled = settle(loop, next.carries, names);
        return joined(next.carries, next.outputs);
      };
      traced = trace_types(loop, flattened, joined(assumed, others));
    }
  }

  /// Brings the next carries to the types of the present ones. Where instead a present one must
  /// change its element type, it gives false.
  bool settle(std::string_view loop, Arrays& next, const Names& names) {
    if (next.size() != carries.size()) {
      fail(ErrorKind::argument, "the body of ", loop, " takes ", carries.size(),
           " carries, but gives ", next.size());
    }
    bool settled = true;
    for (std::size_t i = 0; i < next.size(); ++i) {
      const ArrayType& given = next[i].type();
      if (must_adopt(carries[i], given)) {
        settled = settled && carries[i].dtype == given.dtype;
        carries[i] = given;
      }
    }
    for (std::size_t i = 0; settled && i < next.size(); ++i) {
      const ArrayType& given = next[i].type();
      if (!same_type(given, carries[i]) && !can_adopt(given, carries[i])) {
        fail(ErrorKind::argument, "the body of ", loop, " changes the type of carry",
             name_of(names, i), " from ", carries[i], " to ", given, ". A carry must keep its ",
             "type and shape: make the first value ", given, ", or convert the next one");
      }
      next[i] = adopt(next[i], carries[i]);
    }
    return settled;
  }

  /// The first carries, in the current graph.
  ops::Arrays start(const Arrays& first) const {
    ops::Arrays data;
    for (const Array& x : first) data.push_back(value_of(x, carries[data.size()].dtype).data);
    return data;
  }

  ArrayTypes carries;
  Traced traced;
};

/// Graphs that each take what all of the functions captured, and then their arguments.
std::vector<Subgraph> share_captures(const std::vector<Traced>& functions) {
  std::vector<TensorType> captured;
  for (const Traced& function : functions) {
    for (const Array& x : function.captured) captured.push_back(graph_type(x.type()));
  }
  std::vector<Subgraph> graphs;
  std::size_t first = 0;
  for (const Traced& function : functions) {
    const Graph& graph = *function.graph;
    const std::size_t own = function.captured.size();
    const auto arguments = part(graph.types(graph.inputs()), 0, graph.inputs().size() - own);
    graphs.push_back(
        ops::trace(graph, joined(captured, arguments), [&](Graph& inner, const ops::Arrays& in) {
          return ops::call(inner, graph,
                           joined(from(in, captured.size()), part(in, first, first + own)));
        }));
    first += own;
  }
  return graphs;
}

void require_scalar(const char* what, const Array& x, bool type_fits, const char* wanted) {
  if (x.rank() == 0 && type_fits && !x.dtype().complex) return;
  fail(ErrorKind::argument, what, " must be ", wanted, ", but it is ", x.type(),
       x.rank() == 0 ? "" : ". Reduce it, as with any() or all(), or use where or vmap");
}

Array incremented(const Array& counter) {
  return operation("fori_loop",
                   [&] { return array_like(value_of(counter).data + 1, counter.type()); });
}

/// The names of carries that follow a counter.
Names after_counter(const Names& names) {
  return [&names](int position) { return name_of(names, position - 1); };
}

Arrays count_steps(const Array& first, const Size& steps, const CountedBody& body,
                   const Arrays& carries, const Names& names) {
  const auto step = [&](const Arrays& state, const Arrays&) {
    return Step{joined(Arrays{incremented(state[0])}, body(state[0], from(state, 1)))};
  };
  const ScanOptions options{.length = steps < 0 ? 0 : steps};
  return from(scan(step, joined(Arrays{first}, carries), {}, options, after_counter(names)).carries,
              1);
}

/// The types that the results of all branches can take.
ArrayTypes common_results(std::string_view name, const std::vector<Traced>& branches,
                          const Names& names) {
  ArrayTypes common = branches[0].results;
  for (const Traced& branch : branches) {
    if (branch.results.size() != common.size()) {
      fail(ErrorKind::argument, "one branch of ", name, " gives ", common.size(),
           " arrays and another ", branch.results.size(), ", but they must give the same");
    }
    for (std::size_t i = 0; i < common.size(); ++i) {
      const ArrayType& given = branch.results[i];
      if (must_adopt(common[i], given)) common[i] = given;
      if (same_type(given, common[i]) || can_adopt(given, common[i])) continue;
      fail(ErrorKind::argument, "the branches of ", name, " must give the same types, but result",
           name_of(names, i), " is ", common[i], " in one and ", given, " in another. Convert or ",
           "broadcast one of them");
    }
  }
  return common;
}

Arrays branch(std::string_view name, const std::function<ops::Array()>& selector,
              const std::vector<Function>& functions, const Arrays& operands, const Names& names) {
  const ArrayTypes types = argument_types(operands);
  std::vector<Traced> branches;
  for (const Function& f : functions) branches.push_back(trace_types(name, f, types));
  const ArrayTypes results = common_results(name, branches, names);
  for (std::size_t i = 0; i < branches.size(); ++i) {
    if (std::ranges::equal(branches[i].results, results, same_type)) continue;
    // A second trace converts numbers from their full precision.
    const auto converted = [&](const Arrays& inputs) {
      Arrays given = functions[i](inputs);
      for (std::size_t n = 0; n < given.size(); ++n) given[n] = adopt(given[n], results.at(n));
      return given;
    };
    branches[i] = trace_types(name, converted, types);
  }
  return operations(name, [&] {
    ops::Arrays all{selector()};
    for (const Traced& traced : branches) all = joined(all, data_of(traced.captured));
    all = joined(all, data_of(as_arguments(operands)));
    return arrays_of(ops::apply_all(current_graph(), prim::Cond{share_captures(branches)}, all),
                     results);
  });
}

}  // namespace

Step scan(const StepFunction& step, const Arrays& carries, const Arrays& sequences,
          const ScanOptions& options, const Names& names) {
  std::optional<Size> length = options.length;
  ArrayTypes elements;
  for (const Array& x : sequences) {
    if (x.rank() == 0) {
      fail(ErrorKind::argument, "scan steps along the first axis of each sequence, but one is ",
           x.type(), ". Use it from outside the body if it is the same in every step");
    }
    if (length && *length != x.size(0)) {
      fail(ErrorKind::argument, "scan has ", *length, " steps, but one sequence is ", x.type(),
           ". All must have that length along their first axis");
    }
    if (!length) length = x.size(0);
    elements.push_back({x.dtype(), from(x.shape(), 1), x.is_weak()});
  }
  if (!length || *length < 0) {
    fail(ErrorKind::argument, "scan needs a sequence, or a length of 0 or more");
  }

  const Body body("scan", step, carries, elements, names);
  const Arrays results = operations("scan", [&] {
    const prim::Scan loop{.body = captured_first(body.traced),
                          .length = to_dim(*length),
                          .constants = static_cast<int>(body.traced.captured.size()),
                          .carries = static_cast<int>(carries.size()),
                          .reverse = options.reverse};
    const ops::Arrays operands =
        joined(data_of(body.traced.captured), body.start(carries), data_of(sequences));
    return arrays_of(options.checkpoint
                         ? transforms::checkpointed_scan(current_graph(), loop, operands)
                         : ops::apply_all(current_graph(), loop, operands),
                     body.traced.results);
  });
  return {part(results, 0, carries.size()), from(results, carries.size())};
}

Arrays while_loop(const std::function<Array(const Arrays&)>& condition, const Function& body,
                  const Arrays& carries, const Names& names) {
  const auto step = [&](const Arrays& state, const Arrays&) { return Step{body(state)}; };
  const Body loop("while_loop", step, carries, {}, names);
  const auto test = [&](const Arrays& state) {
    const Array more = condition(state);
    require_scalar("the condition of while_loop", more, more.dtype() == DType::boolean,
                   "a boolean scalar");
    return Arrays{more};
  };
  const Traced tested = trace_types("while_loop", test, loop.carries);
  return operations("while_loop", [&] {
    const std::vector<Subgraph> graphs = share_captures({tested, loop.traced});
    const ops::Arrays constants = data_of(joined(tested.captured, loop.traced.captured));
    const prim::While primitive{graphs[0], graphs[1], static_cast<int>(constants.size())};
    return arrays_of(
        ops::apply_all(current_graph(), primitive, joined(constants, loop.start(carries))),
        loop.carries);
  });
}

Arrays fori_loop(const Size& lower, const Size& upper, const CountedBody& body,
                 const Arrays& carries, const Names& names) {
  const Array first(lower);
  const bool wide = Array(upper.example()).dtype() == DType::i64;
  return count_steps(wide ? adopt(first, {DType::i64, {}, true}) : first, upper - lower, body,
                     carries, names);
}

Arrays fori_loop(const Array& lower, const Array& upper, const CountedBody& body,
                 const Arrays& carries, const Names& names) {
  for (const Array& bound : {lower, upper}) {
    require_scalar("a bound of fori_loop", bound, is_integer(bound.dtype().real), "an integer");
  }
  const bool upper_leads =
      must_adopt(lower.type(), upper.type()) ||
      (!upper.is_weak() && bit_width(upper.dtype().real) > bit_width(lower.dtype().real));
  const ArrayType& type = (upper_leads ? upper : lower).type();
  const Array first = adopt(lower, type);
  if (!lower.is_traced() && !upper.is_traced()) {
    return count_steps(first, Size(upper.item().integer) - lower.item().integer, body, carries,
                       names);
  }
  const auto condition = [&](const Arrays& state) {
    return operation("fori_loop",
                     [&] { return value_of(state[0]).data < value_of(upper, type.dtype).data; });
  };
  const auto step = [&](const Arrays& state) {
    return joined(Arrays{incremented(state[0])}, body(state[0], from(state, 1)));
  };
  return from(while_loop(condition, step, joined(Arrays{first}, carries), after_counter(names)), 1);
}

Arrays select_branch(const Array& index, const std::vector<Function>& branches,
                     const Arrays& operands, const Names& names) {
  require_scalar("the index of switch", index, is_integer(index.dtype().real), "an integer scalar");
  if (branches.empty()) fail(ErrorKind::argument, "switch needs at least one branch");
  const auto selector = [&] {
    const ops::Array given = value_of(index).data;
    // A wide index is clipped first, so that it cannot wrap.
    const bool wide = bit_width(given.dtype()) >= 32 && given.dtype() != DType::i32;
    return ops::cast(wide ? ops::clip(given, 0, branches.size() - 1) : given, DType::i32);
  };
  return branch("switch", selector, branches, operands, names);
}

Arrays cond(const Array& predicate, const Function& if_true, const Function& if_false,
            const Arrays& operands, const Names& names) {
  require_scalar("the predicate of cond", predicate, true, "a real or boolean scalar");
  const auto selector = [&] {
    return ops::cast(value_of(predicate, DType::boolean).data, DType::i32);
  };
  return branch("cond", selector, {if_false, if_true}, operands, names);
}

}  // namespace treadle::flat
