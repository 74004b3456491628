// The search, on a device whose clock the test controls.

#include "tuning/tuning.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/error.h"
#include "device/registry.h"
#include "harness.h"
#include "treadle/interruption.h"
#include "tuning/search.h"

namespace treadle::test {
namespace {

/// What a launch of so many workgroups seems to take.
using Cost = std::function<double(std::int64_t workgroups)>;

/// Has the CPU's memory and compiles nothing. Its kernels only take time.
class PretendedDevice final : public Device {
 public:
  std::string description() const override { return "pretended"; }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return true; }
  bool can_reach(const void* /*data*/) override { return true; }
  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement) override {
    return cpu_->allocate(bytes, placement);
  }
  void upload(void* to, std::int64_t offset, std::span<const std::byte> from) override {
    cpu_->upload(to, offset, from);
  }
  void download(std::span<std::byte> to, const void* from, std::int64_t offset) override {
    cpu_->download(to, from, offset);
  }
  void copy(void* to, const void* from, std::size_t bytes) override { cpu_->copy(to, from, bytes); }
  std::string compiler() const override { return "pretended"; }
  std::string compile(const std::string& /*source*/) override { return ""; }
  std::unique_ptr<LoadedKernel> load(std::string_view /*binary*/) override {
    return std::make_unique<LoadedKernel>();
  }
  void launch(const Dispatch& /*dispatch*/) override {}
  void join(Stream /*stream*/) override {}
  void synchronize() override {}

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    auto recording = std::make_unique<Pretence>();
    for (const Command& command : commands) {
      recording->steps.push_back(by_step(command.workgroups));
      recording->whole += in_a_run(command.workgroups);
    }
    recording->first_input = &first_input;
    return recording;
  }

  Cost by_step;
  Cost in_a_run;
  float first_input = 0;

 private:
  struct Pretence final : Recording {
    void run(std::span<void* const> /*slots*/) override {
      std::this_thread::sleep_for(std::chrono::duration<double>(whole));
    }
    std::vector<double> profile(std::span<void* const> slots) override {
      *first_input = *static_cast<const float*>(slots[2]);
      return steps;
    }

    std::vector<double> steps;
    double whole = 0;
    float* first_input = nullptr;
  };

  std::shared_ptr<Device> cpu_ = open_device("cpu").device;
  Target target_{.cores = 2, .vector_bytes = 32, .workgroup_bytes = 512 << 10};
};

class Search : public testing::Test {
 protected:
  Search() {
    const Array x = trace_.add(normal({2000, 16}));
    trace_.graph.add_output(ops::matmul(x, trace_.add(normal({16, 16}))).id());
    usual_ = workgroups({});
    device_->by_step = device_->in_a_run = [this](std::int64_t count) { return falling(count); };
  }

  double falling(std::int64_t count) const { return count > usual_ ? 1e-6 / count : 1e-3; }
  std::int64_t workgroups(const Tuning& tuning) const {
    return compile(trace_.graph, device_->target(), {}, tuning).steps.back().workgroups.value();
  }
  Tuning search(double seconds = 10) const {
    const Progress quiet = [](std::string_view, int, int) {};
    return search_candidates({trace_.graph, device_->target(), {}, device_, quiet}, seconds);
  }

  Trace trace_{{}};
  std::shared_ptr<PretendedDevice> device_ = std::make_shared<PretendedDevice>();
  std::int64_t usual_ = 0;
};

TEST_F(Search, KeepsTheFastestThatFits) {
  const std::int64_t most = workgroups(parse_tuning(to_text(search())));
  EXPECT_GT(most, usual_);
  EXPECT_NE(device_->first_input, 0);

  device_->by_step = [&](std::int64_t count) {
    if (count >= most) fail(ErrorKind::device, "too large");
    return falling(count);
  };
  const std::int64_t fitting = workgroups(search());
  EXPECT_GT(fitting, usual_);
  EXPECT_LT(fitting, most);
}

TEST_F(Search, KeepsTheDefaultsWithoutAClearGain) {
  device_->by_step = [&](std::int64_t count) { return count > usual_ ? 0.99e-6 : 1e-6; };
  device_->in_a_run = [](std::int64_t) { return 0.0; };
  EXPECT_TRUE(search().empty());
}

TEST_F(Search, KeepsTheDefaultsIfWholeRunsLose) {
  device_->in_a_run = [&](std::int64_t count) { return count > usual_ ? 1e-3 : 0.0; };
  EXPECT_TRUE(search().empty());
}

TEST_F(Search, EndsWhenItsTimeIsUpOrItIsInterrupted) {
  EXPECT_TRUE(search(/*seconds=*/1e-3).empty());
  const Interruption interruption([&] { return device_->first_input != 0; });
  device_->first_input = 0;
  EXPECT_THROW(search(), Interrupted);
}

}  // namespace
}  // namespace treadle::test
