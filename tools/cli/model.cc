#include "sluice/tools/cli/model.h"

#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/family/sizes.h"
#include "sluice/ir/array.h"
#include "sluice/ir/entry_points.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/family_definition.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/safetensors.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/transforms/fold.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::cli {
namespace {

using Arrays = std::map<std::string, Array>;

absl::StatusOr<Program> LoadOwnForm(const Flags& flags) {
  if (!IsProgramExtension(ExtensionOf(flags.file))) {
    SLUICE_RETURN_IF_ERROR(MappedFile::Open(flags.file).status());
    return InvalidArgument(
        Quoted(flags.file),
        ": a program's file must end in .sluice, .txtpb, .json or .onnx");
  }
  if (!flags.dims.empty() || !flags.session.bounds.empty()) {
    return InvalidArgument("--dim is for ONNX models; the sizes of ",
                           Quoted(flags.file), " are already fixed");
  }
  SLUICE_ASSIGN_OR_RETURN(Program program, LoadProgram(flags.file));
  if (flags.entry_point.empty()) return program;
  SLUICE_ASSIGN_OR_RETURN(const Program* entry,
                          internal::FindEntryPoint(program, flags.entry_point));
  return *entry;
}

std::vector<NamedType> InputsOf(const Program& program) {
  std::vector<NamedType> ports;
  for (const Graph::Input& input : program.main().inputs) {
    ports.push_back({input.name, program.main().type(input.value)});
  }
  return ports;
}

// Those that the inputs show, and the upper bounds of the others.
absl::StatusOr<Sizes> SizesOf(const ProgramFamily& family, const Arrays& given,
                              const Flags& flags) {
  SLUICE_ASSIGN_OR_RETURN(const SizeSpace space,
                          SizeSpace::Create(family, flags.session.bounds));
  std::set<std::string> unseen(family.size_names().begin(),
                               family.size_names().end());
  for (const auto& [name, shape] : family.definition().inputs) {
    for (const auto& extent : given.contains(name) ? shape : SymbolicShape()) {
      if (const auto* size = std::get_if<std::string>(&extent))
        unseen.erase(*size);
    }
  }
  Sizes largest;
  std::string missing;
  for (const std::string& name : unseen) {
    if (const auto bound = flags.session.bounds.find(name);
        bound != flags.session.bounds.end()) {
      largest[name] = bound->second.max;
    } else if (!space.IsMaskLength(name)) {
      absl::StrAppend(&missing, " --dim ", absl::CHexEscape(name), "=N");
    }
  }
  if (!missing.empty())
    return InvalidArgument(
        "the model has symbolic dimensions; give or bound them:", missing);
  std::vector<NamedView> views;
  for (const auto& [name, array] : given)
    views.push_back({name, BufferView::Reading(array)});
  return space.Read(views, largest);
}

absl::Status LoadFamily(const Flags& flags, const OnnxOptions& options,
                        Stages stages, Model& model) {
  SLUICE_ASSIGN_OR_RETURN(const ProgramFamily family,
                          ImportOnnxFamily(flags.file, options));
  SLUICE_ASSIGN_OR_RETURN(model.sizes, SizesOf(family, options.inputs, flags));
  SLUICE_ASSIGN_OR_RETURN(internal::FamilyStage first,
                          family.definition().build({model.sizes}));
  model.ports = InputsOf(first.program);
  model.family = family;
  if (first.sequel)
    return stages == Stages::kAny
               ? absl::OkStatus()
               : absl::UnimplementedError(onnx::kNeedsFamily);
  SLUICE_RETURN_IF_ERROR(Verify(first.program));
  model.program =
      transforms::Rewritten(first.program, transforms::FoldConstants).Take();
  return absl::OkStatus();
}

absl::Status LoadOnnx(const Flags& flags, const Arrays& given, Stages stages,
                      Model& model) {
  if (!flags.entry_point.empty())
    return internal::NoEntryPoint(flags.entry_point, {});
  const OnnxOptions options = {
      .dims = flags.dims,
      .inputs = given,
      .allow_f16_products =
          flags.f16_products || flags.session.device != Device::Cpu(),
      .seed = flags.seed};
  if (!flags.session.bounds.empty())
    return LoadFamily(flags, options, stages, model);
  absl::StatusOr<Program> program = ImportOnnx(flags.file, options);
  if (stages == Stages::kAny &&
      absl::StrContains(program.status().message(), onnx::kNeedsFamily)) {
    return LoadFamily(flags, options, stages, model);
  }
  SLUICE_ASSIGN_OR_RETURN(model.program, std::move(program));
  model.ports = InputsOf(model.program);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Array> LoadInput(const std::string& name,
                                const std::string& path) {
  const std::string extension = ExtensionOf(path);
  if (extension == ".npy" || extension == ".npz") return LoadNpy(path);
  if (extension == ".pb") return ReadOnnxTensor(path);
  if (extension != ".safetensors") {
    SLUICE_RETURN_IF_ERROR(MappedFile::Open(path).status());
    return InvalidArgument(
        Quoted(path),
        ": a tensor's file must end in .npy, .safetensors or .pb");
  }
  return LoadOneSafetensor(path, name);
}

absl::StatusOr<Model> LoadModel(const Flags& flags, Stages stages) {
  Arrays given;
  for (const auto& [name, path] : flags.inputs) {
    absl::StatusOr<Array> array = LoadInput(name, path);
    if (!array.ok()) return Annotate(array.status(), "input ", Quoted(name));
    given[name] = *std::move(array);
  }

  Model model;
  const bool is_onnx = ExtensionOf(flags.file) == ".onnx";
  if (is_onnx) {
    SLUICE_RETURN_IF_ERROR(LoadOnnx(flags, given, stages, model));
  } else {
    SLUICE_ASSIGN_OR_RETURN(model.program, LoadOwnForm(flags));
    model.ports = InputsOf(model.program);
  }
  for (const NamedType& port : model.ports) {
    const auto found = given.extract(port.name);
    if (found.empty()) continue;
    SLUICE_RETURN_IF_ERROR(
        arguments::CheckType("input", port, found.mapped().type()));
    model.inputs.push_back({port.name, found.mapped()});
  }
  // The importer refuses unknown names itself, and has made the rest constants.
  if (!is_onnx && !given.empty()) {
    return arguments::IndexOf("input", model.ports, given.begin()->first)
        .status();
  }
  for (const auto& [name, array] : given) {
    flags.note(absl::StrCat("input ", Quoted(name),
                            " decides a shape, so it became the constant ",
                            array, " and is no input of the program"));
  }
  return model;
}

}  // namespace sluice::cli
