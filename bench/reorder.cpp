// Times reorders on the CPU beside oneDNN's, on the same buffers. oneDNN's primitive is made
// beforehand, while Treadle's time includes finding its kernel.

#include <treadle/dnnl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <thread>

namespace {

using namespace treadle;  // NOLINT(*-using-namespace)
using enum DType;
using Clock = std::chrono::steady_clock;

struct Case {
  Descriptor::Dims dims;
  const char* from;
  const char* to;
  DType from_type = f32;
  DType to_type = f32;
};

/// The median of batches of calls, in microseconds a call.
template <class Call>
double measure(std::int64_t elements, const Call& call) {
  const std::int64_t batch = 1 + 1'000'000 / (elements + 4000);
  // The other library's threads spin for a while before they sleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::array<double, 31> times{};
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    for (std::int64_t i = 0; i < batch; ++i) call();
    time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2] / static_cast<double>(batch);
}

std::vector<Case> cases() {
  std::vector<Case> all;
  for (const Descriptor::Dims& dims :
       {Descriptor::Dims{1, 16, 7, 7}, {1, 64, 56, 56}, {32, 64, 56, 56}}) {
    all.insert(all.end(), {{dims, "nchw", "nchw"},
                           {dims, "nchw", "nhwc"},
                           {dims, "nhwc", "nchw"},
                           {dims, "nchw", "nChw16c"},
                           {dims, "nChw16c", "nchw"},
                           {dims, "nChw8c", "nChw16c"},
                           {dims, "nchw", "nchw", f32, bf16},
                           {dims, "nchw", "nhwc", f32, i8},
                           {dims, "nchw", "nhwc", u8, u8}});
  }
  all.insert(all.end(), {{{8, 3, 224, 224}, "nchw", "nhwc"},
                         {{8, 3, 224, 224}, "nhwc", "nchw", u8, f32},
                         {{8, 3, 224, 224}, "nchw", "nChw16c"},
                         {{256, 256, 3, 3}, "oihw", "OIhw16i16o"},
                         {{256, 256, 3, 3}, "oihw", "OIhw8i16o2i", f32, bf16},
                         {{256, 256, 3, 3}, "oihw", "OIhw4i16o4i", i8, i8},
                         {{2048, 2048}, "ab", "ba"},
                         {{1001, 1003}, "ab", "ba"}});
  return all;
}

}  // namespace

int main() {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  std::puts("| From | To | Treadle, µs | oneDNN, µs | Speed-up |\n|---|---|--:|--:|--:|");
  double logarithms = 0;
  for (const Case& row : cases()) {
    const Memory from({row.dims, row.from_type, row.from}, "cpu");
    const Memory to({row.dims, row.to_type, row.to}, "cpu");
    std::memset(from.data(), 0x3c, from.descriptor().bytes());
    const dnnl::memory source = to_dnnl(from, engine);
    const dnnl::memory destination = to_dnnl(to, engine);
    const dnnl::reorder primitive(source, destination);
    const std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_FROM, source},
                                                          {DNNL_ARG_TO, destination}};
    const std::int64_t elements = from.descriptor().count();
    const double ours = measure(elements, [&] { reorder(from, to); });
    const double theirs = measure(elements, [&] {
      primitive.dnnl::primitive::execute(stream, arguments);
      stream.wait();
    });
    std::printf("| %s | %s %s | %.2f | %.2f | %.2f |\n", to_string(from.descriptor()).c_str(),
                to_string(row.to_type).data(), row.to, ours, theirs, theirs / ours);
    logarithms += std::log(theirs / ours);
  }
  std::printf("\nGeometric mean: %.2f\n",
              std::exp(logarithms / static_cast<double>(cases().size())));
}
