#include "sluice/proto/program_file.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/message.h"
#include "google/protobuf/text_format.h"
#include "sluice/ir/callee_digests.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/proto/codec.h"
#include "sluice/proto/file.h"
#include "sluice/proto/program.pb.h"
#include "sluice/proto/weights_file.h"

namespace sluice {
namespace {

namespace protobuf = google::protobuf;

constexpr std::string_view kFormat = "sluice";
constexpr uint32_t kVersion = 1;
constexpr size_t kLargestFile = std::numeric_limits<int32_t>::max();

enum class Form : uint8_t { kBinary, kText, kJson };
enum class UnknownFields : uint8_t { kRefuse, kSkip };

absl::StatusOr<Form> FormOf(std::string_view path) {
  const std::string extension = ExtensionOf(path);
  if (extension == ".sluice") return Form::kBinary;
  if (extension == ".txtpb") return Form::kText;
  if (extension == ".json") return Form::kJson;
  return InvalidArgument(
      Quoted(path), ": a program's file must end in .sluice, .txtpb or .json");
}

absl::Status CheckSize(size_t size) {
  if (size <= kLargestFile) return absl::OkStatus();
  return InvalidArgument("a program's file, not counting its weights, has a ",
                         "limit of 2 GiB, but this needs ", size, " bytes");
}

// Parsers quote the input, which may be any bytes, and any number of them.
std::string Excerpt(std::string_view message) {
  std::string text = absl::StrReplaceAll(
      absl::CHexEscape(message.substr(0, 400)), {{"\\\"", "\""}, {"\\'", "'"}});
  absl::RemoveExtraAsciiWhitespace(&text);
  return text;
}

struct FirstError : protobuf::io::ErrorCollector {
  void RecordError(int line, int column, std::string_view message) override {
    status.Update(InvalidArgument("line ", line + 1, ", column ", column + 1,
                                  ": ", Excerpt(message)));
  }

  absl::Status status;
};

absl::Status ParseBinary(std::string_view bytes, UnknownFields unknown,
                         protobuf::Message& message) {
  if (!message.ParseFromString(bytes)) {
    return InvalidArgument("is cut short, damaged, or not a Sluice program");
  }
  if (unknown == UnknownFields::kSkip) return absl::OkStatus();
  const size_t size = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (message.ByteSizeLong() == size) return absl::OkStatus();
  return InvalidArgument("is damaged: it has fields that its version lacks");
}

absl::Status Parse(std::string_view bytes, Form form, UnknownFields unknown,
                   protobuf::Message& message) {
  SLUICE_RETURN_IF_ERROR(CheckSize(bytes.size()));
  if (form == Form::kBinary) return ParseBinary(bytes, unknown, message);
  const bool skip = unknown == UnknownFields::kSkip;
  const std::string_view text = absl::StripPrefix(bytes, "\xef\xbb\xbf");
  if (form == Form::kJson) {
    // The legacy behaviour reads a null in a list of numbers as 0.
    const absl::Status status = protobuf::json::JsonStringToMessage(
        text, &message,
        {.allow_legacy_nonconformant_behavior = false,
         .ignore_unknown_fields = skip});
    return status.ok() ? status : InvalidArgument(Excerpt(status.message()));
  }
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(skip);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(text, &message)) {
    error.status.Update(InvalidArgument("is not a Sluice program"));
  }
  return error.status;
}

absl::StatusOr<std::string> Print(const format::Program& message, Form form) {
  SLUICE_RETURN_IF_ERROR(CheckSize(message.ByteSizeLong()));
  if (form == Form::kBinary) return message.SerializeAsString();
  std::string text;
  if (form == Form::kJson) {
    SLUICE_RETURN_IF_ERROR(protobuf::json::MessageToJsonString(
        message, &text,
        {.add_whitespace = true, .preserve_proto_field_names = true}));
  } else {
    protobuf::TextFormat::Printer printer;
    printer.SetUseShortRepeatedPrimitives(true);
    printer.SetUseUtf8StringEscaping(true);
    if (!printer.PrintToString(message, &text)) {
      return ResourceExhausted("the program is too large for text");
    }
  }
  SLUICE_RETURN_IF_ERROR(CheckSize(text.size()));
  return text;
}

absl::Status CheckVersion(std::string_view format, uint32_t version) {
  if (format != kFormat) return InvalidArgument("is not a Sluice program");
  if (version == 0) return InvalidArgument("is cut short, or has no version");
  if (version <= kVersion) return absl::OkStatus();
  return InvalidArgument("has format version ", version,
                         ", but this release reads up to version ", kVersion,
                         "; it needs a newer Sluice");
}

absl::Status ParseProgram(std::string_view bytes, Form form,
                          format::Program& message) {
  absl::Status parsed = Parse(bytes, form, UnknownFields::kRefuse, message);
  if (!parsed.ok()) {
    // A newer version, or another kind of file, is the better explanation.
    format::Preamble preamble;
    if (Parse(bytes, form, UnknownFields::kSkip, preamble).ok() &&
        (preamble.format() != kFormat || preamble.version() > kVersion)) {
      return CheckVersion(preamble.format(), preamble.version());
    }
    return parsed;
  }
  SLUICE_RETURN_IF_ERROR(CheckVersion(message.format(), message.version()));
  if (message.has_end()) return absl::OkStatus();
  return InvalidArgument("is cut short: its last field, `end`, is missing");
}

absl::StatusOr<Program> Decode(const MappedFile& file, Form form,
                               std::string_view path) {
  protobuf::Arena arena;
  auto& message = *protobuf::Arena::Create<format::Program>(&arena);
  SLUICE_RETURN_IF_ERROR(ParseProgram(file.contents(), form, message));
  absl::StatusOr<Weights> weights = Weights();
  if (!message.weights_file().empty()) {
    weights = LoadWeights(path, message.weights_file());
  }
  if (!weights.ok()) return Annotate(weights.status(), "its weights file");
  SLUICE_ASSIGN_OR_RETURN(Program program, DecodeGraphs(message, *weights));
  SLUICE_RETURN_IF_ERROR(Verify(program));
  internal::CalleeDigests::StampAll(program);
  return program;
}

// Empty if there is no program at `path`, or it has none.
std::string WeightsFileOf(std::string_view path, Form form) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  format::Preamble preamble;
  if (!file.ok() ||
      !Parse(file->contents(), form, UnknownFields::kSkip, preamble).ok()) {
    return "";
  }
  return std::string(preamble.weights_file());
}

absl::Status Write(const format::Program& message, Form form,
                   std::string_view path) {
  SLUICE_ASSIGN_OR_RETURN(const std::string bytes, Print(message, form));
  return WriteFile(path, {bytes});
}

}  // namespace

absl::Status SaveProgram(const Program& program,
                         const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const Form form, FormOf(path.native()));
  SLUICE_RETURN_IF_ERROR(Verify(program));
  protobuf::Arena arena;
  auto& message = *protobuf::Arena::Create<format::Program>(&arena);
  message.set_format(kFormat);
  message.set_version(kVersion);
  SLUICE_ASSIGN_OR_RETURN(const Weights weights,
                          EncodeGraphs(program, message));
  message.mutable_end();

  // Renaming the program's file is the one step that changes what loads.
  const std::string target = FollowLink(path.native());
  WeightsFolder folder(target);
  RemoveAbandonedDrafts(FolderOf(target));
  const std::string superseded = WeightsFileOf(target, form);
  if (!weights.empty()) {
    const absl::StatusOr<std::string> name = folder.Store(weights);
    if (!name.ok()) {
      return Annotate(name.status(), Quoted(path.native()),
                      ": its weights file");
    }
    message.set_weights_file(*name);
  }
  if (absl::Status status = Write(message, form, path.native()); !status.ok()) {
    folder.Undo();
    return status;
  }
  if (superseded != message.weights_file()) folder.RemoveIfUnused(superseded);
  return absl::OkStatus();
}

absl::StatusOr<Program> LoadProgram(const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path.native()));
  SLUICE_ASSIGN_OR_RETURN(const Form form, FormOf(path.native()));
  while (true) {
    absl::StatusOr<Program> program = Decode(file, form, path.native());
    if (program.ok()) return program;
    // A save may have replaced the program, and removed its weights, meanwhile.
    SLUICE_ASSIGN_OR_RETURN(MappedFile latest, MappedFile::Open(path.native()));
    if (!absl::IsNotFound(program.status()) || latest.IsSameFile(file)) {
      return Annotate(program.status(), Quoted(path.native()));
    }
    file = std::move(latest);
  }
}

}  // namespace sluice
