#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace treadle {

/// What a model's file says about itself.
struct Metadata {
  std::string producer;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::int64_t version = 0;
  std::map<std::string, std::string> properties;
};

}  // namespace treadle
