// Loops, branches, host functions and updates in place: rows of the table, and random graphs.

#include "table_control.h"

#include <algorithm>

#include "treadle/host_function.h"

namespace treadle::test {
using namespace ops;  // NOLINT(*-using-namespace)

namespace {

Subgraph traced(const Graph& outer, const std::vector<TensorType>& types, const Body& body) {
  return trace(outer, types, [&](Graph& /*graph*/, In in) { return Arrays(body(in)); });
}

Arrays add_scan(In operands, prim::Scan node, const Body& body) {
  std::vector<TensorType> types = types_of(operands);
  for (TensorType& type : std::span(types).subspan(node.constants + node.carries)) {
    type.shape.erase(type.shape.begin());
  }
  node.body = traced(operands[0].graph(), types, body);
  return apply_all(operands[0].graph(), std::move(node), operands);
}

}  // namespace

Arrays scan(In operands, int constants, int carries, const Dim& length, const Body& body,
            bool reverse) {
  return add_scan(operands, {{}, length, constants, carries, reverse}, body);
}

Arrays replay(In operands, int constants, int carries, const Dim& length, const Body& body,
              bool reverse) {
  return add_scan(operands, {{}, length, constants, carries, reverse, "the test says so"}, body);
}

Arrays loop(In operands, int constants, const Body& condition, const Body& body) {
  Graph& graph = operands[0].graph();
  const std::vector<TensorType> types = types_of(operands);
  return apply_all(
      graph, prim::While{traced(graph, types, condition), traced(graph, types, body), constants},
      operands);
}

Arrays cond(const Array& selector, Arrays operands, const std::vector<Body>& bodies) {
  prim::Cond node;
  for (const Body& body : bodies) {
    node.branches.push_back(traced(selector.graph(), types_of(operands), body));
  }
  operands.insert(operands.begin(), cast(selector, DType::i32));
  return apply_all(selector.graph(), node, operands);
}

Arrays on_host(In operands) {
  const auto call = [](HostTensors inputs, HostTensors outputs) {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const auto to = outputs[i].values<std::uint32_t>();
      std::ranges::reverse_copy(inputs[i].values<const std::uint32_t>(), to.begin());
      for (std::uint32_t& element : to) element += i;
    }
  };
  Arrays bits;
  for (const Array& operand : operands) bits.push_back(cast(operand, DType::u32));
  const auto function = std::make_shared<HostFunction>("backwards", call);
  Arrays results = apply_all(operands[0].graph(), prim::Host{function, types_of(bits)}, bits);
  for (Array& result : results) result = cast(result, DType::i32);
  return results;
}

Array set_row(const Array& x, const Array& position, const Array& row) {
  Axes follows = axis_range(-1, x.rank() - 1);
  return apply(prim::Scatter{follows, {}, true}, {x, row, broadcast_to(position, row.shape())});
}

Array zero(const Array& like) { return full(like.graph(), {DType::i32, {}}, 0); }
Source integers(Shape shape) { return whole(std::move(shape), -5, 5, DType::i32); }

namespace {

void add_scans(Table& row) {
  for (const Dim& length : {Dim(0), Dim(1), Dim(7), Dim(331), kM}) {
    for (const bool reverse : {false, true}) {
      row(cat("scan of ", length, reverse ? " steps back" : " steps"),
          [=](In in) {
            const auto step = [](In s) -> Outputs {
              const Array next = tanh(matmul(s[1], s[0]) * 0.25 + s[3]);
              return {next, s[1], next * s[2], sum(next, {0, 1})};
            };
            return replay(in, 1, 2, length, step, reverse);
          },
          {reverse ? normal({5, 5}) : weight(normal({5, 5})), normal({3, 5}), normal({3, 5}),
           normal({length, 3, 5})})
          .slack = 10;
    }
  }
  row("scan, nested",
      [](In in) {
        return replay(in, 0, 1, kN, [](In s) {
          return replay(
              s, 0, 1, kM, [](In t) -> Outputs { return {flip(t[0], 0) * 3 + t[1], t[0]}; }, true);
        });
      },
      {integers({3}), integers({kN, kM, 3})});
  row("scan, with work that never changes",
      [](In in) {
        return replay(in, 2, 2, kM, [](In s) -> Outputs {
          return {tanh(matmul(s[2], softmax(s[0])) + exp(s[1]) * s[3]), s[3], exp(s[1])};
        });
      },
      {normal({20, 20}), weight(normal({20})), normal({kN, 20}), normal({20})});
  row("scan of narrow types",
      [](In in) {
        return replay(in, 0, 1, 9,
                      [](In s) -> Outputs { return {flip(s[0], 0) + s[1], s[1] < s[0], s[2]}; });
      },
      {whole({3}, 0, 9, DType::u8), whole({9, 3}, 0, 9, DType::u8), normal({9, 5}, DType::f16)});
  row("scan that fills a carry",
      [](In in) {
        return replay({in[0], zero(in[0]), in[1]}, 0, 2, kM, [](In s) -> Outputs {
          return {set_row(s[0], s[1], take(s[0], s[1] - 1, 0) + s[2]), s[1] + 1};
        });
      },
      {integers({kM + 1, 6}), integers({kM, 6})});
}

void add_branches(Table& row) {
  for (const int limit : {0, 4, 5}) {
    row(cat("while of ", limit, " steps"),
        [](In in) {
          return loop(
              {in[0], zero(in[0]), in[1]}, 1, [](In s) { return s[1] < s[0]; },
              [](In s) -> Outputs { return {s[1] + 1, flip(s[2], 1) * 3 + s[1]}; });
        },
        {cycle({}, {1.0 * limit}, DType::i32), integers({kN, 7})});
  }
  for (const int start : {1, 2, 27}) {
    row(cat("while on scalars, from ", start),
        [](In in) {
          return loop(
              {in[0], zero(in[0])}, 0, [](In s) { return s[0] > 1; },
              [](In s) -> Outputs {
                return {where((s[0] & 1) > 0, s[0] * 3 + 1, s[0] / 2), s[1] + 1};
              });
        },
        {cycle({}, {1.0 * start}, DType::i32)});
  }
  row("cond of every number, in a scan",
      [](In in) {
        return replay(in, 0, 1, 12, [](In s) -> Outputs {
          const Array next = cond(
              s[1], {s[0], s[1]},
              {[](In t) { return t[0]; }, [](In t) { return set_row(t[0], t[1], sum(t[0], {0})); },
               [](In t) { return flip(t[0], 0) + 1; }})[0];
          return {next, next};
        });
      },
      {integers({4, 3}), cycle({12}, {1, 0, 2, -7, 1, 9}, DType::i32)});
  row("cond whose other branch would fail",
      [](In in) {
        return cond(in[0], {in[1], in[2]},
                    {[](In s) { return take(s[0], s[1], 0); }, [](In s) { return s[1] + 1; }});
      },
      {cycle({}, {1}, DType::i32), weight(integers({4})), weight(cycle({3}, {99}, DType::i32))});
  row("host function", [](In in) { return on_host({in[0] + 1, in[0], in[1] * 2, in[2]}); },
      {integers({kN, 3}), integers({kM}), integers({0})});
  row("host function in a scan",
      [](In in) { return replay(in, 0, 1, kN, [](In s) { return on_host({s[0] + s[1], s[1]}); }); },
      {integers({5}), integers({kN, 5})});
  row("updates of donated inputs",
      [](In in) -> Outputs {
        const Array updated = set_row(in[0], in[1], take(in[0], in[1] + 1, 0) * 2);
        return {take(in[0], in[1], 0), updated, flip(in[2], 0), in[3], in[2] + 1};
      },
      {integers({9, kM}), whole({}, 0, 7), integers({kM}), integers({2})})
      .options.donated = {0, 2, 3};
}

/// Nests control flow at random. Every value is one matrix type of integers, so that any can stand
/// anywhere, and results must match exactly.
class Nester {
 public:
  explicit Nester(int seed) : random_(seed) {}

  /// Goes on from `values`, and picks `count` results.
  Arrays block(Arrays values, int count, int depth) {
    for (int steps = random_.between(0, 4); steps > 0 || values.size() < 2; --steps) {
      const bool nests = depth > 0 && random_.one_in(2);
      for (const Array& value : nests ? control(values, depth - 1) : Arrays{plain(values)}) {
        values.push_back(value);
      }
    }
    return some(values, count);
  }

  Random& random() { return random_; }

 private:
  Array any(In values) {
    const int last = static_cast<int>(values.size()) - 1;
    return values[random_.between(random_.one_in(3) ? 0 : std::max(last - 2, 0), last)];
  }
  Arrays some(In values, int count) {
    Arrays picked;
    while (std::ssize(picked) < count) picked.push_back(any(values));
    return picked;
  }
  /// A scalar from 0 up to `limit`.
  Array number(In values, int limit) {
    return map(Fn::rem, {sum(any(values), {0, 1}) & 255, zero(values[0]) + limit});
  }

  Array plain(In values) {
    const Array x = any(values);
    const Array y = any(values);
    switch (random_.between(0, 8)) {
      case 0: return flip(x, random_.between(0, 1)) + 1;
      case 1: return x + sum(y, {random_.between(0, 1)}, kKeepDims);
      case 2: return matmul(x, matmul(swap_axes(y, 0, 1), x)) + 1;
      case 3: return on_host({x, y})[random_.between(0, 1)];
      case 4: return full(x.graph(), x.type(), 2);
      case 5: return x * 3 + y;
      default: {
        const Array row = take(random_.one_in(2) ? x : y, number(values, 3), 0);
        return set_row(x, number(values, 3), row + 1);
      }
    }
  }

  Arrays control(In values, int depth) {
    const int constants = random_.between(0, 2);
    const int carries = random_.between(1, 3);
    Arrays operands = some(values, constants + carries);
    const int kind = random_.between(0, 3);
    if (kind == 0) {
      const Body branch = [&](In in) { return block(in, carries, depth); };
      return cond(number(values, 3), operands, std::vector(random_.between(2, 3), branch));
    }
    if (kind == 1) {
      operands.push_back(number(values, 4));
      Arrays results = loop(
          operands, constants, [](In in) { return in.back() > 0; },
          [&](In in) {
            Arrays next = block({in.begin(), in.end() - 1}, carries, depth);
            next.push_back(in.back() - 1);
            return next;
          });
      results.pop_back();
      return results;
    }
    const Dim length = random_.pick(std::array<Dim, 6>{0, 2, 3, 4, 5, depth == 0 ? 67 : 1});
    const Array time = cast(iota(values[0].graph(), length, 0, 3), DType::i32);
    for (const Array& x : some(values, random_.between(0, 2))) operands.push_back(x + time);
    const int outputs = carries + random_.between(0, 2);
    const bool reverse = random_.one_in(2);
    Arrays results = (random_.one_in(3) ? scan : replay)(
        operands, constants, carries, length, [&](In in) { return block(in, outputs, depth); },
        reverse);
    for (Array& stacked : std::span(results).subspan(carries))
      stacked = sum(stacked * (time + 1), {0});
    return results;
  }

  Random random_;
};

}  // namespace

void add_control(Table& row) {
  add_scans(row);
  add_branches(row);
}

Case random_control(int seed) {
  Case test{cat("seed ", seed), [=](Trace& trace) {
              Nester nester(seed);
              const Dim columns = nester.random().pick(std::array<Dim, 3>{1, 5, 8});
              Arrays values{trace.add(weight(integers({3, columns})))};
              for (int i = 0; i < 2; ++i) values.push_back(trace.add(integers({3, columns})));
              Arrays outputs = nester.block(values, 2, 3);
              values.insert(values.end(), outputs.begin(), outputs.end());
              return nester.block(values, 3, 2);
            }};
  if (seed % 2 == 1) test.options.donated = {0, 1};
  return test;
}

}  // namespace treadle::test
