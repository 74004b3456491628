// The operation table's matrix products, convolutions and attention.

#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

/// The types of a product's tensors, and the precision that it is compiled with.
struct Mode {
  std::string_view name;
  DType dtype;
  DType precision;
};
constexpr Mode kSingle{"f32", f32, f32};
constexpr std::array kModes{kSingle, Mode{"f16", f16, f32}, Mode{"bf16", bf16, f32},
                            Mode{"f32 at f16", f32, f16}};

/// A constant that keeps a product of `depth` terms near 1.
Source factor(Shape shape, double depth, DType dtype = f32) {
  return weight(normal(std::move(shape), dtype, 1 / std::sqrt(depth)));
}

Array product_of(In in) { return matmul(in[0], in[1]); }

void add_matmul(Table& row, const Mode& mode, const Dim& rows, const Dim& depth,
                const Dim& columns) {
  const std::string name = cat("matmul ", Shape{rows, depth, columns}, ' ', mode.name);
  const Source left = normal({rows, depth}, mode.dtype);
  const Source right = normal({depth, columns}, mode.dtype);
  row(name, product_of, {left, right}).options.precision = mode.precision;
  if (!depth.is_constant() || !columns.is_constant()) return;
  row(cat(name, " by a weight"), product_of, {left, weight(right)}).options.precision =
      mode.precision;
}

void add_matmuls(Table& row) {
  using Sizes = std::vector<std::array<Dim, 3>>;
  for (const auto& [rows, depth, columns] : Sizes{{1, 1, 1},
                                                  {3, 5, 2},
                                                  {40, 33, 1},
                                                  {7, 1, 19},
                                                  {0, 4, 5},
                                                  {4, 0, 5},
                                                  {4, 5, 0},
                                                  {13, 2100, 70},
                                                  {300, 24, 16},
                                                  {97, 40, 333},
                                                  {3, kM, 20}}) {
    add_matmul(row, kSingle, rows, depth, columns);
  }
  for (const Mode& mode : kModes) {
    for (const auto& [rows, depth, columns] : Sizes{{1, 256, 1000},
                                                    {17, 31, 65},
                                                    {128, 128, 128},
                                                    {200, 264, 136},
                                                    {kM, 96, 72},
                                                    {kN, kM, kN + kM}}) {
      add_matmul(row, mode, rows, depth, columns);
    }
    const DType type = mode.dtype;
    row(cat("feed-forward block ", mode.name),
        [](In in) {
          return layer_norm(matmul(gelu(matmul(in[0], in[1]) + in[2]), in[3]) + in[0], in[4], in[4],
                            1e-5);
        },
        {normal({2, kM, 48}, type), factor({48, 160}, 48, type), factor({160}, 4, type),
         factor({160, 48}, 160, type), weight(whole({48}, 1, 2, type))})
        .options.precision = mode.precision;
    row(cat("one row by a transposed factor ", mode.name),
        [](In in) { return matmul(in[0], swap_axes(in[1], 0, 1)); },
        {normal({1, 75}, type), normal({133, 75}, type)})
        .options.precision = mode.precision;
    row(cat("transposed factors ", mode.name),
        [](In in) { return matmul(swap_axes(in[0], 1, 2), swap_axes(in[1], 1, 2)); },
        {normal({3, 40, 21}, type), normal({3, 35, 40}, type)})
        .options.precision = mode.precision;
  }
  for (const DType type : {i8, i32, i64, f64}) {
    row(cat("matmul of ", type), product_of,
        {whole({9, 21}, -100, 100, type), whole({21, 35}, -100, 100, type)});
  }
  row("batched matmul", product_of, {normal({2, 1, 9, 17}), normal({3, 17, 20})});
  row("batched weights", product_of, {normal({3, kN, 17}), factor({3, 17, 20}, 17)});
  row("a weight on the left", product_of, {factor({30, 17}, 17), normal({kN, 17, kM})});
  row("vector products",
      [](In in) {
        return Outputs{matmul(in[0], in[1]), matmul(in[1], in[0]), matmul(in[0], in[0])};
      },
      {normal({50}), normal({50, 50})});
  row("a transposed weight", [](In in) { return matmul(in[0], swap_axes(in[1], 0, 1)) + in[2]; },
      {normal({kN, 40}), factor({50, 40}, 40), factor({50}, 1)});
  row("functions of the factors", [](In in) { return matmul(exp(in[0]), 1 / (1 + abs(in[1]))); },
      {normal({11, 37}), normal({37, 21})});
  row("matmul keeps NaN in its row and column", product_of,
      {cycle({7, 5}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, NAN, 1, 2, 3, 4, 5, 6}),
       cycle({5, 9},
             {1, 2, 0, 4, 5, 6, 7, 8, 9, 3, 2, 1, 5, 4, 3, 2, 1, 7, 8, 9, 1, 2, INFINITY})});
  row("split heads",
      [](In in) {
        return transpose(split_axis(matmul(in[0], in[1]) + in[2], 2, {3, 8}), {0, 2, 1, 3});
      },
      {normal({kN, kM, 20}), factor({20, 24}, 20), factor({24}, 1)});
  row("a product used twice",
      [](In in) {
        const Array y = matmul(in[0], in[1]);
        return Outputs{y, y * sigmoid(y), sum(y, {0})};
      },
      {normal({10, 20}), factor({20, 30}, 20)});
  row("gated products", [](In in) { return silu(matmul(in[0], in[1])) * matmul(in[0], in[2]); },
      {normal({kM, 32}), factor({32, 40}, 32), factor({32, 40}, 32)});
  // On a CPU, the activations of several rows take turns. Here one is left over.
  row("long epilogues of an odd number of rows",
      [](In in) {
        const Array y = matmul(in[0], in[1]) + in[2];
        return Outputs{silu(y) + in[3], tanh(y * in[2])};
      },
      {normal({17, 12}), factor({12, 53}, 12), normal({53}), normal({17, 53})});
  // On a CPU, rows of 4 KiB lie apart.
  row("rows of a whole way of the cache",
      [](In in) {
        const Array wide = relu(matmul(in[0], in[1]));
        return Outputs{matmul(wide, turned(in[1])), sum(wide, {0}),
                       reshape(wide, {kM + 5, 4, 256}) * 2};
      },
      {normal({kM + 5, 8}), factor({8, 1024}, 8)});
  row("a tied embedding",
      [](In in) { return matmul(take(in[0], in[1], 0), swap_axes(in[0], 0, 1)); },
      {factor({90, 24}, 24), whole({kM}, 0, 89)});
  row("a product of weights",
      [](In in) { return Outputs{matmul(in[0], matmul(in[1], in[1])), matmul(in[1], in[1])}; },
      {normal({kN, 20}), factor({20, 20}, 20)});
  row("a uniform factor",
      [](In in) { return matmul(in[0], full(in[0].graph(), {f32, {20, 30}}, 0.5)); },
      {normal({kN, 20})});
  row("a symbolic part of a weight", [](In in) { return matmul(in[0], slice(in[1], 0, 0, kM)); },
      {normal({4, kM}), factor({140, 30}, 20)});
  row("a long second depth axis", [](In in) { return dot(in[0], in[1], 0, 2); },
      {whole({3, 2, 30000}, -2, 2, f32), whole({2, 30000, 5}, -2, 2, f32)});
  row("two symbolic depth axes", [](In in) { return dot(in[0], in[1], 0, 2); },
      {normal({3, kN, kM}), normal({kN, kM, 5})});
  row("einsum", [](In in) { return einsum("abcd,dbe->eac", in); },
      {normal({3, 4, 5, 6}), normal({6, 4, 7})});
}

struct Convolution {
  std::string_view name;
  Shape input;
  Shape filter;
  Sliding sliding;
  int groups = 1;
};

Sliding same(int padding, int stride = 1, int dilation = 1) {
  return {{stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

void add_convolution(Table& row, const Mode& mode, const Convolution& c) {
  const auto depth = static_cast<double>((product(c.filter) / c.filter[0]).value());
  Shape bias(c.filter.size() - 1, 1);
  bias[0] = c.filter[0];
  row(cat("conv ", c.name, ' ', mode.name),
      [=](In in) { return relu(conv(in[0], in[1], c.sliding, c.groups) + in[2]); },
      {normal(c.input, mode.dtype), factor(c.filter, depth, mode.dtype),
       factor(bias, 1, mode.dtype)})
      .options.precision = mode.precision;
}

Array inverted_residual(In in) {
  const Array wide = silu(conv(silu(conv(in[0], in[1])), in[2], same(1), 48));
  const Array gate = sigmoid(conv(mean(wide, {2, 3}, kKeepDims), in[3]));
  return conv(wide * gate, in[4]) + in[0];
}

Array small_resnet(In in) {
  const Array stem = pool(Fn::max, relu(conv(in[0], in[1], same(3, 2))), {3, 3}, same(1, 2));
  const Array block = relu(conv(relu(conv(stem, in[2], same(1))), in[2], same(1)) + stem);
  return matmul(mean(block, {2, 3}), in[3]);
}

/// On a GPU the branches share launches, though only one splits its sums, and write side by side.
Array joined_branches(In in) {
  const Array deep = conv(relu(conv(in[0], in[1], same(1))), in[2]);
  const Array wide = relu(conv(relu(conv(in[0], in[3])), in[2]));
  return conv(concatenate({deep, wide}, 1), in[4]);
}

/// bf16 holds these numbers, and f32 their sums, so that one wrong term shows.
void add_bf16_words(Table& row) {
  const auto small = [](Shape shape) { return whole(std::move(shape), -9, 9, f32); };
  const auto add = [&](const char* name, const Body& body, std::vector<Source> sources,
                       double slack = 1e-5) {
    Case& test = row(cat("words of bf16, ", name), body, std::move(sources));
    test.options.precision = bf16;
    test.bf16_words = true;
    test.slack = slack;
  };
  add("an odd depth", product_of, {small({kM, 37}), weight(small({37, 70}))});
  add("any depth", product_of, {small({19, kM}), small({kM, 21})});
  add("transposed factors",
      [](In in) { return matmul(swap_axes(in[0], 0, 1), swap_axes(in[1], 0, 1)); },
      {small({40, 21}), small({35, 40})});
  add("values that are not finite", product_of,
      {cycle({7, 5}, {1, 2, 3, 4, INFINITY, 6, 7, 8, 9, 10, NAN, 1, 2, 3, 4, 5, 6}),
       weight(cycle({5, 9}, {1, 2, 0, 4, 5, 6, 7, 8, 9, 3, 2, 1, 5, 4, 3, 2, 1, 7, -HUGE_VAL}))});
  add("a convolution", [](In in) { return conv(in[0], in[1], same(1, 2)); },
      {small({1, 7, 9, 8}), weight(small({18, 7, 3, 3}))});
  add("colours", [](In in) { return conv(in[0], in[1], same(2, 2)); },
      {small({2, 3, 9, 12}), weight(small({18, 3, 4, 5}))});
  add("a grouped convolution", [](In in) { return conv(in[0], in[1], same(1), 2); },
      {small({1, 12, 5, 6}), weight(small({8, 6, 3, 3}))});
  add(
      "attention", [](In in) { return attention(in[0], in[1], in[1], 0.25); },
      {normal({33, 6}), normal({kM, 6})}, 0.25);
}

void add_convolutions(Table& row) {
  const auto filter = [](Shape shape) { return weight(normal(std::move(shape), f32, 0.1)); };
  row("a long epilogue of an odd number of pixels",
      [](In in) { return silu(conv(silu(conv(in[0], in[1])), in[2], same(1), 44)); },
      {normal({1, 8, 5, 23}), factor({44, 8, 1, 1}, 8), factor({44, 1, 3, 3}, 9)});
  row("joined branches", joined_branches,
      {normal({1, 128, 9, 11}), filter({40, 128, 3, 3}), filter({88, 40, 1, 1}),
       filter({40, 128, 1, 1}), filter({8, 176, 1, 1})});
  for (const Mode& mode : kModes) {
    for (const Convolution& c :
         std::vector<Convolution>{{"3x3", {2, 32, 14, 14}, {40, 32, 3, 3}, same(1)},
                                  {"1x1", {1, 24, 7, 9}, {70, 24, 1, 1}},
                                  {"stem", {1, 3, 33, 31}, {16, 3, 7, 7}, same(3, 2)},
                                  {"depthwise", {2, 40, 9, 11}, {40, 1, 3, 3}, same(1), 40}}) {
      add_convolution(row, mode, c);
    }
    const DType type = mode.dtype;
    row(cat("inverted residual ", mode.name), inverted_residual,
        {normal({2, 16, 7, 7}, type), factor({48, 16, 1, 1}, 16, type),
         factor({48, 1, 3, 3}, 9, type), factor({48, 48, 1, 1}, 48, type),
         factor({16, 48, 1, 1}, 48, type)})
        .options.precision = mode.precision;
    row(cat("small resnet ", mode.name), small_resnet,
        {normal({2, 3, 30, 30}, type), factor({32, 3, 7, 7}, 147, type),
         factor({32, 32, 3, 3}, 288, type), factor({32, 10}, 32, type)})
        .options.precision = mode.precision;
  }
  for (const Convolution& c : std::vector<Convolution>{
           {"3x3 of odd sizes", {1, 67, 13, 9}, {65, 67, 3, 3}, same(1)},
           {"3x3 unpadded", {1, 64, 10, 12}, {64, 64, 3, 3}},
           {"3x3 of one pixel", {3, 16, 1, 1}, {16, 16, 3, 3}, same(1)},
           {"of paired terms, in two slabs", {1, 233, 9, 9}, {126, 233, 3, 3}, same(1, 2)},
           {"strided", {1, 17, 15, 14}, {19, 17, 3, 3}, same(1, 2)},
           {"strided 1x1", {2, 16, 9, 9}, {32, 16, 1, 1}, same(0, 2)},
           {"dilated", {1, 5, 12, 13}, {6, 5, 3, 3}, same(2, 1, 2)},
           {"dilated past its image", {2, 40, 7, 9}, {24, 40, 3, 3}, same(12, 1, 12)},
           {"dilated mostly into padding", {1, 40, 9, 13}, {24, 40, 3, 3}, same(7, 1, 7)},
           {"strided and dilated into padding",
            {kN, 32, 9, 4},
            {8, 32, 4, 3},
            {{2, 3}, {5, 2}, {11, 7}, {8, 0}}},
           {"whose taps all miss the image", {1, 32, 1}, {8, 32, 2}, {{}, {4}, {2}, {2}}},
           {"whose middle tap misses the image", {1, 4, 1}, {8, 4, 3}, {{2}, {}, {2}, {2}}},
           {"lopsided", {1, 4, 9, 10}, {5, 4, 2, 5}, {{1, 3}, {2, 1}, {0, 4}, {3, 1}}},
           {"of patches", {1, 3, 16, 20}, {24, 3, 4, 4}, same(0, 4)},
           {"grouped", {2, 12, 8, 8}, {18, 4, 3, 3}, same(1), 3},
           {"depthwise strided", {1, 19, 14, 15}, {19, 1, 5, 5}, same(2, 2), 19},
           {"depthwise 7x7", {1, 32, 7, 7}, {32, 1, 7, 7}, same(3), 32},
           {"depthwise doubling", {1, 6, 8, 8}, {12, 1, 3, 3}, same(1), 6},
           {"in narrow groups", {1, 40, 6, 9}, {40, 4, 3, 3}, same(1), 10},
           {"1d of a long dilated window", {1, 64, kM + 150}, {64, 64, 7}, {{}, {3}, {9}, {9}}},
           {"to one channel", {1, 8, 9, 9}, {1, 8, 3, 3}, same(1)},
           {"1d", {2, 6, kM + 4}, {10, 6, 5}},
           {"3d", {1, 3, 5, 6, 7}, {4, 3, 2, 3, 3}},
           {"of a symbolic batch", {kN, 16, 6, 6}, {16, 16, 3, 3}, same(1)},
           {"of a symbolic image", {1, 8, kN, kM}, {16, 8, 3, 3}, same(1, 2)},
           {"depthwise of a symbolic image", {1, 16, kN, kM}, {16, 1, 3, 3}, same(1), 16}}) {
    add_convolution(row, kSingle, c);
  }
  // These are wide enough for a CPU to use Winograd's method, which loses some more to rounding.
  for (const Shape& image : std::vector<Shape>{{1, 64, 7, 7},
                                               {1, 64, 28, 28},
                                               {2, 72, 19, 22},
                                               {1, 64, 2, 90},
                                               {kN, 64, 3, 5},
                                               {1, 64, kN + 11, 14}}) {
    const Source filter = factor({image[1], image[1], 3, 3}, 600);
    row(cat("residual 3x3 block ", image),
        [](In in) {
          const Array y = relu(conv(in[0], in[1], same(1)));
          const Array z = relu(conv(y, in[1], {{}, {}, {0, 2}, {2, 0}}) + in[0]);
          return Outputs{z, mean(z, {2, 3}), pool(Fn::max, y, {2, 2}, same(0, 2))};
        },
        {normal(image), filter})
        .slack = 3;
  }
  row("conv by an input", [](In in) { return conv(in[0], in[1], same(1)); },
      {normal({2, 5, 8, 9}), normal({7, 5, 3, 3})});
  row("conv pads after the function", [](In in) { return conv(sigmoid(in[0]), in[1], same(1)); },
      {normal({1, 16, 6, 6}), factor({16, 16, 3, 3}, 144)});
  row("conv of joined channels",
      [](In in) { return conv(concatenate({conv(in[0], in[1]), in[0]}, 1), in[2], same(1)); },
      {normal({1, 12, 6, 7}), factor({20, 12, 1, 1}, 12), factor({8, 32, 3, 3}, 288)});
  row("conv in f64 by channel, whose padding fills a register",
      [](In in) { return conv(in[0], in[1], {{}, {}, {1, 0}, {1, 1}}, 4); },
      {normal({2, 4, 7, 5}, DType::f64), normal({4, 1, 3, 2}, DType::f64)});
  row("conv transpose", [](In in) { return conv_transpose(in[0], in[1], same(1, 2)); },
      {normal({1, 6, 5, 7}), factor({6, 9, 4, 4}, 24)});
  row("pools",
      [](In in) {
        return Outputs{pool(Fn::max, in[0] - 5, {3, 3}, same(1, 2)),
                       average_pool(in[0], {3, 2}, same(1))};
      },
      {normal({kN, 18, 9, 12})});
}

Array attend(In in) {
  return attention(in[0], in[1], in[2], 0.25, in.size() > 3 ? std::optional(in[3]) : std::nullopt);
}

/// Attention as exporters spell it, between its projections.
Array self_attention(In in) {
  const auto heads = [&](const Array& w) {
    return swap_axes(split_axis(matmul(in[0], w), 2, {2, 32}), 1, 2);
  };
  const Array hidden = cast(1 - expand_dims(in[4], {1, 2}), in[0].dtype()) * -1e4;
  const Array scores =
      matmul(heads(in[1]), swap_axes(heads(in[2]), 2, 3)) / std::sqrt(32.0) + hidden;
  return merge_axes(swap_axes(matmul(softmax(scores), heads(in[3])), 1, 2), 2, 4);
}

void add_attention(Table& row) {
  using Sizes = std::vector<std::array<Dim, 4>>;
  const auto add = [&](const Mode& mode, const Sizes& all) {
    for (const auto& [queries, keys, width, values] : all) {
      row(cat("attention ", Shape{queries, keys, width, values}, ' ', mode.name), attend,
          {normal({3, queries, width}, mode.dtype), normal({3, keys, width}, mode.dtype),
           normal({3, keys, values}, mode.dtype)})
          .options.precision = mode.precision;
    }
  };
  add(kSingle, {{1, 1, 1, 1},
                {1, 700, 16, 16},
                {5, 3, 7, 9},
                {20, 50, 24, 200},
                {3, 301, 21, 100},
                {1, kM, 64, 5}});
  for (const Mode& mode : kModes) {
    add(mode, {{128, 128, 32, 32}, {37, 301, 16, 40}, {kN, kM, 16, 64}});
    const Source projection = factor({64, 64}, 64, mode.dtype);
    row(cat("masked self-attention ", mode.name), self_attention,
        {normal({2, kM, 64}, mode.dtype), projection, projection, projection,
         cycle({2, kM}, {1, 1, 1, 0, 1}, i64)})
        .options.precision = mode.precision;
  }
  const Source heads = normal({2, 3, kM, 16});
  row("attention to constant keys", attend,
      {normal({3, kM, 16}), factor({3, 70, 16}, 1), factor({3, 70, 24}, 1)});
  row("attention with a bias", attend, {heads, heads, heads, normal({3, kM, kM})});
  row("attention with shared keys", attend,
      {heads, normal({2, 1, kN, 16}), normal({2, 1, kN, 16})});
  row("causal attention",
      [](In in) {
        Graph& graph = in[0].graph();
        const Array zero = constant(graph, Scalar{f32});
        return attention(in[0], in[1], in[2], 0.25,
                         where(iota(graph, kM, 1, 2) <= iota(graph, kM, 0, 2), zero, -INFINITY));
      },
      {heads, heads, heads});
  const Source first_keys_hidden{{f32, {600}}, [](Random&, std::int64_t key) {
                                   return Scalar::of(f32, key < 590 ? -INFINITY : 0);
                                 }};
  row("attention to the last keys only", attend,
      {normal({4, 16}), normal({600, 16}), normal({600, 16}), first_keys_hidden});
  row("attention with every key at the lowest float", attend,
      {heads, heads, heads, cycle({kM}, {-3.4028234663852886e38})});
  row("attention whose weights are an output",
      [](In in) {
        const Array weights = softmax(matmul(in[0], swap_axes(in[1], 2, 3)) * 0.25);
        return Outputs{matmul(weights, in[2]), weights};
      },
      {heads, heads, heads});
}

}  // namespace

void add_products(Table& row) {
  add_matmuls(row);
  add_convolutions(row);
  add_bf16_words(row);
  add_attention(row);
}

}  // namespace treadle::test
