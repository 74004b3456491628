#include <treadle/c_api.h>

#include <fstream>
#include <iterator>

#include "digits.h"

namespace treadle::test {
namespace {

using Handle = std::unique_ptr<treadle_session, decltype(&treadle_close)>;

Handle open_digits(const treadle_options& options = {"cpu"}) {
  std::ifstream file(DIGITS, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  treadle_session* session = nullptr;
  EXPECT_EQ(treadle_open_bytes(bytes.data(), bytes.size(), &options, &session), TREADLE_OK);
  return {session, treadle_close};
}

treadle_tensor feed_of(const Tensor& images) {
  return {"image", TREADLE_FLOAT32, 3, images.shape().data(), images.data()};
}

TEST_P(Digits, TheCApiGivesWhatCxxDoes) {
  Handle session = open_digits({GetParam()});
  const treadle_tensor& input = *treadle_input(session.get(), 0);
  EXPECT_STREQ(input.name, "image");
  EXPECT_EQ(std::vector(input.shape, input.shape + input.rank),
            std::vector<std::int64_t>({-1, 8, 8}));
  EXPECT_EQ(treadle_output(session.get(), 0)->type, TREADLE_FLOAT32);
  EXPECT_EQ(treadle_output(session.get(), 1), nullptr);

  const Tensor images = random_images(3);
  const treadle_tensor feed = feed_of(images);
  const char* name = "logits";
  treadle_results* results = nullptr;
  ASSERT_EQ(treadle_run(session.get(), &feed, 1, &name, 1, &results), TREADLE_OK);
  session.reset();
  const treadle_tensor& logits = *treadle_result(results, 0);
  EXPECT_STREQ(logits.name, name);
  EXPECT_EQ(std::vector(logits.shape, logits.shape + logits.rank),
            std::vector<std::int64_t>({3, 10}));
  const Tensor wanted = session_->run({{"image", images}}, {name}).at(0);
  EXPECT_EQ(std::memcmp(logits.data, wanted.data(), wanted.bytes()), 0);
  EXPECT_EQ(treadle_result(results, 1), nullptr);
  treadle_release(results);
}

TEST(CApi, EveryFailureIsAStatusAndAMessage) {
  const auto expect = [](treadle_status status, treadle_status wanted, std::string_view words) {
    EXPECT_EQ(status, wanted) << words;
    EXPECT_NE(std::string_view(treadle_last_error()).find(words), words.npos)
        << treadle_last_error();
  };
  treadle_session* none = nullptr;
  const treadle_options abacus{"abacus"};
  expect(treadle_open("absent.onnx", nullptr, &none), TREADLE_ERROR_MODEL, "absent.onnx");
  expect(treadle_open(DIGITS, &abacus, &none), TREADLE_ERROR_DEVICE, "abacus");
  expect(treadle_open(nullptr, nullptr, &none), TREADLE_ERROR_ARGUMENT, "path cannot be NULL");
  EXPECT_EQ(none, nullptr);

  const Handle session = open_digits({.device = "cpu", .threads = 2, .memory_limit = 50'000});
  const auto run = [&](const treadle_tensor& feed) {
    treadle_results* results = nullptr;
    const treadle_status status = treadle_run(session.get(), &feed, 1, nullptr, 0, &results);
    EXPECT_EQ(results != nullptr, status == TREADLE_OK);
    treadle_release(results);
    return status;
  };
  const Tensor images = random_images(2);
  expect(run({"image", 8}), TREADLE_ERROR_ARGUMENT, "cannot have type 8");
  expect(run({"image", TREADLE_FLOAT32, 3}), TREADLE_ERROR_ARGUMENT, "shape cannot be NULL");
  expect(run(feed_of(random_images(2000))), TREADLE_ERROR_MEMORY, "limit is 50000");
  treadle_set_interruption([](void*) { return 1; }, nullptr);
  expect(run(feed_of(images)), TREADLE_INTERRUPTED, "interrupted");
  treadle_set_interruption(nullptr, nullptr);
  EXPECT_EQ(run(feed_of(images)), TREADLE_OK);
}

}  // namespace
}  // namespace treadle::test
