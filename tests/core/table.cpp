// The operation table. Each row is checked on every device against the reference interpreter.

#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

constexpr std::array kAllTypes{boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64};

Arrays every_function(In in) {
  Arrays results{where(in[2], in[0], in[1])};
  for (int number = 0; number < static_cast<int>(Fn::select); ++number) {
    const auto fn = static_cast<Fn>(number);
    if (!accepts(fn, in[0].dtype())) continue;
    results.push_back(arity(fn) == 1 ? map(fn, {in[1]}) : map(fn, {in[0], in[1]}));
  }
  return results;
}

Arrays every_cast(In in) {
  Arrays results;
  for (const DType to : kAllTypes) results.push_back(cast(in[0], to));
  return results;
}

void add_elementwise(Table& row) {
  for (const DType type : {i32, i64}) {
    row(cat("a negated magnitude of ", type), [](In in) { return -abs(in[0]) < -3; },
        {whole({50}, -9, 9, type)});
  }
  constexpr int kCount = kAwkwardCount;
  row("small round trips through narrow floats",
      [](In in) {
        return Outputs{cast(cast(in[0], f16), f32), cast(cast(in[0], DType::bf16), f32)};
      },
      {normal({50})})
      .slack = 0;
  row("small differences of equal terms that are not finite",
      [](In in) {
        const Array term = in[0] * in[1];
        return Outputs{term - term, term + -term, term / term};
      },
      {awkward({kCount}, f32), cycle({kCount}, {1})});
  for (const DType type : kAllTypes) {
    row(cat("every function of ", type), every_function,
        {awkward({kCount, 1}, type), awkward({kCount}, type),
         whole({kCount, kCount}, 0, 1, boolean)});
    row(cat("every cast of ", type), every_cast, {awkward({kCount}, type)}).slack = 0;
  }
  for (const Shape& shape : std::vector<Shape>{{},
                                               {1},
                                               {15},
                                               {16},
                                               {17},
                                               {0},
                                               {3, 0, 2},
                                               {100003},
                                               {7, 1, 5},
                                               {130, 3},
                                               {2, 3, 4, 5, 6},
                                               {kN},
                                               {kN, kM},
                                               {kN, 32}}) {
    row(cat("multiply and add ", shape), [](In in) { return in[0] * in[1] + 2; },
        {normal(shape), normal(shape)});
  }
  row("broadcasts", [](In in) { return in[0] * in[1] - in[2] + in[3]; },
      {normal({5, 1, 19}), normal({7, 1}), normal({}), weight(normal({19}))});
  row("symbolic broadcasts", [](In in) { return in[0] + in[1]; }, {normal({kN, 1}), normal({kM})});
  row("narrowing with one element left over",
      [](In in) {
        return Outputs{cast(in[0], i8), cast(in[0], i16), cast(in[0], i32), cast(in[0], bf16)};
      },
      {whole({257}, -99, 99)});
  row("mixed widths", [](In in) { return where(in[0], cast(in[1], f64), in[2]); },
      {whole({3, 37}, 0, 1, boolean), whole({37}, -128, 127, i8), normal({3, 37}, f64)});
  row("any byte but 0 is true",
      [](In in) { return Outputs{cast(in[0], i32), ~in[0], in[0] & flip(in[0], 0)}; },
      {{{boolean, {40}},
        [](Random& random, std::int64_t) { return Scalar{boolean, random.bits() & 0x82U}; }}});
  row("fused multiply-add", [](In in) { return map(Fn::fma, {in[0], in[0], -(in[0] * in[0])}); },
      {normal({33})});
  row("nothing is contracted", [](In in) { return in[0] * in[1] + in[2]; },
      {normal({99}), normal({99}), normal({99})})
      .slack = 0;
  row("division by constants",
      [](In in) {
        return Outputs{in[0] / 7, in[0] % 7, in[0] / -1, in[0] / 0, mod(in[0], in[0] / 3)};
      },
      {awkward({kCount}, i32)});
  row("clipping keeps NaN",
      [](In in) {
        return Outputs{relu(in[0]), clip(in[0], -1, 6), minimum(NAN, in[0]), sign(in[0])};
      },
      {awkward({kCount}, f32)});
  for (const DType type : {f32, f16, bf16}) {
    row(cat("activations ", type),
        [](In in) { return Outputs{gelu(in[0]), gelu_tanh(in[0]), silu(in[0]), softplus(in[0])}; },
        {normal({3, 211}, type, 2)});
  }
  row("sizes and counters", [](In in) { return in[0] * kN + iota(in[0].graph(), kM); },
      {whole({kN, kM}, -9, 9)});
  row("an input, a constant and a repeat as outputs",
      [](In in) { return Outputs{in[0], in[1], -in[0], -in[0], reshape(-in[0], {15})}; },
      {normal({3, 5}), weight(normal({100})), normal({2})});
  row("constants fold", [](In in) { return in[0] + transpose(exp(in[1]) * 2, {1, 0}); },
      {normal({30, 17}), weight(normal({17, 30}))});
}

void add_views(Table& row) {
  for (const DType type : {boolean, u8, f16, f32, i64}) {
    const auto values = [&](Shape shape) {
      return whole(std::move(shape), 0, type == boolean ? 1 : 99, type);
    };
    row(cat("transpose ", type), [](In in) { return transpose(in[0], {1, 0}); },
        {values({67, 45})});
    row(cat("concatenate ", type), [](In in) { return concatenate(in, 1); },
        {values({3, 17}), values({3, 1}), values({3, 0}), values({3, 30})});
    row(cat("pad ", type), [](In in) { return pad(pad(in[0], 0, 1, 2, 1), 1, 3, 20); },
        {values({4, 21})});
    row(cat("take ", type),
        [](In in) { return Outputs{take(in[0], in[1], 0), take(in[0], in[1], 1)}; },
        {values({20, 37}), whole({2, 19}, -20, 19)});
  }
  for (const Axes& order :
       std::vector<Axes>{{0, 2, 1, 3}, {0, 2, 3, 1}, {0, 3, 1, 2}, {3, 2, 1, 0}}) {
    row(cat("transpose by ", order), [=](In in) { return transpose(in[0], order); },
        {normal({2, 33, 5, 18})});
    row(cat("symbolic transpose by ", order), [=](In in) { return transpose(in[0], order) + 1; },
        {normal({kN, kM, 2, 8})});
  }
  row("reshape of a transpose",
      [](In in) { return reshape(transpose(in[0], {1, 0}), {10, 21}) + in[1]; },
      {normal({14, 15}), normal({21})});
  row("symbolic reshape", [](In in) { return transpose(reshape(in[0], {kM, 3, kN}), {2, 1, 0}); },
      {normal({kN * 3, kM})});
  row("slices",
      [](In in) {
        return Outputs{slice(in[0], 1, 3, 20),      slice(in[0], 1, 1, 19, 2),
                       slice(in[0], 1, 39, 13, -3), flip(in[0], 0),
                       pick(in[0], 1, -1),          slice(in[0], 0, 2, 0)};
      },
      {normal({5, 40})});
  row("symbolic slices",
      [](In in) { return slice(in[0], 1, 1, kM) - flip(slice(in[0], 1, 0, kM), 1); },
      {normal({kN, kM + 1})});
  row("symbolic slice of a weight", [](In in) { return in[0] + slice(in[1], 0, 0, kM); },
      {normal({kM, 24}), weight(normal({200, 24}))});
  row("symbolic concatenate",
      [](In in) { return Outputs{concatenate({in[0], exp(in[1]), in[0]}, 1)}; },
      {normal({2, kN}), normal({2, kM})});
  row("concatenate many", [](In in) { return concatenate(Arrays(40, in[0]), 0) * 2; },
      {normal({2, 5})});
  row("rotate halves",
      [](In in) {
        return concatenate({-slice(in[0], 1, 16, 16), slice(in[0], 1, 0, 16)}, 1) * in[1];
      },
      {normal({kN, 32}), normal({32})});
  row("pad after a function", [](In in) { return log(pad(exp(in[0]), 1, kN, 2, 1)); },
      {normal({3, kM})});
  row("pad nothing", [](In in) { return pad(in[0], 0, 2, 1, 7); }, {normal({0, 4})});
  row("borders",
      [](In in) {
        return Outputs{pad(in[0], 1, 3, 4, Border::edge), pad(in[0], 1, 3, 4, Border::reflect),
                       pad(in[0], 0, 2, 2, Border::wrap)};
      },
      {normal({3, 18})});
  row("tile and repeat",
      [](In in) {
        return Outputs{tile(in[0], {2, 3}), repeat(in[0], 1, 2), stack({in[0], -in[0]}, 2)};
      },
      {normal({kN, 11})});
  row("windows", [](In in) { return windows(in[0], 1, 3, 2, 2); }, {normal({2, kM + 4})});
}

void add_indexing(Table& row) {
  row("embedding", [](In in) { return take(in[0], in[1], 0) + in[2]; },
      {weight(normal({100, 48})), whole({kN, kM}, 0, 99), normal({kM, 48})});
  row("take one", [](In in) { return take(exp(in[0]), in[1], 1); },
      {normal({4, 9, 3}), whole({}, -9, 8, i32)});
  row("take none", [](In in) { return take(in[0], in[1], 0); }, {normal({4, 3}), whole({0}, 0, 3)});
  row("take of a take", [](In in) { return take(in[0], take(in[1], in[1], 0), 0); },
      {normal({21}), whole({21}, 0, 20, u8)});
  row("padded take", [](In in) { return pad(take(in[0], in[1] - 50, 0), 0, 5, 9); },
      {normal({4}), whole({19}, 50, 53)});
  row("take along an axis", [](In in) { return take_along_axis(in[0], in[1], 1); },
      {normal({kN, 9}), whole({kN, kM}, -9, 8)});
  row("gather nd", [](In in) { return gather_nd(in[0], in[1], 1); },
      {normal({2, 5, 5, 18}), whole({2, 7, 2}, -5, 4)});
  row("the last update wins", [](In in) { return put_along_axis(in[0], in[1], in[2], 1); },
      {normal({kN, 6}), whole({kN, 40}, -6, 5), normal({kN, 40})});
  for (const Fn fn : {Fn::add, Fn::mul, Fn::max}) {
    row(cat("scatter with ", fn),
        [=](In in) { return scatter_nd(in[0], in[1], in[2], fn) + in[0]; },
        {normal({5, 21}), whole({kM, 1}, 0, 4), whole({kM, 21}, -1, 1, f32)});
  }
  row("resample", [](In in) { return resample(in[0], 1, in[1], {}); },
      {normal({3, 8, 5}), cycle({7}, {-0.25, 0.25, 1, 3.5, 6.75, 7, 7.25})});
}

void add_reductions(Table& row) {
  const std::vector<std::pair<Shape, Axes>> layouts{{{1}, {0}},
                                                    {{70001}, {0}},
                                                    {{9, 3}, {1}},
                                                    {{9, 64}, {1}},
                                                    {{3, 1027}, {1}},
                                                    {{1027, 3}, {0}},
                                                    {{37, 70}, {0}},
                                                    {{5, 7, 19}, {1}},
                                                    {{5, 7, 19}, {0, 2}},
                                                    {{5, 7, 19}, {0, 1, 2}},
                                                    {{2, 40, 7, 7}, {2, 3}},
                                                    {{4, 0}, {1}},
                                                    {{0, 4}, {1}},
                                                    {{kN, kM}, {1}},
                                                    {{kN, kM}, {0}},
                                                    {{kN, 3, kM}, {0, 2}}};
  for (const auto& [shape, axes] : layouts) {
    row(cat("reduce ", shape, " along ", axes),
        [=](In in) { return Outputs{sum(abs(in[0]), axes), max(in[0] - 9, axes, kKeepDims)}; },
        {normal(shape)})
        .slack = 3;
  }
  for (const DType type : {i8, u16, i32, u64, f16, bf16, f64}) {
    row(cat("reduce ", type),
        [](In in) {
          return Outputs{sum(in[0], {1}), min(in[0], {0}), max(in[0], {1}),
                         reduce(Fn::mul, slice(in[0], 0, 0, 2), {0})};
        },
        {whole({5, 300}, 1, 100, type)});
  }
  row("long symbolic sums",
      [](In in) { return Outputs{sum(in[0], {0}), max(reshape(in[0], {kM, 1001}), {0, 1})}; },
      {whole({kM * 1001}, -9, 9, f32)});
  row("f16 sums are kept in f32", [](In in) { return sum(in[0], {0}); },
      {cycle({20000}, {1}, f16)});
  row("any and all",
      [](In in) {
        return Outputs{reduce(Fn::bit_or, in[0] < 1, {1}), reduce(Fn::bit_and, in[0] > 0, {0})};
      },
      {whole({40, 37}, 0, 50)});
  row("reductions keep NaN",
      [](In in) { return Outputs{max(in[0], {1}), min(in[0], {0}), sum(in[0], {1})}; },
      {awkward({9, 17}, f32)});
  row("arg reduce",
      [](In in) {
        return Outputs{arg_reduce(Fn::max, in[0], 1), arg_reduce(Fn::min, in[0], 0, false, true)};
      },
      {whole({kN, kM}, 0, 9, f32)});
  row("cumulative",
      [](In in) {
        return Outputs{cumulative(Fn::add, in[0], 1), cumulative(Fn::max, in[0], 0) + 1};
      },
      {whole({kN, kM}, -9, 9, f32)});
  row("cumulative of integers", [](In in) { return cumulative(Fn::mul, in[0], 1); },
      {whole({2, 50, 3}, 1, 5, i32)});
  row("a reduction of a reduction",
      [](In in) { return max(in[0] - mean(in[0], {1}, kKeepDims), {0}); }, {normal({23, 41})});
}

void add_normalisations(Table& row) {
  for (const Shape& shape : std::vector<Shape>{
           {3, 1}, {5, 7}, {2, 3, 128}, {4, 1001}, {2, 40000}, {kN, kM}, {kN, 384}}) {
    row(cat("softmax ", shape), [](In in) { return softmax(in[0]); }, {normal(shape, f32, 3)})
        .slack = 3;
    row(cat("residual layer norm ", shape),
        [](In in) { return Outputs{layer_norm(in[0] + in[1], in[2], in[3], 1e-5), in[0] + in[1]}; },
        {normal(shape), normal(shape), normal({shape.back()}), normal({shape.back()})});
  }
  row("softmax of a middle axis",
      [](In in) { return Outputs{softmax(in[0], 1), log_softmax(in[0], 0)}; },
      {normal({3, 10, 21})});
  row("softmax and norm of gathered terms",
      [](In in) {
        const Array terms = take_along_axis(in[0], in[1], 1);
        return Outputs{softmax(terms * 2), standardize(terms + 1, {1}, 1e-5)};
      },
      {normal({12, 50}), whole({12, 37}, 0, 49)});
  row("softmax of extremes", [](In in) { return softmax(in[0]); },
      {cycle({6, 4}, {1e4, -INFINITY, -1e4, 9999, -3e38, 0, 1})});
  row("layer norm far from zero", [](In in) { return standardize(in[0] + 300, {1}, 1e-5); },
      {normal({4, 768})})
      .slack = 30;
  row("layer norm of channels", [](In in) { return standardize(in[0], {1}, 1e-6); },
      {normal({2, 24, 5, 7})});
  row("group norm",
      [](In in) {
        return reshape(standardize(reshape(in[0], {kN, 4, 90}), {2}, 1e-5), {kN, 12, 30}) * in[1];
      },
      {normal({kN, 12, 30}), weight(normal({12, 1}))});
  row("group norm of a large image, channels last",
      [](In in) {
        const Array groups = reshape(transpose(in[0], {0, 3, 1, 2}), {kN, 2, 3 * 27 * 26});
        return reshape(standardize(groups, {2}, 1e-5) * in[1], {kN, 6, 27, 26});
      },
      {normal({kN, 27, 26, 6}), weight(normal({2, 1}))});
  row("transposes in squares, with overlapping edges",
      [](In in) {
        return Outputs{transpose(in[0], {0, 2, 1}) + in[1], transpose(in[0], {2, 0, 1}),
                       transpose(in[2], {1, 0}), pad(transpose(in[0], {0, 2, 1}), 1, 2, 1, 7)};
      },
      {normal({3, 35, 50}), normal({50, 35}), whole({17, 33}, -99, 99, DType::i8)});
  // The inputs fill whole pages, so that a read before either end faults.
  row("squares that overhang a padded transpose",
      [](In in) {
        const Array turned = transpose(in[0], {1, 0});
        return Outputs{pad(turned, 0, 2, 2), concatenate({in[1], turned, in[1]}, 0)};
      },
      {normal({32, 64}), normal({3, 32})});
  row("long rows and columns", [](In in) { return Outputs{softmax(in[0], -1), sum(in[0], {0})}; },
      {normal({kN, 301})});
  row("few very long rows", [](In in) { return softmax(in[0], -1); }, {normal({2, 16390})});
  row("few very long columns",
      [](In in) { return Outputs{standardize(in[0], {0}, 1e-5), max(in[1], {0})}; },
      {normal({2051, 136}), normal({2100, 3})});
  row("rms norm of large f16", [](In in) { return rms_norm(in[0], in[1], 1e-6); },
      {normal({3, 77}, f16, 300), normal({77}, f16)});
  row("masked mean pooling",
      [](In in) { return sum(in[0] * in[1], {1}) / maximum(sum(in[1], {1}), 1e-9); },
      {normal({kN, kM, 24}), whole({kN, kM, 1}, 0, 1, f32)});
}

}  // namespace

Case& Table::operator()(std::string name, std::function<Outputs(In)> compute,
                        std::vector<Source> sources) {
  return rows.emplace_back(
      std::move(name), [compute = std::move(compute), sources = std::move(sources)](Trace& trace) {
        Arrays arguments;
        for (const Source& source : sources) arguments.push_back(trace.add(source));
        return Arrays(compute(arguments));
      });
}

const std::vector<Case>& operation_table() {
  static const std::vector<Case> rows = [] {
    Table table;
    for (const auto add : {add_elementwise, add_views, add_indexing, add_reductions,
                           add_normalisations, add_products, add_masked_attention, add_quantized,
                           add_thin, add_loops, add_numerics, add_control})
      add(table);
    return std::move(table.rows);
  }();
  return rows;
}

}  // namespace treadle::test
