// The commands that execute a program: run and bench.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/named_tensors.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tools/cli/commands.h"
#include "sluice/tools/cli/json.h"
#include "sluice/tools/cli/model.h"
#include "sluice/tools/cli/output_folder.h"
#include "sluice/tools/cli/run_host.h"
#include "sluice/tools/cli/steps.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start)
      .count();
}

// Returns the path of each.
absl::StatusOr<std::vector<std::string>> WriteOutputs(
    const std::vector<NamedArray>& outputs,
    const std::filesystem::path& folder) {
  std::vector<std::string> paths;
  for (const auto& [name, array] : outputs) {
    const int position = static_cast<int>(paths.size());
    paths.push_back((folder / OutputFileName(name, position)).string());
    SLUICE_RETURN_IF_ERROR(SaveNpy(array, paths.back()));
  }
  return paths;
}

// From each name that the user gave to the one that the session knows.
using Watches = std::map<std::string, std::string>;

// An ONNX tensor has no name in a program, but the node that makes it is a
// scope.
void NameByNodes(const onnx::NodeGraph& graph, Watches& watches) {
  for (const onnx::Node& node : graph.nodes) {
    if (node.outputs.size() == 1 && watches.contains(node.outputs[0]))
      watches[node.outputs[0]] = node.scope();
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<onnx::Body>(&attribute))
        NameByNodes(**body, watches);
    }
  }
}

absl::StatusOr<Watches> WatchesOf(const Flags& flags) {
  Watches watches;
  for (const std::string& name : flags.session.watch) watches[name] = name;
  if (watches.empty() || ExtensionOf(flags.file) != ".onnx") return watches;
  SLUICE_ASSIGN_OR_RETURN(const onnx::Model model, onnx::ReadModel(flags.file));
  NameByNodes(model.graph, watches);
  for (const std::string& output : model.graph.outputs) {
    if (watches.contains(output)) watches[output] = output;
  }
  return watches;
}

// Each value of each watched tensor. A second value of "x" is "x.2".
absl::StatusOr<std::vector<NamedArray>> WatchedValues(Session& session,
                                                      const Watches& watches) {
  std::vector<NamedArray> all;
  for (const auto& [name, known_as] : watches) {
    SLUICE_ASSIGN_OR_RETURN(const std::vector<Array> values,
                            session.Watched(known_as));
    for (int i = 0; i < values.size(); ++i)
      all.push_back(
          {i == 0 ? name : absl::StrCat(name, ".", i + 1), values[i]});
  }
  return all;
}

// Floats are seeded and lie in (0, 1]. Everything else is 1, which is a valid
// token, an open mask and a harmless divisor.
absl::StatusOr<Array> MakeUp(const TensorType& type) {
  const DType dtype = IsFloat(type.dtype) ? kF32 : type.dtype;
  SLUICE_ASSIGN_OR_RETURN(Array array, Array::Zeros({dtype, type.shape}));
  if (dtype != kF32) {
    array.Fill(1);
    return array;
  }
  std::minstd_rand random;  // NOLINT: the same inputs every time.
  for (float& value : array.mutable_values<float>()) {
    value = static_cast<float>(random() % 1024 + 1) / 1024;
  }
  return array.Cast(type.dtype);
}

// `given` is in the order of `ports`, and so is the result.
absl::StatusOr<std::vector<NamedArray>> WithMadeUpInputs(
    absl::Span<const NamedType> ports, const std::vector<NamedArray>& given) {
  std::vector<NamedArray> inputs;
  auto next = given.begin();
  for (const NamedType& port : ports) {
    if (next != given.end() && next->name == port.name) {
      inputs.push_back(*next++);
    } else {
      SLUICE_ASSIGN_OR_RETURN(Array array, MakeUp(port.type));
      inputs.push_back({port.name, std::move(array)});
    }
  }
  return inputs;
}

// The milliseconds of each timed run, ascending. Buffers are made beforehand,
// unless the sizes of the outputs depend on data.
absl::StatusOr<std::vector<double>> TimeRuns(
    Session& session, const PlanSummary& plan,
    const std::vector<NamedArray>& inputs, const RunOptions& options,
    const Flags& flags) {
  std::vector<BufferView> reading;
  reading.reserve(inputs.size());
  for (const NamedArray& input : inputs)
    reading.push_back(BufferView::Reading(input.array));
  std::vector<NamedArray> outputs;
  std::vector<BufferView> writing;
  if (!plan.memory.may_grow) {
    SLUICE_ASSIGN_OR_RETURN(writing, AllocateOutputs(plan.outputs, outputs));
  }
  const auto run = [&] {
    return plan.memory.may_grow ? session.Run(inputs, options).status()
                                : session.RunInto(reading, writing, options);
  };
  for (int i = 0; i < flags.warmup; ++i) SLUICE_RETURN_IF_ERROR(run());
  std::vector<double> times;
  const Clock::time_point first = Clock::now();
  while (flags.runs ? times.size() < *flags.runs
                    : times.size() < 5 || MillisecondsSince(first) < 1000) {
    const Clock::time_point start = Clock::now();
    SLUICE_RETURN_IF_ERROR(run());
    times.push_back(MillisecondsSince(start));
  }
  std::ranges::sort(times);
  return times;
}

// Traces runs for a moment, and keeps the first trace in `first`.
absl::StatusOr<StepTable> TraceRuns(Session& session,
                                    const std::vector<NamedArray>& inputs,
                                    const RunHost& host, const Flags& flags,
                                    Trace& first) {
  StepTable table;
  if (flags.steps == 0 && flags.trace.empty()) return table;
  const Clock::time_point start = Clock::now();
  do {
    Trace trace;
    SLUICE_RETURN_IF_ERROR(session.Run(inputs, host.options(&trace)).status());
    table.Add(trace);
    if (table.runs() == 1) first = std::move(trace);
  } while (table.runs() < flags.runs.value_or(100) &&
           (MillisecondsSince(start) < 300 || session.memory().replicas > 1));
  return table;
}

// Replicas that were launched together each get their own files.
absl::StatusOr<Flags> ForThisReplica(Flags flags, const Program& program) {
  if (flags.session.replicas == 1 || !lowering::UsesReplicas(program))
    return flags;
  SLUICE_ASSIGN_OR_RETURN(const Replicas replicas, JoinReplicas());
  if (replicas.count == 1) return flags;
  const std::string name = absl::StrCat("replica-", replicas.index);
  if (!flags.output_dir.empty())
    flags.output_dir = std::filesystem::path(flags.output_dir) / name;
  if (std::filesystem::path trace = flags.trace; !trace.empty())
    flags.trace = trace.replace_extension(name + trace.extension().string());
  if (flags.session.device == Device::Cuda())
    flags.session.device = Device::Cuda(replicas.local_index);
  // They must make as many runs, which no clock can decide.
  flags.runs = flags.runs.value_or(10);
  return flags;
}

// getrusage would count the process that started this one.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

absl::StatusOr<std::string> RunCommand(const Flags& given) {
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(given, Stages::kAny));
  SLUICE_ASSIGN_OR_RETURN(const Flags flags,
                          ForThisReplica(given, model.program));
  // Mistakes in the flags show before the slow part.
  SLUICE_RETURN_IF_ERROR(
      arguments::InputsByName(model.ports, model.inputs).status());
  RunHost host;
  SLUICE_RETURN_IF_ERROR(host.ServeOnce(model.program, flags));
  SLUICE_RETURN_IF_ERROR(MakeOutputFolder(flags.output_dir));

  SLUICE_ASSIGN_OR_RETURN(const Watches watches, WatchesOf(flags));
  SessionOptions options = flags.session;
  options.watch.clear();
  for (const auto& [name, known_as] : watches)
    options.watch.push_back(known_as);
  SLUICE_ASSIGN_OR_RETURN(Session session, model.CreateSession(options));
  host.Watch(flags);
  Trace trace;
  const absl::StatusOr<Outputs> ran = session.Run(
      model.inputs, host.options(flags.trace.empty() ? nullptr : &trace));
  const absl::StatusOr<std::vector<NamedArray>> watched =
      WatchedValues(session, watches);
  // They are of most use after a failed check.
  const std::filesystem::path watch_folder =
      std::filesystem::path(flags.output_dir) / "watched";
  std::vector<std::string> watched_paths;
  if (watched.ok() && !watched->empty()) {
    SLUICE_RETURN_IF_ERROR(MakeOutputFolder(watch_folder));
    SLUICE_ASSIGN_OR_RETURN(watched_paths,
                            WriteOutputs(*watched, watch_folder));
  }
  SLUICE_ASSIGN_OR_RETURN(const Outputs outputs, ran);
  SLUICE_RETURN_IF_ERROR(watched.status());
  SLUICE_ASSIGN_OR_RETURN(std::vector<NamedArray> results, host.Sent());
  results.insert(results.begin(), outputs.begin(), outputs.end());
  SLUICE_RETURN_IF_ERROR(host.CheckUninterrupted());
  SLUICE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                          WriteOutputs(results, flags.output_dir));
  if (!flags.trace.empty()) {
    SLUICE_RETURN_IF_ERROR(WriteTrace(trace, flags.trace));
  }

  Json json = {{"outputs", Json::array()}};
  std::string text;
  const auto list = [&](const char* key, const NamedArray& tensor,
                        const std::string& path) {
    const TensorType& type = tensor.array.type();
    json[key].emplace_back(TensorJson(tensor.name, type))["path"] = path;
    absl::StrAppend(&text, Quoted(tensor.name), ": ", type, " -> ",
                    Quoted(path), type.dtype == kBF16 ? ", as f32\n" : "\n");
  };
  for (int i = 0; i < results.size(); ++i)
    list(i < outputs.size() ? "outputs" : "output_streams", results[i],
         paths[i]);
  for (int i = 0; i < watched->size(); ++i)
    list("watched", (*watched)[i], watched_paths[i]);
  return flags.json ? Dump(json) : text;
}

absl::StatusOr<std::string> BenchCommand(const Flags& given) {
  const Clock::time_point start = Clock::now();
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(given, Stages::kAny));
  SLUICE_ASSIGN_OR_RETURN(const Flags flags,
                          ForThisReplica(given, model.program));
  const double load_ms = MillisecondsSince(start);
  SLUICE_ASSIGN_OR_RETURN(Session session, model.CreateSession(flags.session));
  Sizes sizes = model.sizes;
  std::erase_if(sizes, [&](const auto& size) {
    return model.family &&
           !std::ranges::binary_search(model.family->size_names(), size.first);
  });
  SLUICE_ASSIGN_OR_RETURN(const PlanSummary plan, session.Prepare(sizes));
  const double compile_ms = MillisecondsSince(start) - load_ms;

  SLUICE_ASSIGN_OR_RETURN(const std::vector<NamedArray> inputs,
                          WithMadeUpInputs(model.ports, model.inputs));
  RunHost host;
  SLUICE_RETURN_IF_ERROR(host.ServeForEver(model.program, flags, MakeUp));
  if (!flags.output_dir.empty()) {
    SLUICE_RETURN_IF_ERROR(MakeOutputFolder(flags.output_dir));
  }
  host.Watch(flags);
  std::vector<NamedArray> results;
  double first_run_ms = 0;
  {
    const Clock::time_point first = Clock::now();
    SLUICE_ASSIGN_OR_RETURN(const Outputs outputs,
                            session.Run(inputs, host.options()));
    first_run_ms = MillisecondsSince(first);
    // Runs may update variables, so only the first has the outputs of `run`.
    if (!flags.output_dir.empty()) {
      results.assign(outputs.begin(), outputs.end());
    }
  }
  SLUICE_ASSIGN_OR_RETURN(
      const std::vector<double> times,
      TimeRuns(session, plan, inputs, host.options(), flags));
  const int64_t peak_resident_bytes = PeakResidentBytes();
  Trace trace;
  SLUICE_ASSIGN_OR_RETURN(const StepTable steps,
                          TraceRuns(session, inputs, host, flags, trace));
  SLUICE_RETURN_IF_ERROR(host.CheckUninterrupted());
  SLUICE_RETURN_IF_ERROR(WriteOutputs(results, flags.output_dir).status());
  if (!flags.trace.empty()) {
    SLUICE_RETURN_IF_ERROR(WriteTrace(trace, flags.trace));
  }

  const size_t runs = times.size();
  const double median_ms = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
  const MemoryReport& memory =
      session.memory().may_grow ? plan.memory : session.memory();
  const int64_t arena_bytes = memory.arena_bytes;
  const int64_t made_up = std::ssize(inputs) - std::ssize(model.inputs);
  if (flags.json) {
    return Dump({{"median_ms", median_ms},
                 {"min_ms", times.front()},
                 {"max_ms", times.back()},
                 {"runs", runs},
                 {"load_ms", load_ms},
                 {"compile_ms", compile_ms},
                 {"first_run_ms", first_run_ms},
                 {"arena_bytes", arena_bytes},
                 {"weight_bytes", memory.weight_bytes},
                 {"peak_resident_bytes", peak_resident_bytes},
                 {"steps", steps.ToJson(flags.steps)},
                 {"made_up_inputs", made_up},
                 {"device", session.device().ToString()}});
  }
  return Row("median", absl::StrFormat("%.4g ms", median_ms)) +
         Row("runs",
             absl::StrFormat("%d on %v, from %.4g to %.4g ms", runs,
                             session.device(), times.front(), times.back())) +
         Row("load", absl::StrFormat("%.1f ms", load_ms)) +
         Row("compile", absl::StrFormat("%.1f ms", compile_ms)) +
         Row("first run", absl::StrFormat("%.4g ms", first_run_ms)) +
         Row("arena", FormatBytes(arena_bytes)) +
         Row("weights", FormatBytes(memory.weight_bytes)) +
         Row("peak resident", FormatBytes(peak_resident_bytes)) +
         (made_up > 0 ? Row("made up", Counted(made_up, "input")) : "") +
         steps.ToText(flags.steps);
}

}  // namespace sluice::cli
