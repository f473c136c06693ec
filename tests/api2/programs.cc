// Whole programs: embedding, rewriting, narrowing and importing them.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "tests/api2/parts.h"

namespace api {
namespace {

Program Projection() {
  Builder b;
  const Tensor w = b.Constant(MakeArray({64, 64}, Values(4096, 0.5)), "w");
  b.Output("y", Max(MatMul(b.Input("x", {kF32, {1, 64}}), w) * 3));
  return b.Build().value();
}

Array Ones() { return MakeArray({1, 64}, Values(64, 1)); }

void Embedding() {
  Require(WeightsOf(Projection()).value().at("w").element_count() == 4096);
  Trial t;
  const Embedded model =
      Embed(t.b, Projection(),
            EmbedOptions{.name = "model",
                         .trainable = [](const std::string& name,
                                         const Array&) { return name == "w"; },
                         .prefix = "p."});
  Require(model.weight_names == std::vector<std::string>{"p.w"} &&
          model.weights.size() == 1);
  t.Expect(Call(model.graph, {t.Given({1, 64}, Values(64, 1)), model.state})
               .output(0),
           {96});
  t.Run();
}

void Rewriting() {
  using transforms::Pattern;
  using transforms::Rewriter;
  const auto pass = [](Rewriter& r) {
    ValueId x;
    ValueId w;
    ValueId product;
    prim::MatMul found;
    const Pattern scaled = {ScalarFunction::kMul,
                            {Pattern(&found, {&x, &w}).Bind(&product), 3}};
    for (const Op& op : r.graph().ops) {
      if (!r.Match(op, scaled)) continue;
      Require(r.Users(product)[0] == r.IdOf(op) &&
              r.LastReaders()[product.index()] == r.IdOf(op));
      Require(r.NameOf(x) == "x" && r.ConstantOf(w) != nullptr &&
              r.ReplacementOf(w) == w);
      Require(r.IsPure(product) && !r.IsPinned(r.Producer(product)) &&
              r.CompositeOf(op) == nullptr);
      Require(!r.Match(op, Pattern("api.Other", {&x})) &&
              !r.Match(op, {prim::Transpose{{1, 0}}, {&x}}));
      r.Replace(w, MakeArray({64, 64}, Values(4096, 1)));
      r.Replace(op.results[0],
                r.Read(product) + r.builder().Constant(Array::Scalar(1.F)));
      r.InsertBefore(op);
      r.InsertAfter(op);
    }
    r.InsertAtEnd();
  };
  RequireNear(
      FirstOutput(transforms::Rewrite(Projection(), pass).value(), Ones()),
      {65});
  Require(!transforms::Rewrite(Projection(), [](Rewriter& r) {
             r.Fail(absl::AbortedError(r.program().main().name));
           }).ok());
}

void Narrowing() {
  Require(ParseWeightFormat("q4").value() == WeightFormat::kQ4 &&
          ParseWeightFormat("q8").value() == WeightFormat::kQ8);
  bool is_done = false;
  const NarrowingOptions options = {
      .progress = [&](int64_t done, int64_t total) {
        is_done = done == total;
      }};
  RequireNear(
      FirstOutput(
          NarrowWeights(Projection(), WeightFormat::kF16, options).value(),
          Ones()),
      {96});
  Require(is_done);
  const ProgramFamily family({}, [](const Sizes&) { return Projection(); });
  Session session =
      Session::Create(NarrowWeights(family, WeightFormat::kBF16)).value();
  RequireNear(session.Run({{"x", Ones()}}).value()[0], {96});
}

// Fields of a protobuf message, for numbers below 16 and values below 128.
std::string Field(int number, int value) {
  return {static_cast<char>(number << 3), static_cast<char>(value)};
}
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2),
                     static_cast<char>(bytes.size())} +
         bytes;
}

void Importing(const std::filesystem::path& path) {
  // y = Own(x), both i64[n], by the field numbers of onnx.proto.
  const std::string type =
      Field(2, Field(1, Field(1, 7) + Field(2, Field(1, Field(2, "n")))));
  const std::string graph =
      Field(1, Field(1, "x") + Field(2, "y") + Field(4, "Own")) +
      Field(2, "g") + Field(11, Field(1, "x") + type) +
      Field(12, Field(1, "y") + type);
  std::ofstream(path) << Field(1, 8) << Field(2, "api") << Field(7, graph)
                      << Field(8, Field(2, 17));

  const OnnxDescription about = DescribeOnnx(path).value();
  const OnnxDescription::Value& input = about.inputs.at(0);
  Require(input.name == "x" && input.type == "tensor(int64)" &&
          input.shape == SymbolicShape{"n"});
  Require(about.outputs.size() == 1 && about.producer_name == "api" &&
          about.graph_name == "g" && about.version == 0);
  Require((about.domain + about.description + about.graph_description).empty());
  Require(about.metadata.empty() && about.initialized_inputs.empty());

  const OnnxOp own =
      [](Builder&,
         const OnnxNode& node) -> absl::StatusOr<std::vector<Tensor>> {
    Require(node.opset == 17 && node.output_count == 1 &&
            node.attributes.empty());
    return std::vector{node.inputs[0] *
                       node.Find<int64_t>("times").value_or(2)};
  };
  const OnnxOptions options = {.allow_f16_products = true,
                               .seed = 1,
                               .keep_caches = false,
                               .caches = std::nullopt,
                               .for_training = true,
                               .ops = {{"Own", own}}};
  Session session =
      Session::Create(ImportOnnxFamily(path, options).value()).value();
  RequireNear(session.Run({{"x", MakeArray({2}, {2, 3}, kI64)}}).value()[0],
              {4, 6});
  Require(session.cache_length() == 0);
  Require(!session.TruncateCaches(1).ok());
}

}  // namespace

void UsePrograms(const std::filesystem::path& folder) {
  Embedding();
  Rewriting();
  Narrowing();
  Importing(folder / "own.onnx");
}

}  // namespace api
