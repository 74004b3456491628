#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "device/shared_library.h"
#include "oneapi/level_zero.h"

namespace treadle::ze {

struct Loader : Library {
  Loader();

#define TREADLE_IMPORT_FUNCTION(name, ...) \
  Result (*name)(__VA_ARGS__) = reinterpret_cast<Result (*)(__VA_ARGS__)>(find(#name));
  TREADLE_LEVEL_ZERO_FUNCTIONS(TREADLE_IMPORT_FUNCTION)
#undef TREADLE_IMPORT_FUNCTION

  /// Whether it gives out handles of its own in place of the driver's, as it may if there are
  /// several.
  bool wraps(Device* device) const;
};

/// The initialised loader. Throws if there is none, or if it has no driver.
const Loader& api();

/// Throws unless the driver succeeded in `doing` something.
void check(Result result, std::string_view doing, std::string_view log = {});

template <class Handle>
using Owned = std::unique_ptr<Handle, Result (*)(Handle*)>;

/// Calls `create(arguments..., &handle)`, and owns the result.
template <class Handle, class Create, class... Arguments>
Owned<Handle> make(std::string_view doing, Result (*destroy)(Handle*), Create create,
                   Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle), doing);
  return {handle, destroy};
}

/// All the items of `get(arguments..., &count, items)`, which is first asked for their number.
template <class Item, class Count = uint32_t, class Get, class... Arguments>
std::vector<Item> list(std::string_view doing, Get get, Arguments... arguments) {
  Count count = 0;
  check(get(arguments..., &count, nullptr), doing);
  std::vector<Item> items(count);
  if (count > 0) check(get(arguments..., &count, items.data()), doing);
  return items;
}

/// What `get(handle, &properties)` gives.
template <class Handle, class Properties>
Properties query(Result (*get)(Handle*, Properties*), Handle* handle) {
  Properties properties{};
  check(get(handle, &properties), "asking for properties");
  return properties;
}

}  // namespace treadle::ze
