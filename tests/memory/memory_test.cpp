#include <dlfcn.h>
#include <treadle/dlpack.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "fixture.h"

namespace treadle::test {
namespace {

TEST(Descriptor, ReportsSizes) {
  const Descriptor blocked({2, 17, 3, 5}, f16, "aBcd16b");
  EXPECT_EQ(blocked.padded_dims(), (Dims{2, 32, 3, 5}));
  EXPECT_EQ(blocked.strides(), (Dims{480, 240, 80, 16}));
  EXPECT_EQ(blocked.count(), 510);
  EXPECT_EQ(blocked.element_bytes(), 2);
  EXPECT_EQ(blocked.bytes(), 1920);
  EXPECT_EQ(blocked.offset({1, 16, 2, 4}), 480 + 240 + 160 + 64);
  EXPECT_EQ(to_string(blocked), "float16 [2, 17, 3, 5] aBcd16b");
  EXPECT_EQ(Descriptor({}, f64).bytes(), 8);
  EXPECT_EQ(Descriptor({3, 0}, f32, "Ab4a").bytes(), 0);
  EXPECT_EQ(Descriptor::strided({3, 4}, f32, {10, 1}).bytes(), 24 * 4);
  EXPECT_EQ(Descriptor(Dims(12, 16), u8, "lkjihgfedcba").bytes(), std::int64_t{1} << 48);
}

TEST(Descriptor, ComparesByMeaning) {
  const Dims dims{2, 16, 4, 5};
  EXPECT_EQ(Descriptor(dims, f32), Descriptor(dims, f32, "nchw"));
  EXPECT_EQ(Descriptor(dims, f32, "nhwc"), Descriptor::strided(dims, f32, {320, 1, 80, 16}));
  EXPECT_EQ(Descriptor(dims, f32, "nhwc"), Descriptor(dims, f32, "nChw16c"));
  EXPECT_EQ(Descriptor(dims, f32), Descriptor(dims, f32, "abcD5d"));
  EXPECT_EQ(Descriptor({2, 1, 4, 5}, f32, "nhwc"), Descriptor({2, 1, 4, 5}, f32));
  EXPECT_EQ(Descriptor({0, 3}, f32, "ba"), Descriptor({0, 3}, f32));
  EXPECT_NE(Descriptor(dims, f32, "nhwc"), Descriptor(dims, f32, "nChw8c"));
  EXPECT_NE(Descriptor(dims, f32), Descriptor(dims, i32));
  EXPECT_NE(Descriptor({3}, f32, "A4a"), Descriptor({3}, f32));
  EXPECT_NE(Descriptor(dims, f32, "any"), Descriptor(dims, f32));
  EXPECT_EQ(Descriptor(dims, f32, "any"), Descriptor(dims, f32, "any"));
}

TEST(Descriptor, RefusesWhatIsWrong) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  EXPECT_REFUSED("has 4 axes", Descriptor({2, 3, 4}, f32, "nchw"));
  EXPECT_REFUSED("at most 12", Descriptor(Dims(13, 1), f32));
  EXPECT_REFUSED("negative", Descriptor({2, -1}, f32));
  EXPECT_REFUSED("negative", Descriptor::strided({2}, f32, {-1}));
  EXPECT_REFUSED("need 2 strides", Descriptor::strided({2, 2}, f32, {1}));
  EXPECT_REFUSED("no block", Descriptor::strided({2}, f32, {1}, {{1, 4}}));
  EXPECT_REFUSED("64 bits", Descriptor({kHuge}, f32));
  EXPECT_REFUSED("64 bits", Descriptor({kHuge, kHuge}, u8));
  EXPECT_REFUSED("64 bits", Descriptor::strided({3}, u8, {kHuge}));
  EXPECT_REFUSED("64 bits", Descriptor({1, 1}, u8, "AB4294967296a4294967296b"));
  EXPECT_REFUSED("not a position", Descriptor({2}, f32).offset({2}));
  for (const char* tag : {"aa", "ac", "aB", "ab4b", "aB0b", "aB4", "aB4c", "aB4bb", "aB4B",
                          "aB99999999999999999999b"}) {
    EXPECT_REFUSED("not a format tag", Descriptor({2, 2}, f32, tag)) << tag;
  }
}

TEST(AlignedBuffer, IsAlignedAndZeroed) {
  for (const std::size_t size : {1, 7, 5000}) {
    const AlignedBuffer<double> buffer(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64, 0);
    EXPECT_EQ(std::vector(buffer.begin(), buffer.end()), std::vector<double>(size));
  }
  EXPECT_REFUSED("larger than any memory", AlignedBuffer<double>(std::size_t{1} << 62));
}

TEST(HostMemory, IsUsedWhereItLies) {
  std::vector<float> values = counting(6);
  const Memory memory = Memory::borrow({{2, 3}, f32}, values);
  EXPECT_EQ(memory.span<float>().data(), values.data());
  EXPECT_EQ(memory.map<const float>().data(), values.data());
  EXPECT_EQ(Memory(memory.tensor()).data(), values.data());
  memory.write(std::vector<float>(6, 9));
  EXPECT_EQ(values[5], 9);

  AlignedBuffer<float> buffer(6);
  const float* data = buffer.data();
  EXPECT_EQ(Memory::adopt({{6}, f32}, std::move(buffer)).data(), data);
  EXPECT_REFUSED("has 24 bytes", Memory::borrow({{7}, f32}, values));
  EXPECT_REFUSED("not float32", Memory::borrow({{6}, i32}, values));
  EXPECT_REFUSED("no stream", Memory({{6}, f32}, "cpu", {values.data(), 24, &values}));
}

class MemoryTest : public OnDevice {
 protected:
  template <class T>
  void round_trip() {
    std::vector<T> values(3 * 5);
    for (std::uint16_t i = 0; i < 15; ++i) values[i] = T(static_cast<std::uint16_t>(i * 4099 % 7));
    for (const char* tag : {"ab", "Ba4b"}) {
      const Memory memory({{3, 5}, dtype_of<T>(), tag}, device_);
      memory.write(values);
      EXPECT_TRUE(memory.to_vector<T>() == values) << to_string(memory.descriptor());
      EXPECT_TRUE(memory.copy_to("cpu").copy_to(device_).template to_vector<T>() == values);
      EXPECT_TRUE(memory.map<const T>()[memory.descriptor().offset({2, 4})] == T(values[14]));
    }
  }
  template <class... Ts>
  void round_trips() {
    (round_trip<Ts>(), ...);
  }
};
TREADLE_ON_EVERY_DEVICE(MemoryTest);

TEST_P(MemoryTest, HoldsEveryType) {
  using namespace std;  // NOLINT(*-using-namespace)
  round_trips<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
              Float16Bits, BFloat16Bits, float, double>();
}

TEST_P(MemoryTest, HoldsScalarsAndNothing) {
  const Memory scalar({{}, f64}, device_);
  scalar.write(std::array{2.5});
  EXPECT_EQ(scalar.reordered({{}, f32}).to_vector<float>(), std::vector{2.5F});
  const Memory empty({{0, 3}, f32}, device_);
  EXPECT_TRUE(empty.reordered({{0, 3}, i8, "Ba4b"}).to_vector<std::int8_t>().empty());
  EXPECT_EQ(empty.map<float>().size(), 0);
}

TEST_P(MemoryTest, WritesMappingsBack) {
  const Memory memory({{2, 3}, f32, "aB4b"}, device_);
  EXPECT_EQ(memory.map<const float>()[7], 0) << "padding starts as zero";
  memory.write(counting(6));
  memory.map<float>()[4] = 40;
  Mapping<float> mapping = memory.map<float>();
  EXPECT_EQ(mapping.size(), 8);
  mapping[0] = 10;
  mapping.unmap();
  EXPECT_EQ(mapping.size(), 0);
  EXPECT_EQ(memory.to_vector<float>(), (std::vector<float>{10, 2, 3, 40, 5, 6}));
}

TEST_P(MemoryTest, BindsLaterAndFreesOnce) {
  const Memory storage = Memory::of(counting(8), device_);
  int freed = 0;
  const auto part = [&](std::int64_t first, std::int64_t bytes) {
    return UserBuffer{static_cast<char*>(storage.data()) + first, bytes, nullptr,
                      [&](void*) { ++freed; }};
  };
  {
    const Memory memory = Memory::unbound({{4}, f32, "any"}, device_);
    const Memory copy = memory;  // NOLINT(*-copy-initialization)
    EXPECT_EQ(copy.descriptor(), Descriptor({4}, f32));
    EXPECT_FALSE(copy.has_buffer());
    EXPECT_REFUSED("no buffer", copy.to_vector<float>());
    EXPECT_REFUSED("no buffer", copy.map<float>());
    EXPECT_REFUSED("no buffer", copy.write(counting(4)));
    EXPECT_REFUSED("the source", copy.reordered({{4}, i32}));
    memory.bind(part(0, 16));
    EXPECT_EQ(copy.to_vector<float>(), counting(4));
    EXPECT_EQ(freed, 0);
    memory.bind(part(16, 16));
    EXPECT_EQ(freed, 1);
    EXPECT_REFUSED("has 15 bytes", memory.bind(part(0, 15)));
    EXPECT_REFUSED("misaligned", memory.bind(part(2, 16)));
    EXPECT_REFUSED("null", memory.bind({nullptr, 16}));
    EXPECT_REFUSED("cannot be", Memory({{4}, f32, "any"}, device_, part(0, 16)));
    EXPECT_EQ(freed, 4);
    EXPECT_EQ(copy.to_vector<float>(), (std::vector<float>{5, 6, 7, 8}));
  }
  EXPECT_EQ(freed, 5);
}

TEST_P(MemoryTest, RefusesWrongTypesAndCounts) {
  const Memory memory = Memory::of(counting(4), device_);
  EXPECT_REFUSED("not int32", memory.to_vector<std::int32_t>());
  EXPECT_REFUSED("not float64", memory.write(counting<double>(4)));
  EXPECT_REFUSED("not uint8", memory.map<std::uint8_t>());
  EXPECT_REFUSED("4 elements, not 3", memory.write(counting(3)));
  EXPECT_REFUSED("4 elements, not 5", memory.read(counting(5)));
  EXPECT_REFUSED("dimensions differ", memory.reordered({{2, 2}, f32}));
  EXPECT_REFUSED("may overlap", memory.reordered(Descriptor::strided({4}, f32, {0})));
  EXPECT_REFUSED("row-major", memory.reordered({{4}, f32, "A8a"}).tensor());
  EXPECT_REFUSED("no memory", Memory({{std::int64_t{1} << 50}, f32}, device_));
  EXPECT_EQ(memory.to_vector<float>(), counting(4));
}

TEST_P(MemoryTest, IsSharedBetweenThreads) {
  const Memory storage = Memory::of(counting(600), device_);
  const Memory shared = Memory::unbound({{20, 30}, f32}, device_);
  const auto bind = [&] { shared.bind({storage.data(), 2400, nullptr, [storage](void*) {}}); };
  bind();
  std::vector<std::jthread> threads;
  for (const char* tag : {"ba", "ba", "aB8b", "AB4a4b"}) {
    threads.emplace_back([&, tag] {
      for (int i = 0; i < 50; ++i) {
        EXPECT_EQ(shared.reordered({{20, 30}, f64, tag}).to_vector<double>(),
                  counting<double>(600));
        bind();
      }
    });
  }
}

TEST_P(MemoryTest, CrossesDlpackWithoutACopy) {
  if (device_ != "cpu" && !device_.starts_with("cuda")) {
    EXPECT_REFUSED("to cpu first", to_dlpack(Memory({{2}, f32}, device_)));
    return;
  }
  DLManagedTensorVersioned* exported = nullptr;
  {
    const Memory memory({{2, 3}, f32, "ba"}, device_);
    memory.write(counting(6));
    exported = to_dlpack(memory);
    EXPECT_EQ(exported->dl_tensor.data, memory.data());
    EXPECT_REFUSED("blocked", to_dlpack(memory.reordered({{2, 3}, f32, "aB4b"})));
  }
  DLTensor tensor = exported->dl_tensor;
  EXPECT_EQ(tensor.device.device_type, device_ == "cpu" ? kDLCPU : kDLCUDA);
  EXPECT_EQ(Dims(tensor.strides, tensor.strides + 2), (Dims{1, 2}));
  const Memory imported = from_dlpack(exported);
  EXPECT_EQ(imported.data(), tensor.data);
  EXPECT_EQ(imported.to_vector<float>(), counting(6));

  Dims shape{2};
  tensor = {tensor.data, tensor.device, 1, {kDLFloat, 32, 1}, shape.data(), nullptr, 16};
  EXPECT_EQ(from_dlpack(tensor).to_vector<float>(), (std::vector<float>{3, 6}));
  int deleted = 0;
  DLManagedTensorVersioned foreign{
      {1, 0}, &deleted, [](auto* self) { ++*static_cast<int*>(self->manager_ctx); }, 0, tensor};
  from_dlpack(&foreign);
  foreign.dl_tensor.dtype.code = kDLComplex;
  EXPECT_REFUSED("DLPack's type", from_dlpack(&foreign));
  foreign.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_REFUSED("read-only", from_dlpack(&foreign));
  EXPECT_EQ(deleted, 3);
}

TEST_P(MemoryTest, IsBoundToModels) {
  Session session("examples/digits/digits.onnx", {.device = device_});
  std::vector<float> pixels = counting(3 * 64);
  for (float& pixel : pixels) pixel = static_cast<float>(static_cast<int>(pixel * pixel) % 17);
  const Tensor result = session.run({{"image", Tensor::of({3, 8, 8}, pixels)}}, {"logits"}).at(0);
  const std::vector expected = Memory(result).to_vector<float>();

  for (const auto& [in, out] : {std::pair{"any", "any"}, {"cba", "ab"}, {"aBc16b", "Ba4b"}}) {
    const Memory image({{3, 8, 8}, f32, in}, device_);
    const Memory logits({{3, 10}, f32, out}, device_);
    image.write(pixels);
    session.run_into({{"image", image}}, {{"logits", logits}});
    EXPECT_EQ(logits.to_vector<float>(), expected) << in;
  }

  std::vector<float> on_host(30);
  const Memory logits = Memory::borrow({{3, 10}, f32}, on_host);
  const Memory image = Memory::borrow({{3, 8, 8}, f32}, pixels);
  session.run_into({{"image", image}}, {{"logits", logits}});
  EXPECT_EQ(on_host, expected);

  const Memory whole = image.copy_to(device_);
  const Memory inside({{3, 10}, f32}, device_, {whole.data(), 120});
  session.run_into({{"image", whole}}, {{"logits", inside}});
  EXPECT_EQ(inside.to_vector<float>(), expected);

  const auto run_into = [&](const Memory& to) {
    session.run_into({{"image", image}}, {{"logits", to}});
  };
  EXPECT_REFUSED("is float32 [3, 10]", run_into(Memory({{2, 10}, f32}, device_)));
  EXPECT_REFUSED("is float32 [3, 10]", run_into(Memory({{3, 10}, f16}, device_)));
  EXPECT_REFUSED("output \"logits\"", run_into(Memory::unbound({{3, 10}, f32}, device_)));
  EXPECT_REFUSED("overlap",
                 session.run_into({{"image", image}}, {{"logits", logits}, {"logits", logits}}));
}

TEST_P(MemoryTest, HasADeviceWithLimits) {
  EXPECT_GE(device_count(GetParam()), 1);
  EXPECT_GE(device_count(), device_count(GetParam()));
  EXPECT_GE(device_limits(device_).threads, 256);
  EXPECT_GE(device_limits(device_).shared_bytes, 8 << 10);
  EXPECT_REFUSED("unknown kind", device_count("c"));
}

/// Calls the CUDA driver, as a user's program would.
template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  ASSERT_NE(function, nullptr) << name;
  ASSERT_EQ(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...), 0) << name;
}

class UsersStreams : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(, UsersStreams, testing::Values("cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(UsersStreams, AreOrderedWithTheQueue) {
  constexpr std::size_t kCount = 1024;
  void* context = nullptr;
  driver("cuDevicePrimaryCtxRetain", &context, 0);
  driver("cuCtxSetCurrent", context);
  std::array<void*, 2> streams{};
  std::array<void*, 2> buffers{};
  for (int i = 0; i < 2; ++i) {
    driver("cuStreamCreate", &streams.at(i), /*non-blocking*/ 1U);
    driver("cuMemAlloc_v2", &buffers.at(i), kCount * 4);
  }
  // The fill comes late, so that whatever does not wait for it sees the old content.
  const auto fill_late = [&](unsigned value) {
    void (*pause)(void*) = [](void*) {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    };
    driver("cuLaunchHostFunc", streams[0], pause, nullptr);
    driver("cuMemsetD32Async", buffers[0], value, kCount, streams[0]);
  };
  {
    const auto free = [](void* data) { driver("cuMemFree_v2", data); };
    const Memory first({{kCount}, i32}, device_, {buffers[0], kCount * 4, streams[0], free});
    const Memory second({{kCount}, f32}, device_, {buffers[1], kCount * 4, streams[1], free});
    reorder(first, second);  // So that compiling does not outlast the pause.
    fill_late(7);
    EXPECT_EQ(first.to_vector<int>(), std::vector<int>(kCount, 7));

    fill_late(8);
    reorder(first, second);
    driver("cuMemsetD32Async", buffers[0], 9U, kCount, streams[0]);
    std::vector<float> seen(kCount);
    driver("cuMemcpyDtoHAsync_v2", seen.data(), buffers[1], kCount * 4, streams[1]);
    driver("cuStreamSynchronize", streams[1]);
    EXPECT_EQ(seen, std::vector<float>(kCount, 8));

    fill_late(10);
    EXPECT_EQ(first.reordered({{kCount}, f32}).to_vector<float>(), std::vector<float>(kCount, 10));
    EXPECT_REFUSED("no span", first.span<int>());
  }
  for (void* stream : streams) driver("cuStreamDestroy_v2", stream);
  synchronize(device_);

  AlignedBuffer<float> host(4);
  EXPECT_REFUSED("does not lie in", Memory({{4}, f32}, device_, {host.data(), 16}));
}

}  // namespace
}  // namespace treadle::test
