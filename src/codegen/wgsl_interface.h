#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// What a WGSL kernel and the runtime agree on.
///
/// A kernel reaches memory only through small accessor functions, which are declared at the end of
/// its source. Where a launch's buffers do not each fit a binding of their own, the runtime swaps
/// those declarations for others, and the kernel's body stays as it is.
namespace treadle::wgsl {

inline constexpr const char* kSoftwareArchitecture = "software vulkan";

/// An accessor. Its index counts units of as many 32-bit words as it moves. The updates are those
/// of `kernel::Atomic`, on unsigned words.
enum class Access : std::uint8_t {
  load1,
  load2,
  load4,
  store1,
  store2,
  store4,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_exchange
};

/// The accessors that a kernel uses on one memory.
struct Accesses {
  unsigned bits = 0;

  void add(Access access) { bits |= 1U << static_cast<unsigned>(access); }
  bool has(Access access) const { return (bits >> static_cast<unsigned>(access) & 1U) != 0; }
  bool writes() const { return bits >> static_cast<unsigned>(Access::store1) != 0; }
  /// The words in each element of the array that serves them best, or `kAtomic`.
  int width() const;
};
inline constexpr int kAtomic = 0;

/// Stand in place of a buffer argument's number.
inline constexpr int kWorkgroupMemory = -1;
inline constexpr int kSavedState = -2;
/// Words that are 0 between launches, and that guard updates of 64 bits.
inline constexpr int kLocks = -3;
inline constexpr int kLockCount = 4096;

std::string accessor(Access access, int argument);

struct Interface {
  struct Buffer {
    int argument = 0;
    Accesses accesses;
    /// Whether nothing else in the launch is expected to write the same allocation.
    bool read_only = false;
  };

  /// The parameters start with a zero that no compiler can see through, and the first workgroup on
  /// each axis. Then come the `buffers`' offsets in 16 bytes, and the `scalar_words`.
  static constexpr int kFixedParameters = 4;
  /// The saved state starts with a word that is set if any workgroup has more to do.
  static constexpr int kStateHeaderWords = 4;

  std::vector<Buffer> buffers;    ///< Those that are used.
  std::vector<int> scalar_words;  ///< Which halves of the 64-bit scalars, the low ones even.
  int buffer_count = 0;
  Accesses workgroup;
  std::int64_t workgroup_bytes = 0;  ///< Without what a launch adds.
  /// If not 0, the kernel stops when its loops have run for long, and must be dispatched until it
  /// is done. Each workgroup then saves these words, and its memory.
  std::int64_t state_words = 0;
  /// Whether the parameters are push constants, or else a uniform buffer in group 1.
  bool pushes = false;

  int parameter_count() const {
    return kFixedParameters + static_cast<int>(buffers.size() + scalar_words.size());
  }
};

/// Which bindings hold a launch's buffers.
struct Layout {
  struct Binding {
    int width = kAtomic;
    bool writable = true;

    auto operator<=>(const Binding&) const = default;
  };

  std::vector<Binding> bindings;
  /// For each of `Interface::buffers`, the bindings of the consecutive pages that it lies in.
  std::vector<std::vector<int>> pages;
  std::int64_t page_bytes = 0;  ///< A power of two, if any buffer has several pages.
  std::int64_t workgroup_bytes = 0;

  auto operator<=>(const Layout&) const = default;
};

/// A binding for each buffer.
Layout plain_layout(const Interface& interface);

struct Source {
  Interface interface;
  std::string body;

  /// Throws unless `text` came from `Source::text`.
  static Source parse(std::string_view text);
  std::string text(const Layout& layout) const;
};

}  // namespace treadle::wgsl
