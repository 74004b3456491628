// The search goes in rounds. Each compiles the whole program once, with the next candidate for all
// work that shares no step, and races it against the best program so far. So a candidate is timed
// among its real neighbours, and the rounds do not grow in number with the model.

#include "tuning/search.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/progress_line.h"
#include "tuning/trials.h"

namespace treadle {
namespace {

/// Work that takes less of a run is left as it is.
constexpr double kLeastShare = 0.003;
/// By so much a candidate must speed up its steps, and all of them together the program.
constexpr double kLeastGain = 1.02;
constexpr double kLeastWholeGain = 1.005;
/// At sizes that it was not tuned for, a candidate may be slower by no more than noise explains.
constexpr double kLeastOtherGain = 0.98;
/// The runs of the program in a round, and in the races that confirm its winners.
constexpr int kRoundRuns = 14;
constexpr int kConfirmingRuns = 40;
constexpr int kConfirmingHeats = 9;
constexpr int kOtherHeats = 3;  ///< Other sizes may take much longer.
constexpr double kConfirmingSeconds = 0.3;

double seconds_of(const TestStand::Lap& lap, const std::set<int>& steps) {
  double seconds = 0;
  for (const int step : steps) seconds += lap[step];
  return seconds;
}

/// How much faster the second trial of a race did some steps.
class Gain {
 public:
  Gain(const TestStand::Heats& heats, const Counterparts& steps) {
    for (const auto& [first, second] : heats) {
      const double seconds = seconds_of(second, steps[1]);
      ratios_.push_back(seconds > 0 ? seconds_of(first, steps[0]) / seconds : 1);
    }
    std::ranges::sort(ratios_);
  }

  double median() const { return ratios_[ratios_.size() / 2]; }
  /// Whether it also won three heats in four.
  bool is_clear(double least) const { return median() >= least && ratios_[ratios_.size() / 4] > 1; }

 private:
  std::vector<double> ratios_;
};

class CandidateSearch {
 public:
  CandidateSearch(const TuningJob& job, double seconds)
      : progress_(job.progress), seconds_(seconds), stand_(job) {
    if (!progress_ && ProgressLine::is_on_terminal()) progress_ = ProgressLine();
  }

  Tuning run() {
    standard_ = stand_.build({});
    if (standard_.questions.empty()) return {};
    adopt(standard_);
    for (double latest = 0;;) {
      const double start = elapsed();
      const std::vector<Attempt> round = next_round();
      const double run = std::reduce(lap_.begin(), lap_.end());
      const double needed = std::max(latest, kRoundRuns * run) + kConfirmingRuns * run;
      if (round.empty() || start + needed > seconds_) break;
      attempt(round);
      latest = elapsed() - start;
    }
    Tuning tuning = confirm();
    report(1);
    return tuning;
  }

 private:
  struct Attempt {
    Choices::Question question;
    std::string candidate;
  };

  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void report(double part) {
    percent_ = std::clamp(static_cast<int>(100 * part), percent_, 100);
    if (progress_) progress_("tuning", percent_, 100);
  }

  void adopt(Trial trial) {
    lap_ = stand_.profile(trial);
    best_ = std::move(trial);
  }

  /// Passes ask before schedules, so what a step does is settled before how it does it.
  std::vector<Attempt> next_round() {
    const double least = kLeastShare * std::reduce(lap_.begin(), lap_.end());
    std::vector<Attempt> round;
    std::vector<bool> taken(lap_.size());
    std::size_t left = 0;
    for (const Choices::Question& question : best_.questions) {
      const std::set<int> steps = counterparts(question.sites, best_, best_)[0];
      std::vector untried(question.candidates.begin() + 1, question.candidates.end());
      std::erase_if(untried,
                    [&](const auto& name) { return tried_.contains({question.work, name}); });
      if (untried.empty() || seconds_of(lap_, steps) <= least) continue;
      left += untried.size();
      if (std::ranges::any_of(steps, [&](int step) -> bool { return taken[step]; })) continue;
      for (const int step : steps) taken[step] = true;
      round.push_back({question, untried[0]});
    }
    const double part =
        static_cast<double>(tried_.size()) / static_cast<double>(tried_.size() + left + 1);
    report(0.9 * std::max(part, elapsed() / seconds_));
    for (const auto& [question, candidate] : round) tried_.emplace(question.work, candidate);
    return round;
  }

  /// A candidate that the device has no room for fails the whole round, which is then halved.
  void attempt(std::span<const Attempt> round) {
    try {
      race(round);
    } catch (const Error&) {
      if (round.size() == 1 || elapsed() > seconds_) return;
      attempt(round.first(round.size() / 2));
      attempt(round.subspan(round.size() / 2));
    }
  }

  void race(std::span<const Attempt> round) {
    Choices::Answers answers = best_.answers;
    for (const auto& [question, candidate] : round) answers[question.work] = candidate;
    const Trial trial = stand_.build(answers);
    const TestStand::Heats heats = stand_.run(best_, trial, {stand_.example()});
    answers = best_.answers;
    for (const auto& [question, candidate] : round) {
      if (Gain(heats, counterparts(question.sites, best_, trial)).is_clear(kLeastGain))
        answers[question.work] = candidate;
    }
    if (answers == trial.answers) return adopt(trial);
    if (answers != best_.answers) adopt(stand_.build(answers));
  }

  /// The best program against the default one. There are no heats if memory is too short for that.
  TestStand::Heats final_race(const Bindings& sizes, bool by_step, int heats = kConfirmingHeats) {
    try {
      return stand_.run(standard_, best_, {sizes, by_step, heats, kConfirmingSeconds});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::memory) throw;
      return {};
    }
  }

  /// Among many candidates some win by luck, so the winners must win again.
  Tuning second_wins() {
    const TestStand::Heats heats = final_race(stand_.example(), /*by_step=*/true);
    const std::optional<Bindings> others = stand_.other_sizes();
    const auto elsewhere =
        others ? final_race(*others, /*by_step=*/true, kOtherHeats) : TestStand::Heats();
    Tuning tuning;
    for (const auto& [work, candidates, sites] : best_.questions) {
      const auto answer = best_.answers.find(work);
      if (heats.empty() || answer == best_.answers.end() ||
          std::ranges::count(std::span(candidates).subspan(1), answer->second) == 0) {
        continue;
      }
      const Counterparts steps = counterparts(sites, standard_, best_);
      const Gain gain(heats, steps);
      if (gain.is_clear(kLeastGain) &&
          (elsewhere.empty() || Gain(elsewhere, steps).median() >= kLeastOtherGain)) {
        tuning.push_back(
            {work, answer->second, candidates[0], std::round(gain.median() * 100) / 100});
      }
    }
    return tuning;
  }

  /// Steps that are timed apart do not overlap, and one may gain at the cost of the next. So the
  /// last word is that of whole runs.
  Tuning confirm() {
    if (best_.answers.empty()) return {};
    Tuning tuning = second_wins();
    if (tuning.empty()) return {};
    const Choices::Answers answers = answers_of(tuning);
    if (answers != best_.answers) best_ = stand_.build(answers);
    const TestStand::Heats heats = final_race(stand_.example(), /*by_step=*/false);
    const std::set whole{0};
    return !heats.empty() && Gain(heats, {whole, whole}).median() >= kLeastWholeGain ? tuning
                                                                                     : Tuning();
  }

  Progress progress_;
  double seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int percent_ = 0;
  TestStand stand_;
  Trial standard_;
  Trial best_;
  TestStand::Lap lap_;  ///< Of the best.
  std::set<std::pair<std::string, std::string>> tried_;
};

}  // namespace

Tuning search_candidates(const TuningJob& job, double seconds) {
  return CandidateSearch(job, seconds).run();
}

}  // namespace treadle
