#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "treadle/treadle.h"

namespace treadle::cli {
namespace {

constexpr const char* kPrefix = "treadle: ";
constexpr const char* kFooter =
    "Exit codes: 0 success, 1 a bug in Treadle, 2 bad arguments or inputs, 3 a bad model file, "
    "4 an unsupported model, 5 a missing or failing device, 6 too little memory.";

struct Command {
  CLI::App* parser;
  Json (*report)(const Options&);
  std::string (*text)(const Json&);
};

template <class T>
CLI::Option* add_list(CLI::App* command, const char* flag, std::vector<T>& list, const char* form,
                      const char* help) {
  return command->add_option(flag, list, help)->type_name(form)->allow_extra_args(false);
}

/// The options of every command that loads a model.
CLI::App* add_model_command(CLI::App& app, const char* name, const char* summary,
                            Options& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("MODEL", options.model, "An ONNX file, or a compiled one")
      ->required()
      ->type_name("");
  command->add_option("-p,--precision", options.precision, "f32, f16 or bf16")
      ->capture_default_str();
  command->add_flag("--tune", options.tune, "Choose the kernels by timing them on this machine");
  command->add_flag("-q,--quiet", options.quiet, "Show no progress");
  return command;
}

/// Those of the commands that open a session.
CLI::App* add_session_command(CLI::App& app, const char* name, const char* summary,
                              Options& options) {
  CLI::App* command = add_model_command(app, name, summary, options);
  command->add_option(
      "-d,--device", options.device,
      "cpu, cuda, cuda:1, webgpu, oneapi or auto. The default is TREADLE_DEVICE, else cpu");
  command->add_flag("--no-libraries", options.no_libraries, "Use only generated kernels");
  CLI::Option* input =
      add_list(command, "-i,--input", options.inputs, "[NAME=]FILE",
               "An .npy, .npz, .safetensors or .pb file to feed. With none, inputs are random");
  add_list(command, "--dim", options.dims, "NAME=SIZE", "The size of a dynamic dimension, if not 1")
      ->excludes(input);
  add_list(command, "--shape", options.shapes, "INPUT=2x3x4", "The shape of a random input")
      ->excludes(input);
  command->add_option("--seed", options.seed, "Seeds the random inputs")->capture_default_str();
  add_list(command, "--value", options.values, "NAME",
           "A value to compute, in place of the outputs");
  return command;
}

std::string positive(const std::string& text) {
  return std::strtod(text.c_str(), nullptr) > 0 && CLI::PositiveNumber(text).empty()
             ? ""
             : text + " is not a positive number";
}

void add_rates(CLI::App* command, Options& options) {
  command
      ->add_option("--peak", options.peak_gflops,
                   "GFLOP/s for the floors. The default is to measure")
      ->check(positive);
  command
      ->add_option("--bandwidth", options.bandwidth,
                   "GB/s for the floors. The default is to measure")
      ->check(positive);
}

void add_host_operators(CLI::App* command, Options& options) {
  add_list(command, "--host-operator", options.host_operators, "DOMAIN.NAME",
           "Plan as if the host computed this operator");
}

CLI::App* add_compile(CLI::App& app, Options& options) {
  CLI::App* command =
      add_model_command(app, "compile", "Write a model and its ready kernels to one file", options);
  command->add_option("-o,--output", options.output, "The file to write")
      ->required()
      ->type_name("FILE");
  add_list(command, "-d,--device", options.devices, "NAME,...",
           "cpu, cuda, webgpu or oneapi, or hardware such as cpu:avx2 or cuda:sm_90. None need be "
           "present. The default is the kind of TREADLE_DEVICE, else cpu")
      ->delimiter(',');
  add_list(command, "--dim", options.dims, "NAME=SIZE|MIN:MAX",
           "Sizes to expect of a dynamic dimension");
  add_list(command, "--shape", options.shapes, "INPUT=2x3x4", "A shape to expect of an input");
  add_list(command, "-i,--input", options.inputs, "[NAME=]FILE",
           "Example inputs. One whose value decides a shape or a branch needs that");
  add_list(command, "--threads", options.threads, "N,...",
           "The numbers of CPU threads to divide the work for, if not 2, 8 and 32")
      ->delimiter(',');
  add_host_operators(command, options);
  return command;
}

CLI::App* add_file_command(CLI::App& app, const char* name, const char* summary, Options& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("FILE", options.model, "A compiled file")->required()->type_name("");
  return command;
}

std::vector<Command> add_commands(CLI::App& app, Options& options) {
  CLI::App* running = add_session_command(app, "run", "Run a model once", options);
  running->add_option("-o,--output", options.output, "Save the outputs")->type_name("FILE.npz");

  CLI::App* timing = add_session_command(app, "bench", "Time a model", options);
  CLI::Option* seconds =
      timing->add_option("--seconds", options.seconds, "How long to time, if not 1 s");
  seconds->check(positive);
  timing->add_option("--runs", options.runs, "How many runs to time")
      ->check(positive)
      ->excludes(seconds);
  timing->add_flag("--profile", options.profile, "Show the time of each kernel beside its floor");
  timing->add_option("--trace", options.trace, "Write those times as a trace for Perfetto")
      ->type_name("FILE");
  add_rates(timing, options);

  CLI::App* inspecting = add_session_command(
      app, "inspect", "Show a model's inputs, outputs, kernels and arena", options);
  inspecting
      ->add_option("--html", options.html,
                   "Time the kernels, and write a page with the graph, the arena and their sources")
      ->type_name("FILE");
  add_rates(inspecting, options);
  inspecting->add_flag("--source", options.source, "Show the source of every kernel");
  inspecting->add_option("--kernel", options.kernel, "Show the source of this kernel")
      ->check(CLI::Validator(CLI::NonNegativeNumber).description(""));
  inspecting->add_flag("--arena", options.arena, "Show each value's offset, size and lifetime");
  add_host_operators(inspecting, options);

  CLI::App* compiling = add_compile(app, options);
  CLI::App* listing =
      add_file_command(app, "list", "List a compiled file's model and kernels", options);
  CLI::App* extracting = add_file_command(app, "extract", "Save one of those", options);
  extracting->add_option("NAME", options.member, "As `list` shows it")->required()->type_name("");
  extracting->add_option("-o,--output", options.output, "Where to, if not the last part of NAME")
      ->type_name("PATH");

  return {{running, run, run_text},
          {timing, bench, bench_text},
          {inspecting, inspect, inspect_text},
          {compiling, compile, compile_text},
          {listing, list_members, members_text},
          {extracting, extract, extract_text},
          {app.add_subcommand("devices", "List the devices"), list_devices, devices_text}};
}

/// Names in a model need not be valid UTF-8.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

int report_error(const Error& error, bool json) {
  std::fprintf(stderr, "%s%s\n", kPrefix, error.what());
  if (json) {
    const Json details{{"kind", to_string(error.kind())}, {"message", error.what()}};
    std::fputs(dump({{"error", details}}).c_str(), stdout);
  }
  switch (error.kind()) {
    case ErrorKind::argument: return 2;
    case ErrorKind::model: return 3;
    case ErrorKind::unsupported: return 4;
    case ErrorKind::device: return 5;
    case ErrorKind::memory: return 6;
    default: return 1;
  }
}

int execute(int argc, char** argv) {
  Options options;
  CLI::App app("Treadle compiles ONNX models and runs them on the CPU or a GPU.", "treadle");
  app.footer(kFooter)->require_subcommand(0, 1)->fallthrough();
  app.set_version_flag("--version", "treadle " + std::string(version()));
  app.add_flag("--json", options.json, "Print the result, or the error, as JSON");
  const std::vector<Command> commands = add_commands(app, options);
  try {
    app.parse(argc, argv);
    for (const Command& command : commands) {
      if (!command.parser->parsed()) continue;
      const Json report = command.report(options);
      const std::string text = options.json ? dump(report) : command.text(report);
      if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
          std::fflush(stdout) == 0) {
        return 0;
      }
      throw Error(ErrorKind::argument, "cannot write to standard output");
    }
    std::fputs(app.help().c_str(), stderr);
    throw Error(ErrorKind::argument, "name a command");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool json = app.count("--json") > 0;
    // Some of the parser's messages start with the program's name, as all reports do.
    std::string message = error.what();
    if (message.starts_with(kPrefix)) message.erase(0, std::strlen(kPrefix));
    return report_error({ErrorKind::argument, message + ". See --help"}, json);
  } catch (const Error& error) {
    return report_error(error, options.json);
  } catch (const std::bad_alloc&) {
    return report_error({ErrorKind::memory, "the host is out of memory"}, options.json);
  } catch (const std::exception& error) {
    return report_error({ErrorKind::internal, error.what()}, options.json);
  }
}

}  // namespace
}  // namespace treadle::cli

int main(int argc, char** argv) { return treadle::cli::execute(argc, argv); }
