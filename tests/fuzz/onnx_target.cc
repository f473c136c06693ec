// ONNX models, starting from ONNX's own node tests. Some of those that are
// imported are also run.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/verifier.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/tests/fuzz/exercise.h"
#include "sluice/tests/fuzz/mutate.h"
#include "sluice/tests/fuzz/target.h"

namespace sluice::fuzz {
namespace {

namespace wire = onnx::wire;

constexpr size_t kLargestModel = 4096;
constexpr int64_t kMostElementsToFix = 16;

// Small inputs decide shapes, so they become initializers, with lists of
// numbers that a mutation can change one by one.
void FixSmallInputs(const std::filesystem::path& folder,
                    wire::GraphProto& graph) {
  for (int i = 0; i < graph.input_size(); ++i) {
    const std::string path =
        folder / absl::StrCat("test_data_set_0/input_", i, ".pb");
    const absl::StatusOr<Array> array = ReadOnnxTensor(path);
    if (!array.ok() || array->element_count() > kMostElementsToFix) continue;
    wire::TensorProto& tensor = *graph.add_initializer();
    CHECK(tensor.ParseFromString(ReadWholeFile(path)));
    tensor.set_name(graph.input(i).name());
    if (array->dtype() == kI64) {
      const auto values = array->values<int64_t>();
      tensor.mutable_int64_data()->Assign(values.begin(), values.end());
      tensor.clear_raw_data();
    } else if (array->dtype() == kF32) {
      const auto values = array->values<float>();
      tensor.mutable_float_data()->Assign(values.begin(), values.end());
      tensor.clear_raw_data();
    }
  }
}

// The same model, with its nodes in a function.
wire::ModelProto AsFunction(wire::ModelProto model) {
  wire::GraphProto& graph = *model.mutable_graph();
  wire::FunctionProto& function = *model.add_functions();
  function.mutable_node()->Swap(graph.mutable_node());
  wire::NodeProto& call = *graph.add_node();
  call.set_op_type("F");
  function.set_name("F");
  for (const auto& input : graph.input()) call.add_input(input.name());
  for (const auto& output : graph.output()) call.add_output(output.name());
  *function.mutable_input() = call.input();
  *function.mutable_output() = call.output();
  return model;
}

std::vector<std::string> ModelSeeds() {
  std::vector<std::string> seeds;
  for (const std::filesystem::path& folder : std::set<std::filesystem::path>(
           std::filesystem::directory_iterator(SLUICE_ONNX_NODE_CASES), {})) {
    wire::ModelProto model;
    CHECK(model.ParseFromString(ReadWholeFile(folder / "model.onnx")));
    FixSmallInputs(folder, *model.mutable_graph());
    // Changes to what the importer ignores would be wasted.
    model.clear_producer_name();
    model.mutable_graph()->clear_value_info();
    for (auto& output : *model.mutable_graph()->mutable_output()) {
      output.clear_type();
    }
    if (model.ByteSizeLong() > kLargestModel) continue;
    seeds.push_back(model.SerializeAsString());
    if (seeds.size() % 50 == 0) {
      seeds.push_back(AsFunction(model).SerializeAsString());
    }
  }
  // A tensor so large stays in the file, and is read by other code.
  wire::ModelProto model;
  CHECK(model.ParseFromString(seeds.front()));
  wire::TensorProto& weights = *model.mutable_graph()->add_initializer();
  weights.set_name(model.graph().input(0).name());
  weights.set_data_type(wire::TensorProto::FLOAT);
  weights.add_dims(8200);
  weights.set_raw_data(std::string(8200 * sizeof(float), '\1'));
  seeds.push_back(model.SerializeAsString());
  return seeds;
}

std::optional<std::string> MutateModel(std::string_view input,
                                       std::string_view donor, Dice& dice) {
  wire::ModelProto model;
  wire::ModelProto other;
  if (dice.OneIn(16) || !model.ParseFromString(input) ||
      !other.ParseFromString(donor)) {
    return std::nullopt;
  }
  if (dice.OneIn(8)) {
    MutateMessage(model, other, dice);
  } else {
    MutateMessage(*model.mutable_graph(), other.graph(), dice);
  }
  return model.SerializeAsString();
}

bool TestModel(std::string_view input) {
  absl::StatusOr<Program> program =
      ImportOnnx(WriteScratchFile("m.onnx", input));
  if (!program.ok()) return false;
  CHECK_OK(Verify(*program));
  Dice dice(std::hash<std::string_view>()(input));
  if (dice.OneIn(8)) Exercise(*std::move(program), dice);
  return true;
}

}  // namespace

Target OnnxTarget() { return {"onnx", ModelSeeds, MutateModel, TestModel}; }

}  // namespace sluice::fuzz
