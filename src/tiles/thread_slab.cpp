#include "tiles/thread_slab.h"

#include <bit>
#include <numeric>

namespace treadle::kernel {
namespace {

constexpr int kChunkBytes = 16;
constexpr int kCacheLineBytes = 128;
constexpr int kWidestStripBytes = 128;
/// The swizzle repeats after eight of the widest strips, and hardware takes it from the address.
constexpr int kSlabAlignment = 1024;

int chunk_of(DType dtype) { return kChunkBytes / byte_width(dtype); }

/// The source of `value`, if it is `lanes` consecutive and aligned elements under one mask.
std::optional<Builder::Source> copyable(Value value, int lanes) {
  Builder& builder = *value.builder;
  auto source = builder.source_of(value);
  if (!source || value.lanes() != lanes || source->mask.lanes() > 1) return std::nullopt;
  const Dim first = source->offset - builder.lane(lanes);
  return builder.lanes_of(first) == 1 && first.divisor() % lanes == 0 ? source : std::nullopt;
}

}  // namespace

Slabs::Slabs(Builder& builder, const Shape& shape)
    : builder_(builder),
      shape_(shape),
      strip_(std::gcd(shape.along_depth ? shape.depth : shape.outer,
                      kWidestStripBytes / byte_width(shape.dtype))),
      memory_(builder.workgroup_memory(
          shape.dtype, std::int64_t{shape.stages} * shape.outer * shape.depth, kSlabAlignment)) {}

Dim Slabs::unswizzled(const Dim& stage, const Dim& line, const Dim& position) const {
  const int stride = shape_.stages == 1 ? 0 : shape_.outer * shape_.depth;
  return stage * stride + (position / strip_ * lines() + line) * strip_ + position % strip_;
}

Dim Slabs::offset(const Dim& stage, const Dim& outer, const Dim& depth) const {
  const Dim& line = shape_.along_depth ? outer : depth;
  const Dim& position = shape_.along_depth ? depth : outer;
  const int chunk = chunk_of(shape_.dtype);
  const int chunks = strip_ / chunk;
  const Dim plain = position / chunk % chunks;
  const Value twist = builder_.value(line / (8 / chunks) % chunks);
  const Dim swizzled = builder_.name(builder_.value(plain) ^ twist, {0, chunks - 1});
  return unswizzled(stage, line, position / strip_ * strip_) + swizzled * chunk + position % chunk;
}

QuadFactor Slabs::describe(const Dim& stage, const Dim& outer, int depth) const {
  // Addresses and strides count chunks.
  const std::uint64_t chunks = strip_ / chunk_of(shape_.dtype);
  const std::uint64_t between_strips = lines() * chunks;
  const std::uint64_t between_eight_lines = 8 * chunks;
  const std::uint64_t swizzle = 4 - std::countr_zero(chunks);
  const Dim start =
      shape_.along_depth ? unswizzled(stage, outer, depth) : unswizzled(stage, depth, outer);

  const auto word = [&](std::uint64_t bits) { return builder_.constant(DType::u32, bits); };
  // In a workgroup of several parts, an address has the part's number above these bits.
  const Value base = address(builder_, memory_, start - start.offset()) & word(0x3FFFF);
  const Value low = builder_.map(Fn::shift_right, {base, word(4)}) +
                    word(start.offset() / chunk_of(shape_.dtype) + (between_strips << 16U));
  const Scalar high{DType::u64, between_eight_lines << 32U | swizzle << 62U};
  return {cast(low, DType::u64) | builder_.constant(high), !shape_.along_depth};
}

Feed::Feed(Builder& builder, const Factor& factor, Dim extent, Shape depth, Slabs::Shape shape,
           int threads, bool may_copy)
    : builder_(builder),
      factor_(factor),
      extent_(std::move(extent)),
      depth_(std::move(depth)),
      threads_(threads),
      route_(choose_route(shape, may_copy)),
      slabs_(builder, {shape.dtype, shape.outer, shape.depth, shape.stages, route_.along_depth}) {}

Feed::Feed(const Feed& like, const Factor& factor, Dim extent, Shape depth)
    : builder_(like.builder_),
      factor_(factor),
      extent_(std::move(extent)),
      depth_(std::move(depth)),
      threads_(like.threads_),
      route_(like.route_),
      slabs_(like.slabs_) {}

Value Feed::read(const Place& place, DType dtype, Value mask) const {
  mask = mask & builder_.less(place.outer, extent_) & builder_.less(place.depth, product(depth_));
  const Value value = factor_.read(place.outer, unflatten(place.depth, depth_), mask);
  return cast(select(mask, value, value.like(0)), dtype);
}

Value Feed::probe(const Slabs::Shape& shape, bool along_depth, int lanes) const {
  const auto piece = [&](const Dim& number) { return number * lanes + builder_.lane(lanes); };
  const Dim outer = any_index(builder_, shape.outer);
  const Dim depth = any_index(builder_, std::numeric_limits<int>::max());
  return read(along_depth ? Place{outer, piece(depth)} : Place{piece(outer), depth}, shape.dtype,
              builder_.always());
}

Feed::Route Feed::choose_route(const Slabs::Shape& shape, bool may_copy) const {
  const int chunk = chunk_of(shape.dtype);
  const auto is_consecutive = [&](bool along_depth) {
    const int before = builder_.scattered_accesses();
    const Value value = probe(shape, along_depth, 2);
    return value.lanes() == 2 && builder_.scattered_accesses() == before;
  };
  // Matrix instructions cannot transpose words.
  const bool along_depth =
      shape.dtype == DType::i32 || is_consecutive(true) || !is_consecutive(false);
  for (int lanes = chunk; may_copy && lanes * byte_width(shape.dtype) >= 4; lanes /= 2) {
    if (const auto source = copyable(probe(shape, along_depth, lanes), lanes)) {
      return {along_depth, lanes, true, builder_[source->memory].kind == Memory::Kind::weight};
    }
  }
  return {along_depth, chunk};
}

void Feed::each_piece(const std::function<void(const Place&, Value)>& visit) const {
  const Slabs::Shape& shape = slabs_.shape();
  const int per_line = (shape.along_depth ? shape.depth : shape.outer) / route_.lanes;
  const int count = shape.outer * shape.depth / route_.lanes;
  const Dim thread = builder_.thread();
  for (int first = 0; first < count; first += threads_) {
    const Dim piece = thread + first;
    const Dim line = piece / per_line;
    const Dim position =
        builder_.name(builder_.value(piece % per_line), {0, per_line - 1}) * route_.lanes +
        builder_.lane(route_.lanes);
    visit(shape.along_depth ? Place{line, position} : Place{position, line},
          builder_.less(piece, count));
  }
}

Dim Feed::destination(const Dim& stage, const Place& place) const {
  const Dim& outer = place.outer;
  const Dim exchange = (outer / 2 % 4 - outer / 8 % 4) * 6;
  return slabs_.offset(stage, interleaved_ ? outer + exchange : outer, place.depth);
}

std::vector<Feed::Piece> Feed::start(const Dim& stage, const Dim& first, Value wanted) const {
  const DType dtype = slabs_.shape().dtype;
  std::vector<Piece> pieces;
  const auto move = [&](const Place& place, Value has) {
    const Value mask = route_.copies ? builder_.always() : wanted & has;
    const Value value = read({place.outer, first + place.depth}, dtype, mask);
    const Dim to = destination(stage, place);
    if (!route_.copies) return pieces.push_back({to, mask, value});
    // Where ranges prove a piece to be all padding, there is no load to copy.
    const auto source = copyable(value, route_.lanes);
    if (!source) return finish({{to, has, value}});
    const Value target = address(builder_, slabs_.memory(), to - builder_.lane(route_.lanes));
    builder_.branch(has, [&] { copy(builder_, *source, route_.lanes, target); });
  };
  builder_.branch(route_.copies ? wanted : builder_.always(), [&] { each_piece(move); });
  return pieces;
}

void Feed::prefetch(const Dim& first, const Dim& count) const {
  if (!route_.along_depth) return;
  const Slabs::Shape& shape = slabs_.shape();
  const int line = kCacheLineBytes / byte_width(shape.dtype);
  builder_.loop(ceil_div(count / line * shape.outer, threads_), [&](const Dim& round) {
    const Dim number = round * threads_ + builder_.thread();
    const Dim depth = number / shape.outer * line;
    const Value value =
        read({number % shape.outer, first + depth}, shape.dtype, builder_.less(depth, count));
    if (const auto source = builder_.source_of(value)) {
      builder_.branch(source->mask, [&] { builder_.prefetch(source->memory, source->offset, 2); });
    }
  });
}

void Feed::finish(const std::vector<Piece>& pieces) const {
  for (const Piece& piece : pieces) {
    builder_.store(slabs_.memory(), piece.offset, piece.mask, piece.value);
  }
}

}  // namespace treadle::kernel
