// The tool's commands and flags, as the user sees them. CLI11 is slow to
// compile and reports by exceptions, so only this file includes it.

#include "sluice/tools/cli/command_line.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <new>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/device.h"
#include "sluice/backends/runtime.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/problem.h"
#include "sluice/tools/cli/commands.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

constexpr char kVersion[] = "sluice 0.2.0";
constexpr int kRefused = 1;
constexpr int kUsageMistake = 2;
constexpr int kInterrupted = 130;  // As a shell reports Ctrl-C.

using Parser = std::function<absl::Status(const std::string& text)>;

// A flag whose value `parse` takes in. A refusal is a usage mistake.
CLI::Option* AddParsed(CLI::App& command, const std::string& flag,
                       const std::string& value, const std::string& help,
                       const Parser& parse) {
  const auto parse_each = [flag, parse](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      if (const absl::Status status = parse(text); !status.ok()) {
        throw CLI::ValidationError(flag, std::string(status.message()));
      }
    }
    return true;
  };
  return command.add_option(flag, parse_each, help)->type_name(value);
}

// A whole number. CLI11 would read 010 as octal.
template <typename Target>
void AddCount(CLI::App& command, const std::string& flag, Target& target,
              int least, int most, const std::string& help) {
  AddParsed(command, flag, "N", help, [=, &target](const std::string& text) {
    int count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < least || count > most) {
      return InvalidArgument(Quoted(text), " is not a whole number from ",
                             least, " to ", most);
    }
    target = count;
    return absl::OkStatus();
  });
}

absl::Status ParseDim(const std::string& text, Flags& flags) {
  const size_t split = text.rfind('=');
  const std::vector<std::string> ends =
      absl::StrSplit(text.substr(split + 1), "..");
  SizeRange range;
  if (split == 0 || split == std::string::npos || ends.size() > 2 ||
      !absl::SimpleAtoi(ends.front(), &range.min) ||
      !absl::SimpleAtoi(ends.back(), &range.max) || range.min < 0 ||
      range.min > range.max) {
    return InvalidArgument(
        Quoted(text),
        " is not NAME=N or NAME=MIN..MAX, as in batch=8 or length=1..512");
  }
  const std::string name = text.substr(0, split);
  if (flags.dims.contains(name) || flags.session.bounds.contains(name))
    return InvalidArgument(Quoted(name), " is given twice");
  if (ends.size() == 1) {
    flags.dims[name] = range.min;
  } else {
    flags.session.bounds[name] = range;
  }
  return absl::OkStatus();
}

absl::Status ParseNamedPath(const std::string& text,
                            std::map<std::string, std::string>& paths) {
  size_t split = text.find('=');
  if (split == 0 || split == std::string::npos || split + 1 == text.size()) {
    return InvalidArgument(Quoted(text), " is not NAME=PATH, as in x=x.npy");
  }
  // Either side may hold more of the sign: the path is the longest that exists.
  for (size_t at = split; at != std::string::npos; at = text.find('=', ++at)) {
    if (std::error_code e; std::filesystem::exists(text.substr(at + 1), e)) {
      split = at;
      break;
    }
  }
  const std::string name = text.substr(0, split);
  if (paths.emplace(name, text.substr(split + 1)).second) {
    return absl::OkStatus();
  }
  return InvalidArgument(Quoted(name), " is given twice");
}

// Of every command that reads a program.
void AddProgramFlags(CLI::App& command, Flags& flags,
                     const std::string& or_else = "") {
  command
      .add_option("FILE", flags.file,
                  "A .sluice, .txtpb, .json or .onnx file" + or_else)
      ->type_name("")
      ->required();
  AddParsed(command, "--dim", "NAME=N",
            "Fix a symbolic ONNX dimension, or bound it with NAME=MIN..MAX; "
            "repeatable",
            [&](const std::string& text) { return ParseDim(text, flags); })
      ->take_all();
  command
      .add_option("--entry", flags.entry_point,
                  "Take this entry point in place of the program itself")
      ->type_name("NAME");
  AddParsed(command, "--seed", "N",
            "The seed of an ONNX model's random ops (default: 0)",
            [&](const std::string& text) {
              if (absl::SimpleAtoi(text, &flags.seed)) return absl::OkStatus();
              return InvalidArgument(Quoted(text),
                                     " is not a whole number from 0 up");
            });
  command.add_flag("--f16-products", flags.f16_products,
                   "Keep the products of an f16 ONNX model in f16, as is done "
                   "anyway for a CUDA device");
  AddParsed(command, "--input", "NAME=PATH",
            "An input, as .npy, .safetensors or ONNX .pb; repeatable. An ONNX "
            "model takes its sizes, and values that decide a shape, from these",
            [&](const std::string& text) {
              return ParseNamedPath(text, flags.inputs);
            })
      ->take_all();
}

// Of every command that searches for an order or an arena.
void AddSearchFlags(CLI::App& command, SessionOptions& options) {
  AddParsed(command, "--effort", "default|max",
            "How hard to search for the fewest bytes",
            [&](const std::string& text) {
              if (text == "max") {
                options.effort = scheduler::Effort::kMax;
              } else if (text != "default") {
                return InvalidArgument(Quoted(text), " is not default or max");
              }
              return absl::OkStatus();
            });
  AddParsed(command, "--memory-budget", "SIZE",
            "The most that the arena may take, such as 4096, 64MiB or 1.5GB",
            [&](const std::string& text) -> absl::Status {
              SLUICE_ASSIGN_OR_RETURN(options.memory_budget, ParseBytes(text));
              return absl::OkStatus();
            });
}

void AddRuntimeFlags(CLI::App& command, RuntimeOptions& options) {
  AddParsed(command, "--gpus", "IDS",
            "The GPUs to use, such as 1 or 0,2, or -1 for none. The first is "
            "then the default device",
            [&](const std::string& text) {
              options.gpus = text;
              return options.gpus.status();
            });
  AddParsed(command, "--gpu-memory-limit", "FRACTION",
            "The part of each GPU's memory that may be used, such as 0.5",
            [&](const std::string& text) {
              double& limit = options.gpu_memory_limit.emplace();
              if (absl::SimpleAtod(text, &limit) && limit > 0 && limit <= 1) {
                return absl::OkStatus();
              }
              return InvalidArgument(Quoted(text),
                                     " is not above 0 and at most 1");
            });
  command.add_flag_callback(
      "--no-parallel-threads", [&] { options.allow_parallel_threads = false; },
      "Compute on one thread, whatever --threads says");
}

// Of every command that plans or creates a session.
void AddSessionFlags(CLI::App& command, Flags& flags) {
  SessionOptions& options = flags.session;
  AddParsed(command, "--device", "cpu|cuda[:N]", "Where to run (default: cpu)",
            [&](const std::string& text) -> absl::Status {
              SLUICE_ASSIGN_OR_RETURN(options.device, Device::Parse(text));
              flags.device_given = true;
              return absl::OkStatus();
            });
  AddCount(command, "--threads", options.threads, 0, 4096,
           "The most CPU threads to use (default: one for each core)");
  AddRuntimeFlags(command, flags.runtime);
  AddSearchFlags(command, options);
  command.add_flag_callback(
      "--no-splitting", [&] { options.allow_splitting = false; },
      "Meet a budget without running ops in slices, so that results keep their "
      "bits");
  AddParsed(command, "--total-memory", "SIZE",
            "The most that the session may hold, its weights included",
            [&](const std::string& text) -> absl::Status {
              SLUICE_ASSIGN_OR_RETURN(options.total_memory, ParseBytes(text));
              return absl::OkStatus();
            });
  AddCount(command, "--replicas", options.replicas, 1, kMaxReplicas,
           "Plan for this many replicas (default: those that mpirun started)");
  AddParsed(
      command, "--shard", "none|state|weights",
      "Divide the optimiser's state, or the weights too, among the replicas",
      [&](const std::string& text) -> absl::Status {
        SLUICE_ASSIGN_OR_RETURN(options.sharding, ParseSharding(text));
        return absl::OkStatus();
      });
  command.add_flag("--tf32", options.cuda.allow_tf32,
                   "CUDA: let f32 products round their operands to TF32");
}

// Of every command that creates a session.
void AddCudaFlags(CLI::App& command, CudaOptions& options) {
  AddParsed(command, "--cuda-mode", "graph|stream",
            "CUDA: one graph launch for a run, or a launch for each step",
            [&](const std::string& text) {
              if (text == "stream") {
                options.mode = CudaOptions::Mode::kStream;
              } else if (text != "graph") {
                return InvalidArgument(Quoted(text), " is not graph or stream");
              }
              return absl::OkStatus();
            });
  command
      .add_option("--cuda-dump", options.dump_directory,
                  "CUDA: write the generated source and the graphs to DIR")
      ->type_name("DIR");
}

// Of run and bench.
void AddRunFlags(CLI::App& command, Flags& flags) {
  AddProgramFlags(command, flags);
  AddSessionFlags(command, flags);
  AddCudaFlags(command, flags.session.cuda);
  AddParsed(command, "--stream", "NAME=PATH",
            "The items of an input stream, along the leading axis of a file as "
            "for --input; repeatable",
            [&](const std::string& text) {
              return ParseNamedPath(text, flags.streams);
            })
      ->take_all();
  AddParsed(
      command, "--timeout", "SECONDS",
      "Stop and fail if running takes longer than this, such as 30 or 0.5",
      [&](const std::string& text) {
        double seconds = 0;
        if (absl::SimpleAtod(text, &seconds) && seconds > 0) {
          flags.timeout = absl::Seconds(seconds);
          return absl::OkStatus();
        }
        return InvalidArgument(Quoted(text),
                               " is not a number of seconds above 0");
      });
  command
      .add_option("--output-dir", flags.output_dir,
                  "Write each output to DIR/NAME.npy")
      ->type_name("DIR");
  command
      .add_option("--trace", flags.trace,
                  "Write the steps of one run as Chrome trace JSON")
      ->type_name("FILE");
}

void AddCommands(CLI::App& app, Flags& flags, Command*& chosen) {
  const auto add = [&](const std::string& name, Command* function,
                       const std::string& help,
                       const std::string& example) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.footer(absl::StrCat("Example:\n  sluice ", name, " ", example));
    command.callback([&chosen, function] { chosen = function; });
    command.add_flag("--json", flags.json, "Print the result as JSON");
    return command;
  };

  CLI::App& inspect = add("inspect", InspectCommand,
                          "Show a program's signature, graphs and call sites",
                          "model.onnx --dim batch=1 --ir");
  AddProgramFlags(inspect, flags);
  inspect.add_flag("--ir", flags.ir, "Print the listing of every op");

  CLI::App& verify = add("verify", VerifyCommand,
                         "Check a file and name each fault", "model.sluice");
  AddProgramFlags(verify, flags);

  CLI::App& convert = add("convert", ConvertCommand,
                          "Save a program in another form, or draw it",
                          "model.onnx model.sluice --dim batch=1");
  AddProgramFlags(convert, flags);
  convert
      .add_option("OUT", flags.output, "A .sluice, .txtpb, .json or .dot file")
      ->type_name("")
      ->required();
  AddParsed(convert, "--weights", "f16|bf16|q8|q4",
            "Store the weights of products and lookups in 16, 8 or 4 bits",
            [&](const std::string& text) -> absl::Status {
              SLUICE_ASSIGN_OR_RETURN(flags.weights, ParseWeightFormat(text));
              return absl::OkStatus();
            });

  CLI::App& schedule = add("schedule", ScheduleCommand,
                           "Show the order of the ops and the memory it needs",
                           "model.sluice --explain --memory-budget 64MiB");
  AddProgramFlags(schedule, flags, ", or a .dag problem");
  AddSessionFlags(schedule, flags);
  schedule.add_flag("--explain", flags.explain,
                    "Say what makes the peak, and what meets a budget");
  constexpr const char* kCurveHelp =
      "Also estimate the time under falling budgets";
  schedule.add_flag("--curve", flags.curve, kCurveHelp);
  schedule
      .add_option("--dump", flags.dump_dir,
                  "Write the text of each stage of lowering there")
      ->type_name("DIR");

  CLI::App& view = add("view", ViewCommand,
                       "Draw the graph and its memory plan as one HTML page",
                       "model.onnx --dim batch=1 --output model.html");
  AddProgramFlags(view, flags);
  AddSessionFlags(view, flags);
  view.add_flag("--curve", flags.curve, kCurveHelp);
  view.add_option("--output", flags.output, "The page to write")
      ->type_name("X.html")
      ->required();

  CLI::App& pack =
      add("pack", PackCommand, "Place buffers in the smallest arena",
          "buffers.csv --effort max --json");
  pack.add_option("FILE", flags.file,
                  "CSV with the columns id,lower,upper,size; a buffer is live "
                  "on [lower, upper)")
      ->type_name("")
      ->required();
  AddSearchFlags(pack, flags.session);

  CLI::App& run = add("run", RunCommand, "Run a program and write its outputs",
                      "model.onnx --input x=x.npy --output-dir out");
  AddRunFlags(run, flags);
  run.get_option("--output-dir")->required();
  run.add_flag("--check", flags.session.check,
               "Stop at the first op that makes a NaN or an infinity, or gets "
               "an index out of range, and name it");
  run.add_option("--watch", flags.session.watch,
                 "Also write each value that this op, scope, input or weight "
                 "has; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);

  CLI::App& bench = add("bench", BenchCommand,
                        "Time runs after a warm-up, making up missing inputs",
                        "model.onnx --dim batch=1 --threads 2");
  AddRunFlags(bench, flags);
  AddCount(bench, "--runs", flags.runs, 1, 100'000'000,
           "The runs to time (default: a second's worth, and at least 5)");
  AddCount(bench, "--warmup", flags.warmup, 0, 100'000'000,
           "The runs between the first and those (default: 3)");
  AddCount(bench, "--steps", flags.steps, 0, 100'000'000,
           "List this many of the slowest steps (default: 10)");

  CLI::App& devices =
      add("devices", DevicesCommand,
          "List the devices, or say why CUDA is unusable", "--check");
  devices.add_flag("--check", flags.check,
                   "Compare each GPU with the CPU on built-in programs");
}

// Everything that the tool prints passes through here.
bool Print(std::ostream& stream, std::string_view text) {
  return static_cast<bool>(stream << Printable(text) << std::flush);
}

absl::StatusOr<std::string> Execute(Command* command, Flags flags) {
  if (flags.runtime != RuntimeOptions()) {
    SLUICE_RETURN_IF_ERROR(InitializeRuntime(flags.runtime));
  }
  if (!flags.device_given && !flags.runtime.gpus.ids().empty()) {
    flags.session.device = Device::Default();
  }
  try {
    return command(flags);
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of memory");
  }
}

}  // namespace

int Main(const std::vector<std::string>& arguments, std::ostream& out,
         std::ostream& err) {
  Flags flags;
  flags.note = [&](std::string_view text) {
    Print(err, absl::StrCat("sluice: note: ", text, "\n"));
  };
  Command* command = nullptr;
  CLI::App app("Inspects, schedules and runs tensor programs.", "sluice");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(0, 1);
  app.footer("`sluice COMMAND --help` shows its flags and an example.");
  app.get_formatter()->enable_footer_formatting(false);
  AddCommands(app, flags, command);

  absl::StatusOr<std::string> result;
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
    if (command == nullptr) {
      Print(err, app.help());
      return kUsageMistake;
    }
    result = Execute(command, flags);
  } catch (const CLI::CallForVersion&) {
    result = absl::StrCat(kVersion, "\n");
  } catch (const CLI::CallForHelp&) {
    result = app.help();
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> named = app.get_subcommands();
    Print(err, absl::StrCat("sluice: ", OneLine(error.what()), "\nTry `sluice ",
                            named.empty() ? "" : named[0]->get_name() + " ",
                            "--help`.\n"));
    return kUsageMistake;
  }

  if (result.ok() && Print(out, *result)) return 0;
  Print(err, absl::StrCat("sluice: ",
                          result.ok() ? "cannot write to standard output"
                                      : result.status().message(),
                          "\n"));
  return absl::IsCancelled(result.status()) ? kInterrupted : kRefused;
}

}  // namespace sluice::cli
