#include "tiles/thread_boxes.h"

#include <limits>

#include "kernel/box.h"

namespace treadle::kernel {
namespace {

/// The copy engine needs each line to start at a multiple of so many elements.
constexpr int kLineAlignment = 8;

/// Where the elements of a factor lie, if each axis has one stride.
struct Strided {
  MemoryRef memory;
  Dim base;
  Dim outer;
  Dim depth;
};

std::optional<Strided> find_strides(Builder& builder, const Factor& factor, const Shape& depth,
                                    const Slabs::Shape& slabs) {
  const Dim outer = any_index(builder, slabs.outer - 1);
  const Dim along = any_index(builder, std::numeric_limits<int>::max());
  const Value value = factor.read(outer, unflatten(along, depth), builder.always());
  const auto source = builder.source_of(cast(value, slabs.dtype));
  if (!source || !source->mask.is_true()) return std::nullopt;
  const auto offset_at = [&](int across, int down) {
    return source->offset.substitute([&](const Dim::Atom& symbol) -> std::optional<Dim> {
      if (symbol.name == to_string(outer)) return across;
      if (symbol.name == to_string(along)) return down;
      return std::nullopt;
    });
  };
  const Dim base = offset_at(0, 0);
  Strided found{source->memory, base, offset_at(1, 0) - base, offset_at(0, 1) - base};
  if (source->offset != base + outer * found.outer + along * found.depth) return std::nullopt;
  return found;
}

Value is_leader(Builder& builder) { return builder.less(builder.thread(), 1); }

}  // namespace

std::optional<Boxes> Boxes::of(Builder& builder, const Factor& factor, const Dim& size,
                               const Shape& depth, const Slabs& slabs, bool interleaved) {
  const Slabs::Shape& shape = slabs.shape();
  if (!is_float(shape.dtype) || byte_width(shape.dtype) != 2) return std::nullopt;
  const auto strided = find_strides(builder, factor, depth, shape);
  if (!strided || (shape.along_depth ? strided->depth : strided->outer) != 1) return std::nullopt;

  Boxes boxes(builder, slabs);
  boxes.memory_ = strided->memory;
  boxes.start_ = strided->base.offset();
  boxes.pitch_ = shape.along_depth ? strided->outer : strided->depth;
  boxes.size_ = size;
  boxes.depth_ = product(depth);
  boxes.interleaved_ = interleaved;
  const Dim length = shape.along_depth ? boxes.depth_ : size;
  if (!boxes.pitch_.is_constant() || length.range().max > boxes.pitch_.value() ||
      length.range().min < 1 || boxes.depth_.range().min < 1 ||
      boxes.pitch_ % kLineAlignment != 0 || boxes.start_ % kLineAlignment != 0 ||
      (interleaved && size % box::kBand != 0)) {
    return std::nullopt;
  }
  // Only the block's number may move the base. A batch's or a loop's would leave the matrix.
  const std::span<const Dim::Term> terms = strided->base.terms();
  if (terms.size() != (size.range().max > shape.outer ? 1 : 0)) return std::nullopt;
  if (terms.empty()) return boxes;
  boxes.first_ = Dim::of(terms[0].factors[0]) * shape.outer;
  if (strided->base != boxes.start_ + boxes.first_ * strided->outer) return std::nullopt;
  return boxes;
}

void Boxes::start(const Dim& stage, const Dim& first, Value wanted, Value mailbox) const {
  Builder& builder = *builder_;
  const Slabs::Shape& shape = slabs_->shape();
  const auto oriented = [&]<class T>(const T& outer, const T& depth) {
    return shape.along_depth ? std::pair(depth, outer) : std::pair(outer, depth);
  };
  const auto [length, lines] = oriented(size_, depth_);
  const auto [position, line] = oriented(first_, first);
  const auto [width, height] = oriented(shape.outer, shape.depth);
  for (int done = 0; done < width; done += slabs_->strip()) {
    const Dim to =
        shape.along_depth ? slabs_->offset(stage, 0, done) : slabs_->offset(stage, done, 0);
    Instruction copy{.op = Op::copy_box,
                     .memory = memory_.id,
                     .picks = {slabs_->strip(), height, interleaved_ ? 1 : 0}};
    for (const Dim& size : {start_, pitch_, length, lines})
      copy.operands.push_back(builder.argument(size).id);
    for (const Value value :
         {builder.value(position + done), builder.value(line),
          address(builder, slabs_->memory(), to), mailbox, wanted & is_leader(builder)}) {
      copy.operands.push_back(value.id);
    }
    builder.emit(std::move(copy), false);
  }
}

Arrivals::Arrivals(Builder& builder, int stages, int bytes)
    : builder_(builder),
      stages_(stages),
      bytes_(bytes),
      mailboxes_(builder.workgroup_memory(DType::u64, stages)) {
  const Dim own = builder.thread();
  builder.emit({Op::open_mailbox, {}, {mailbox(own).id, builder.less(own, stages).id}}, false);
  order(builder, Op::publish);
  builder.barrier();
}

void Arrivals::await(const Dim& step) const {
  const Value round = builder_.value(step / stages_ % 2);
  builder_.emit(
      {Op::receive, {}, {mailbox(step % stages_).id, is_leader(builder_).id, round.id}, bytes_},
      false);
}

}  // namespace treadle::kernel
