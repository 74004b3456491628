#include "schedules/selection.h"

#include <bit>

namespace treadle::kernel {
namespace {

/// A binary heap with its greatest element at place 1. All its levels are full, of zeros if need
/// be, so that every replacement takes the same steps and no branch.
class Heap {
 public:
  Heap(Builder& builder, std::span<const DType> words, int levels)
      : builder_(builder), levels_(levels) {
    for (const DType word : words) memories_.push_back(builder.workgroup_memory(word, end()));
  }

  /// Starts with `count` elements that any other replaces.
  void reset(const Dim& count) const {
    builder_.loop(end(), [&](const Dim& place) {
      Words element;
      for (const MemoryRef memory : memories_) {
        const Value most = builder_.constant(Scalar::identity(Fn::min, builder_[memory].dtype));
        element.push_back(select(builder_.less(count, place), most.like(0), most));
      }
      store(place, element);
    });
  }

  Words greatest() const { return load(1); }

  /// Sifts `element` down along the greater children. Once it has found its place, they stay.
  void replace_greatest(const Words& element) const {
    const Variable place = builder_.variable(builder_.value(1));
    std::vector<Variable> carried;
    for (const Value word : element) carried.push_back(builder_.variable(word));
    const auto in_hand = [&] {
      Words words;
      for (const Variable& word : carried) words.push_back(word.get());
      return words;
    };
    builder_.loop(levels_ - 1, [&](const Dim& /*level*/) {
      const Dim parent = builder_.name(place.get(), {1, end() / 2 - 1});
      Words lesser = load(2 * parent);
      Words greater = load(2 * parent + 1);
      place.set(builder_.value(2 * parent) +
                cast(precedes(lesser, greater), builder_.index_type()));
      order(lesser, greater);
      Words low = in_hand();
      order(low, greater);
      store(parent, greater);
      for (std::size_t word = 0; word < low.size(); ++word) carried[word].set(low[word]);
    });
    store(builder_.name(place.get(), {1, end() - 1}), in_hand());
  }

 private:
  std::int64_t end() const { return std::int64_t{1} << levels_; }

  Words load(const Dim& place) const {
    Words element;
    for (const MemoryRef memory : memories_)
      element.push_back(builder_.load(memory, place, builder_.always()));
    return element;
  }
  void store(const Dim& place, const Words& element) const {
    for (std::size_t word = 0; word < element.size(); ++word)
      builder_.store(memories_[word], place, builder_.always(), element[word]);
  }

  Builder& builder_;
  int levels_;
  std::vector<MemoryRef> memories_;
};

}  // namespace

bool pays_to_select(const Target& target, Guards& guards, const Dim& length, const Dim& count) {
  constexpr std::int64_t kShortest = 17;
  constexpr std::int64_t kBytesEach = 32;  // Two words, in a heap that may be half empty.
  return !target.is_gpu() && count != length && !guards.less(length, 4 * count) &&
         !guards.less(length, kShortest) && guards.less(count, target.workgroup_bytes / kBytesEach);
}

void schedule(const Context& context, const Selection& selection,
              const SortingNetwork::Hooks& hooks) {
  Builder& builder = context.builder;
  const auto& [rows, length, count, key, positions] = selection;
  const int levels = std::bit_width<std::uint64_t>(context.guards.example(count));
  context.guards.less(count, std::int64_t{1} << levels);

  // A short key and its position make one word, which one instruction compares.
  const bool packs = positions && key == DType::u32;
  const Value half = builder.constant(DType::u64, 32);
  const Heap heap(builder, std::vector(positions && !packs ? 2 : 1, packs ? DType::u64 : key),
                  levels);
  const auto element_of = [&](Value own, const Dim& column) -> Words {
    const Value position = cast(builder.value(column), DType::u64);
    if (packs) return {builder.map(Fn::shift_left, {cast(own, DType::u64), half}) | position};
    return positions ? Words{own, position} : Words{own};
  };
  const auto greatest_key = [&] {
    const Value word = heap.greatest()[0];
    return packs ? cast(builder.map(Fn::shift_right, {word, half}), key) : word;
  };

  const int lanes = context.target.vector_bytes / byte_width(key);
  const MemoryRef candidates = builder.workgroup_memory(key, lanes);
  const Dim row = builder.workgroups(rows);
  heap.reset(count);
  builder.loop(ceil_div(length, lanes), [&](const Dim& step) {
    const Dim start = step * lanes;
    const Dim columns = start + builder.lane(lanes);
    const Value keys = hooks.key(row, columns, builder.less(columns, length));
    // A tie with an earlier key loses, but one with what the heap started with does not.
    builder.branch(any(keys < greatest_key()) | builder.less(start, count), [&] {
      builder.store(candidates, builder.lane(lanes), builder.always(), keys);
      builder.loop(builder.min(length - start, lanes), [&](const Dim& lane) {
        const Words element =
            element_of(builder.load(candidates, lane, builder.always()), start + lane);
        builder.branch(precedes(element, heap.greatest()), [&] { heap.replace_greatest(element); });
      });
    });
  });
  builder.loop(count, [&](const Dim& taken) {
    Words element = heap.greatest();
    const Value last = positions ? cast(element.back(), DType::u32) : element.back();
    hooks.put(row, count - 1 - taken, builder.always(), {&last, 1});
    for (Value& word : element) word = word.like(0);
    heap.replace_greatest(element);
  });
}

}  // namespace treadle::kernel
