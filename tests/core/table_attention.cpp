// The operation table's masked attention, decoding, and gradients of attention.

#include "table.h"
#include "transforms/transforms.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

constexpr double kLowest = -3.4028234663852886e38;

/// Which keys are seen, from the indices of keys and queries, and the inputs after the values.
using Visible = std::function<Array(const Array& key, const Array& query, In more)>;

Array causal(const Array& key, const Array& query, In /*more*/) { return key <= query; }
Array cached(const Array& key, const Array& query, In more) {
  return key <= query + cast(along(more[0], 0, 4), i64);
}
Array windowed(const Array& key, const Array& query, In more) {
  const Array behind = cast(query, i32) + along(more[0], 0, 4) - cast(key, i32);
  return (behind >= 0) & ~(behind >= 37);
}
Array padded(const Array& key, const Array& query, In more) {
  return (key <= query) & (cast(key, i32) >= along(more[0], 0, 4)) & (more[1] > 0);
}

/// On [batch, head, position, width], where heads of queries may share the others.
Body masked(const Visible& visible, double penalty = -INFINITY) {
  return [=](In in) {
    Graph& graph = in[0].graph();
    const auto shared = [&](const Array& x) {
      return repeat(cast(x, in[0].dtype()), 1, in[0].size(1) / x.size(1));
    };
    const Array seen = visible(iota(graph, in[1].size(2)), iota(graph, in[0].size(2), 0, 2),
                               {in.begin() + 3, in.end()});
    const Array zero = constant(graph, Scalar{compute_type(in[0].dtype())});
    return attention(in[0], shared(in[1]), shared(in[2]), 0.25, where(seen, zero, penalty));
  };
}

/// The result, and the cotangent of each float operand. The last input is that of the result.
Body with_gradients(const Body& body) {
  return [=](In in) -> Outputs {
    const Arrays operands(in.begin(), in.end() - 1);
    Graph& graph = in[0].graph();
    const Subgraph f = trace(graph, types_of(operands), [&](Graph&, In x) { return body(x); });
    transforms::Mask active;
    for (const Array& operand : operands) active.push_back(is_float(operand.dtype()));
    Dual dual = transforms::vjp(graph, *f, operands, active, {in.back()});
    for (const Tangent& cotangent : dual.tangents) {
      if (cotangent) dual.values.push_back(*cotangent);
    }
    return dual.values;
  };
}

struct Sizes {
  Dim heads, shared, queries, keys, width;

  std::vector<Source> sources(std::vector<Source> more = {}, DType query = f32,
                              DType cache = f32) const {
    const Source keys_or_values = normal({2, shared, keys, width}, cache);
    more.insert(more.begin(),
                {normal({2, heads, queries, width}, query), keys_or_values, keys_or_values});
    return more;
  }
  Shape all() const { return {heads, shared, queries, keys, width}; }
};

Source positions(double first, double second) { return cycle({2}, {first, second}, i32); }

void add_masks(Table& row) {
  const Sizes prompt{2, 1, 150, 150, 16};
  for (const DType dtype : {f32, f16, bf16}) {
    row(cat("causal attention in blocks of ", dtype), masked(causal),
        prompt.sources({}, dtype, dtype));
  }
  row("causal attention of any lengths", masked(causal), Sizes{2, 2, kN, kM, 8}.sources());
  const Sizes chunk{4, 2, 40, 300, 24};
  row("attention of a prompt's chunk", masked(cached), chunk.sources({positions(0, 215)}));
  row("attention in a sliding window", masked(windowed), chunk.sources({positions(5, 250)}));
  // Some of these rows see no key.
  for (const double penalty : {-HUGE_VAL, kLowest}) {
    const char* how = penalty == kLowest ? " at the lowest float" : "";
    row(cat("attention before the first key", how), masked(cached, penalty),
        chunk.sources({positions(-7, -2147483648.0)}));
    row(cat("attention past the last key", how), masked(windowed, penalty),
        chunk.sources({positions(320, 1e9)}));
    row(cat("causal attention with padding", how), masked(padded, penalty),
        Sizes{4, 4, 140, 140, 4}.sources({positions(0, 70), cycle({140}, {0, 1, 1}, i64)}));
  }
  row("attention in a window without end", masked([](const Array& key, const Array& query, In) {
        return (key - query <= std::numeric_limits<std::int64_t>::max()) & (query < key + 3);
      }),
      Sizes{1, 1, 30, 50, 8}.sources());
  const Source triangle{{f32, {140, 140}}, [](Random& random, std::int64_t i) {
                          return Scalar::of(f32, i % 140 > i / 140 + 9 ? kLowest : random.normal());
                        }};
  row(
      "attention under a constant mask",
      [](In in) { return matmul(softmax(matmul(in[0], swap_axes(in[1], 2, 3)) + in[3]), in[2]); },
      Sizes{2, 2, 140, 140, 4}.sources({weight(triangle)}));
  row(
      "attention whose masked logits are an output",
      [](In in) {
        Graph& graph = in[0].graph();
        const Array logits = where(iota(graph, 20) > iota(graph, 20, 0, 2), -1e30,
                                   matmul(in[0], swap_axes(in[1], 2, 3)));
        return Outputs{matmul(softmax(logits / 2), in[2]), logits};
      },
      Sizes{1, 1, 20, 20, 8}.sources());
  const Source huge = cycle({300, 16}, {3e37, 2e38, 1e38});
  for (const int queries : {1, 30}) {
    row(cat("attention of ", queries, " to huge values"),
        [](In in) { return attention(in[0], in[1], in[2], 0.01); },
        {normal({queries, 16}), normal({300, 16}), huge});
  }
}

void add_decoding(Table& row) {
  for (const DType cache : {f32, f16, bf16}) {
    row(cat("decoding attention from a cache of ", cache), masked(cached),
        Sizes{3, 1, 1, 600, 64}.sources({positions(0, 530)}, f32, cache));
  }
  row("decoding attention at bf16", masked(cached),
      Sizes{4, 2, 1, 200, 128}.sources({positions(199, 64)}, f32, bf16))
      .options.precision = bf16;
  for (const Sizes& sizes : std::vector<Sizes>{{7, 1, 1, 100, 80},
                                               {2, 1, 3, 90, 21},
                                               {1, 1, 1, 70, 256},
                                               {2, 2, 1, 5000, 2},
                                               {3, 1, kN, kM, 16}}) {
    row(cat("decoding attention ", sizes.all()), masked(cached),
        sizes.sources({positions(2, 4700)}));
  }
  row("decoding attention in f64", masked(cached),
      Sizes{2, 1, 1, 300, 16}.sources({positions(280, 9)}, f64, f64));
  row("decoding attention in a sliding window", masked(windowed),
      Sizes{2, 1, 2, 400, 32}.sources({positions(20, 333)}, f16, f16));
  row("attention of a few to many keys", masked(cached),
      Sizes{1, 1, 20, 1500, 8}.sources({positions(1400, 30)}));
  row("decoding attention to more keys than one sum takes",
      [](In in) { return attention(in[0], in[1], in[1], 0.25); },
      {normal({1, 2}), normal({70'000, 2})});
}

void add_gradients(Table& row) {
  const auto add = [&](const char* name, const Body& body, const Sizes& sizes,
                       std::vector<Source> more = {}, DType dtype = f32) -> Case& {
    more.push_back(normal({2, sizes.heads, sizes.queries, sizes.width}, dtype));
    return row(cat("gradients of attention, ", name), with_gradients(body),
               sizes.sources(more, dtype, dtype));
  };
  const Sizes square{1, 1, 100, 100, 16};
  add("causal", masked(causal), square);
  add("causal in bf16", masked(causal), square, {}, bf16);
  add("causal at f16", masked(causal), square).options.precision = f16;
  add("of more weights than a CPU stores", masked(windowed), {1, 1, 160, 930, 2},
      {positions(0, 770)});
  add("of any lengths", masked(causal), {1, 1, kN, kM, 4});
  add("in a window of shared keys", masked(windowed), {2, 1, 30, 90, 12}, {positions(0, 55)});
  add("of few queries", masked(cached), {2, 2, 1, 300, 8}, {positions(3, 280)});
  add("with rows that see nothing", masked(cached, kLowest), {1, 1, 20, 50, 8}, {positions(-5, 9)});
  add("and of its bias", [](In in) { return attention(in[0], in[1], in[2], 0.25, in[3]); },
      {2, 1, 9, 40, 8}, {normal({9, 40})});
}

}  // namespace

void add_masked_attention(Table& row) {
  add_masks(row);
  add_decoding(row);
  add_gradients(row);
}

}  // namespace treadle::test
