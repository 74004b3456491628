#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "base/fork.h"
#include "device/device.h"

namespace treadle {

/// Finds what is already on a device for as long as anything else keeps it alive. Any thread may
/// call it. Devices that differ only in their threads share their entries.
template <class T>
class WeakCache {
 public:
  std::shared_ptr<const T> find(const Device& device, const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find({home_of(device), key});
    return found != entries_.end() ? found->second.lock() : nullptr;
  }

  void insert(const Device& device, const std::string& key, const std::shared_ptr<const T>& value) {
    const std::scoped_lock lock(mutex_);
    entries_.insert_or_assign({home_of(device), key}, value);
    if (entries_.size() > 2 * survivors_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      survivors_ = entries_.size();
    }
  }

 private:
  static const Device* home_of(const Device& device) {
    return device.uses_host_memory() ? nullptr : &device;
  }

  Mutex mutex_;
  std::map<std::pair<const Device*, std::string>, std::weak_ptr<const T>> entries_;
  std::size_t survivors_ = 0;
};

}  // namespace treadle
