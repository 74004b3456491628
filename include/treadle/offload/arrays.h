#pragma once

#include "treadle/offload/subgroup.h"
#include "treadle/offload/traced.h"

/// What a kernel reads and writes. Every index is checked, unless its range proves it safe. One
/// that is out of range touches no memory, and becomes an error that names the line.
namespace treadle::offload {

/// An index, and the line on which it is used.
struct Subscript {
  template <std::convertible_to<Index> I>
  // NOLINTNEXTLINE(*-explicit-*): it is made where a subscript is written.
  Subscript(const I& index, trace::Where where = trace::Where::current())
      : node(Index(index).node()), where(where) {}
  Subscript(trace::Node node, trace::Where where) : node(node), where(where) {}

  trace::Node node;
  trace::Where where;
};

/// A place that holds a `T`. Like a C++ reference, it is read each time that it is used: write
/// `Float x = tile[i]`, and not `auto`, to keep what it holds now.
template <Element T>
class Ref : public trace::Operators<T> {
 public:
  Ref(trace::Node array, Subscript at) : array_(array), at_(at) {}
  Ref(const Ref&) = default;
  ~Ref() = default;

  Traced<T> get() const {
    return Traced<T>(trace::act(trace::Code::load, dtype_of<T>(), at_.where, array_, at_.node));
  }
  operator Traced<T>() const { return get(); }  // NOLINT(*-explicit-*)

  Ref& operator=(Traced<T> value) {
    trace::act(trace::Code::store, dtype_of<T>(), at_.where, array_, at_.node, value.node());
    return *this;
  }
  // NOLINTNEXTLINE(*-unhandled-self-assignment): it copies the element.
  Ref& operator=(const Ref& other) {
    *this = other.get();
    return *this;
  }
  Ref& operator+=(Traced<T> value) { return *this = get() + value; }
  Ref& operator-=(Traced<T> value) { return *this = get() - value; }
  Ref& operator*=(Traced<T> value) { return *this = get() * value; }
  Ref& operator/=(Traced<T> value) { return *this = get() / value; }
  Ref& operator%=(Traced<T> value) { return *this = get() % value; }
  Ref& operator&=(Traced<T> value) { return *this = get() & value; }
  Ref& operator|=(Traced<T> value) { return *this = get() | value; }
  Ref& operator^=(Traced<T> value) { return *this = get() ^ value; }
  Ref& operator<<=(Traced<T> value) { return *this = get() << value; }
  Ref& operator>>=(Traced<T> value) { return *this = get() >> value; }

 private:
  trace::Node array_;
  Subscript at_;
};

/// A thread's mutable value, which is how branches and loops give results. A copy is another one.
template <Element T>
class Var : public Ref<T> {
 public:
  template <std::convertible_to<Traced<T>> X>
  Var(const X& initial)  // NOLINT(*-explicit-*): as in `Var<float> sum = 0`.
      : Ref<T>(trace::declare(trace::Code::local, dtype_of<T>(), 1), {trace::Node{}, {}}) {
    Ref<T>::operator=(Traced<T>(initial));
  }
  Var(const Var& other) : Var(other.get()) {}  // NOLINT(*-copy-constructor-init)
  Var& operator=(const Var&) = default;
  template <std::convertible_to<Traced<T>> X>
  Var& operator=(const X& value) {
    Ref<T>::operator=(Traced<T>(value));
    return *this;
  }
  ~Var() = default;
};

/// A place that threads update at once. Each update gives the old value, and orders nothing else.
template <Word T>
class AtomicRef {
 public:
  using V = Traced<T>;

  AtomicRef(trace::Node array, Subscript at) : array_(array), at_(at) {}
  AtomicRef(const AtomicRef&) = default;
  AtomicRef& operator=(const AtomicRef&) = delete;
  ~AtomicRef() = default;

  V add(V value) const { return update(trace::Code::atomic_add, value); }
  V min(V value) const { return update(trace::Code::atomic_min, value); }
  V max(V value) const { return update(trace::Code::atomic_max, value); }
  V exchange(V value) const { return update(trace::Code::atomic_exchange, value); }
  /// Stores `value` if the place holds the bits of `expected`.
  V compare_exchange(V expected, V value) const {
    return update(trace::Code::atomic_compare_exchange, value, expected.node());
  }
  V bit_and(V value) const { return update_bits(trace::Code::atomic_and, value); }
  V bit_or(V value) const { return update_bits(trace::Code::atomic_or, value); }
  V bit_xor(V value) const { return update_bits(trace::Code::atomic_xor, value); }

 private:
  V update(trace::Code code, V value, trace::Node expected = {}) const {
    return V(trace::act(code, dtype_of<T>(), at_.where, array_, at_.node, value.node(), expected));
  }
  V update_bits(trace::Code code, V value) const {
    static_assert(Integer<T>, "only integers have bitwise updates");
    return update(code, value);
  }

  trace::Node array_;
  Subscript at_;
};

/// A kernel's read-only argument, of which any thread may read any element.
template <Element T>
class In {
 public:
  explicit In(trace::Node array) : array_(array) {}
  In(const In&) = default;
  In& operator=(const In&) = delete;
  ~In() = default;

  Index size() const { return Index(array_ + 1); }
  Traced<T> operator[](Subscript at) const { return Ref<T>(array_, at); }

 private:
  trace::Node array_;
};

/// An array that the threads of a workgroup share. It starts with any content.
template <Element T>
class Shared {
 public:
  explicit Shared(std::int64_t size, trace::Where where = trace::Where::current())
      : array_(trace::declare(trace::Code::shared, dtype_of<T>(), size, where)) {}
  /// The array that fills the launch's `shared_bytes`. A kernel has at most one.
  static Shared dynamic(trace::Where where = trace::Where::current()) {
    return Shared(trace::declare(trace::Code::dynamic_shared, dtype_of<T>(), 0, where));
  }
  Shared(const Shared&) = default;
  Shared& operator=(const Shared&) = delete;
  ~Shared() = default;

  Index size() const { return Index(array_ + 1); }
  Ref<T> operator[](Subscript at) const { return {array_, at}; }
  auto atomic(Subscript at) const { return AtomicRef<T>(array_, at); }

 private:
  explicit Shared(trace::Node array) : array_(array) {}

  trace::Node array_;
};

/// A thread's own small array, which starts as zeros. It lies in registers, so constant indices
/// cost nothing, and any other costs a step for each element.
template <Element T, int kSize>
  requires(kSize >= 1 && kSize <= 256)
class Local {
 public:
  Local() : array_(trace::declare(trace::Code::local, dtype_of<T>(), kSize)) {}
  Local(const Local&) = delete;
  Local& operator=(const Local&) = delete;
  ~Local() = default;

  static constexpr int size() { return kSize; }
  Ref<T> operator[](Subscript at) { return {array_, at}; }
  Traced<T> operator[](Subscript at) const { return Ref<T>(array_, at); }

 private:
  trace::Node array_;
};

}  // namespace treadle::offload
