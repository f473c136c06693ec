// The commands that look at a program: inspect, verify, convert and view.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/entry_points.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"
#include "sluice/proto/file.h"
#include "sluice/proto/program_file.h"
#include "sluice/tools/cli/bindings.h"
#include "sluice/tools/cli/commands.h"
#include "sluice/tools/cli/dot.h"
#include "sluice/tools/cli/json.h"
#include "sluice/tools/cli/model.h"
#include "sluice/tools/cli/onnx_outline.h"
#include "sluice/tools/cli/text.h"
#include "sluice/tools/view/page.h"

namespace sluice::cli {
namespace {

std::map<std::string, int64_t> OpCounts(const Graph& graph) {
  std::map<std::string, int64_t> counts;
  for (const Op& op : graph.ops) ++counts[std::string(op.primitive.label())];
  return counts;
}

int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Graph::Data& data : graph.constants) {
    bytes += data.array.type().byte_size();
  }
  return bytes;
}

template <typename Port>
Json PortsJson(const Graph& graph, const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json& added =
        list.emplace_back(TensorJson(port.name, graph.type(port.value)));
    if constexpr (requires { port.by_ref; }) added["by_ref"] = port.by_ref;
  }
  return list;
}

Json CallSitesJson(const Program& program, const Graph& graph) {
  Json sites = Json::array();
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    Json callees = Json::array();
    for (const Binding& binding : BindingsOf(program, op)) {
      Json outputs = binding.outputs;
      for (Json& output : outputs) {
        if (output == Binding::kCondition) output = nullptr;
      }
      callees.push_back({{"graph", binding.graph.index()},
                         {"slot_of_input", binding.slots},
                         {"output_of_graph_output", std::move(outputs)}});
    }
    if (callees.empty()) continue;
    sites.push_back({{"op", i},
                     {"kind", op.primitive.label()},
                     {"scope", op.scope},
                     {"callees", std::move(callees)},
                     {"modified_slots", op.primitive.ByRefSlots(program)}});
  }
  return sites;
}

Json StreamsJson(const Program& program, bool inputs) {
  Json list = Json::array();
  const std::vector<HostStream> streams = StreamsOf(program).value();
  for (const auto& [name, type, is_input] : streams) {
    if (is_input == inputs) list.push_back(TensorJson(name, type));
  }
  return list;
}

Json ProgramJson(const Program& program) {
  Json graphs = Json::array();
  for (const Graph& graph : program.graphs) {
    graphs.push_back({{"name", graph.name},
                      {"inputs", PortsJson(graph, graph.inputs)},
                      {"outputs", PortsJson(graph, graph.outputs)},
                      {"ops", graph.ops.size()},
                      {"op_counts", OpCounts(graph)},
                      {"ordering_edges", graph.edges.size()},
                      {"constant_bytes", ConstantBytes(graph)},
                      {"call_sites", CallSitesJson(program, graph)}});
  }
  const Graph& main = program.main();
  return {{"inputs", PortsJson(main, main.inputs)},
          {"outputs", PortsJson(main, main.outputs)},
          {"variables", PortsJson(main, main.variables)},
          {"input_streams", StreamsJson(program, true)},
          {"output_streams", StreamsJson(program, false)},
          {"graphs", std::move(graphs)},
          {"entry_points", internal::EntryPointNames(program)}};
}

template <typename Port>
std::string PortsText(std::string_view label, const Graph& graph,
                      const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    std::string value =
        absl::StrCat(Quoted(port.name), ": ", graph.type(port.value));
    if constexpr (requires { port.by_ref; }) {
      if (port.by_ref) value += " by ref";
    }
    text += Row(label, value);
  }
  return text;
}

std::string BindingText(const Program& program, const Binding& binding) {
  std::string text =
      Row("    runs", absl::StrCat("graph ", binding.graph, " ",
                                   Quoted(program.graph(binding.graph).name)));
  for (int i = 0; i < binding.slots.size(); ++i) {
    text += Row("", absl::StrCat("slot ", binding.slots[i], " -> input ", i));
  }
  for (int i = 0; i < binding.outputs.size(); ++i) {
    const int output = binding.outputs[i];
    text += Row("", absl::StrCat("graph output ", i, " -> ",
                                 output == Binding::kCondition
                                     ? "the next condition"
                                     : absl::StrCat("output ", output)));
  }
  return text;
}

std::string GraphText(const Program& program, const Graph& graph) {
  std::string text = PortsText("  input", graph, graph.inputs) +
                     PortsText("  variable", graph, graph.variables) +
                     PortsText("  output", graph, graph.outputs);
  if (&graph == &program.main()) {
    const std::vector<HostStream> streams = StreamsOf(program).value();
    for (const auto& [name, type, is_input] : streams) {
      text += Row(is_input ? "  receives" : "  sends",
                  absl::StrCat(Quoted(name), ": ", type));
    }
  }
  text += Row("  constants", absl::StrCat(graph.constants.size(), ", ",
                                          FormatBytes(ConstantBytes(graph))));
  text += Row("  ops",
              absl::StrCat(graph.ops.size(), ", with ",
                           Counted(std::ssize(graph.edges), "ordering edge")));
  for (const auto& [label, count] : OpCounts(graph)) {
    text += Row("", absl::StrCat(count, " ", label));
  }
  for (int i = 0; i < graph.ops.size(); ++i) {
    const std::vector<Binding> bindings = BindingsOf(program, graph.ops[i]);
    if (!bindings.empty()) text += Row("  call site", graph.OpName(OpId(i)));
    for (const Binding& binding : bindings) {
      text += BindingText(program, binding);
    }
  }
  return text;
}

std::string NotImported(const onnx::Model& source, std::string_view reason,
                        bool json) {
  if (!json) {
    return absl::StrCat(OutlineText(source), "\nnot imported: ", reason, "\n");
  }
  const Json outline = OutlineJson(source);
  return Dump({{"inputs", outline["inputs"]},
               {"outputs", outline["outputs"]},
               {"onnx", outline},
               {"refusal", reason}});
}

// Of all its graphs and entry points. Those that share bytes count once.
void AddConstants(const Program& program,
                  std::map<const void*, int64_t>& bytes) {
  for (const Graph& graph : program.graphs) {
    for (const Graph::Data& data : graph.constants) {
      bytes[internal::Deferred::Identity(data.array)] =
          data.array.type().byte_size();
    }
  }
  for (const auto& [name, entry] : program.entry_points)
    AddConstants(entry, bytes);
}

int64_t ConstantBytes(const Program& program) {
  std::map<const void*, int64_t> bytes;
  AddConstants(program, bytes);
  int64_t total = 0;
  for (const auto& [identity, size] : bytes) total += size;
  return total;
}

absl::StatusOr<Program> WithNarrowWeights(const Program& program,
                                          WeightFormat format,
                                          const Flags& flags) {
  // A line for each tenth, unless there is too little to wait for.
  constexpr int64_t kLeastStep = int64_t{16} << 20;
  int64_t told = 0;
  const auto progress = [&](int64_t done, int64_t total) {
    if (done - told < std::max(total / 10, kLeastStep)) return;
    told = done;
    flags.note(
        absl::StrCat("narrowed ", 100 * done / total, "% of the weights"));
  };
  return NarrowWeights(program, format, {progress});
}

std::string Wrote(const Flags& flags) {
  if (flags.json) return Dump({{"path", flags.output}});
  return absl::StrCat("wrote ", Quoted(flags.output), "\n");
}

}  // namespace

absl::StatusOr<std::string> InspectCommand(const Flags& flags) {
  const absl::StatusOr<Model> model = LoadModel(flags);
  std::optional<onnx::Model> source;
  if (ExtensionOf(flags.file) == ".onnx") {
    SLUICE_ASSIGN_OR_RETURN(source, onnx::ReadModel(flags.file));
  }
  if (!model.ok()) {
    // Flags that do not fit the model are the user's mistake.
    const bool blames_flags =
        !(flags.dims.empty() && flags.session.bounds.empty() &&
          flags.inputs.empty()) &&
        !absl::IsUnimplemented(model.status());
    if (!source || flags.ir || blames_flags) return model.status();
    return NotImported(*source, model.status().message(), flags.json);
  }
  const Program& program = model->program;
  if (flags.json) {
    Json json = ProgramJson(program);
    if (flags.ir) json["ir"] = Listing(program);
    if (source) json["onnx"] = OutlineJson(*source);
    return Dump(json);
  }
  if (flags.ir) return Listing(program);
  std::string text = source ? OutlineText(*source) + "\n" : "";
  for (int i = 0; i < program.graphs.size(); ++i) {
    const Graph& graph = program.graphs[i];
    absl::StrAppend(&text, i > 0 ? "\n" : "", "graph ", i, " ",
                    Quoted(graph.name), "\n", GraphText(program, graph));
  }
  for (const auto& [name, entry] : program.entry_points) {
    const Graph& main = entry.main();
    absl::StrAppend(&text, "\nentry point ", Quoted(name), "\n",
                    PortsText("  input", main, main.inputs),
                    PortsText("  variable", main, main.variables),
                    PortsText("  output", main, main.outputs));
  }
  return text;
}

absl::StatusOr<std::string> VerifyCommand(const Flags& flags) {
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(flags));
  std::vector<const Program*> programs = {&model.program};
  for (const auto& [name, entry] : model.program.entry_points)
    programs.push_back(&entry);
  std::vector<std::string> cycles;
  int64_t graphs = 0;
  int64_t ops = 0;
  for (const Program* program : programs) {
    const Effects effects(*program);
    for (const Graph& graph : program->graphs) {
      ++graphs;
      ops += std::ssize(graph.ops);
      const auto order = TopologicalOrder(graph, {}, effects);
      if (!order.ok()) cycles.emplace_back(order.status().message());
    }
  }
  if (!cycles.empty()) {
    return FailedPrecondition(Quoted(flags.file), ": ",
                              absl::StrJoin(cycles, "\n"));
  }
  if (flags.json) return Dump({{"ok", true}});
  return absl::StrCat("ok: ", Counted(graphs, "graph"), ", ",
                      Counted(ops, "op"), "\n");
}

absl::StatusOr<std::string> ConvertCommand(const Flags& flags) {
  const std::string extension = ExtensionOf(flags.output);
  if (extension != ".dot" && !IsProgramExtension(extension)) {
    return InvalidArgument(
        Quoted(flags.output),
        ": the output must end in .sluice, .txtpb, .json or .dot");
  }
  if (!flags.session.bounds.empty()) {
    return InvalidArgument(
        "a saved program has one size, so give --dim NAME=N; the ONNX file "
        "itself serves every size");
  }
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(flags));
  const auto write = [&](const Program& program) {
    return extension == ".dot" ? WriteFile(flags.output, {ToDot(program)})
                               : SaveProgram(program, flags.output);
  };
  if (!flags.weights) {
    SLUICE_RETURN_IF_ERROR(write(model.program));
    return Wrote(flags);
  }
  SLUICE_ASSIGN_OR_RETURN(
      const Program narrow,
      WithNarrowWeights(model.program, *flags.weights, flags));
  SLUICE_RETURN_IF_ERROR(write(narrow));
  const int64_t before = ConstantBytes(model.program);
  const int64_t after = ConstantBytes(narrow);
  if (after == before)
    flags.note("no constant of a product or a lookup could be made narrower");
  if (flags.json) {
    return Dump({{"path", flags.output},
                 {"constant_bytes_before", before},
                 {"constant_bytes_after", after}});
  }
  return absl::StrCat(Row("constants before", FormatBytes(before)),
                      Row("constants after", FormatBytes(after)), Wrote(flags));
}

absl::StatusOr<std::string> ViewCommand(const Flags& flags) {
  // A slip of the hand must not replace a model with a page.
  const std::string extension = ExtensionOf(flags.output);
  if (extension != ".html" && extension != ".htm") {
    return InvalidArgument(Quoted(flags.output),
                           ": the output must end in .html");
  }
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(flags));
  SLUICE_ASSIGN_OR_RETURN(
      const std::string page,
      view::Page(model.program, flags.session,
                 std::filesystem::path(flags.file).filename().string(),
                 flags.curve));
  SLUICE_RETURN_IF_ERROR(WriteFile(flags.output, {page}));
  return Wrote(flags);
}

}  // namespace sluice::cli
