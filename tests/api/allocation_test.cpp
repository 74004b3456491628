#include "counters.h"
#include "digits.h"

namespace treadle::test {
namespace {

template <class Work>
int count_allocations(const Work& work) {
  const int before = allocations();
  work();
  return allocations() - before;
}

TEST_P(Digits, ASteadyRunAllocatesOnlyItsOutputs) {
  if (const std::string_view name = GetParam(); name != "cpu" && name != "cuda") {
    GTEST_SKIP() << "this device's driver allocates for each submission";
  }
  const std::vector<Tensor> batches{random_images(1), random_images(300), random_images(17)};
  for (const Tensor& images : batches) session_->run({{"image", images}});
  const int for_outputs = count_allocations([] {
    std::vector<Tensor> outputs;
    outputs.push_back(Tensor(DType::f32, {1, 10}));
  });
  ASSERT_GT(for_outputs, 0);
  for (const Tensor& images : batches) {
    EXPECT_EQ(count_allocations([&] { session_->run({{"image", images}}); }), for_outputs);
  }
}

}  // namespace
}  // namespace treadle::test
