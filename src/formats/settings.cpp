#include "formats/settings.h"

#include <limits>
#include <span>

#include "base/overloaded.h"
#include "formats/json.h"

namespace treadle::formats {
namespace {

constexpr std::size_t kLongestSettings = 32'000'000;
constexpr int kDeepestSetting = 16;
constexpr std::size_t kLongestKey = 1024;

/// No model's settings hold objects in lists, so those become null.
Setting setting_of(const Json& json) {
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_string()) return {json.get<std::string>()};
  if (json.is_number()) {
    const bool whole =
        json.is_number_integer() &&
        json.get<double>() < static_cast<double>(std::numeric_limits<std::int64_t>::max());
    return whole ? Setting{json.get<std::int64_t>()} : Setting{json.get<double>()};
  }
  if (!json.is_array()) return {};
  Setting::List list;
  for (const Json& item : json) list.push_back(setting_of(item));
  return {std::move(list)};
}

Json json_of(const Setting& setting) {
  return std::visit(Overloaded{[](std::monostate) { return Json(); },
                               [](const Setting::List& list) {
                                 Json items = Json::array();
                                 for (const Setting& item : list) items.push_back(json_of(item));
                                 return items;
                               },
                               [](const auto& plain) { return Json(plain); }},
                    setting.value);
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

void add_members(Settings& settings, const std::string& prefix, const Json& object) {
  for (const auto& [name, member] : object.get_ref<const Json::object_t&>()) {
    const std::string key = prefix + name;
    if (key.size() > kLongestKey)
      refuse("the name ", excerpt(key), " is longer than the limit of ", kLongestKey, " bytes");
    if (member.is_object()) {
      add_members(settings, key + '.', member);
    } else {
      settings.entries[key] = setting_of(member);
    }
  }
}

template <class T>
std::optional<T> typed(const Setting* setting, std::string_view key, std::string_view wanted) {
  if (setting == nullptr) return std::nullopt;
  if (const T* value = std::get_if<T>(&setting->value)) return *value;
  refuse(excerpt(key), " must be ", wanted, ", but is ", to_string(*setting).substr(0, 100));
}

template <class T>
std::vector<T> typed_list(const Setting* setting, std::string_view key, std::string_view wanted) {
  if (setting == nullptr) return {};
  const auto* list = std::get_if<Setting::List>(&setting->value);
  std::vector<T> values;
  for (const Setting& item : list != nullptr ? std::span(*list) : std::span(setting, 1))
    values.push_back(typed<T>(&item, key, wanted).value());
  return values;
}

}  // namespace

std::string to_string(const Setting& setting) { return dump(json_of(setting)); }

Settings Settings::parse(std::string_view json) {
  if (json.size() > kLongestSettings)
    refuse("it is longer than the limit of ", kLongestSettings, " bytes");
  Settings settings;
  add_members(settings, "", parse_object(json, "it", kDeepestSetting));
  return settings;
}

std::string Settings::json() const {
  Json object = Json::object();
  for (const auto& [key, setting] : entries) object[key] = json_of(setting);
  return dump(object);
}

const Setting* Settings::find(std::string_view key) const {
  const auto found = entries.find(key);
  return found == entries.end() || found->second.value.index() == 0 ? nullptr : &found->second;
}

std::optional<bool> Settings::flag(std::string_view key) const {
  return typed<bool>(find(key), key, "true or false");
}

std::optional<std::int64_t> Settings::integer(std::string_view key) const {
  return typed<std::int64_t>(find(key), key, "a whole number");
}

std::optional<double> Settings::number(std::string_view key) const {
  const Setting* setting = find(key);
  if (const auto* whole = setting != nullptr ? std::get_if<std::int64_t>(&setting->value) : nullptr)
    return static_cast<double>(*whole);
  return typed<double>(setting, key, "a number");
}

std::optional<std::string> Settings::text(std::string_view key) const {
  return typed<std::string>(find(key), key, "a string");
}

std::vector<std::int64_t> Settings::integers(std::string_view key) const {
  return typed_list<std::int64_t>(find(key), key, "whole numbers");
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  return typed_list<std::string>(find(key), key, "strings");
}

}  // namespace treadle::formats
