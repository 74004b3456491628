#include "codegen/wgsl_interface.h"

#include <algorithm>
#include <array>
#include <bit>
#include <sstream>

#include "base/error.h"

namespace treadle::wgsl {
namespace {

constexpr std::string_view kHeader = "// interface";
constexpr std::string_view kDeclarations = "\n// Memory.\n";

constexpr std::array<std::string_view, 14> kAccessNames{
    "load1", "load2", "load4", "store1", "store2", "store4",   "Add",
    "Min",   "Max",   "And",   "Or",     "Xor",    "Exchange", "CompareExchangeWeak"};

bool is_load(Access access) { return access < Access::store1; }
bool is_update(Access access) { return access >= Access::add; }
int words_of(Access access) { return is_update(access) ? 1 : 1 << static_cast<int>(access) % 3; }

std::string words_type(int width) {
  if (width == kAtomic) return "atomic<u32>";
  return width == 1 ? "u32" : cat("vec", width, "u");
}

/// The statements that do `access` at index `i` of an array whose elements have `width` words.
std::string perform(Access access, const std::string& array, int width) {
  const int words = words_of(access);
  if (is_update(access)) {
    const bool compares = access == Access::compare_exchange;
    return cat("return atomic", kAccessNames.at(static_cast<std::size_t>(access)), "(&", array,
               compares ? "[i], expected, x).old_value;" : "[i], x);");
  }
  if (words == width) {
    return is_load(access) ? cat("return ", array, "[i];") : cat(array, "[i] = x;");
  }
  std::vector<std::string> parts;
  for (int k = 0; k < words; ++k) {
    const std::string word = words == 1 ? "i" : cat("(i * ", words, "u + ", k, "u)");
    const std::string x = words == 1 ? "x" : cat("x[", k, "]");
    if (width == kAtomic) {
      parts.push_back(is_load(access) ? cat("atomicLoad(&", array, "[", word, "])")
                                      : cat("atomicStore(&", array, "[", word, "], ", x, ");"));
    } else {
      // Vulkan makes each component of a vector a location of its own.
      const std::string place =
          cat(array, "[", word, " >> ", width / 2, "u][", word, " & ", width - 1, "u]");
      parts.push_back(is_load(access) ? place : cat(place, " = ", x, ";"));
    }
  }
  return is_load(access) ? cat("return ", words_type(words), "(", join(parts, ", "), ");")
                         : join(parts, " ");
}

/// Declares each of `accesses`, with the statements that `body` gives.
template <class Body>
std::string declare(Accesses accesses, int argument, const Body& body) {
  std::string text;
  for (std::size_t number = 0; number < kAccessNames.size(); ++number) {
    const auto access = static_cast<Access>(number);
    if (!accesses.has(access)) continue;
    const std::string type = words_type(words_of(access));
    text +=
        cat("fn ", accessor(access, argument), "(index: u32", is_load(access) ? "" : ", x: " + type,
            access == Access::compare_exchange ? ", expected: u32)" : ")",
            is_load(access) || is_update(access) ? " -> " + type : "", " { ", body(access), " }\n");
  }
  return text;
}

std::string in_pages(Access access, int buffer, const Layout& layout) {
  const std::vector<int>& pages = layout.pages[buffer];
  const auto in = [&](int binding) {
    return perform(access, cat("b", binding), layout.bindings[binding].width);
  };
  const std::string place = cat("index + p.base", buffer, " * ", 4 / words_of(access), "u");
  if (pages.size() == 1) return cat("let i = ", place, "; ", in(pages[0]));

  const auto units = static_cast<std::uint64_t>(layout.page_bytes / 4 / words_of(access));
  std::string text = cat("let place = ", place, "; let i = place & ", units - 1,
                         "u; switch place >> ", std::countr_zero(units), "u {");
  for (std::size_t page = 1; page < pages.size(); ++page) {
    text += cat(" case ", page, "u { ", in(pages[page]), " }");
  }
  return cat(text, " default { ", in(pages[0]), " } }");
}

std::string declare_parameters(const Interface& interface) {
  std::string text = "struct Parameters { zero: u32, x: u32, y: u32, z: u32";
  for (std::size_t i = 0; i < interface.buffers.size(); ++i) text += cat(", base", i, ": u32");
  for (const int word : interface.scalar_words) text += cat(", word", word, ": u32");
  return cat(text, " }\n",
             interface.pushes ? "var<push_constant>" : "@group(1) @binding(0) var<uniform>",
             " p: Parameters;\n");
}

std::string declare_workgroup_memory(Accesses accesses, std::int64_t bytes) {
  const std::int64_t words = (bytes + 15) / 16 * 4;
  std::string text = cat("const kWorkgroupWords = ", words, "u;\n");
  if (accesses.bits == 0) return text;
  const int width = accesses.width();
  return cat(text, "var<workgroup> w: array<", words_type(width), ", ",
             std::max<std::int64_t>(words / std::max(width, 1), 1), ">;\n",
             declare(accesses, kWorkgroupMemory, [&](Access access) {
               return "let i = index; " + perform(access, "w", width);
             }));
}

}  // namespace

int Accesses::width() const {
  if (bits >> static_cast<unsigned>(Access::add) != 0) return kAtomic;
  if (has(Access::load4) || has(Access::store4)) return 4;
  return has(Access::load2) || has(Access::store2) ? 2 : 1;
}

std::string accessor(Access access, int argument) {
  const std::string_view name = kAccessNames.at(static_cast<std::size_t>(access));
  if (argument >= 0) return cat("m", argument, "_", name);
  if (argument == kLocks) return cat("locks_", name);
  return cat(argument == kWorkgroupMemory ? "w_" : "state_", name);
}

Layout plain_layout(const Interface& interface) {
  Layout layout{.workgroup_bytes = interface.workgroup_bytes};
  for (const Interface::Buffer& buffer : interface.buffers) {
    layout.pages.push_back({static_cast<int>(layout.bindings.size())});
    layout.bindings.push_back({buffer.accesses.width(), !buffer.read_only});
  }
  return layout;
}

Source Source::parse(std::string_view text) {
  const std::size_t first = text.find('\n');
  const std::size_t end = text.rfind(kDeclarations);
  if (!text.starts_with(kHeader) || end == std::string_view::npos || end <= first) {
    fail(ErrorKind::internal, "a kernel's source is not Treadle's WGSL");
  }
  Source source{.body = std::string(text.substr(first + 1, end - first - 1))};
  Interface& to = source.interface;
  std::istringstream in(std::string(text.substr(kHeader.size(), first - kHeader.size())));
  std::size_t buffers = 0;
  in >> to.buffer_count >> to.workgroup.bits >> to.workgroup_bytes >> to.state_words >> to.pushes >>
      buffers;
  for (Interface::Buffer buffer; to.buffers.size() < buffers && in >> buffer.argument >>
                                                                    buffer.accesses.bits >>
                                                                    buffer.read_only;) {
    to.buffers.push_back(buffer);
  }
  for (int word = 0; in >> word;) to.scalar_words.push_back(word);
  return source;
}

std::string Source::text(const Layout& layout) const {
  std::string text = cat(kHeader, ' ', interface.buffer_count, ' ', interface.workgroup.bits, ' ',
                         interface.workgroup_bytes, ' ', interface.state_words, ' ',
                         interface.pushes, ' ', interface.buffers.size());
  for (const auto& [argument, accesses, read_only] : interface.buffers) {
    text += cat("  ", argument, ' ', accesses.bits, ' ', read_only);
  }
  text += cat("  ", join(interface.scalar_words, " "), '\n', body, kDeclarations,
              declare_parameters(interface),
              declare_workgroup_memory(interface.workgroup, layout.workgroup_bytes));
  for (int i = 0; const auto& [width, writable] : layout.bindings) {
    text += cat("@group(0) @binding(", i, ") var<storage, ", writable ? "read_write" : "read",
                "> b", i, ": array<", words_type(width), ">;\n");
    ++i;
  }
  for (int i = 0; const Interface::Buffer& buffer : interface.buffers) {
    text += declare(buffer.accesses, buffer.argument,
                    [&](Access access) { return in_pages(access, i, layout); });
    ++i;
  }
  return text;
}

}  // namespace treadle::wgsl
