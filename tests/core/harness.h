#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "device/device.h"
#include "ops/ops.h"
#include "random.h"

/// Runs graphs on a device and compares the results with the reference interpreter's.
namespace treadle::test {

using ops::Array;
using ops::Arrays;

/// A tensor to be drawn at random.
struct Source {
  TensorType type;
  std::function<Scalar(Random&, std::int64_t position)> draw;
  bool is_constant = false;

  Literal sample(const Bindings& sizes, std::uint64_t seed) const;
};

Source normal(Shape shape, DType dtype = DType::f32, double scale = 1);
/// Whole numbers from `low` to `high`, in any type.
Source whole(Shape shape, int low, int high, DType dtype = DType::i64);
/// The values, over and over.
Source cycle(Shape shape, std::vector<double> values, DType dtype = DType::f32);
/// Goes through `kAwkwardCount` values: the type's limits, zeros, ties, infinities and NaN.
Source awkward(Shape shape, DType dtype);
inline constexpr int kAwkwardCount = 29;
/// Makes it a constant of the graph instead of an input.
Source weight(Source source);

/// A graph under construction, and how to fill its inputs.
struct Trace {
  explicit Trace(const Bindings& example) : graph(std::make_shared<Guards>(example)) {}
  Array add(const Source& source);

  Graph graph;
  std::vector<Source> inputs;
};

/// The symbols that a case may use. One that does is run at several sizes.
inline const Dim kN = Dim::symbol("n");
inline const Dim kM = Dim::symbol("m");

struct Case {
  std::string name;
  /// Gives the outputs.
  std::function<Arrays(Trace&)> build;
  CompileOptions options;
  /// Scales the error allowed, which the narrowest float type in use sets.
  double slack = 1;
  /// Whether any CPU multiplies words of bf16. One without the instruction spells it out.
  bool bf16_words = false;

  Trace trace(const Bindings& example = {{"n", 5}, {"m", 19}}) const;
};

/// The operation table.
const std::vector<Case>& operation_table();
Case random_graph(int seed);
/// Loops, branches and host functions, nested in one another.
Case random_control(int seed);

/// Adds a test failure for a wrong element, and for an access outside an input or an output.
void check(const Case& test, const std::shared_ptr<Device>& device);

/// Adds a test failure unless each float is within `tolerance`, relative to the sum of its own and
/// the typical magnitude, and every other element is equal.
void expect_close(const Literal& actual, const Literal& expected, double tolerance);

}  // namespace treadle::test
