#include "tiles/vector_loads.h"

#include <algorithm>
#include <array>

namespace treadle::kernel {
namespace {

/// Past this many vectors, a gather is no slower.
constexpr int kMostVectors = 4;

Dim in_lane(const Dim& offset, const Dim& lane, int number) {
  return offset.substitute([&](const Dim::Atom& symbol) {
    return symbol.name == lane.terms()[0].factors[0]->name ? std::optional<Dim>(number)
                                                           : std::nullopt;
  });
}

}  // namespace

Value load_nearby(Builder& builder, MemoryRef memory, const Dim& offset, Value mask) {
  const int lanes = builder.lanes_of(offset);
  const Dim lane = builder.lane(lanes);
  const auto plainly = [&] { return builder.load(memory, offset, mask); };
  if (builder.lanes_of(offset - lane) == 1) return plainly();

  const Dim first = in_lane(offset, lane, 0);
  if (builder.lanes_of(first) > 1) return plainly();
  std::vector<int> picks;
  for (int number = 0; number < lanes; ++number) {
    const auto distance = (in_lane(offset, lane, number) - first).constant();
    if (!distance || std::abs(*distance) >= std::int64_t{kMostVectors} * lanes) return plainly();
    picks.push_back(static_cast<int>(*distance));
  }
  const auto [low, high] = std::ranges::minmax(picks);
  for (int& pick : picks) pick -= low;

  // An element is read if a lane that wants it is on. Lanes that share one may disagree.
  const bool shared =
      std::ranges::any_of(picks, [&](int pick) { return std::ranges::count(picks, pick) > 1; });
  if (shared && mask.lanes() > 1) return plainly();
  const std::array masks{splat(mask, lanes), builder.constant(Scalar{DType::boolean, 0}, lanes)};
  std::vector<Value> vectors;
  for (int start = 0; start <= high - low; start += lanes) {
    Value wanted = mask & builder.less(lane + start, high - low + 1);
    if (mask.lanes() > 1) {
      std::vector<int> readers(lanes);
      for (int i = 0; i < lanes; ++i) {
        readers[i] = static_cast<int>(std::ranges::find(picks, start + i) - picks.begin());
      }
      wanted = permute(masks, std::move(readers));
    }
    vectors.push_back(splat(builder.load(memory, first + low + start + lane, wanted), lanes));
  }
  return permute(vectors, std::move(picks));
}

Value load_across(Builder& builder, MemoryRef memory, const Dim& offset, int neighbour) {
  const int lanes = builder.lanes_of(offset);
  const Dim lane = builder.lane(lanes);
  std::vector<Value> rows;
  rows.reserve(lanes);
  for (int number = 0; number < lanes; ++number) {
    rows.push_back(
        builder.load(memory, in_lane(offset, lane, number) - neighbour + lane, builder.always()));
  }
  return transposed(std::move(rows))[neighbour];
}

std::vector<Value> transposed(std::vector<Value> rows) {
  const int height = static_cast<int>(rows.size());
  const int width = rows[0].lanes();
  for (int round = 1; round < height; round *= 2) {
    std::vector<Value> zipped;
    for (int row = 0; row < height; ++row) {
      std::vector<int> picks(width);  // Interleaves the first or the second halves of two rows.
      for (int i = 0; i < width; ++i) picks[i] = i % 2 * width + (row % 2 * width + i) / 2;
      zipped.push_back(permute(std::array{rows[row / 2], rows[(height + row) / 2]}, picks));
    }
    rows = std::move(zipped);
  }
  if (height == width) return rows;
  std::vector<Value> columns;
  for (int first = 0; first < height * width; first += height) {
    const std::span holders = std::span(rows).subspan(first / width, std::max(height / width, 1));
    std::vector<int> picks(height);
    for (int i = 0; i < height; ++i) picks[i] = first % width + i;
    columns.push_back(permute(holders, picks));
  }
  return columns;
}

}  // namespace treadle::kernel
