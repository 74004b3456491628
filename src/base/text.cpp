#include "base/text.h"

#include <array>
#include <charconv>

namespace treadle {

std::string to_string(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

}  // namespace treadle
