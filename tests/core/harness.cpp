#include "harness.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "device/choices.h"
#include "reference/interpreter.h"
#include "runtime/context.h"

namespace treadle::test {
namespace {

Scalar awkward_value(DType dtype, std::int64_t position) {
  static constexpr std::array<double, kAwkwardCount> kValues{
      0, -0.0, 1,  -1, 2,     -2,   0.5, -0.5,  1.5,    2.5, -2.5, 0.1,      -0.9,      3,  7,
      8, -31,  32, 63, 127.5, -128, 255, 256.5, -70000, 3e9, 1e-6, INFINITY, -INFINITY, NAN};
  const double value = kValues.at(position % kAwkwardCount);
  return Scalar::of(dtype, value);
}

double tolerance_for(const Graph& graph, DType precision) {
  const auto tolerance_of = [](DType dtype) {
    switch (dtype) {
      case DType::bf16: return 8e-2;
      case DType::f16: return 1e-2;
      case DType::f32: return 1e-5;
      default: return 1e-12;
    }
  };
  double tolerance = precision == DType::f32 ? 0 : tolerance_of(precision);
  for (ValueId id = 0; id < graph.size(); ++id) {
    tolerance = std::max(tolerance, tolerance_of(graph[id].type.dtype));
  }
  return tolerance;
}

/// The median magnitude of the finite elements other than 0.
double typical_magnitude(const Literal& values) {
  std::vector<double> magnitudes;
  for (std::int64_t i = 0; i < values.count(); ++i) {
    const double value = values[i].to_double();
    if (std::isfinite(value) && value != 0) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 1;
  const auto middle = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

/// Host memory that ends where a forbidden page begins, so that reading past it faults.
std::shared_ptr<void> allocate_fenced(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t size = (bytes / page + 3) * page;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ensure(mprotect(start + page, size - 2 * page, PROT_READ | PROT_WRITE) == 0, "no test memory");
  return {start + size - page - bytes, [=](void*) { munmap(start, size); }};
}

/// An output between guard bytes. It starts as NaN, so that an element left unwritten shows.
class GuardedOutput {
 public:
  GuardedOutput(Device& device, Instance::Output output)
      : device_(&device),
        output_(std::move(output)),
        bytes_(output_.bytes + 2 * kGuard, kFill),
        memory_(device.allocate(std::ssize(bytes_), Placement::device)) {
    device.upload(memory_.get(), 0, bytes_);
  }

  void* data() const { return static_cast<std::byte*>(memory_.get()) + kGuard; }

  Literal read() {
    device_->download(bytes_, memory_.get(), 0);
    EXPECT_EQ(std::count(bytes_.begin(), bytes_.begin() + kGuard, kFill), kGuard)
        << "wrote before an output";
    EXPECT_EQ(std::count(bytes_.end() - kGuard, bytes_.end(), kFill), kGuard)
        << "wrote past an output";
    return {output_.dtype, output_.sizes,
            std::vector(bytes_.begin() + kGuard, bytes_.end() - kGuard)};
  }

 private:
  static constexpr std::int64_t kGuard = 1024;
  static constexpr std::byte kFill{0xFF};

  Device* device_;
  Instance::Output output_;
  std::vector<std::byte> bytes_;
  std::shared_ptr<void> memory_;
};

std::vector<Literal> run(const std::shared_ptr<const Executable>& executable,
                         std::span<const Literal> inputs, const Bindings& sizes) {
  Device& device = *executable->device;
  Instance instance(executable, sizes);
  std::vector<std::shared_ptr<void>> memory;
  for (const Literal& input : inputs) {
    const auto bytes = input.bytes();
    memory.push_back(device.uses_host_memory()
                         ? allocate_fenced(bytes.size())
                         : device.allocate(std::ssize(bytes), Placement::device));
    device.upload(memory.back().get(), 0, bytes);
    instance.bind_input(static_cast<int>(memory.size()) - 1, memory.back().get());
  }
  std::vector<GuardedOutput> outputs;
  for (const Instance::Output& output : instance.outputs()) {
    const auto number = static_cast<int>(outputs.size());
    instance.bind_output(number, outputs.emplace_back(device, output).data());
  }
  Context(executable->device).run(instance);
  std::vector<Literal> results;
  for (GuardedOutput& output : outputs) results.push_back(output.read());
  for (int number = 0; const Instance::Output& output : instance.outputs()) {
    std::vector<std::byte> bytes(output.bytes);
    if (output.donor >= 0) {
      device.download(bytes, memory[output.donor].get(), 0);
      results[number] = {output.dtype, output.sizes, std::move(bytes)};
    }
    ++number;
  }
  return results;
}

bool lacks_f64(const Target& target, const Error& error) {
  return target.language == Target::Language::wgsl && !target.wgsl.f64 &&
         std::string_view(error.what()).find("has no float64") != std::string_view::npos;
}

/// With TREADLE_TEST_WIDE, a CPU gets the kernels of AVX-512 VNNI, whose vectors LLVM cuts to fit.
Target target_of(const Device& device, const Case& test) {
  Target target = device.target();
  if (test.bf16_words && !target.is_gpu()) target.bf16_dot = true;
  if (std::getenv("TREADLE_TEST_WIDE") != nullptr && !target.is_gpu()) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.byte_dot = Target::ByteDot::mixed;
    target.separate_adders = true;
  }
  return target;
}

/// With TREADLE_TEST_CANDIDATE, each choice goes to a candidate that only tuning would take.
Program compile_case(const Graph& graph, Target target, const CompileOptions& options) {
  const char* number = std::getenv("TREADLE_TEST_CANDIDATE");
  if (number == nullptr) return compile(graph, target, options);
  Choices asked;
  target.choices = &asked;
  Program program = compile(graph, target, options);
  if (asked.questions().empty()) return program;
  Choices::Answers answers;
  for (const auto& [work, candidates, sites] : asked.questions()) {
    const std::size_t turn = std::hash<std::string>()(work) + std::stoul(number);
    answers[work] = candidates[1 + turn % (candidates.size() - 1)];
  }
  Choices given(answers);
  target.choices = &given;
  return compile(graph, target, options);
}

bool is_symbolic(const Graph& graph) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!std::ranges::all_of(graph[id].type.shape, &Dim::is_constant)) return true;
  }
  return false;
}

}  // namespace

Literal Source::sample(const Bindings& sizes, std::uint64_t seed) const {
  Random random(seed);
  std::vector<Scalar> elements(product(type.shape).evaluate(sizes));
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = draw(random, i);
  return Literal::of(type.dtype, Guards(sizes).example(type.shape), elements);
}

Source normal(Shape shape, DType dtype, double scale) {
  return {{dtype, std::move(shape)},
          [=](Random& random, std::int64_t) { return Scalar::of(dtype, scale * random.normal()); }};
}

Source whole(Shape shape, int low, int high, DType dtype) {
  return {{dtype, std::move(shape)}, [=](Random& random, std::int64_t) {
            return Scalar::of(dtype, random.between(low, high));
          }};
}

Source cycle(Shape shape, std::vector<double> values, DType dtype) {
  return {{dtype, std::move(shape)}, [dtype, values = std::move(values)](Random&, std::int64_t i) {
            return Scalar::of(dtype, values[i % values.size()]);
          }};
}

Source awkward(Shape shape, DType dtype) {
  return {{dtype, std::move(shape)},
          [=](Random&, std::int64_t i) { return awkward_value(dtype, i); }};
}

Source weight(Source source) {
  source.is_constant = true;
  return source;
}

Array Trace::add(const Source& source) {
  if (source.is_constant) return ops::constant(graph, source.sample({}, 1000 + graph.size()));
  inputs.push_back(source);
  return ops::input(graph, source.type);
}

Trace Case::trace(const Bindings& example) const {
  Trace trace(example);
  for (const Array& output : build(trace)) trace.graph.add_output(output.id());
  return trace;
}

void expect_close(const Literal& actual, const Literal& expected, double tolerance) {
  ASSERT_EQ(actual.dtype(), expected.dtype());
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const double typical = typical_magnitude(expected);
  std::int64_t wrong = 0;
  std::string examples;
  for (std::int64_t i = 0; i < expected.count(); ++i) {
    if (actual[i] == expected[i]) continue;
    const double got = actual[i].to_double();
    const double want = expected[i].to_double();
    const bool close = std::isfinite(want)
                           ? std::abs(got - want) <= tolerance * (std::abs(want) + typical)
                           : std::isnan(want) && std::isnan(got);
    if (is_float(expected.dtype()) && close) continue;
    if (++wrong <= 4)
      examples += cat("\n  ", unflatten(i, expected.shape()), " is ", got, ", not ", want);
  }
  if (wrong > 0)
    ADD_FAILURE() << cat(wrong, " wrong in ", expected.dtype(), expected.sizes(), examples);
}

void check(const Case& test, const std::shared_ptr<Device>& device) {
  static constexpr std::array<std::array<int, 2>, 5> kSizes{
      {{5, 19}, {1, 1}, {16, 64}, {70, 3}, {3, 133}}};
  std::optional<Trace> trace;
  std::shared_ptr<const Executable> executable;
  for (const auto [n, m] : kSizes) {
    const Bindings sizes{{"n", n}, {"m", m}};
    if (!trace || !trace->graph.guards().hold(sizes)) {
      trace = test.trace(sizes);
      try {
        executable =
            load(device, compile_case(trace->graph, target_of(*device, test), test.options));
      } catch (const Error& error) {
        if (!lacks_f64(device->target(), error)) throw;
        GTEST_SKIP() << error.what();
      }
    }
    const Graph& graph = trace->graph;
    std::vector<Literal> inputs;
    for (const Source& source : trace->inputs)
      inputs.push_back(source.sample(sizes, inputs.size()));
    const std::vector<Literal> expected = reference::interpret(graph, inputs, sizes);
    const std::vector<Literal> actual = run(executable, inputs, sizes);
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(cat("output ", i, " (", name_of(graph[graph.outputs()[i]].primitive),
                       ") at n = ", n, ", m = ", m));
      expect_close(actual[i], expected[i],
                   test.slack * tolerance_for(graph, test.options.precision));
    }
    if (!is_symbolic(graph) || testing::Test::HasFailure()) return;
  }
}

}  // namespace treadle::test
