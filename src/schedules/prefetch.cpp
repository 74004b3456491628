#include "schedules/prefetch.h"

namespace treadle::kernel {

void prefetching(Builder& builder, const Dim& position, int steps,
                 const std::function<void()>& body) {
  // Instructions are numbered in order, so two unused ones bracket the body's.
  const auto mark = [&] { return builder.emit({Op::variable}, false).id; };
  const Id first = mark();
  body();
  const auto later = [&](const Dim::Atom& symbol) -> std::optional<Dim> {
    const Dim counter = Dim::symbol(symbol.name, symbol.range);
    const auto same = [&](const Dim::Atom& other) { return other.name == symbol.name; };
    if (builder.lanes_of(counter) > 1 || !position.any_symbol(same)) return std::nullopt;
    return counter + steps;
  };
  for (Id id = first, end = mark(); id < end && steps > 0; ++id) {
    const Value loaded{&builder, id};
    const auto source = builder.source_of(loaded);
    if (!source) continue;
    const Dim here = source->offset - builder.lane(loaded.lanes());
    if (builder.lanes_of(here) > 1) continue;
    const Dim there = here.substitute(later);
    const int bytes = byte_width(loaded.dtype());
    if ((there - here).range().max < std::int64_t{16} * kLineBytes * steps / bytes) continue;
    for (int lane = 0; lane < loaded.lanes(); lane += kLineBytes / bytes)
      builder.prefetch(source->memory, there + lane, 2);
  }
}

}  // namespace treadle::kernel
