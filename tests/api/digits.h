#pragma once

#include <gtest/gtest.h>
#include <treadle/treadle.h>

#include <optional>
#include <random>

#include "../sampling.h"

namespace treadle::test {

/// A session of the example model on each device. The test is skipped if that GPU is absent.
class Digits : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      session_.emplace(DIGITS, SessionOptions{.device = GetParam()});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device) throw;
      report_absent(GetParam(), error.what());
    }
  }

  std::optional<Session> session_;
};

/// A larger batch starts with the images of a smaller one.
inline Tensor random_images(std::int64_t batch) {
  Tensor images(DType::f32, {batch, 8, 8});
  std::mt19937 random(1);
  for (float& pixel : images.values<float>()) pixel = static_cast<float>(random() % 17);
  return images;
}

}  // namespace treadle::test
