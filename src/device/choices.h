#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/text.h"
#include "device/target.h"

namespace treadle {

/// Overrides the cost models during one compilation, and notes what else they could have chosen.
class Choices {
 public:
  /// The names of candidates, by the work that they do.
  using Answers = std::map<std::string, std::string>;

  struct Question {
    std::string work;
    std::vector<std::string> candidates;  ///< The default comes first.
    std::set<std::string> sites;          ///< Where it was asked.
  };

  /// While it lives, this thread's questions are about the nodes of one origin.
  class Site {
   public:
    explicit Site(const std::string& origin);
    Site(const Site&) = delete;
    Site& operator=(const Site&) = delete;
    ~Site();

   private:
    const std::string* outer_;
  };

  /// The site of steps that run a user's kernel.
  static constexpr const char* kUsersKernel = "a user's kernel";

  explicit Choices(Answers answers = {}) : answers_(std::move(answers)) {}

  /// The place of the answer among the candidates. It is 0 if it is not there.
  std::size_t answer(const std::string& work, const std::vector<std::string>& candidates);
  /// Those with more than one candidate, in the order in which they were first asked.
  const std::vector<Question>& questions() const { return questions_; }

 private:
  Answers answers_;
  Mutex mutex_;
  std::vector<Question> questions_;
};

/// Gives `standard`, unless tuning has found one of the `others` to be faster, or is trying one.
/// All must give right results, and the likeliest should come first. `work` says on one line what
/// is chosen and for which sizes, and equal work gets equal answers. `cat` names the candidates.
template <class T>
T choose(const Target& target, const std::string& work, const T& standard,
         const std::vector<T>& others) {
  if (target.choices == nullptr) return standard;
  std::vector<std::string> names{cat(standard)};
  for (const T& other : others) names.push_back(cat(other));
  const std::size_t place = target.choices->answer(work, names);
  return place == 0 ? standard : others[place - 1];
}

/// The same for a question of yes or no.
inline bool choose_if(const Target& target, const std::string& work, bool standard) {
  return choose<std::string_view>(target, work, standard ? "yes" : "no", {"yes", "no"}) == "yes";
}

}  // namespace treadle
