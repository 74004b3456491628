#include "compiler/control.h"

namespace treadle {

std::optional<Control> Control::of(const Primitive& primitive) {
  if (const auto* scan = std::get_if<prim::Scan>(&primitive)) {
    return Control{{scan->body}, 0, scan->constants, scan->carries};
  }
  if (const auto* loop = std::get_if<prim::While>(&primitive)) {
    const auto carries = static_cast<int>(loop->body->outputs().size());
    return Control{{loop->condition, loop->body}, 0, loop->constants, carries};
  }
  if (const auto* cond = std::get_if<prim::Cond>(&primitive)) {
    return Control{cond->branches, 1, static_cast<int>(cond->branches[0]->inputs().size()), 0};
  }
  return std::nullopt;
}

Primitive Control::applied_to(Primitive primitive) const {
  if (auto* scan = std::get_if<prim::Scan>(&primitive)) {
    scan->body = bodies[0];
    scan->constants = constants;
    scan->carries = carries;
  } else if (auto* loop = std::get_if<prim::While>(&primitive)) {
    loop->condition = bodies[0];
    loop->body = bodies[1];
    loop->constants = constants;
  } else {
    std::get<prim::Cond>(primitive).branches = bodies;
  }
  return primitive;
}

}  // namespace treadle
