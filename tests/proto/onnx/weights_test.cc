// Large weights stay in their files until a session reads them, once.

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/deferred.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/strip_weights.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using internal::Deferred;
using testing::ElementsAre;

class OnnxWeights : public ModelTest {
 protected:
  static constexpr int64_t kSide = 96;

  // Row i of the matrix starts at 96 i.
  static std::vector<float> Counting(int64_t count) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i);
    return values;
  }

  static std::string Matrix(bool raw) {
    const std::vector<float> values = Counting(kSide * kSide);
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    return absl::StrCat(
        "name: 'w' data_type: 1 dims: [96, 96] ",
        raw ? "raw_data: '" + absl::CEscape(bytes) + "'"
            : "float_data: [" + absl::StrJoin(values, ",") + "]");
  }

  static std::string Product(std::string_view weights) {
    return absl::StrCat(In("x", "1 96"), weights, Op("y", "MatMul", "x w"),
                        Out("y"));
  }

  // Picks the first row.
  static std::vector<NamedArray> Inputs() {
    std::vector<float> x(kSide);
    x[0] = 1;
    return {{"x", F32({1, kSide}, x)}};
  }

  const Array first_row_ = F32({1, kSide}, Counting(kSide));
  const std::string graph_ = Product("initializer {" + Matrix(true) + "}");
};

TEST_F(OnnxWeights, AreDeferredWhereverAndHoweverTheyAreStored) {
  for (const bool raw : {true, false}) {
    const std::string tensor = Matrix(raw);
    for (const std::string& weights :
         {"initializer {" + tensor + "}",
          Op("w", "Constant", "",
             Attr("value", "type: TENSOR t {" + tensor + "}"))}) {
      // The name shifts the data through every alignment.
      for (const char* name : {"a", "ab", "abc", "abcd"}) {
        const absl::StatusOr<Program> program =
            Import(Op(name, "Neg", "x") + Product(weights));
        const Array& array = program.value().main().constants.at(0).array;
        EXPECT_TRUE(Deferred::Is(array));
        EXPECT_THAT(Run(program, Inputs()), ElementsAre(first_row_));
        EXPECT_EQ(array, F32({kSide, kSide}, Counting(kSide * kSide)));
      }
    }
  }
  EXPECT_THAT(Import("initializer { dims: 2 " + Matrix(true) + "}").status(),
              FailsWith("needs 73728 bytes, but its data has 36864"));
  const std::string whole = Contents(Save(graph_));
  EXPECT_THAT(ImportOnnx(Write("cut.onnx", whole.substr(0, 35000))).status(),
              FailsWith("truncated"));
}

// The resident bytes of this process that files hold.
int64_t MappedBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
  return pages * getpagesize();
}

TEST_F(OnnxWeights, FindingThemLeavesLittleOfTheFileResident) {
  // Protobuf merges messages that follow one another.
  const std::string one = Contents(Save(graph_));
  std::string many;
  while (many.size() < 64 << 20) many += one;
  const MappedFile file = MappedFile::Open(Write("many.onnx", many)).value();
  const int64_t before = MappedBytes();
  ASSERT_TRUE(StripWeights(file).has_value());
  EXPECT_LT(MappedBytes() - before, file.size() / 4);
}

TEST_F(OnnxWeights, AProgramSurvivesItsFileBeingReplacedOrRemoved) {
  const absl::StatusOr<Program> program = Import(graph_);
  Write("model.onnx", "another file");
  EXPECT_THAT(Run(program, Inputs()), ElementsAre(first_row_));
  std::filesystem::remove(Path("model.onnx"));
  EXPECT_THAT(Run(program, Inputs()), ElementsAre(first_row_));
}

TEST_F(OnnxWeights, OverwritingAFileSparesSessionsAndStopsNewOnes) {
  const Program imported = Import(graph_ + Out("w")).value();
  ASSERT_TRUE(SaveProgram(imported, Path("m.sluice")).ok());
  for (const Program& program : {ImportOnnx(Path("model.onnx")).value(),
                                 LoadProgram(Path("m.sluice")).value()}) {
    Session session = Session::Create(program).value();
    // The model in the first pass, and the saved weights in the second.
    const std::string file = std::filesystem::file_size(Path("model.onnx")) > 1
                                 ? "model.onnx"
                                 : *Files().rbegin();
    std::ofstream(Path(file)) << "x";
    const Outputs outputs = session.Run(Inputs()).value();
    EXPECT_EQ(outputs[0], first_row_);
    EXPECT_EQ(outputs[1].values<float>().back(), kSide * kSide - 1);
    EXPECT_THAT(Session::Create(program).status(),
                FailsWith("has been overwritten since it was loaded"));
  }
}

TEST_F(OnnxWeights, AreReadLateFromTheModelOrItsExternalData) {
  const std::vector<float> values = Counting(kSide * kSide);
  // The offset leaves the floats unaligned.
  Write("w.bin", "x" + std::string(reinterpret_cast<const char*>(values.data()),
                                   values.size() * sizeof(float)));
  const std::string external =
      "name: 'w' data_type: 1 dims: [96, 96] data_location: EXTERNAL "
      "external_data { key: 'location' value: 'w.bin' } "
      "external_data { key: 'offset' value: '1' }";
  for (const std::string& tensor : {Matrix(true), Matrix(false), external}) {
    const Program program =
        Import(In("i", "1", kInt64) + "initializer {" + tensor + "}" +
               Op("y", "Gather", "w i") + Out("y"))
            .value();
    Session session = Session::Create(program, {.total_memory = 2048}).value();
    EXPECT_EQ(session.Run({{"i", I64({1}, {-1})}}).value()[0],
              F32({1, kSide}, {values.end() - kSide, values.end()}));
  }
}

TEST_F(OnnxWeights, AreScaledByAFoldedBatchNormAsTheyAreReadLate) {
  const auto vector = [](const char* name, const std::vector<float>& values) {
    return Floats(name, "96", absl::StrJoin(values, ","));
  };
  std::string graph = In("x", "1 96 1") + vector("scale", Counting(kSide)) +
                      vector("zeros", std::vector<float>(kSide)) +
                      vector("ones", std::vector<float>(kSide, 1));
  for (const char* name : {"a", "b", "c"}) {
    const auto own = [&](const char* part) { return absl::StrCat(name, part); };
    absl::StrAppend(&graph, "initializer {", Matrix(true), "}",
                    vector(own("_shift").c_str(), std::vector<float>(kSide)),
                    Op(own("_conv"), "Conv", "x " + own("_w")),
                    Op(name, "BatchNormalization",
                       own("_conv scale ") + own("_shift zeros ones"),
                       Attr("epsilon", "type: FLOAT f: 0")),
                    Out(name));
    graph = absl::StrReplaceAll(
        graph, {{"'w'", "'" + own("_w'")}, {"[96, 96]", "[96, 96, 1]"}});
  }
  Session session =
      Session::Create(Import(graph).value(), {.total_memory = 60'000}).value();
  EXPECT_GE(session.memory().late_weights.size(), 2);
  std::vector<float> expected = Counting(kSide);
  for (float& channel : expected) channel *= kSide * channel;
  const Outputs outputs =
      session.Run({{"x", Inputs()[0].array.Reshape({1, kSide, 1}).value()}})
          .value();
  for (const NamedArray& output : outputs)
    EXPECT_EQ(output.array, F32({1, kSide, 1}, expected));
}

// Zeros that note each reading of them.
Array Watched(const Shape& shape, std::vector<int64_t>& reads) {
  return Deferred::Make(
      {kF32, shape},
      [&reads](absl::Span<std::byte> target) {
        std::ranges::fill(target, std::byte{0});
        reads.push_back(std::ssize(target) / 4);
        return absl::OkStatus();
      },
      nullptr, absl::StrCat("zeros ", ShapeToString(shape)));
}

TEST(DeferredWeights, EachSessionReadsEachOnceAndTheLargestFirst) {
  std::vector<int64_t> reads;
  Builder b;
  const Tensor table = b.Constant(Watched({999, 128}, reads));
  Tensor x = Take(table, b.Input("ids", {kI64, {16}}), 0);
  const Tensor twice = b.Constant(Watched({128, 128}, reads));
  x = MatMul(MatMul(x, twice), Transpose(twice, {1, 0}));
  b.Output("y", MatMul(x, b.Constant(Watched({128, 256}, reads))));
  const Program program = std::move(b).Build().value();
  for (int session = 0; session < 2; ++session) {
    ASSERT_TRUE(Session::Create(program).ok());
    EXPECT_THAT(std::exchange(reads, {}),
                ElementsAre(128 * 256, 128 * 128, 999 * 128));
  }
}

TEST(DeferredWeights, NeitherATiedTableNorALoneGiantIsInMemoryTwice) {
  for (const auto& [rows, tied] :
       {std::pair(1 << 13, true), {1 << 15, false}}) {
    std::vector<int64_t> reads;
    Builder b;
    const Array weights = Watched({rows, 512}, reads);
    const Tensor table = b.Constant(weights);
    const Tensor x = tied ? Take(table, b.Input("ids", {kI64, {16}}), 0)
                          : b.Input("x", {kF32, {16, 512}});
    b.Output("y", MatMul(x, Transpose(table, {1, 0})));
    const MemoryReport memory =
        Session::PlanMemory(std::move(b).Build().value()).value();
    EXPECT_EQ(memory.weight_bytes + memory.setup_bytes,
              weights.type().byte_size());
    EXPECT_THAT(reads, testing::IsEmpty());
  }
}

}  // namespace
}  // namespace sluice::onnx::text
