#include "treadle/interruption.h"

#include <utility>

namespace treadle {
namespace {

thread_local const Interruption* innermost = nullptr;

}  // namespace

Interruption::Interruption(std::function<bool()> wanted)
    : wanted_(std::move(wanted)), outer_(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer_; }

bool Interruption::is_possible() { return innermost != nullptr; }

void Interruption::check() {
  for (const Interruption* each = innermost; each != nullptr; each = each->outer_) {
    if (each->wanted_ && each->wanted_()) throw Interrupted();
  }
}

}  // namespace treadle
