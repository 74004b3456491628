#include "schedules/prefetch.h"

#include <algorithm>
#include <ranges>

namespace treadle::kernel {
namespace {

/// Runs `body`, and gives the instructions that it wrote.
auto written_by(Builder& builder, const std::function<void()>& body) {
  // Instructions are numbered in order, so two unused ones bracket the body's.
  const auto mark = [&] { return builder.emit({Op::variable}, false).id; };
  const Id first = mark();
  body();
  return std::views::iota(first, mark());
}

}  // namespace

void prefetching(Builder& builder, const Dim& position, int steps,
                 const std::function<void()>& body) {
  if (steps == 0) return body();
  const auto later = [&](const Dim::Atom& symbol) -> std::optional<Dim> {
    const Dim counter = Dim::symbol(symbol.name, symbol.range);
    const auto same = [&](const Dim::Atom& other) { return other.name == symbol.name; };
    if (builder.lanes_of(counter) > 1 || !position.any_symbol(same)) return std::nullopt;
    return counter + steps;
  };
  for (const Id id : written_by(builder, body)) {
    const Value moved{&builder, id};
    const auto source = builder.source_of(moved);
    if (!source || builder[source->memory].kind == Memory::Kind::workgroup) continue;
    const Dim here = source->offset - builder.lane(moved.lanes());
    if (builder.lanes_of(here) > 1) continue;
    const Dim there = here.substitute(later);
    const int bytes = byte_width(moved.dtype());
    if ((there - here).range().max < std::int64_t{16} * kLineBytes * steps / bytes) continue;
    for (int lane = 0; lane < moved.lanes(); lane += kLineBytes / bytes)
      builder.prefetch(source->memory, there + lane, 2);
  }
}

void prefetching_along(Builder& builder, int distance, const std::function<void()>& body) {
  for (const Id id : builder.record(body)) {
    const Instruction access = builder[Value{&builder, id}];
    if ((access.op != Op::load && access.op != Op::store) || access.type.lanes == 1) continue;
    const Memory::Kind kind = builder[MemoryRef{access.memory}].kind;
    const Value first{&builder, access.operands[0]};
    if ((kind != Memory::Kind::input && kind != Memory::Kind::output) || first.lanes() > 1)
      continue;
    const int line = kLineBytes / byte_width(access.type.dtype);
    for (int lane = 0; lane < access.type.lanes; lane += line) {
      const Value there = first + first.like(distance + lane);
      builder.emit({Op::prefetch, {}, {there.id}, 2, access.memory}, false);
    }
  }
}

void prefetching_weights(Builder& builder, const std::function<void()>& body) {
  constexpr int kDistance = 16 * kLineBytes;
  std::vector<std::pair<int, Dim>> fetched;
  for (const Id id : written_by(builder, body)) {
    const Value loaded{&builder, id};
    const auto source = builder.source_of(loaded);
    if (!source || loaded.lanes() == 1 || builder[source->memory].kind != Memory::Kind::weight)
      continue;
    const Dim first = source->offset - builder.lane(loaded.lanes());
    const int bytes = byte_width(loaded.dtype());
    const std::pair line(source->memory.id, first - Dim(first.offset()) % (kLineBytes / bytes));
    if (builder.lanes_of(first) > 1 || std::ranges::count(fetched, line) > 0) continue;
    fetched.push_back(line);
    builder.prefetch(source->memory, line.second + kDistance / bytes, 1);
  }
}

}  // namespace treadle::kernel
