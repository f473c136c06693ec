// The two targets whose inputs are program files.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/verifier.h"
#include "sluice/proto/program.pb.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/fuzz/exercise.h"
#include "sluice/tests/fuzz/mutate.h"
#include "sluice/tests/fuzz/programs.h"
#include "sluice/tests/fuzz/target.h"

namespace sluice::fuzz {
namespace {

namespace protobuf = google::protobuf;

constexpr std::string_view kVersion1 = "tests/proto/version1/";
constexpr std::string_view kItsWeights = "weights-b0c62388cd1af6fc.safetensors";

std::string_view FileNameFor(std::string_view input) {
  if (input.starts_with("\x0a\x06")) return "p.sluice";
  return input.starts_with('{') ? "p.json" : "p.txtpb";
}

bool ParseAnyForm(std::string_view input, format::Program& message) {
  struct Quiet : protobuf::io::ErrorCollector {
    void RecordError(int, int, std::string_view) override {}
  } quiet;
  const std::string_view name = FileNameFor(input);
  if (name == "p.sluice") return message.ParseFromString(input);
  if (name == "p.json") {
    return protobuf::json::JsonStringToMessage(input, &message).ok();
  }
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&quiet);
  return parser.ParseFromString(input, &message);
}

std::string PrintInAnyForm(const format::Program& message, Dice& dice) {
  std::string text;
  if (!dice.OneIn(4)) return message.SerializeAsString();
  if (dice.OneIn(2)) {
    protobuf::json::MessageToJsonString(message, &text).IgnoreError();
  } else if (!protobuf::TextFormat::PrintToString(message, &text)) {
    text.clear();
  }
  return text;
}

std::vector<std::string> FileSeeds() {
  std::vector<std::string> seeds;
  for (const char* name :
       {"program.sluice", "program.txtpb", "program.json", "streams.sluice"}) {
    seeds.push_back(ReadWholeFile(absl::StrCat(kVersion1, name)));
  }
  for (const Program& program : SeedPrograms(/*stride=*/7)) {
    seeds.push_back(ProgramToBytes(program));
  }
  return seeds;
}

std::optional<std::string> MutateFile(std::string_view input,
                                      std::string_view donor, Dice& dice) {
  if (dice.OneIn(8)) return std::nullopt;
  if (FileNameFor(input) != "p.sluice" && dice.OneIn(2)) {
    return MutateText(input, donor, dice);
  }
  format::Program message;
  format::Program other;
  if (!ParseAnyForm(input, message) || !ParseAnyForm(donor, other)) {
    return std::nullopt;
  }
  MutateMessage(message, other, dice);
  return PrintInAnyForm(message, dice);
}

bool TestFile(std::string_view input) {
  [[maybe_unused]] static const bool kHasWeights =
      !WriteScratchFile(kItsWeights,
                        ReadWholeFile(absl::StrCat(kVersion1, kItsWeights)))
           .empty();
  const absl::StatusOr<Program> program =
      LoadProgram(WriteScratchFile(FileNameFor(input), input));
  if (!program.ok()) {
    for (char c : program.status().message()) {
      CHECK(c == '\n' || !absl::ascii_iscntrl(c)) << program.status();
    }
    return false;
  }
  CHECK(!Listing(*program).empty());
  for (const Graph& graph : program->graphs) {
    TopologicalOrder(graph).IgnoreError();
  }
  CHECK(ProgramFromBytes(ProgramToBytes(*program)) == *program);
  return true;
}

std::optional<Program> VerifiedProgram(std::string_view bytes) {
  std::optional<Program> program = ProgramFromBytes(bytes);
  if (program && Verify(*program).ok()) return program;
  return std::nullopt;
}

std::vector<std::string> RunSeeds() {
  std::vector<std::string> seeds = {
      ReadWholeFile(absl::StrCat(kVersion1, "streams.sluice"))};
  for (const Program& program : SeedPrograms(/*stride=*/3)) {
    seeds.push_back(ProgramToBytes(program));
  }
  return seeds;
}

std::optional<std::string> MutateVerified(std::string_view input,
                                          std::string_view donor, Dice& dice) {
  const std::optional<Program> program = VerifiedProgram(input);
  const std::optional<Program> other = VerifiedProgram(donor);
  // A few mutants are left to the verifier, which may be too lenient.
  if (!program || !other || dice.OneIn(8)) {
    return MutateFile(input, donor, dice);
  }
  for (int tries = 0; tries < 20; ++tries) {
    const std::optional<Program> mutant = MutateProgram(*program, *other, dice);
    if (mutant && mutant != program) return ProgramToBytes(*mutant);
  }
  return std::nullopt;
}

bool TestRun(std::string_view input) {
  std::optional<Program> program = VerifiedProgram(input);
  Dice dice(std::hash<std::string_view>()(input));
  return program && Exercise(*std::move(program), dice);
}

}  // namespace

Target ProgramsTarget() {
  return {"programs", FileSeeds, MutateFile, TestFile};
}
Target RunTarget() { return {"run", RunSeeds, MutateVerified, TestRun}; }

}  // namespace sluice::fuzz
