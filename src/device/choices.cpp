#include "device/choices.h"

#include <algorithm>

namespace treadle {
namespace {

thread_local const std::string* current_site = nullptr;

}  // namespace

Choices::Site::Site(const std::string& origin) : outer_(std::exchange(current_site, &origin)) {}

Choices::Site::~Site() { current_site = outer_; }

std::size_t Choices::answer(const std::string& work, const std::vector<std::string>& candidates) {
  if (std::ranges::count(candidates, candidates[0]) == std::ssize(candidates)) return 0;
  const std::scoped_lock lock(mutex_);
  auto question = std::ranges::find(questions_, work, &Question::work);
  if (question == questions_.end()) question = questions_.insert(question, {work});
  for (const std::string& name : candidates) {
    if (std::ranges::count(question->candidates, name) == 0) question->candidates.push_back(name);
  }
  if (current_site != nullptr) question->sites.insert(*current_site);

  const auto given = answers_.find(work);
  if (given == answers_.end()) return 0;
  return static_cast<std::size_t>(std::ranges::find(candidates, given->second) -
                                  candidates.begin()) %
         candidates.size();
}

}  // namespace treadle
