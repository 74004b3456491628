#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <treadle/arrays.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "counters.h"

namespace treadle::test {
namespace {

constexpr int kLongest = 300;

/// Has a model, products large enough for several threads, loops of both kinds and a checked index.
struct Effect {
  ModelFunction model{DIGITS};
  Array weight = numpy::sin(numpy::arange(100).reshape({10, 10}));

  flat::Step operator()(const Arrays& state, const Arrays& inputs) const {
    const auto step = [&](const Array& h, const Array& x) {
      const Array next = numpy::tanh(numpy::matmul(h, weight) / 4 + x);
      return std::pair(next, next[inputs[1]]);
    };
    const auto [h, sound] = scan(step, state[0], model({inputs[0]})[0]);
    const auto smooth = [](const Array& y, const Array& x) { return std::pair(0.9 * y + x, y); };
    const auto [y, smoothed] = scan(smooth, state[1], sound);
    return {{h, y}, {smoothed}};
  }
};

class RealTime : public testing::Test {
 protected:
  RealTime() {
    for (std::size_t i = 0; i < images_.size(); ++i) images_[i] = static_cast<float>(i * i % 17);
  }

  /// Processes all the images, in blocks of `length` and one for the rest.
  void play(BlockProcessor& stream, int length) {
    stream.bind_input(1, std::span(&channel_, 1));
    for (std::size_t done = 0; done < kLongest; done += length) {
      stream.bind_input(0, std::span(images_).subspan(done * 64));
      stream.bind_output(0, std::span(sound_).subspan(done));
      stream.process(std::min<int>(length, kLongest - static_cast<int>(done)));
    }
  }

  Effect effect_;
  Arrays first_{numpy::zeros({10}), numpy::ones({})};
  BlockProcessor stream_{
      effect_, first_, {{DType::f32, {kLongest, 8, 8}}, {DType::i32, {}, std::nullopt}}};
  std::vector<float> images_ = std::vector<float>(std::size_t{kLongest} * 64);
  std::vector<float> sound_ = std::vector<float>(kLongest);
  std::int32_t channel_ = 3;
};

TEST_F(RealTime, BlocksOfAnyLengthContinueTheirOwnStream) {
  const Array images = Array::of({kLongest, 8, 8}, images_);
  const std::vector<float> whole = effect_(first_, {images, channel_}).outputs[0].values<float>();
  BlockProcessor other = stream_;
  for (const int length : {1, 7, 64, kLongest}) {
    play(other, 50);
    channel_ = 10;
    EXPECT_THROW(play(stream_, length), Error);
    channel_ = 3;
    play(stream_, length);
    for (int i = 0; i < kLongest; ++i) ASSERT_NEAR(sound_[i], whole[i], 1e-4) << length << ' ' << i;
    stream_.reset();
  }
  EXPECT_THROW(stream_.process(kLongest + 1), Error);
  stream_.bind_output(0, std::span(sound_).first(5));
  EXPECT_THROW(stream_.process(6), Error);
}

/// From now on, the kernel kills this process for any system call but the one that ends it.
bool forbid_system_calls() {
  std::array<sock_filter, 4> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  }};
  const sock_fprog program{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(RealTime, NoBlockAllocatesLocksOrCallsTheSystem) {
  ASSERT_GT(allocations(), 0);
  ASSERT_GT(locks(), 0);
  // A forked child has no other thread, so it would have to call the system to get any help.
  const auto in_child = [&] {
    const int before = allocations() + locks();
    if (!forbid_system_calls()) _exit(2);
    for (int length = kLongest; length > 0; length -= 1 + length / 16) play(stream_, length);
    stream_.reset();
    _exit(allocations() + locks() == before ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace treadle::test
