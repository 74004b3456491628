// The planner picks few of its plans for the operation table's small sizes, so here each kind runs.

#include <cstring>
#include <set>

#include "base/text.h"
#include "codegen/print.h"
#include "devices.h"
#include "random.h"
#include "schedules/context.h"
#include "tiles/thread_plan.h"

namespace treadle::test {
namespace {

using kernel::Value;
using Kind = kernel::Memory::Kind;

// No block divides the height, and the depth outlasts every pipeline.
constexpr std::int64_t kHeight = 136;
constexpr std::int64_t kDepth = 1096;

struct Layout {
  bool left_along_depth;
  bool right_along_depth;
  std::int64_t width;
};

template <class Integer>
Integer position(bool along_depth, Integer outer, Integer size, Integer depth) {
  return along_depth ? outer * kDepth + depth : depth * size + outer;
}

/// Both factors are read from the start of buffer 0, and the f32 result is written to buffer 1.
kernel::Launch write_product(const kernel::ThreadPlan& plan, DType dtype, Layout layout) {
  kernel::Builder builder(DType::i32);
  const auto tiler = make_thread_tiler(builder, plan);
  tiler->block_product({1, kHeight, layout.width, {kDepth}, dtype}, false);
  const Shape grid{ceil_div(kHeight, plan.rows), ceil_div(layout.width, plan.columns)};
  const Index block = coordinates(builder, builder.workgroups(product(grid), plan.threads()), grid);
  const Dim row = block[0] * plan.rows;
  const Dim column = block[1] * plan.columns;
  const auto factors = builder.buffer(0, Kind::weight, dtype);
  const auto result = builder.buffer(1, Kind::output, DType::f32);
  const auto factor = [&](bool along_depth, const Dim& first, const Dim& size) {
    return kernel::Factor{[=, &builder](const Dim& outer, const Index& depth, Value mask) {
      const Dim offset = position(along_depth, first + outer, size, depth[0]);
      return cast(builder.load(factors, offset, mask), DType::f32);
    }};
  };
  tiler->multiply({factor(layout.left_along_depth, row, kHeight),
                   factor(layout.right_along_depth, column, layout.width),
                   builder.min(kHeight - row, plan.rows),
                   builder.min(layout.width - column, plan.columns),
                   {kDepth},
                   dtype},
                  [&](const kernel::Fragment& at, Value sum) {
                    builder.store(result, (row + at.row) * layout.width + column + at.column,
                                  at.mask, sum);
                  });
  return builder.finish();
}

std::vector<float> multiply(const std::vector<float>& factors, Layout layout) {
  std::vector<float> sums(kHeight * layout.width);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    for (std::int64_t k = 0; k < kDepth; ++k) {
      sums[i] += factors[position(layout.left_along_depth, i / layout.width, kHeight, k)] *
                 factors[position(layout.right_along_depth, i % layout.width, layout.width, k)];
    }
  }
  return sums;
}

std::vector<float> run(Device& device, const kernel::ThreadPlan& plan, DType dtype, Layout layout,
                       void* factors) {
  const kernel::Launch launch = write_product(plan, dtype, layout);
  std::vector<float> sums(kHeight * layout.width, -0.5F);
  const auto result = device.allocate(std::ssize(sums) * 4, Placement::device);
  device.upload(result.get(), 0, std::as_bytes(std::span(sums)));
  const kernel::Kernel& kernel = launch.kernel;
  const auto loaded = device.load(device.compile(print(kernel, device.target())));
  const Command command{loaded.get(),   launch.workgroups.value(),
                        kernel.threads, kernel.workgroup_bytes,
                        {{0}, {1}},     evaluate(launch.scalars, {})};
  device.record({command})->run(std::array{factors, result.get()});
  device.download(std::as_writable_bytes(std::span(sums)), result.get(), 0);
  return sums;
}

using GpuPlans = OnDevice<>;

TEST_P(GpuPlans, MultiplySmallIntegersExactly) {
  Random random(1);
  std::vector<float> factors(kHeight * kDepth);
  for (float& factor : factors) factor = static_cast<float>(random.between(-8, 8));
  constexpr std::array<Layout, 4> kLayouts{
      {{true, true, 72}, {true, true, 96}, {true, false, 72}, {false, false, 72}}};
  std::vector<std::vector<float>> expected;
  for (const Layout layout : kLayouts) expected.push_back(multiply(factors, layout));

  Target older = device_->target();
  older.matrix = Target::Matrix::subgroup;
  std::set<std::string> seen;
  for (const DType dtype : {DType::f16, DType::f32}) {
    const int width = byte_width(dtype);
    const auto stored = device_->allocate(std::ssize(factors) * width, Placement::shared);
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const Scalar element = Scalar::of(dtype, factors[i]);
      std::memcpy(static_cast<char*>(stored.get()) + i * width, &element.bits, width);
    }
    for (const Target& target : {device_->target(), older}) {
      for (auto plan : kernel::product_plans({1, kHeight, 72, kDepth, dtype}, target)) {
        plan.boxes = plan.matrix == Target::Matrix::quad && random.one_in(2);
        const std::string kind =
            cat(static_cast<int>(plan.matrix), ' ', plan.rows, 'x', plan.columns, ' ',
                plan.threads(), " threads, split ", plan.parts > 1, ", boxes ", plan.boxes);
        if (!seen.insert(kind).second && !random.one_in(30)) continue;
        const auto layout = random.bits() % kLayouts.size();
        EXPECT_TRUE(run(*device_, plan, dtype, kLayouts.at(layout), stored.get()) ==
                    expected[layout])
            << kind << ", depth " << plan.depth << ", layout " << layout;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuPlans, testing::Values("cuda"), name_by_device);

}  // namespace
}  // namespace treadle::test
