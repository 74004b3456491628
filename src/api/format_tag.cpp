#include "api/format_tag.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace treadle {
namespace {

constexpr std::string_view kLetters = "abcdefghijkl";
constexpr std::size_t kLongestTag = 64;

/// The other names for axes, each in logical order: of activations, weights and recurrent data.
constexpr std::array<std::string_view, 19> kAliases{
    "x",     "nc",     "ncw", "nchw", "ncdhw", "oi",    "oiw",  "oihw", "oidhw", "goiw",
    "goihw", "goidhw", "tn",  "tnc",  "ldnc",  "ldigo", "ldio", "ldgo", "goi"};

bool is_capital(char letter) { return 'A' <= letter && letter <= 'Z'; }
char small(char letter) { return is_capital(letter) ? static_cast<char>(letter + 32) : letter; }

template <class... Parts>
[[noreturn]] void refuse(std::string_view text, const Parts&... parts) {
  fail(ErrorKind::argument, '"', text.substr(0, kLongestTag), "\" is not a format tag: ", parts...,
       ". Tags look like abcd, nhwc, aBcd16b or any");
}

/// The names that `head` permutes, in the order of the axes.
std::string_view names_of(std::string_view head, std::string_view text) {
  const auto fits = [&](std::string_view names) {
    return std::ranges::is_permutation(head, names, {}, small);
  };
  if (const std::string_view plain = kLetters.substr(0, head.size()); fits(plain)) return plain;
  if (const auto* alias = std::ranges::find_if(kAliases, fits); alias != kAliases.end()) {
    return *alias;
  }
  refuse(text, "it must start with one letter for each axis");
}

}  // namespace

FormatTag parse_format_tag(std::string_view text) {
  if (text.size() > kLongestTag) refuse(text, "it has more than ", kLongestTag, " characters");
  const std::string_view head = text.substr(0, text.find_first_of("0123456789"));
  const std::string_view names = names_of(head, text);
  FormatTag tag;
  for (const char letter : head) tag.order.push_back(static_cast<int>(names.find(small(letter))));

  for (const char* next = text.begin() + head.size(); next != text.end();) {
    std::int64_t size = 0;
    const char* letter = std::from_chars(next, text.end(), size).ptr;
    if (size < 1 || letter == text.end() || names.find(*letter) == std::string_view::npos) {
      refuse(text, "a block is a positive size and then the small letter of an axis");
    }
    tag.blocks.push_back({static_cast<int>(names.find(*letter)), size});
    next = letter + 1;
  }
  for (std::size_t i = 0; i < head.size(); ++i) {
    const bool blocked = std::ranges::count(tag.blocks, tag.order[i], &Descriptor::Block::axis) > 0;
    if (blocked != is_capital(head[i])) {
      refuse(text, "the axes that have blocks must be just those in capitals, but ", head[i],
             blocked ? " has one" : " has none");
    }
  }
  return tag;
}

std::string to_string(const FormatTag& tag) {
  std::string text;
  for (const int axis : tag.order) {
    const bool blocked = std::ranges::count(tag.blocks, axis, &Descriptor::Block::axis) > 0;
    text += static_cast<char>((blocked ? 'A' : 'a') + axis);
  }
  for (const auto& [axis, size] : tag.blocks) text += cat(size, kLetters[axis]);
  return text;
}

}  // namespace treadle
