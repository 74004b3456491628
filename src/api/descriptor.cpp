#include "treadle/descriptor.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "api/axis_parts.h"
#include "api/format_tag.h"
#include "base/error.h"

namespace treadle {
namespace {

using Dims = Descriptor::Dims;
using Blocks = std::vector<Descriptor::Block>;

constexpr std::size_t kMostBlocks = 12;
constexpr int kAllAxes = -1;

/// `a * b + c`, for a tensor of `dims`.
std::int64_t multiply(const Dims& dims, std::int64_t a, std::int64_t b, std::int64_t c = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    fail(ErrorKind::argument, "the size of a descriptor with dimensions ", dims,
         " does not fit in 64 bits");
  }
  return result;
}

void check_dims(const Dims& dims, DType dtype) {
  if (static_cast<std::size_t>(dtype) >= kDTypes.size()) {
    fail(ErrorKind::argument, static_cast<int>(dtype), " is not an element type");
  }
  if (is_narrow(dtype)) {
    fail(ErrorKind::argument, "a memory object cannot hold ", dtype, ". Use a Tensor");
  }
  if (dims.size() > Descriptor::kMaxRank) {
    fail(ErrorKind::argument, "a descriptor has at most ", Descriptor::kMaxRank,
         " dimensions, not ", dims.size());
  }
  if (std::ranges::any_of(dims, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorKind::argument, "the dimensions ", dims, " have a negative size");
  }
}

/// The extent of a tile along `axis`, or its volume.
std::int64_t tile_size(const Dims& dims, const Blocks& blocks, int axis) {
  std::int64_t size = 1;
  for (const Descriptor::Block& block : blocks) {
    if (axis == kAllAxes || block.axis == axis) size = multiply(dims, size, block.size);
  }
  return size;
}

std::int64_t tile_count(const Dims& dims, const Blocks& blocks, int axis) {
  return dims[axis] == 0 ? 0 : (dims[axis] - 1) / tile_size(dims, blocks, axis) + 1;
}

Dims dense_strides(const Dims& dims, const FormatTag& tag) {
  Dims strides(dims.size());
  std::int64_t stride = tile_size(dims, tag.blocks, kAllAxes);
  for (const int axis : tag.order | std::views::reverse) {
    strides[axis] = stride;
    stride = multiply(dims, stride, std::max<std::int64_t>(tile_count(dims, tag.blocks, axis), 1));
  }
  return strides;
}

FormatTag row_major(std::size_t rank) {
  FormatTag tag{std::vector<int>(rank)};
  std::iota(tag.order.begin(), tag.order.end(), 0);
  return tag;
}

/// The parts of all axes, from the smallest stride up.
std::vector<AxisPart> parts_by_stride(const Descriptor& descriptor) {
  std::vector<AxisPart> parts;
  for (int axis = 0; axis < descriptor.rank(); ++axis) {
    std::ranges::copy(parts_of(descriptor, axis), std::back_inserter(parts));
  }
  std::ranges::sort(parts, {}, &AxisPart::stride);
  return parts;
}

}  // namespace

Descriptor::Descriptor(Dims dims, DType dtype) : dims_(std::move(dims)), dtype_(dtype) {
  check_dims(dims_, dtype_);
  strides_ = dense_strides(dims_, row_major(dims_.size()));
  measure();
}

Descriptor::Descriptor(Dims dims, DType dtype, std::string_view tag)
    : Descriptor(std::move(dims), dtype) {
  if (tag == "any") {
    any_ = true;
    row_major_ = false;
    bytes_ = 0;
    strides_.clear();
    return;
  }
  FormatTag parsed = parse_format_tag(tag);
  if (parsed.order.size() != dims_.size()) {
    fail(ErrorKind::argument, "the format tag \"", tag, "\" has ", parsed.order.size(),
         " axes, but the dimensions ", dims_, " have ", rank());
  }
  strides_ = dense_strides(dims_, parsed);
  blocks_ = std::move(parsed.blocks);
  measure();
}

Descriptor Descriptor::strided(Dims dims, DType dtype, Dims strides, std::vector<Block> blocks) {
  Descriptor result(std::move(dims), dtype);
  if (strides.size() != result.dims_.size()) {
    fail(ErrorKind::argument, "the dimensions ", result.dims_, " need ", result.rank(),
         " strides, not ", strides.size());
  }
  if (std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; })) {
    fail(ErrorKind::argument, "the strides ", strides, " have a negative one");
  }
  result.strides_ = std::move(strides);
  result.blocks_ = std::move(blocks);
  result.measure();
  return result;
}

void Descriptor::measure() {
  if (blocks_.size() > kMostBlocks) {
    fail(ErrorKind::argument, "a layout has at most ", kMostBlocks, " blocks, not ",
         blocks_.size());
  }
  for (const auto& [axis, size] : blocks_) {
    if (axis < 0 || axis >= rank() || size < 1) {
      fail(ErrorKind::argument, "the dimensions ", dims_, " can have no block of ", size,
           " along axis ", axis);
    }
  }
  count_ = 1;
  std::int64_t padded = 1;
  std::int64_t span = tile_size(dims_, blocks_, kAllAxes);
  for (int axis = 0; axis < rank(); ++axis) {
    const std::int64_t tiles = tile_count(dims_, blocks_, axis);
    padded = multiply(dims_, padded, multiply(dims_, tiles, tile_size(dims_, blocks_, axis)));
    count_ *= dims_[axis];
    if (tiles > 0) span = multiply(dims_, tiles - 1, strides_[axis], span);
  }
  multiply(dims_, padded, element_bytes());
  bytes_ = count_ == 0 ? 0 : multiply(dims_, span, element_bytes());

  row_major_ = padded == count_;
  std::int64_t stride = 1;
  for (int axis = rank(); count_ > 0 && axis-- > 0; stride *= dims_[axis]) {
    const std::vector<AxisPart> parts = parts_of(*this, axis);
    row_major_ &= parts.empty() || (parts.size() == 1 && parts[0].stride == stride);
  }
}

Dims Descriptor::padded_dims() const {
  Dims padded(dims_.size());
  for (int axis = 0; axis < rank(); ++axis) {
    padded[axis] = tile_count(dims_, blocks_, axis) * tile_size(dims_, blocks_, axis);
  }
  return padded;
}

std::int64_t Descriptor::offset(const Dims& position) const {
  if (any_) fail(ErrorKind::argument, "the layout any has no offsets. Call resolved() first");
  const auto inside = [](std::int64_t at, std::int64_t size) { return 0 <= at && at < size; };
  if (!std::ranges::equal(position, dims_, inside)) {
    fail(ErrorKind::argument, position, " is not a position in the dimensions ", dims_);
  }
  std::int64_t offset = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    offset += offset_of(parts_of(*this, axis), position[axis]);
  }
  return offset;
}

bool Descriptor::operator==(const Descriptor& other) const {
  if (dims_ != other.dims_ || dtype_ != other.dtype_ || any_ != other.any_) return false;
  if (any_ || row_major_ || other.row_major_) return row_major_ == other.row_major_;
  if (strides_ == other.strides_ && blocks_ == other.blocks_) return true;
  return std::ranges::all_of(std::views::iota(0, rank()), [&](int axis) {
    return parts_of(*this, axis) == parts_of(other, axis);
  });
}

std::string to_string(const Descriptor& descriptor) {
  std::string head = cat(descriptor.dtype(), ' ', descriptor.dims());
  if (descriptor.is_any()) return head + " any";
  if (descriptor.is_row_major()) return head;
  FormatTag tag{row_major(descriptor.rank()).order, descriptor.blocks()};
  std::ranges::stable_sort(tag.order, std::greater(),
                           [&](int axis) { return descriptor.strides()[axis]; });
  if (is_gapless(descriptor)) return cat(head, ' ', tag);
  return cat(head, " with strides ", descriptor.strides(),
             tag.blocks.empty() ? "" : cat(" between the tiles of ", tag));
}

std::vector<AxisPart> parts_of(const Descriptor& descriptor, int axis) {
  std::vector<AxisPart> parts;
  std::int64_t weight = 1;
  const auto add = [&](std::int64_t size, std::int64_t stride) {
    if (size <= 1) return;
    AxisPart* last = parts.empty() ? nullptr : &parts.back();
    if (last != nullptr && stride % last->size == 0 && stride / last->size == last->stride) {
      last->size *= size;
    } else {
      parts.push_back({weight, size, stride});
    }
    weight *= size;
  };
  std::int64_t stride = 1;
  for (const Descriptor::Block& block : descriptor.blocks() | std::views::reverse) {
    if (block.axis == axis) add(block.size, stride);
    stride *= block.size;
  }
  add(tile_count(descriptor.dims(), descriptor.blocks(), axis), descriptor.strides()[axis]);
  return parts;
}

bool is_writable(const Descriptor& descriptor) {
  if (descriptor.is_row_major()) return true;
  std::int64_t span = 1;
  for (const AxisPart& part : parts_by_stride(descriptor)) {
    if (part.stride < span) return false;
    span += (part.size - 1) * part.stride;
  }
  return true;
}

bool is_gapless(const Descriptor& descriptor) {
  if (descriptor.is_row_major()) return true;
  std::int64_t span = 1;
  for (const AxisPart& part : parts_by_stride(descriptor)) {
    if (part.stride != span) return false;
    span *= part.size;
  }
  return true;
}

}  // namespace treadle
