// oneDNN is the oracle for what a tag means and for what a reorder writes.

#include <oneapi/dnnl/dnnl_debug.h>
#include <treadle/dnnl.h>

#include <cstring>
#include <random>

#include "fixture.h"

namespace treadle::test {
namespace {

using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

const char* name_of(Tag tag) { return dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(tag)); }
int rank_of(std::string_view tag) {
  return static_cast<int>(std::min(tag.size(), tag.find_first_of("0123456789")));
}

/// The tags that oneDNN can make a descriptor of.
std::vector<Tag> every_tag() {
  std::vector<Tag> tags;
  for (int number = dnnl_a; number < dnnl_format_tag_last; ++number) {
    const auto tag = static_cast<Tag>(number);
    const dnnl::memory::desc desc(Dims(rank_of(name_of(tag)), 1), Type::f32, tag, true);
    if (desc && !desc.is_zero()) tags.push_back(tag);
  }
  return tags;
}

Dims random_dims(std::mt19937& random, int rank, int most) {
  Dims dims(rank);
  for (int axis = 0; axis < rank; ++axis)
    dims[axis] = 1 + static_cast<int>(random() % (axis < 3 ? most : 3));
  return dims;
}

void expect_same(std::string_view name, Tag tag, std::mt19937& random) {
  SCOPED_TRACE(name);
  const Dims dims = random_dims(random, rank_of(name), 200);
  const dnnl::memory::desc theirs(dims, Type::bf16, tag);
  const Descriptor ours(dims, bf16, name);
  EXPECT_EQ(ours.bytes(), theirs.get_size());
  EXPECT_EQ(ours.padded_dims(), theirs.get_padded_dims());
  EXPECT_EQ(ours.strides(), theirs.get_strides());
  EXPECT_EQ(ours, from_dnnl(theirs));
}

class Dnnl : public testing::Test {
 protected:
  void reorder_there(dnnl::memory from, dnnl::memory to) {
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  std::mt19937 random_{1};
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

TEST_F(Dnnl, AgreesOnEveryTag) {
  const std::vector<Tag> tags = every_tag();
  EXPECT_GT(tags.size(), 500);
  for (const Tag tag : tags) EXPECT_NO_THROW(expect_same(name_of(tag), tag, random_));
}

TEST_F(Dnnl, AgreesOnAliases) {
#define ALIAS(name) \
  std::pair { #name, Tag::name }
  for (const auto& [name, tag] :
       {ALIAS(x),    ALIAS(nc),    ALIAS(cn),     ALIAS(nwc),      ALIAS(nchw),
        ALIAS(nhwc), ALIAS(chwn),  ALIAS(ndhwc),  ALIAS(nChw16c),  ALIAS(NChw16n16c),
        ALIAS(io),   ALIAS(wio),   ALIAS(hwio),   ALIAS(dhwio),    ALIAS(OIhw8i16o2i),
        ALIAS(wigo), ALIAS(hwigo), ALIAS(giodhw), ALIAS(Goihw16g), ALIAS(gOIhw4i16o4i),
        ALIAS(nt),   ALIAS(ntc),   ALIAS(ldnc),   ALIAS(ldgoi),    ALIAS(ldoi),
        ALIAS(ldgo)}) {
    expect_same(name, tag, random_);
  }
#undef ALIAS
}

TEST_F(Dnnl, AgreesOnRandomReorders) {
  const std::vector<Tag> tags = every_tag();
  const auto pick = [&](const auto& items) { return items[random_() % items.size()]; };
  constexpr std::array kTypes{Type::f32, Type::f32, Type::s8, Type::u8, Type::s32};
  for (int i = 0; i < 60; ++i) {
    const Tag from_tag = pick(tags);
    const int rank = rank_of(name_of(from_tag));
    Tag to_tag = pick(tags);
    while (rank_of(name_of(to_tag)) != rank) to_tag = pick(tags);
    const Dims dims = random_dims(random_, rank, 36);

    // Whole numbers, since oneDNN rounds to integers where a cast truncates.
    std::vector<float> values(Descriptor(dims, f32).count());
    for (float& value : values) value = static_cast<float>(random_() % 128);
    const dnnl::memory source({dims, pick(kTypes), from_tag}, engine_);
    const dnnl::memory expected({dims, pick(kTypes), to_tag}, engine_);
    reorder_there(to_dnnl(Memory::borrow({dims, f32}, values), engine_), source);
    reorder_there(source, expected);

    const Memory result(from_dnnl(expected.get_desc()), "cpu");
    const std::size_t bytes = expected.get_desc().get_size();
    std::memset(result.data(), 0xff, bytes);
    reorder(from_dnnl(source), result);
    EXPECT_EQ(std::memcmp(result.data(), expected.get_data_handle(), bytes), 0)
        << to_string(from_dnnl(source.get_desc())) << " to " << to_string(result.descriptor());
  }
}

TEST_F(Dnnl, SharesBuffersBothWays) {
  const Memory ours({{2, 20, 3, 3}, f32, "nChw8c"}, "cpu");
  ours.write(counting(360));
  const dnnl::memory theirs = to_dnnl(ours, engine_);
  EXPECT_EQ(theirs.get_data_handle(), ours.data());
  EXPECT_TRUE(theirs.get_desc() == dnnl::memory::desc({2, 20, 3, 3}, Type::f32, Tag::nChw8c));

  const Memory kept = [&] {
    const dnnl::memory plain({{2, 20, 3, 3}, Type::f32, Tag::nchw}, engine_);
    reorder_there(theirs, plain);
    return from_dnnl(plain);
  }();
  EXPECT_EQ(kept.to_vector<float>(), counting(360));

  const auto window = to_dnnl(kept.descriptor()).submemory_desc({1, 1, 2, 2}, {0, 1, 1, 1});
  EXPECT_EQ(from_dnnl(dnnl::memory(window, engine_, kept.data())).to_vector<float>(),
            (std::vector<float>{14, 15, 17, 18}));
  EXPECT_FALSE(from_dnnl(dnnl::memory(window, engine_, DNNL_MEMORY_NONE)).has_buffer());
  EXPECT_TRUE(from_dnnl(to_dnnl(Descriptor({2}, f32, "any"))).is_any());
  EXPECT_REFUSED("cannot describe", to_dnnl(Descriptor({2}, i16)));
  EXPECT_REFUSED("cannot describe", to_dnnl(Descriptor({9, 9}, f32, "Ab7a")));
  EXPECT_REFUSED("no element type", from_dnnl(dnnl::memory::desc({2}, Type::f8_e5m2, Tag::a)));
}

}  // namespace
}  // namespace treadle::test
