// Stencils on a CPU. A register block holds the results of neighbouring columns, for a vector of
// channels, so that each element that it loads serves a whole row of the window. Nothing is masked:
// rows of padding are skipped, and the blocks at the sides have code of their own without it.

#include "schedules/stencil.h"

#include <algorithm>
#include <map>

#include "device/choices.h"
#include "schedules/prefetch.h"
#include "schedules/sweep.h"
#include "tiles/vector_loop.h"

namespace treadle::kernel {
namespace {

/// Each kind of block repeats the inner loop's code.
constexpr std::size_t kMostKinds = 5;
constexpr std::int64_t kFewestColumns = 5;
/// The rows that one vector of channels goes down, while what they share is in the first cache.
constexpr std::int64_t kRowsTogether = 4;

/// A term of the result in one column of a block.
struct BlockTerm {
  std::int64_t column;
  std::int64_t tap;
  std::int64_t source;  ///< Counts the columns of the image that the block reads.
  bool operator==(const BlockTerm&) const = default;
};

/// Consecutive blocks of a row that have the same terms.
struct BlockKind {
  std::int64_t end;
  /// In the order of the image's columns, so that each is in a register only briefly.
  std::vector<BlockTerm> terms;
};

class StencilLoops {
 public:
  StencilLoops(const Context& context, const Stencil& stencil)
      : b_(context.builder),
        context_(context),
        stencil_(stencil),
        columns_(stencil.space.end()[-2].value()),
        channels_(stencil.space.back().value()),
        taps_(stencil.window.back().value()) {}

  /// Tells whether there is a good register block.
  bool plan() {
    const int registers = context_.target.vector_registers;
    const int native = context_.target.vector_bytes / 4;
    const auto fitting = [&](int vectors) {
      return std::min<std::int64_t>(registers / vectors - taps_ - 1, 16 / vectors);
    };
    // Two registers as one value take turns in the long chains of an activation.
    const bool pads_little =
        round_up(channels_, 2 * native).value() * 15 <= round_up(channels_, native).value() * 16;
    const bool doubles =
        fitting(2) >= kFewestColumns && channels_ >= 2 * native &&
        choose_if(context_.target, work("two vectors"), fitting(2) >= 7 && pads_little);
    const std::int64_t most = fitting(doubles ? 2 : 1);
    if (channels_ < native || most < kFewestColumns) return false;
    lanes_ = doubles ? 2 * native : native;
    blocks_ = ceil_div(columns_, most).value();
    width_ = ceil_div(columns_, blocks_).value();
    for (std::int64_t block = 0; block < blocks_ && kinds_.size() <= kMostKinds; ++block) {
      std::vector<BlockTerm> terms = terms_of(block);
      if (kinds_.empty() || kinds_.back().terms != terms) kinds_.push_back({0, std::move(terms)});
      kinds_.back().end = block + 1;
    }
    return kinds_.size() <= kMostKinds;
  }

  void run() {
    // A workgroup takes a band of rows of one block, and a run of the channels.
    const Shape& space = stencil_.space;
    const Dim& height = space.end()[-3];
    const Dim bands = count_bands(height);
    Shape grid(space.begin(), space.end() - 3);
    grid.insert(grid.end(), {bands, blocks_});
    const std::int64_t vectors = ceil_div(channels_, lanes_).value();
    const int cores = context_.target.cores;
    const std::int64_t others = std::max<std::int64_t>(context_.guards.example(product(grid)), 1);
    const std::int64_t runs =
        cores == 1 ? 1 : std::min(ceil_div(4 * cores, others).value(), vectors);
    grid.emplace_back(runs);
    const Index at = coordinates(b_, b_.workgroups(product(grid)), grid);
    const auto [first_row, rows] = share_of(height, at.end()[-3], bands);
    const auto [first_vector, count] = share_of(vectors, at.back(), runs);

    results_ = b_.workgroup_memory(stencil_.identity.dtype, width_ * lanes_);
    const auto do_block = [&](const Dim& step, const Dim& row) {
      const Dim vector = b_.name(b_.value(first_vector + step), {0, vectors - 1});
      Index point = at;
      point.end()[-3] = b_.name(b_.value(first_row + row), {0, height.range().max - 1});
      point.end()[-2] = at.end()[-2] * width_;
      // The last vector overlaps the one before it, so that only its stores need a mask.
      point.back() = b_.min(vector * lanes_, channels_ - lanes_) + b_.lane(lanes_);
      gather_block(point, at.end()[-2], kinds_);
      write_block(point, b_.less(vector * lanes_ - 1, point.back()));
    };
    // Vectors that share a line had better follow each other.
    const bool along = choose_if(context_.target, work("channels first"), lanes_ * 4 < kLineBytes);
    b_.loop(along ? rows : count, [&](const Dim& outer) {
      b_.loop(along ? count : rows,
              [&](const Dim& inner) { along ? do_block(inner, outer) : do_block(outer, inner); });
    });
  }

 private:
  std::string work(std::string_view what) const {
    return cat(what, " in a block of stencil ", context_.guards.example(stencil_.space), " by ",
               stencil_.window);
  }

  std::vector<BlockTerm> terms_of(std::int64_t block) const {
    std::multimap<std::int64_t, BlockTerm> by_source;
    for (std::int64_t column = 0; column < std::min(width_, columns_ - block * width_); ++column) {
      for (std::int64_t tap = 0; tap < taps_; ++tap) {
        if (const auto source = stencil_.source(block * width_ + column, tap))
          by_source.emplace(*source, BlockTerm{column, tap, 0});
      }
    }
    std::vector<BlockTerm> terms;
    std::map<std::int64_t, std::int64_t> numbers;
    for (const auto& [source, term] : by_source) {
      const std::int64_t number = numbers.emplace(source, std::ssize(numbers)).first->second;
      terms.push_back({term.column, term.tap, number});
    }
    return terms;
  }

  /// An even number, so that two cores each keep to their half of the image.
  Dim count_bands(const Dim& height) const {
    const Dim bands = ceil_div(height, choose(context_.target, work("rows"), kRowsTogether,
                                              {2 * kRowsTogether, kRowsTogether / 2}));
    return context_.target.cores > 1 && height.range().max > 3 ? round_up(bands, 2) : bands;
  }

  /// The start and the length of one of `parts` even parts of `size`.
  std::pair<Dim, Dim> share_of(const Dim& size, const Dim& part, const Dim& parts) {
    if (parts == 1) return {0, size};
    const Range range{0, size.range().max};
    const Dim start = b_.name(b_.value(size * part / parts), range);
    return {start, b_.name(b_.value(size * (part + 1) / parts - start), range)};
  }

  Dim place_of(const Dim& column) { return column * lanes_ + b_.lane(lanes_); }

  void gather_block(const Index& first, const Dim& block, std::span<const BlockKind> kinds) {
    b_.branch(
        b_.less(block, kinds[0].end), [&] { gather_terms(first, kinds[0].terms); },
        [&] { gather_block(first, block, kinds.subspan(1)); });
  }

  void gather_terms(const Index& first, std::span<const BlockTerm> terms) {
    const std::int64_t sources = terms.empty() ? 0 : terms.back().source + 1;
    const Target& target = context_.target;
    const bool fits =
        (sources + 2) * lanes_ * 4 <= std::int64_t{target.vector_registers} * target.vector_bytes;
    const std::vector<Value> results = stencil_.pools && fits
                                           ? pool_by_columns(first, terms)
                                           : gather_rows(first, terms, &BlockTerm::column);
    for (std::int64_t column = 0; column < width_; ++column)
      b_.store(results_, place_of(column), b_.always(), results[column]);
  }

  /// Overlapping windows share what each column of the image gives.
  std::vector<Value> pool_by_columns(const Index& first, std::span<const BlockTerm> terms) {
    std::vector<BlockTerm> distinct;
    std::ranges::unique_copy(terms, std::back_inserter(distinct), {}, &BlockTerm::source);
    const std::vector<Value> sources = gather_rows(first, distinct, &BlockTerm::source);
    const Value identity = b_.constant(stencil_.identity, lanes_);
    std::vector<Value> results(width_, identity);
    for (const auto& [column, tap, source] : terms) {
      Value& result = results[column];
      result = result.id == identity.id ? sources[source]
                                        : b_.map(stencil_.pools.value(), {result, sources[source]});
    }
    return results;
  }

  /// Goes through the rows of the window, and gathers each term into the result that `slot` names.
  std::vector<Value> gather_rows(const Index& first, std::span<const BlockTerm> terms,
                                 std::int64_t BlockTerm::* slot) {
    std::vector<Variable> partials;
    while (std::ssize(partials) <
           (terms.empty() ? width_ : std::max(width_, terms.back().*slot + 1)))
      partials.push_back(b_.variable(b_.constant(stencil_.identity, lanes_)));
    const auto gather_row = [&](Index tap) {
      tap.emplace_back();
      const auto gather = [&] {
        for (const BlockTerm& term : terms) {
          Index point = first;
          point.end()[-2] += term.column;
          tap.back() = term.tap;
          const Variable partial = partials[term.*slot];
          partial.set(stencil_.gather(point, tap, partial.get()));
        }
      };
      b_.branch(stencil_.is_inside(first, tap), [&] { prefetching_channels(gather); });
    };
    const std::span<const Dim> window = stencil_.window;
    each_index(b_, window.first(window.size() - 1), gather_row, {}, /*most_unrolled=*/1);
    std::vector<Value> results;
    results.reserve(partials.size());
    for (const Variable& partial : partials) results.push_back(partial.get());
    return results;
  }

  /// The epilogue is a loop, so that its code exists once.
  void write_block(const Index& first, Value mask) {
    const Dim& start = first.end()[-2];
    const Dim count = columns_ % width_ == 0 ? width_ : b_.min(columns_ - start, width_);
    if (channels_ % lanes_ == 0) mask = b_.always();
    const int registers = lanes_ * 4 / context_.target.vector_bytes;
    epilogue_loop(b_, count, registers, stencil_.epilogue, [&](const Dim& column) {
      Index point = first;
      point.end()[-2] += column;
      const Value result = b_.load(results_, place_of(column), b_.always());
      prefetching_channels([&] { stencil_.write(point, mask, result); });
    });
  }

  /// A block touches a line of each pixel, which the hardware does not follow.
  void prefetching_channels(const std::function<void()>& body) {
    channels_ > lanes_ ? prefetching_along(b_, kChannelsAhead, body) : body();
  }

  Builder& b_;
  const Context& context_;
  const Stencil& stencil_;
  std::int64_t columns_;
  std::int64_t channels_;
  std::int64_t taps_;
  int lanes_ = 0;
  std::int64_t width_ = 0;  ///< The columns of a block.
  std::int64_t blocks_ = 0;
  std::vector<BlockKind> kinds_;
  MemoryRef results_;
};

}  // namespace

bool schedule_if_suited(const Context& context, const Stencil& stencil) {
  // Planning visits every column.
  constexpr std::int64_t kMostColumns = 1 << 12;
  const Dim& columns = stencil.space.end()[-2];
  if (columns.constant().value_or(kMostColumns + 1) > kMostColumns ||
      !stencil.space.back().is_constant() || !stencil.window.back().is_constant()) {
    return false;
  }
  StencilLoops loops(context, stencil);
  if (!loops.plan()) return false;
  loops.run();
  return true;
}

}  // namespace treadle::kernel
