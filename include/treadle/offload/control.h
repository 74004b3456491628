#pragma once

#include "treadle/offload/traced.h"

/// Where a thread is, and what it does next. A native `for` or `if` on host values also works in a
/// kernel: it is unrolled or decided while the kernel is recorded.
namespace treadle::offload {

template <class I>
struct Xyz {
  I x;
  I y;
  I z;
};

namespace trace {

inline Xyz<Index> axes(Node first) { return {Index(first), Index(first + 1), Index(first + 2)}; }

template <class Body>
void block(Code code, Where where, Body&& body, Node condition = {}) {
  act(code, {}, where, condition);
  body();
  act(Code::close, {}, {});
}

}  // namespace trace

/// This thread's place in its workgroup.
inline Xyz<Index> thread_id() { return trace::axes(trace::builtins() + trace::kThread); }
inline Xyz<Index> workgroup_id() { return trace::axes(trace::builtins() + trace::kWorkgroup); }
/// workgroup_id() * workgroup_size() + thread_id()
inline Xyz<Index> global_id() { return trace::axes(trace::builtins() + trace::kGlobal); }
/// The launch's `threads`.
inline Xyz<Index> workgroup_size() { return trace::axes(trace::builtins() + trace::kThreads); }
/// The launch's `workgroups`.
inline Xyz<Index> workgroup_count() { return trace::axes(trace::builtins() + trace::kWorkgroups); }

template <std::invocable Then>
void if_(Bool condition, Then&& then, trace::Where where = trace::Where::current()) {
  trace::block(trace::Code::branch, where, then, condition.node());
}

template <std::invocable Then, std::invocable Else>
void if_(Bool condition, Then&& then, Else&& otherwise,
         trace::Where where = trace::Where::current()) {
  if_(condition, then, where);
  trace::block(trace::Code::otherwise, where, otherwise);
}

/// Runs `body` for begin, begin + step and so on below `end`. Unless `step` is positive, it does
/// not run at all.
template <std::invocable<Index> Body>
void for_(Index begin, Index end, Index step, Body&& body,
          trace::Where where = trace::Where::current()) {
  body(Index(
      trace::act(trace::Code::count, DType::i32, where, begin.node(), end.node(), step.node())));
  trace::act(trace::Code::close, {}, {});
}

template <std::invocable<Index> Body>
void for_(Index begin, Index end, Body&& body, trace::Where where = trace::Where::current()) {
  for_(begin, end, 1, body, where);
}

/// Runs `body` for as long as `condition()`, which is computed anew before each round.
template <std::invocable Condition, std::invocable Body>
void while_(Condition&& condition, Body&& body, trace::Where where = trace::Where::current()) {
  trace::block(trace::Code::repeat, where, [&] {
    trace::act(trace::Code::proceed, {}, where, Bool(condition()).node());
    body();
  });
}

/// This thread leaves the innermost `for_` or `while_`.
inline void break_(trace::Where where = trace::Where::current()) {
  trace::act(trace::Code::break_loop, {}, where);
}
/// This thread goes on to the next round of the innermost loop.
inline void continue_(trace::Where where = trace::Where::current()) {
  trace::act(trace::Code::continue_loop, {}, where);
}
/// This thread ends. A native `return` only leaves a lambda, on the host.
inline void return_(trace::Where where = trace::Where::current()) {
  trace::act(trace::Code::return_thread, {}, where);
}

/// Waits for all threads of the workgroup, which then see what the others wrote to shared memory.
/// Either all of them reach a barrier, or none.
inline void barrier(trace::Where where = trace::Where::current()) {
  trace::act(trace::Code::barrier, {}, where);
}

}  // namespace treadle::offload
