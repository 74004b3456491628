// What one call of a model with one operation costs from C++, beside onnxruntime's C API.
// bench/startup.py gives it the model, y = Relu(x) for 8 floats, and onnxruntime's library.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "treadle/session.h"

namespace {

constexpr std::array<std::int64_t, 1> kShape{8};
constexpr std::array<float, 8> kInput{-3, -2, -1, 0, 1, 2, 3, 4};

void check(const float* result) {
  const auto is_relu = [](float x, float y) { return y == std::max(x, 0.0F); };
  if (!std::equal(kInput.begin(), kInput.end(), result, is_relu))
    throw std::runtime_error("a result is wrong");
}

/// onnxruntime's wheel has no header. Its API is a table of functions that only grows at its end.
class Onnxruntime {
 public:
  Onnxruntime(const char* library, const char* model) {
    void* opened = dlopen(library, RTLD_NOW);
    if (opened == nullptr) throw std::runtime_error(dlerror());
    using GetApi = void* const* (*)(std::uint32_t version);
    table_ = (*reinterpret_cast<const GetApi* (*)()>(dlsym(opened, "OrtGetApiBase"))())(1);
    constexpr int kLogErrors = 3;
    constexpr int kFloat = 1;
    void* environment = nullptr;
    void* options = nullptr;
    void* memory = nullptr;
    call(create_env, kLogErrors, "bench", &environment);
    call(disable_telemetry_events, environment);
    call(create_session_options, &options);
    call(create_session, environment, model, options, &session_);
    call(create_cpu_memory_info, /*type=*/0, /*memory_type=*/0, &memory);
    call(create_tensor_with_data, memory, kInput.data(), sizeof kInput, kShape.data(),
         kShape.size(), kFloat, &input_);
  }

  void run() {
    static constexpr std::array kNames{"x", "y"};
    void* output = nullptr;
    float* result = nullptr;
    call(run_session, session_, nullptr, kNames.data(), &input_, 1UL, &kNames[1], 1UL, &output);
    call(get_tensor_data, output, &result);
    check(result);
    reinterpret_cast<void (*)(void*)>(table_[release_value])(output);
  }

 private:
  enum Function : std::uint8_t {
    get_error_message = 2,
    create_env = 3,
    disable_telemetry_events = 6,
    create_session = 7,
    run_session = 9,
    create_session_options = 10,
    create_tensor_with_data = 49,
    get_tensor_data = 51,
    create_cpu_memory_info = 69,
    release_value = 96,
  };

  template <class... Arguments>
  void call(Function function, Arguments... arguments) {
    void* status = reinterpret_cast<void* (*)(Arguments...)>(table_[function])(arguments...);
    if (status == nullptr) return;
    throw std::runtime_error(
        reinterpret_cast<const char* (*)(void*)>(table_[get_error_message])(status));
  }

  void* const* table_;
  void* session_ = nullptr;
  void* input_ = nullptr;
};

double microseconds(const auto& call) {
  constexpr int kCalls = 1000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         kCalls;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("give the model and onnxruntime's library");
  treadle::Session session(argv[1], {.device = "cpu"});
  Onnxruntime peer(argv[2], argv[1]);
  const treadle::TensorView input{treadle::DType::f32, kShape, kInput.data()};
  constexpr int kRounds = 101;
  std::vector<double> ours(kRounds);
  std::vector<double> theirs(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    ours[round] =
        microseconds([&] { check(session.run({{"x", input}})[0].values<float>().data()); });
    theirs[round] = microseconds([&] { peer.run(); });
  }
  std::printf("{\"treadle\": %g, \"onnxruntime\": %g}\n", median(ours), median(theirs));
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_call: %s\n", error.what());
  return 1;
}
