#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/dim.h"

namespace treadle::formats {

/// The member of a compiled file that says what its kernels were made for. With the model, that is
/// enough to derive the same programs again, whose kernels are then found by their source's digest.
struct Catalog {
  static constexpr std::string_view kMember = "catalog.txt";

  /// The sizes that a program was planned for.
  struct Example {
    Bindings sizes;
    std::set<std::string, std::less<>> varying;  ///< Those that its kernels take as arguments.

    bool operator==(const Example&) const = default;
  };

  struct Plan {
    int cores = 1;
    std::vector<Example> examples;
    /// If it was tuned: the members that hold the choices, by the structure of their graphs.
    std::map<std::string, std::string, std::less<>> choices = {};
    bool separate_adders = false;  ///< Whether it was tuned on a processor that has them.
  };

  struct Hardware {
    std::string name;  ///< Such as "cpu:avx2".
    std::vector<Plan> plans;
    /// The names of members, by digest.
    std::map<std::string, std::string, std::less<>> kernels;
  };

  std::string version;  ///< Treadle's.
  std::string precision;
  std::vector<Hardware> hardware;  ///< Within a back end, the most capable comes last.

  /// Nothing if another version than this wrote it. Throws `ErrorKind::model`.
  static std::optional<Catalog> parse(std::string_view text, std::string_view version);
  std::string text() const;
};

}  // namespace treadle::formats
