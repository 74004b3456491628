#include "kernel/encoding.h"

#include <tuple>

#include "base/error.h"

namespace treadle {
namespace {

/// Of quotients inside quotients.
constexpr int kDeepest = 64;

template <class T, class... Us>
concept Is = (std::same_as<std::remove_const_t<T>, Us> || ...);

/// The members that are stored. Naming all of them makes a new one an error until it is listed.
#define TREADLE_FIELDS(Type, ...)     \
  auto fields(Is<Type> auto& whole) { \
    auto& [__VA_ARGS__] = whole;      \
    return std::tie(__VA_ARGS__);     \
  }
TREADLE_FIELDS(kernel::Type, dtype, lanes)
TREADLE_FIELDS(kernel::Memory, kind, dtype, position, count, streamed)
TREADLE_FIELDS(kernel::Kernel, index_type, threads, shape, parts, residents, cooperative,
               standalone, flushes, buffer_count, scalar_count, workgroup_bytes, memories,
               instructions, body)
TREADLE_FIELDS(Program::Buffer, pool, number, dtype, shape, name, donor)
TREADLE_FIELDS(Program::Repeat, steps, length, stride, turn, counts)
TREADLE_FIELDS(Program::While, steps)
TREADLE_FIELDS(Program::Branch, arms)
TREADLE_FIELDS(Program::Check, origin, axis, size, sites, predicate)
TREADLE_FIELDS(Guards::Condition, value, relation)
TREADLE_FIELDS(OutlinedProgram::Kernel, name, digest, threads, workgroup_bytes, cooperative,
               buffer_count, memories)
TREADLE_FIELDS(OutlinedProgram::Source, constant, dtype, sizes, content)
TREADLE_FIELDS(OutlinedProgram::Weight, key, recipe, sources)
TREADLE_FIELDS(OutlinedProgram, program, kernels, weights, conditions)

auto fields(Is<std::monostate, Program::Host> auto& /*whole*/) { return std::tuple(); }

auto fields(Is<kernel::Instruction> auto& whole) {
  auto& [op, type, operands, immediate, memory, picks, body, otherwise, site] = whole;
  return std::tie(op, type, operands, immediate, memory, picks, body, otherwise);
}

auto fields(Is<Program::Step> auto& whole) {
  auto& [kernel, workgroups, buffers, scalars, label, origins, flops, bytes, arithmetic, library,
         offsets, control, form, reason, sites] = whole;
  return std::tie(kernel, workgroups, buffers, scalars, label, origins, flops, bytes, arithmetic,
                  offsets, control, form, reason);
}

auto fields(Is<Program> auto& whole) {
  auto& [kernels, buffers, steps, weights, checks] = whole;
  return std::tie(buffers, steps, checks);
}

using Named = std::pair<std::string, std::string>;
TREADLE_FIELDS(Named, name, content)

using Control = decltype(Program::Step::control);

class Encoder {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      put_number(static_cast<std::int64_t>(value));
    } else if constexpr (requires { value.begin(); }) {
      if constexpr (requires { value.capacity(); }) put(value.size());
      for (const auto& item : value) put(item);
    } else {
      std::apply([this](const auto&... parts) { (this->put(parts), ...); }, fields(value));
    }
  }

  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }

  void put(const Control& control) {
    put(control.index());
    std::visit([this](const auto& chosen) { put(chosen); }, control);
  }

  void put(const Dim& dim) {
    put(dim.offset());
    put(dim.terms().size());
    for (const auto& [coefficient, factors] : dim.terms()) {
      put(coefficient);
      put(factors.size());
      for (const Dim::AtomPtr& atom : factors) put(*atom);
    }
  }

  std::string bytes;

 private:
  void put(const Dim::Atom& atom) {
    put(atom.name);
    if (atom.is_symbol()) return put(std::array{atom.range.min, atom.range.max});
    put(atom.numerator);
    put(atom.denominator);
  }

  /// Seven bits to a byte, with the sign as the lowest.
  void put_number(std::int64_t number) {
    auto bits = static_cast<std::uint64_t>(number) << 1U ^ static_cast<std::uint64_t>(number >> 63);
    for (; bits >= 128; bits >>= 7U) bytes += static_cast<char>(bits | 128U);
    bytes += static_cast<char>(bits);
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T whole() {
    T value;
    get(value);
    expect(rest_.empty());
    return value;
  }

 private:
  static void expect(bool condition) {
    if (!condition)
      fail(ErrorKind::model, "a program in the compiled file is damaged. Compile it again");
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(number());
    } else if constexpr (requires { value.begin(); }) {
      if constexpr (requires { value.capacity(); }) value.resize(length());
      for (auto& item : value) get(item);
    } else {
      std::apply([this](auto&... parts) { (this->get(parts), ...); }, fields(value));
    }
  }

  void get(std::string& text) {
    const std::size_t size = length();
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }

  void get(Control& control) {
    const std::array<Control, 4> kinds{std::monostate(), Program::Repeat(), Program::While(),
                                       Program::Branch()};
    const auto index = static_cast<std::size_t>(number());
    expect(index < kinds.size());
    control = kinds.at(index);
    std::visit([this](auto& chosen) { get(chosen); }, control);
  }

  void get(Dim& dim, int depth = 0) {
    expect(depth < kDeepest);
    dim = number();
    for (std::size_t terms = length(); terms > 0; --terms) {
      Dim term = number();
      for (std::size_t factors = length(); factors > 0; --factors) term *= atom(depth);
      dim += term;
    }
  }

  Dim atom(int depth) {
    std::string name;
    get(name);
    if (!name.empty()) {
      const Range range{number(), number()};
      expect(range.min <= range.max);
      return Dim::symbol(std::move(name), range);
    }
    std::array<Dim, 2> parts;
    for (Dim& part : parts) get(part, depth + 1);
    const Dim quotient = parts[0] / parts[1];
    expect(quotient.terms().size() == 1 && quotient.offset() == 0);  // Sums would multiply out.
    return quotient;
  }

  std::int64_t number() {
    std::uint64_t bits = 0;
    for (unsigned shift = 0;; shift += 7) {
      expect(!rest_.empty() && shift < 64);
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      bits |= std::uint64_t{byte & 127U} << shift;
      if (byte < 128) return static_cast<std::int64_t>(bits >> 1U ^ -(bits & 1U));
    }
  }

  /// Each item takes a byte at least.
  std::size_t length() {
    const auto count = static_cast<std::size_t>(number());
    expect(count <= rest_.size());
    return count;
  }

  std::string_view rest_;
};

template <class T>
std::string bytes_of(const T& value) {
  Encoder encoder;
  encoder.put(value);
  return std::move(encoder.bytes);
}

}  // namespace

std::string encode(const kernel::Kernel& kernel) { return bytes_of(kernel); }
std::string encode(const OutlinedProgram& program) { return bytes_of(program); }
std::string encode(const std::map<std::string, std::string>& members) {
  return bytes_of(std::vector<Named>(members.begin(), members.end()));
}
kernel::Kernel decode_kernel(std::string_view bytes) {
  return Decoder(bytes).whole<kernel::Kernel>();
}
OutlinedProgram decode_program(std::string_view bytes) {
  return Decoder(bytes).whole<OutlinedProgram>();
}
std::map<std::string, std::string> decode_members(std::string_view bytes) {
  auto list = Decoder(bytes).whole<std::vector<Named>>();
  return {std::move_iterator(list.begin()), std::move_iterator(list.end())};
}

}  // namespace treadle
