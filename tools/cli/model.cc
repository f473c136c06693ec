#include "sluice/tools/cli/model.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/safetensors.h"
#include "sluice/proto/tensor_files.h"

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
  if (!flags.dims.empty()) {
    return InvalidArgument("--dim is for ONNX models; the sizes of ",
                           Quoted(flags.file), " are already fixed");
  }
  return LoadProgram(flags.file);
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

absl::StatusOr<Model> LoadModel(const Flags& flags) {
  Arrays given;
  for (const auto& [name, path] : flags.inputs) {
    absl::StatusOr<Array> array = LoadInput(name, path);
    if (!array.ok()) return Annotate(array.status(), "input ", Quoted(name));
    given[name] = *std::move(array);
  }

  Model model;
  const bool is_onnx = ExtensionOf(flags.file) == ".onnx";
  const OnnxOptions options = {
      .dims = flags.dims,
      .inputs = given,
      .allow_f16_products =
          flags.f16_products || flags.session.device != Device::Cpu()};
  SLUICE_ASSIGN_OR_RETURN(model.program, is_onnx
                                             ? ImportOnnx(flags.file, options)
                                             : LoadOwnForm(flags));

  const std::vector<NamedType> ports = InputsOf(model.program);
  for (const NamedType& port : ports) {
    const auto found = given.extract(port.name);
    if (found.empty()) continue;
    SLUICE_RETURN_IF_ERROR(
        arguments::CheckType("input", port, found.mapped().type()));
    model.inputs.push_back({port.name, found.mapped()});
  }
  // The importer refuses unknown names itself, and has made the rest constants.
  if (!is_onnx && !given.empty()) {
    return arguments::IndexOf("input", ports, given.begin()->first).status();
  }
  for (const auto& [name, array] : given) {
    flags.note(absl::StrCat("input ", Quoted(name),
                            " decides a shape, so it became the constant ",
                            array, " and is no input of the program"));
  }
  return model;
}

std::vector<NamedType> InputsOf(const Program& program) {
  std::vector<NamedType> ports;
  for (const Graph::Input& input : program.main().inputs) {
    ports.push_back({input.name, program.main().type(input.value)});
  }
  return ports;
}

}  // namespace sluice::cli
