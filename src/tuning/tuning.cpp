#include "tuning/tuning.h"

#include <charconv>
#include <cstdlib>
#include <ranges>

#include "base/error.h"
#include "device/choices.h"
#include "graph/subgraphs.h"
#include "runtime/disk_cache.h"
#include "tuning/search.h"

namespace treadle {
namespace {

constexpr double kUsualSeconds = 60;
constexpr double kMostSeconds = 1e6;

std::optional<double> positive_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool is_whole = error == std::errc() && end == text.end();
  return is_whole && value > 0 && value <= kMostSeconds ? std::optional(value) : std::nullopt;
}

double allowed_seconds() {
  const char* text = std::getenv("TREADLE_TUNE_SECONDS");
  if (text == nullptr || *text == '\0') return kUsualSeconds;
  if (const std::optional<double> seconds = positive_number(text)) return *seconds;
  fail(ErrorKind::argument, "TREADLE_TUNE_SECONDS is \"", text,
       "\", but must be a positive number, up to a million");
}

void append_structure(std::string& text, const Graph& graph) {
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += cat('\n', name_of(node.primitive), node.operands, node.type,
                graph.guards().example(node.type.shape));
    for (const Subgraph& inner : subgraphs_of(node.primitive)) append_structure(text, *inner);
  }
  append(text, graph.outputs());
}

std::string cache_key(const TuningJob& job, double seconds) {
  const auto& [graph, target, options, device, progress, memory_limit] = job;
  const bool has_libraries = options.libraries && target.has_library != nullptr;
  const std::vector<std::int64_t> numbers{device->target().cores, target.cores,
                                          target.workgroup_bytes, target.separate_adders,
                                          memory_limit,           has_libraries};
  return digest(cat("tuning ", TREADLE_VERSION, device->description(), device->compiler(),
                    target.architecture, numbers, options.precision, options.donated, seconds,
                    structure_of(graph)));
}

/// The disk cache, and for as long as the process lasts, what that could not take.
class KeptChoices {
 public:
  std::optional<Tuning> find(const std::string& key) const {
    if (const auto text = disk_.read(key)) return parse_tuning(*text);
    const std::scoped_lock lock(unwritten().mutex);
    const auto found = unwritten().tunings.find(key);
    return found != unwritten().tunings.end() ? std::optional(found->second) : std::nullopt;
  }

  void add(const std::string& key, const Tuning& tuning) const {
    disk_.write(key, to_text(tuning));
    if (disk_.read(key)) return;
    const std::scoped_lock lock(unwritten().mutex);
    unwritten().tunings[key] = tuning;
  }

 private:
  struct Unwritten {
    Mutex mutex;
    std::map<std::string, Tuning> tunings;
  };
  static Unwritten& unwritten() {
    static auto& all = *new Unwritten;  // Threads may use it during exit.
    return all;
  }

  DiskCache disk_{DiskCache::kChoices};
};

}  // namespace

Tuning tune(const TuningJob& job) {
  static Turn measuring;  // Two searches at once would time each other.
  const double seconds = allowed_seconds();
  const std::string key = cache_key(job, seconds);
  const KeptChoices kept;
  if (auto known = kept.find(key)) return std::move(*known);
  const std::scoped_lock lock(measuring);
  if (auto known = kept.find(key)) return std::move(*known);
  Tuning found = search_candidates(job, seconds);
  // Processes that start together all take the choices of the first to finish.
  if (auto known = kept.find(key)) return std::move(*known);
  kept.add(key, found);
  return found;
}

Program compile(const Graph& graph, Target target, const CompileOptions& options,
                const Tuning& tuning) {
  Choices choices(answers_of(tuning));
  if (!tuning.empty()) target.choices = &choices;
  return compile(graph, target, options);
}

std::string structure_of(const Graph& graph) {
  std::string text;
  append_structure(text, graph);
  return digest(text);
}

std::string to_text(const Tuning& tuning) {
  std::string text;
  for (const auto& [work, chosen, replaced, gain] : tuning)
    text += cat(work, '\t', chosen, '\t', replaced, '\t', gain, '\n');
  return text;
}

Tuning parse_tuning(std::string_view text) {
  Tuning tuning;
  for (const auto line : std::views::split(text, '\n')) {
    if (line.empty()) continue;
    std::vector<std::string> fields;
    for (const auto field : std::views::split(line, '\t'))
      fields.emplace_back(field.begin(), field.end());
    const std::optional<double> gain = positive_number(fields.back());
    if (fields.size() != 4 || !gain)
      fail(ErrorKind::model, "the choices of tuning are damaged. Compile the model again");
    tuning.push_back({fields[0], fields[1], fields[2], *gain});
  }
  return tuning;
}

}  // namespace treadle
