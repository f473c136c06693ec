// Damages the node suite's models at random. Each must then be imported or
// refused; the sanitizers catch the rest.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice::onnx {
namespace {

namespace fs = std::filesystem;

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  void Mutate(wire::GraphProto& graph, OnnxOptions& options) {
    wire::NodeProto& node = *graph.mutable_node(Below(graph.node_size()));
    const int kind = Below(4);
    if (kind == 0 && node.attribute_size() > 0) {
      Mutate(*node.mutable_attribute(Below(node.attribute_size())), options);
    } else if (kind == 1 && node.input_size() > 0) {
      const std::string other = node.input(Below(node.input_size()));
      node.set_input(Below(node.input_size()), Below(2) == 0 ? "" : other);
    } else if (graph.input_size() > 0) {
      wire::ValueInfoProto& input =
          *graph.mutable_input(Below(graph.input_size()));
      const auto example = options.inputs.find(input.name());
      if (example != options.inputs.end() && example->second.dtype() == kI64 &&
          example->second.element_count() > 0 && Below(2) == 0) {
        const auto values = example->second.mutable_values<int64_t>();
        values[Below(static_cast<int>(values.size()))] = Number();
      } else {
        options.inputs.erase(input.name());
        Mutate(*input.mutable_type()->mutable_tensor_type());
      }
    }
  }

 private:
  int Below(int end) { return static_cast<int>(random_() % end); }

  int64_t Number() {
    using Limits = std::numeric_limits<int64_t>;
    constexpr int64_t kEdges[] = {Limits::min(), Limits::max(), 1 << 30,
                                  -(1 << 30),    1LL << 40,     17};
    return Below(3) == 0 ? kEdges[Below(std::size(kEdges))] : Below(8) - 3;
  }

  void Mutate(wire::AttributeProto& attribute, OnnxOptions& options) {
    attribute.set_i(Number());
    attribute.set_f(static_cast<float>(Number()));
    if (!attribute.s().empty()) {
      attribute.mutable_s()->erase(
          Below(static_cast<int>(attribute.s().size())), 1);
    }
    if (attribute.has_g()) Mutate(*attribute.mutable_g(), options);
    if (attribute.ints().empty() || Below(4) == 0) {
      attribute.mutable_ints()->Resize(Below(5), 1);
    } else {
      attribute.set_ints(Below(attribute.ints_size()), Number());
    }
  }

  void Mutate(wire::TypeProto::Tensor& type) {
    wire::TensorShapeProto& shape = *type.mutable_shape();
    const int kind = Below(6);
    if (kind == 0) {
      type.set_elem_type(1 + Below(13));
    } else if (kind == 1 || shape.dim().empty()) {
      shape.add_dim()->set_dim_value(Below(3));
    } else if (kind == 2) {
      shape.mutable_dim()->DeleteSubrange(0, 1 + Below(shape.dim_size()));
    } else {
      shape.mutable_dim(Below(shape.dim_size()))
          ->set_dim_value(kind == 3 ? 0 : Number());
    }
  }

  std::mt19937_64 random_;
};

using OnnxMutation = ScratchTest;

// --gtest_repeat tries other damage each time.
TEST_F(OnnxMutation, DamagedModelsAreImportedOrRefused) {
  static uint64_t seed = 0;
  Mutator mutator(seed++);
  int imported = 0;
  int refused = 0;
  for (const fs::path& folder :
       std::set<fs::path>(fs::directory_iterator(SLUICE_ONNX_NODE_CASES), {})) {
    wire::ModelProto original;
    ASSERT_TRUE(original.ParseFromString(Contents(folder / "model.onnx")));
    // The longer ones are expansions of ops that have cases of their own.
    if (original.graph().node_size() > 3) continue;
    OnnxOptions examples;
    for (int i = 0; i < original.graph().input_size(); ++i) {
      const absl::StatusOr<Array> array = ReadOnnxTensor(
          folder / absl::StrCat("test_data_set_0/input_", i, ".pb"));
      if (array.ok())
        examples.inputs[original.graph().input(i).name()] = *array;
    }
    for (int count = 1; count <= 3; ++count) {
      wire::ModelProto model = original;
      OnnxOptions options = examples;
      for (int i = 0; i < count; ++i) {
        mutator.Mutate(*model.mutable_graph(), options);
      }
      const absl::Status status =
          ImportOnnx(Write("m.onnx", model.SerializeAsString()), options)
              .status();
      ++(status.ok() ? imported : refused);
    }
  }
  EXPECT_GT(imported, 300);
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace sluice::onnx
