#include "treadle/compiled_file.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <ranges>

#include "api/custom_operators.h"
#include "api/stored_program.h"
#include "api/workloads.h"
#include "base/error.h"
#include "base/untamed.h"
#include "compiler/compile.h"
#include "compiler/without_winograd.h"
#include "device/cross_compiler.h"
#include "formats/tensors.h"
#include "onnx/document.h"
#include "treadle/interruption.h"
#include "treadle/treadle.h"

namespace treadle {
namespace {

using formats::Archive;
using formats::Catalog;
using Clock = std::chrono::steady_clock;

constexpr int kMostThreads = 1024;
constexpr std::size_t kLongestLabel = 40;

/// Hardware to compile for.
struct Goal {
  std::string backend;
  const CrossCompiler* compiler;
  Hardware hardware;
  bool is_named = false;                 ///< Whether it was asked for by its own name.
  std::shared_ptr<Device> present = {};  ///< Set if it is to be tuned, on this device.

  std::string name() const { return cat(backend, ':', hardware.name); }
};

/// In each back end, from the least capable to the most.
std::vector<Goal> goals_of(std::vector<std::string> names) {
  if (names.empty()) {
    const char* variable = std::getenv("TREADLE_DEVICE");
    const std::string device = variable != nullptr && *variable != '\0' ? variable : "cpu";
    names = {device == "auto" ? resolve_device(device) : device};
    names[0] = names[0].substr(0, names[0].find(':'));
  }
  std::vector<Goal> goals;
  std::vector<std::string> known(kBackends.begin(), kBackends.end());
  for (const std::string_view backend : kBackends) {
    const auto is_its = [&](const std::string& name) { return name.starts_with(backend); };
    if (std::ranges::none_of(names, is_its)) continue;
    const CrossCompiler& compiler = load_cross_compiler(backend);
    for (const Hardware& hardware : compiler.hardware()) {
      Goal goal{std::string(backend), &compiler, hardware};
      known.push_back(goal.name());
      goal.is_named = std::ranges::count(names, goal.name()) > 0;
      if (goal.is_named || (hardware.is_usual && std::ranges::count(names, backend) > 0)) {
        goals.push_back(std::move(goal));
      }
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(ErrorKind::argument, "cannot compile for \"", name, "\". Choose from ", join(known, ", "));
  }
  return goals;
}

/// Of each kind of device, the goal whose kernels this machine would load is the one to tune.
void find_present(std::vector<Goal>& goals) {
  for (const std::string_view backend : kBackends) {
    if (std::ranges::count(goals, backend, &Goal::backend) == 0) continue;
    std::shared_ptr<Device> device;
    try {
      device = open_device(backend).device;
    } catch (const Error& error) {
      fail(error.kind(), "tuning times kernels on the device itself, but ", error.what());
    }
    const auto best = std::find_if(goals.rbegin(), goals.rend(), [&](const Goal& goal) {
      return goal.backend == backend && goal.compiler->runs(goal.hardware.target, device->target());
    });
    if (best == goals.rend()) {
      fail(ErrorKind::device, "tuning times kernels on the device itself, but ", backend, " (",
           device->description(), ") runs none of the hardware that was named");
    }
    best->present = std::move(device);
  }
}

/// Such as "dot_add_max".
std::string name_after(std::string label) {
  label.resize(std::min(label.size(), kLongestLabel));
  std::ranges::replace_if(
      label, [](unsigned char c) { return c > 'z' || std::isalnum(c) == 0; }, '_');
  return label;
}

bool may_be_untamed(const Program& program) {
  return std::ranges::count(program.checks, Untamed::kOrigin, &Program::Check::origin) > 0;
}

/// What all goals are compiled from.
class ModelSource {
 public:
  ModelSource(std::string path, const BuildOptions& options)
      : options(options),
        path_(std::move(path)),
        session_{.precision = options.precision,
                 .progress = options.progress,
                 .operators = options.operators,
                 .host_operators = options.host_operators} {}

  onnx::Model load(const Target& target) const {
    return onnx::Model::load(path_, custom_operators(session_, target));
  }

  /// Gives `collect` each graph that the file needs kernels for, after the model that it came from.
  template <class Collect>
  void visit(const Target& target, const Collect& collect) {
    const onnx::Model model = load(target);
    Setup setup{{}, session_, Signature(model.inputs(), model.weight_names()), model.outputs()};
    if (!setup.has_only_tensors) {
      fail(ErrorKind::unsupported, "a model that takes or gives sequences or optionals cannot be ",
           "compiled to a file. Ship the ONNX file");
    }
    setup.collect = std::bind_front(collect, model);
    Programs programs(setup, model);
    auto rehearsals = compile_workloads(programs, setup.signature, options.workloads);
    if (!rehearsals.empty() && inputs_.empty()) find_stages(std::move(rehearsals));
    for (const Graph& graph : stages_) collect(*rehearsed_, graph, std::nullopt);
  }

  void add_rehearsals(std::vector<Archive::Member>& members) const {
    for (const auto& [name, npy] : inputs_) members.push_back({name, npy});
  }

  const BuildOptions& options;

 private:
  using Rehearsals = std::vector<std::vector<Tensor>>;

  void find_stages(Rehearsals rehearsals) {
    rehearsed_ = load(open_device(kHost).device->target());
    const auto start = Clock::now();
    try {
      stages_ = stages_of(rehearsals);
    } catch (const Error& error) {
      fail(error.kind(),
           "the model's shapes depend on its data, so it is run on example inputs, which ",
           "are made up unless they are given: ", error.what());
    }
    const auto patience = 10 * (Clock::now() - start + std::chrono::seconds(1));
    for (std::vector<Tensor>& variation : variations_of(rehearsals.front())) {
      rehearsals.push_back(std::move(variation));
      if (!finds_more_stages(rehearsals, Clock::now() + patience)) rehearsals.pop_back();
    }
    for (std::size_t run = 0; run < rehearsals.size(); ++run) {
      for (std::size_t i = 0; const Tensor& input : rehearsals[run]) {
        inputs_[rehearsal_member(run, i++)] =
            formats::npy_header(input.dtype(), input.shape())
                .append(static_cast<const char*>(input.data()), input.bytes());
      }
    }
  }

  /// The model may refuse inputs that nobody gave it, or never end on them.
  bool finds_more_stages(const Rehearsals& rehearsals, Clock::time_point deadline) {
    const Interruption interruption([deadline] { return Clock::now() > deadline; });
    try {
      std::vector<Graph> stages = stages_of(rehearsals);
      if (stages.size() == stages_.size()) return false;
      stages_ = std::move(stages);
      return true;
    } catch (const Error&) {
      return false;
    } catch (const Interrupted&) {
      if (Clock::now() <= deadline) throw;
      return false;
    }
  }

  /// Stages depend on the data and not on the device, so runs on the host find them for all.
  std::vector<Graph> stages_of(const Rehearsals& rehearsals) const {
    const NamedDevice host = open_device(kHost);
    const onnx::Model& model = *rehearsed_;
    Setup setup{host, session_, Signature(model.inputs(), model.weight_names()), model.outputs()};
    setup.shipped = std::make_shared<Shipped>(Shipped{{host.device->target()}, {}, rehearsals});
    std::vector<Graph> stages;
    setup.collect = [&](const Graph& graph, const auto& /*example*/) { stages.push_back(graph); };
    rehearse(setup, std::make_shared<Programs>(setup, model));
    return stages;
  }

  std::string path_;
  SessionOptions session_;
  std::optional<onnx::Model> rehearsed_;
  std::vector<Graph> stages_;
  std::map<std::string, std::string> inputs_;  ///< The members of the rehearsals.
};

/// The plans for one goal, and their kernels as source.
class GoalDraft {
 public:
  GoalDraft(Goal goal, ModelSource& source) : goal_(std::move(goal)) {
    const Target& target = goal_.hardware.target;
    const int own = goal_.present ? goal_.present->target().cores : target.cores;
    std::vector<int> counts = target.is_gpu() ? std::vector{own} : source.options.threads;
    if (goal_.present && std::ranges::count(counts, own) == 0) counts.push_back(own);
    for (const int cores : counts) plan(cores, /*tunes=*/goal_.present && cores == own, source);
  }

  /// Whether the model has no use for the few instructions that this has more than `lesser`.
  bool repeats(const GoalDraft& lesser) const {
    return !goal_.is_named && !goal_.present && goal_.compiler == lesser.goal_.compiler &&
           goal_.compiler->runs(lesser.goal_.hardware.target, goal_.hardware.target) &&
           goal_.hardware.target.vector_bytes == lesser.goal_.hardware.target.vector_bytes &&
           std::ranges::equal(entry_.kernels | std::views::keys,
                              lesser.entry_.kernels | std::views::keys);
  }

  /// Compiles the kernels, and adds them to `members`, which then refer to this object.
  void finish(Catalog& catalog, std::vector<Archive::Member>& members,
              StoredProgram::Members& programs, const Progress& progress) {
    std::mutex mutex;
    int done = 0;
    in_parallel(kernels_.size(), [&](std::size_t i) {
      kernels_[i].content = goal_.compiler->compile(kernels_[i].content, goal_.hardware.target);
      const std::scoped_lock lock(mutex);
      if (progress) progress(cat("compiling for ", entry_.name), ++done, std::ssize(kernels_));
    });
    for (const auto& [name, content] : kernels_) members.push_back({name, content});
    for (const auto& [name, content] : choices_) members.push_back({name, content});
    catalog.hardware.push_back(entry_);
    programs.merge(programs_);
  }

 private:
  struct Kernel {
    std::string name;
    std::string content;  ///< Its source, and at last its binary.
  };

  void plan(int cores, bool tunes, ModelSource& source) {
    Target target = goal_.hardware.target;
    target.cores = cores;
    target.separate_adders = tunes && goal_.present->target().separate_adders &&
                             goal_.present->target().vector_bytes == target.vector_bytes;
    entry_.plans.push_back({.cores = cores, .separate_adders = target.separate_adders});
    std::vector<Catalog::Example>& examples = entry_.plans.back().examples;
    source.visit(target, [&](const onnx::Model& model, const Graph& graph,
                             const std::optional<Catalog::Example>& example) {
      const DType precision = source.options.precision;
      const Tuning tuning = tunes ? add_tuning(graph, target, source.options) : Tuning();
      if (may_be_untamed(add(model, graph, target, precision, tuning))) {
        add(model, without_winograd(graph), target, precision);
      }
      if (example && std::ranges::count(examples, *example) == 0) examples.push_back(*example);
    });
  }

  /// A session finds it by the graph's structure, which several graphs may share.
  Tuning add_tuning(const Graph& graph, const Target& target, const BuildOptions& options) {
    const auto [entry, is_new] = entry_.plans.back().choices.emplace(
        structure_of(graph), cat(folder(), "choices_", choices_.size(), ".txt"));
    if (is_new) {
      choices_[entry->second] = to_text(
          tune({graph, target, {.precision = options.precision}, goal_.present, options.progress}));
    }
    return parse_tuning(choices_.at(entry->second));
  }

  std::string folder() const { return cat(goal_.backend, '-', goal_.hardware.name, '/'); }

  Program add(const onnx::Model& model, const Graph& graph, const Target& target, DType precision,
              const Tuning& tuning = {}) {
    ListedProgram listed{compile(graph, target, {.precision = precision}, tuning)};
    listed.listing = print_kernels(listed.program, target);
    StoredProgram(model, graph, target, precision).save(listed, programs_);
    add(listed.program, listed.listing, "");
    return std::move(listed.program);
  }

  void add(const Program& program, const Listing& listing, std::string_view prefix) {
    std::vector<std::string_view> labels(program.kernels.size());
    for (const Program::Step& step : program.steps | std::views::reverse) {
      if (step.kernel >= 0) labels[step.kernel] = step.label;
    }
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const Printed& printed = listing.at(&program.kernels[i]);
      const std::string name = cat(folder(), prefix, name_after(std::string(labels[i])), '_',
                                   kernels_.size(), '.', goal_.compiler->extension);
      if (entry_.kernels.emplace(printed.digest, name).second)
        kernels_.push_back({name, printed.source()});
    }
    for (const Program::Weight& weight : program.weights) {
      if (weight.recipe) add(*weight.recipe, listing, "weight_");
    }
  }

  Goal goal_;
  Catalog::Hardware entry_{goal_.name()};
  std::vector<Kernel> kernels_;
  std::map<std::string, std::string> choices_;  ///< The content of members, by their names.
  StoredProgram::Members programs_;
};

void check_options(const BuildOptions& options) {
  parse_precision(to_string(options.precision));
  const auto is_sound = [](int threads) { return threads >= 1 && threads <= kMostThreads; };
  if (options.threads.empty() || !std::ranges::all_of(options.threads, is_sound)) {
    fail(ErrorKind::argument, "give at least one number of threads, each from 1 to ", kMostThreads);
  }
}

/// The model and its weights. It refuses an `output` that would replace one of them.
std::vector<Archive::Member> model_members(const onnx::Document& document,
                                           const std::filesystem::path& path,
                                           const std::string& output) {
  std::vector<Archive::Member> members;
  const auto add = [&](std::string name, const formats::File& file,
                       const std::filesystem::path& source) {
    std::error_code ignored;
    if (!document.archive && std::filesystem::equivalent(source, output, ignored)) {
      fail(ErrorKind::argument, "the output would replace ", file.name(), ". Give it another name");
    }
    members.push_back({std::move(name), file.text()});
  };
  add(std::string(Archive::kModel), *document.files[0], path);
  for (const auto& [location, file] : document.external) {
    add(cat(Archive::kWeightsFolder, location), *file, path.parent_path() / location);
  }
  return members;
}

}  // namespace

void compile_model(const std::string& model, const std::string& output,
                   const BuildOptions& options) {
  check_options(options);
  std::vector<Goal> goals = goals_of(options.devices);
  if (options.tune) find_present(goals);
  ModelSource source(model, options);
  const onnx::Model loaded = source.load(goals[0].hardware.target);
  std::vector<Archive::Member> members = model_members(loaded.document(), model, output);

  Catalog catalog{std::string(version()), std::string(to_string(options.precision))};
  std::deque<GoalDraft> drafts;
  StoredProgram::Members programs;
  for (const Goal& goal : goals) {
    GoalDraft draft(goal, source);
    if (std::ranges::any_of(drafts, [&](const GoalDraft& lesser) { return draft.repeats(lesser); }))
      continue;
    drafts.emplace_back(std::move(draft)).finish(catalog, members, programs, options.progress);
  }
  for (const auto& [name, content] : programs) members.push_back({name, content});
  source.add_rehearsals(members);
  const std::string text = catalog.text();
  members.push_back({std::string(Catalog::kMember), text});
  for (const auto& file : loaded.document().files) file->check_unchanged();
  Archive::write(output, members);
}

struct CompiledFile::State {
  Archive archive;
};

CompiledFile::CompiledFile(const std::string& path)
    : state_(std::make_shared<State>(Archive(std::make_shared<formats::File>(path)))) {}

std::vector<std::string> CompiledFile::names() const {
  std::vector<std::string> names;
  for (const Archive::Member& member : state_->archive.members()) {
    if (!member.name.starts_with(StoredProgram::kFolder)) names.push_back(member.name);
  }
  return names;
}

std::span<const std::byte> CompiledFile::read(std::string_view name) const {
  if (state_->archive.find(name) == nullptr) {
    fail(ErrorKind::argument, state_->archive.name(), " holds no \"", name, "\", but ",
         quote_all(names()));
  }
  const std::shared_ptr<const formats::File> member = state_->archive.open(name);
  member->check_unchanged();
  return member->bytes();
}

}  // namespace treadle
