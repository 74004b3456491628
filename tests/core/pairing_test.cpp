// Products that pair their terms (tiles/pairing.h), beside plain ones and sums in f64. The target
// is set here, so they run on any processor.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/registry.h"
#include "harness.h"
#include "runtime/context.h"

namespace treadle::test {
namespace {

using Floats = std::vector<float>;

// Neither is a multiple of a step or a vector.
constexpr std::int64_t kDepth = 385;
constexpr std::int64_t kColumns = 700;
constexpr std::int64_t kPanel = 32;
/// Rows of one kind come in runs that hold a whole register block, wherever they start.
constexpr std::int64_t kRun = 19;

/// A kind of row or column. `draw` gives term `k` of number `i`.
struct Kind {
  const char* name;
  bool pairs;
  double (*draw)(Random& random, std::int64_t i, std::int64_t k);
};

// clang-format off
#define TREADLE_DRAW(term) \
  []([[maybe_unused]] Random& r, [[maybe_unused]] std::int64_t i, [[maybe_unused]] std::int64_t k) -> double { return (term); }

constexpr std::array kRowKinds{
    Kind{"normal", true, TREADLE_DRAW(r.normal())},
    Kind{"of many scales", true, TREADLE_DRAW(r.normal() * std::pow(10, i % 13 - 6))},
    Kind{"rectified", true, TREADLE_DRAW(std::max(r.normal(), 0.0))},
    Kind{"far from zero", true, TREADLE_DRAW(100 + r.normal())},
    Kind{"constant", true, TREADLE_DRAW(0.3)},
    Kind{"with an outlier", true, TREADLE_DRAW(k == 7 ? 30 : r.normal())},
    Kind{"of one term in six", true, TREADLE_DRAW((k + i) % 6 == 0 ? 1 + r.uniform() : 0)},
    Kind{"with a wild outlier", false, TREADLE_DRAW(k == 7 ? 1e4 : r.normal())},
    Kind{"with outliers that pair", false, TREADLE_DRAW(k == 6 || k == 7 ? 20 : r.normal())},
    Kind{"one-hot", false, TREADLE_DRAW(k == i)},
    Kind{"zero", false, TREADLE_DRAW(0)},
    Kind{"huge", false, TREADLE_DRAW(r.normal() * 1e37)},
    Kind{"tiny", false, TREADLE_DRAW(r.normal() * 1e-30)},
    Kind{"with infinity", false, TREADLE_DRAW(k == i ? INFINITY : r.normal())},
    Kind{"with NaN", false, TREADLE_DRAW(k == i ? NAN : r.normal())},
    Kind{"normal, at the end", true, TREADLE_DRAW(r.normal())}};

/// Each fills a panel.
constexpr std::array kColumnKinds{
    Kind{"normal", true, TREADLE_DRAW(r.normal() / 20)},
    Kind{"of many scales", true, TREADLE_DRAW(r.normal() * std::pow(10, i % 11 - 7))},
    Kind{"positive", true, TREADLE_DRAW(r.uniform())},
    Kind{"with a few zeros", true, TREADLE_DRAW(k % 200 == 5 ? 0 : r.normal())},
    Kind{"small where rows have an outlier", true, TREADLE_DRAW(k == 7 ? 1e-40 : r.normal())},
    Kind{"identity", false, TREADLE_DRAW(k == i)},
    Kind{"nearly identity", false, TREADLE_DRAW(k == i ? 1 : r.normal() / 1000)},
    Kind{"triangular", false, TREADLE_DRAW(k <= i ? r.normal() : 0)},
    Kind{"pruned", false, TREADLE_DRAW(r.one_in(8) ? 0 : r.normal())},
    Kind{"integers", false, TREADLE_DRAW(r.between(-999, 999))},
    Kind{"integers of 16 bits", false, TREADLE_DRAW(r.between(0, 65535))},
    Kind{"integers over 1024", false, TREADLE_DRAW(r.between(-999, 999) / 1024.0)},
    Kind{"signs", false, TREADLE_DRAW(r.one_in(2) ? 0.1 : -0.1)},
    Kind{"one of them zero", false, TREADLE_DRAW(i % kPanel == 3 ? 0 : r.normal())},
    Kind{"of a wild range", false, TREADLE_DRAW(r.normal() * std::pow(10, k % 3))},
    Kind{"huge", false, TREADLE_DRAW(r.normal() * 1e30)},
    Kind{"tiny", false, TREADLE_DRAW(r.normal() * 1e-30)},
    Kind{"not finite", false, TREADLE_DRAW(k != i % 99 ? r.normal() : k % 2 == 0 ? NAN : -INFINITY)}};
// clang-format on

constexpr std::int64_t kLeftRows = kRun * std::ssize(kRowKinds);

const Kind& kind_of_row(std::int64_t row) { return kRowKinds.at(row / kRun); }
const Kind& kind_of_column(std::int64_t column) {
  return kColumnKinds.at(column / kPanel < std::ssize(kColumnKinds) ? column / kPanel : 0);
}

/// `count` runs of `kDepth` terms.
Floats draw_terms(std::int64_t count, const Kind& (*kind_of)(std::int64_t)) {
  Random random(count);
  Floats terms;
  for (std::int64_t i = 0; i < count * kDepth; ++i)
    terms.push_back(static_cast<float>(kind_of(i / kDepth).draw(random, i / kDepth, i % kDepth)));
  return terms;
}

Target zen(const Device& device, bool paired) {
  Target target = device.target();
  target.vector_bytes = 64;
  target.vector_registers = 32;
  target.workgroup_bytes = 1 << 20;
  target.separate_adders = paired;
  return target;
}

class Multiplier {
 public:
  Multiplier(const Floats& columns, const Dim& rows, bool paired) {
    Graph graph(std::make_shared<Guards>(Bindings{{"n", kLeftRows}}));
    const auto bytes = std::as_bytes(std::span(columns));
    const Literal weights(DType::f32, {kColumns, kDepth}, std::vector(bytes.begin(), bytes.end()));
    const Array left = ops::input(graph, {DType::f32, {rows, kDepth}});
    graph.add_output(matmul(left, transpose(ops::constant(graph, weights), {1, 0})).id());
    executable_ = load(device_, compile(graph, zen(*device_, paired), {}));
  }

  Floats operator()(Floats left) const {
    const std::int64_t rows = std::ssize(left) / kDepth;
    Floats result(rows * kColumns, NAN);
    Instance instance(executable_, {{"n", rows}});
    instance.bind_input(0, left.data());
    instance.bind_output(0, result.data());
    Context(device_).run(instance);
    return result;
  }

 private:
  std::shared_ptr<Device> device_ = open_device("cpu").device;
  std::shared_ptr<const Executable> executable_;
};

bool is_same(float a, float b) {
  return std::bit_cast<int>(a) == std::bit_cast<int>(b) || (std::isnan(a) && std::isnan(b));
}

/// The error over the sum of the terms' magnitudes, in units of 2^-24.
double error_of(float result, const float* row, const float* column) {
  double sum = 0;
  double magnitudes = 0;
  for (std::int64_t k = 0; k < kDepth; ++k) {
    const double term = static_cast<double>(row[k]) * column[k];
    sum += term;
    magnitudes += std::abs(term);
  }
  return std::abs(result - sum) / magnitudes * 0x1p24;
}

/// Checks the results of one run of rows by one panel.
void expect_patch(const Floats& left, const Floats& right, const Floats& paired,
                  const Floats& plain, std::int64_t first_row, std::int64_t first_column) {
  const Kind& rows = kind_of_row(first_row);
  const Kind& columns = kind_of_column(first_column);
  SCOPED_TRACE(testing::Message() << "rows " << rows.name << ", columns " << columns.name);
  int differing = 0;
  int inaccurate = 0;
  for (std::int64_t i = first_row; i < first_row + kRun; ++i) {
    for (std::int64_t j = first_column; j < std::min(first_column + kPanel, kColumns); ++j) {
      const float result = paired[i * kColumns + j];
      if (is_same(result, plain[i * kColumns + j])) continue;
      ++differing;
      // Plain sums of positive terms reach 20.
      inaccurate += error_of(result, &left[i * kDepth], &right[j * kDepth]) < 32 ? 0 : 1;
    }
  }
  EXPECT_EQ(differing > 0, rows.pairs && columns.pairs);
  EXPECT_EQ(inaccurate, 0);
}

TEST(Pairing, IsAccurateOrElsePlain) {
  const Floats left = draw_terms(kLeftRows, kind_of_row);
  const Floats right = draw_terms(kColumns, kind_of_column);
  const Floats plain = Multiplier(right, kLeftRows, false)(left);
  for (const Dim& rows : {Dim(kLeftRows), kN}) {
    const Multiplier multiply(right, rows, true);
    const Floats paired = multiply(left);
    for (std::int64_t row = 0; row < kLeftRows; row += kRun) {
      for (std::int64_t column = 0; column < kColumns; column += kPanel)
        expect_patch(left, right, paired, plain, row, column);
    }
    EXPECT_TRUE(std::ranges::equal(multiply(left), paired, is_same));
  }
}

TEST(Pairing, TakesFewRowsAndForgetsThoseOfTheLastRun) {
  const Floats right = draw_terms(kColumns, kind_of_column);
  const Multiplier multiply(right, kN, true);
  for (const std::int64_t rows : {1, 3, 8, 9, 19}) {
    const Floats left = draw_terms(rows, kind_of_row);
    const Floats result = multiply(left);
    for (std::int64_t i = 0; i < std::ssize(result); ++i) {
      const float* row = &left[i / kColumns * kDepth];
      const std::int64_t column = i % kColumns;
      const Kind& kind = kind_of_column(column);
      if (kind.pairs) {
        ASSERT_LT(error_of(result[i], row, &right[column * kDepth]), 32) << rows << " rows";
      } else if (std::string_view(kind.name) == "identity") {
        ASSERT_EQ(result[i], row[column]) << rows << " rows";
      }
    }
  }
}

TEST(Pairing, ForgetsTheRowsOfTheLastBand) {
  Trace trace({});
  const Array wide = matmul(trace.add(normal({4096, 96})), trace.add(weight(normal({96, 384}))));
  trace.graph.add_output(matmul(abs(wide), trace.add(weight(normal({384, 96})))).id());
  const std::vector inputs{trace.inputs[0].sample({}, 0)};
  const std::shared_ptr<Device> device = open_device("cpu").device;
  const auto result = [&](bool paired) {
    Target target = zen(*device, paired);
    target.cores = 2;
    Program program = compile(trace.graph, target);
    EXPECT_EQ(program.steps.size(), 1);
    return execute(device, std::move(program), inputs, {})[0];
  };
  const Literal paired = result(true);
  const Literal plain = result(false);
  EXPECT_FALSE(std::ranges::equal(paired.bytes(), plain.bytes()));
  expect_close(paired, plain, 1e-5);
}

}  // namespace
}  // namespace treadle::test
