#include "tiles/vector_loads.h"

#include <algorithm>
#include <array>
#include <numeric>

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

/// Shuffles are cheapest if they stay within units of this size, or move whole ones.
constexpr int kUnitBytes = 16;

/// Within each `field` of lanes, transposes a square whose elements are `size` lanes wide.
std::vector<Value> transpose_fields(std::vector<Value> rows, int field, int size) {
  const int height = field / size;
  const int width = rows[0].lanes();
  for (int round = 1; round < height; round *= 2) {
    std::vector<Value> zipped;
    for (int row = 0; row < height; ++row) {
      std::vector<int> picks(width);  // Interleaves the first or the second halves of two rows.
      for (int i = 0; i < width; ++i) {
        const int element = i % field / size;
        picks[i] = element % 2 * width + i / field * field +
                   (row % 2 * height + element) / 2 * size + i % size;
      }
      zipped.push_back(permute(std::array{rows[row / 2], rows[(height + row) / 2]}, picks));
    }
    rows = std::move(zipped);
  }
  return rows;
}

/// Transposes a square: first the small squares of `unit` lanes, and then the square of those.
std::vector<Value> transposed_by_units(std::vector<Value> rows, int unit) {
  const int width = rows[0].lanes();
  for (auto first = rows.begin(); first != rows.end(); first += unit) {
    std::ranges::copy(transpose_fields({first, first + unit}, unit, 1), first);
  }
  for (int within = 0; within < unit; ++within) {
    std::vector<Value> some;
    for (int row = within; row < width; row += unit) some.push_back(rows[row]);
    some = transpose_fields(std::move(some), width, unit);
    for (int row = within; row < width; row += unit) rows[row] = some[row / unit];
  }
  return rows;
}

/// Where the records start, if they lie end to end and are worth moving together.
std::optional<Dim> start_of_records(Builder& builder, const Dim& offset, int size) {
  const int lanes = builder.lanes_of(offset);
  const Dim start = offset - builder.lane(lanes) * size;
  const bool fits = lanes > 1 ? size <= kLongestRecord : size == 2 || size == 4;
  return size > 1 && fits && builder.lanes_of(start) == 1 ? std::optional(start) : std::nullopt;
}

std::vector<Value> masks_of_records(Value mask, int size) {
  const std::vector<Value> masks(size, mask);
  return mask.lanes() == 1 || mask.constant() ? masks : interleave(masks);
}

/// The elements from `start` on that a lane which is on picks. Several lanes may pick one.
Value wanted_by(Value mask, std::vector<int> picks, int start) {
  const int lanes = mask.lanes();
  const std::array masks{mask, mask.builder->constant(Scalar{DType::boolean, 0}, lanes)};
  for (Value wanted = masks[1];;) {
    std::vector<int> readers;
    for (int element = start; element < start + lanes; ++element) {
      const auto reader = std::ranges::find(picks, element);
      readers.push_back(static_cast<int>(reader - picks.begin()));
      if (reader != picks.end()) *reader = -1;
    }
    if (std::ranges::min(readers) == lanes) return wanted;
    wanted = wanted | permute(masks, std::move(readers));
  }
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

  std::vector<Value> vectors;
  for (int start = 0; start <= high - low; start += lanes) {
    Value wanted = mask & builder.less(lane + start, high - low + 1);
    if (mask.lanes() > 1) wanted = wanted_by(mask, picks, start);
    vectors.push_back(splat(builder.load(memory, first + low + start + lane, wanted), lanes));
  }
  return permute(vectors, std::move(picks));
}

Value load_across(Builder& builder, MemoryRef memory, const Dim& offset, int neighbour,
                  const std::optional<std::pair<Dim, Dim>>& bounds) {
  const int lanes = builder.lanes_of(offset);
  const Dim lane = builder.lane(lanes);
  std::vector<Value> rows;
  rows.reserve(lanes);
  for (int number = 0; number < lanes; ++number) {
    const Dim row = in_lane(offset, lane, number) - neighbour + lane;
    const Value inside =
        bounds ? builder.less(bounds->first - 1, row) & builder.less(row, bounds->second + 1)
               : builder.always();
    rows.push_back(builder.load(memory, row, inside));
  }
  return transposed(std::move(rows))[neighbour];
}

std::vector<Value> load_record(Builder& builder, MemoryRef memory, const Dim& offset, Value mask,
                               int size) {
  const std::optional<Dim> start = start_of_records(builder, offset, size);
  if (!start || mask.is_false()) return {};
  const int lanes = builder.lanes_of(offset);
  std::vector<Value> vectors;
  if (lanes == 1) {
    vectors = {builder.load(memory, *start + builder.lane(size), any(mask))};
  } else {
    for (const Value part : masks_of_records(mask, size)) {
      const Dim place = *start + std::ssize(vectors) * lanes + builder.lane(lanes);
      vectors.push_back(builder.load(memory, place, part));
    }
  }
  std::vector<Value> fields;
  for (int field = 0; field < size; ++field) {
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) picks[i] = i * size + field;
    fields.push_back(permute(vectors, std::move(picks)));
  }
  return fields;
}

bool store_record(Builder& builder, MemoryRef memory, const Dim& offset, Value mask,
                  std::span<const Value> fields) {
  const int size = static_cast<int>(fields.size());
  const std::optional<Dim> start = start_of_records(builder, offset, size);
  if (!start) return false;
  const int lanes = builder.lanes_of(offset);
  std::vector<Value> vectors;
  for (const Value field : fields) vectors.push_back(slice(field, 0, lanes));
  if (lanes == 1) {
    std::vector<int> picks(size);
    std::iota(picks.begin(), picks.end(), 0);
    builder.store(memory, *start + builder.lane(size), slice(mask, 0, 1), permute(vectors, picks));
    return true;
  }
  const std::vector<Value> masks = masks_of_records(mask, size);
  for (int i = 0; const Value vector : interleave(vectors)) {
    builder.store(memory, *start + i * lanes + builder.lane(lanes), masks[i], vector);
    ++i;
  }
  return true;
}

std::vector<Value> interleave(std::span<const Value> vectors) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes();
  std::vector<Value> result;
  // Halving takes a logarithmic number of shuffles for each vector, and not one for each other.
  if (count > 2 && count % 2 == 0) {
    std::array<std::vector<Value>, 2> halves;
    for (int i = 0; i < count; ++i) halves[i % 2].push_back(vectors[i]);
    for (std::vector<Value>& half : halves) half = interleave(half);
    for (int i = 0; i < count / 2; ++i) {
      for (const Value part : interleave(std::array{halves[0][i], halves[1][i]}))
        result.push_back(part);
    }
    return result;
  }
  for (int first = 0; first < count * lanes; first += lanes) {
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) picks[i] = (first + i) % count * lanes + (first + i) / count;
    result.push_back(permute(vectors, std::move(picks)));
  }
  return result;
}

std::vector<Value> deinterleave(std::span<const Value> vectors) {
  const int count = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes();
  std::vector<Value> result;
  if (count > 2 && count % 2 == 0) {
    std::array<std::vector<Value>, 2> halves;
    for (int i = 0; i < count; i += 2) {
      const std::vector<Value> pair = deinterleave(vectors.subspan(i, 2));
      for (int half = 0; half < 2; ++half) halves[half].push_back(pair[half]);
    }
    for (std::vector<Value>& half : halves) half = deinterleave(half);
    for (int i = 0; i < count; ++i) result.push_back(halves[i % 2][i / 2]);
    return result;
  }
  for (int field = 0; field < count; ++field) {
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) picks[i] = i * count + field;
    result.push_back(permute(vectors, std::move(picks)));
  }
  return result;
}

std::vector<Value> transposed(std::vector<Value> rows) {
  const int height = static_cast<int>(rows.size());
  const int width = rows[0].lanes();
  const int unit = kUnitBytes / byte_width(rows[0].dtype());
  if (height == width && width > unit && unit > 1)
    return transposed_by_units(std::move(rows), unit);
  for (int round = 1; round < height; round *= 2) {
    std::vector<Value> zipped;
    for (int row = 0; row < height / 2; ++row) {
      for (const Value half : interleave(std::array{rows[row], rows[height / 2 + row]}))
        zipped.push_back(half);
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
