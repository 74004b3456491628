#include "checker/shadow.h"

namespace treadle::checker {

using kernel::Op;

constexpr std::int64_t kPageCells = 256;

Shadow::Witnesses Shadow::find(const Pages& pages, std::int64_t cell) {
  const auto page = pages.find(cell / kPageCells);
  return page == pages.end() ? Witnesses{} : page->second[cell % kPageCells];
}

std::optional<Touch> Shadow::note(std::int64_t cell, Op op, Touch touch, std::int64_t start) {
  const auto is_ordered = [&](const Touch& earlier) {
    if (earlier.epoch < start) return earlier.epoch == 0;
    return earlier.epoch < touch.epoch || earlier.thread == touch.thread;
  };
  Pages* own = op == Op::load ? &loads_ : &updates_;
  if (op == Op::store) own = &stores_;
  for (const Pages* pages : {&stores_, &updates_, &loads_}) {
    if (pages == own && op != Op::store) continue;
    for (const Touch& earlier : find(*pages, cell)) {
      if (!is_ordered(earlier)) return earlier;
    }
  }
  Witnesses& kept =
      own->try_emplace(cell / kPageCells, kPageCells).first->second[cell % kPageCells];
  (is_ordered(kept[0]) ? kept[0] : kept[1]) = touch;
  return std::nullopt;
}

std::optional<Touch> Shadow::writer(std::int64_t cell) const {
  for (const Pages* pages : {&stores_, &updates_}) {
    if (const Touch touch = find(*pages, cell)[0]; touch.epoch != 0) return touch;
  }
  return std::nullopt;
}

}  // namespace treadle::checker
