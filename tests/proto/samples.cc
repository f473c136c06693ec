#include "sluice/tests/proto/samples.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "sluice/ir/signature.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice {
namespace {

using enum ScalarFunction;

// Appends to one graph of a program.
class Appender {
 public:
  Appender(Program& program, std::string name)
      : program_(program),
        id_(name == "main" ? 0 : std::ssize(program.graphs)) {
    if (id_ != kMainGraph) program.graphs.emplace_back();
    graph().name = std::move(name);
  }

  GraphId id() const { return id_; }
  Graph& graph() { return program_.graphs[id_.index()]; }

  ValueId Input(std::string name, const TensorType& type, bool by_ref = false) {
    graph().inputs.push_back({std::move(name), Define(type), by_ref});
    return graph().inputs.back().value;
  }
  ValueId Constant(const Array& array, std::string name = "") {
    graph().constants.push_back({std::move(name), Define(array.type()), array});
    return graph().constants.back().value;
  }
  ValueId Variable(const Array& array, std::string name) {
    graph().variables.push_back({std::move(name), Define(array.type()), array});
    return graph().variables.back().value;
  }
  void Output(std::string name, ValueId value) {
    graph().outputs.push_back({std::move(name), value});
  }

  // Returns the last result.
  ValueId operator()(const Primitive& primitive,
                     const std::vector<ValueId>& operands,
                     bool in_place = false) {
    const Signature signature =
        InferSignature(program_, graph(), primitive, operands, in_place)
            .value();
    Op op = {primitive, operands, {}, signature.updates};
    for (const TensorType& type : signature.results) {
      op.results.push_back(Define(type));
    }
    return graph().ops.emplace_back(std::move(op)).results.back();
  }

 private:
  ValueId Define(const TensorType& type) {
    graph().values.push_back(type);
    return ValueId(std::ssize(graph().values) - 1);
  }

  Program& program_;
  GraphId id_;
};

template <typename T>
Array List(const std::vector<T>& values) {
  return Array::FromValues<T>({std::ssize(values)}, values).value();
}

// The spellings of version 1, in a graph that nothing calls.
void AddVocabulary(Program& program) {
  Appender g(program, "vocabulary");
  const ValueId real = g.Input("real", {kF32, {}});
  const ValueId whole = g.Input("whole", {kI32, {}});
  const ValueId truth = g.Input("truth", {kBool, {}});
  const auto apply = [&](const char* names, const std::vector<ValueId>& to) {
    for (const auto name : absl::StrSplit(names, ' ')) {
      g(prim::Make("Elementwise", {{"function", std::string(name)}}).value(),
        to);
    }
  };
  apply(
      "Neg Abs Sign Relu Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos Tan "
      "Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Sigmoid",
      {real});
  apply(
      "Add Sub Mul Div Rem Pow Atan2 Min Max Equal NotEqual Less LessEqual "
      "Greater GreaterEqual",
      {real, real});
  apply("Not", {whole});
  apply("And Or Xor ShiftLeft ShiftRight", {whole, whole});
  apply("Select", {truth, real, real});
  g(prim::Reduce{Combiner::kProduct}, {real});
  g(prim::Reduce{Combiner::kMin}, {real});
  g(prim::Launch{"kernel", {2, 3}, {1}, 4, 32}, {real, whole});

  for (DType dtype : {kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16,
                      kBF16, kF32, kF64}) {
    g.Constant(List<int>({0, 1, -2}).Cast(dtype).value());
  }
  g.Constant(List<float>({std::bit_cast<float>(0xffa12345), 0.1F}), "NaN");
  g.Constant(List<double>({-0.0, -std::numeric_limits<double>::infinity()}));
  g.Constant(Array::Zeros({kI8, {2, 0}}).value(), "empty");
}

}  // namespace

Program Version1Program() {
  const TensorType matrix = {kF32, {2, 3}};
  Program program;
  AddVocabulary(program);

  Appender negate(program, "negate");
  negate.Output("",
                negate(prim::Elementwise{kNeg}, {negate.Input("", matrix)}));

  Appender twice(program, "twice");
  const ValueId once = twice.Input("x", matrix);
  twice.Output("2x", twice(prim::Elementwise{kAdd}, {once, once}));

  Appender count(program, "count");
  const ValueId counted = count(prim::Elementwise{kAdd},
                                {count.Input("n", {kI32, {}}, /*by_ref=*/true),
                                 count.Constant(Array::Scalar(1))},
                                /*in_place=*/true);
  count.Output("more", count(prim::Elementwise{kLess},
                             {counted, count.Constant(Array::Scalar(3))}));

  Appender g(program, "main");
  const ValueId x = g.Input("x", matrix);
  const ValueId flag = g.Input("flag", {kBool, {}});
  const ValueId steps = g.Variable(Array::Scalar(0), "steps");
  const ValueId saved = g.Variable(Array::Scalar(0), "saved");
  const ValueId table = g.Constant(Ramp(300), "table");
  const ValueId one = g.Constant(Array::Scalar(1));

  const ValueId part = g(prim::Slice{{9}, {6}, {-1}}, {table});
  g.graph().ops.back().context = ExecutionContext::kLoadWeights;
  const ValueId w = g(prim::Reshape{{3, 2}}, {part});
  const ValueId product = g(prim::MatMul{}, {x, w});
  g.graph().ops.back().scope = "couche/é \"1\"";
  ValueId v = g(prim::Transpose{{1, 0}}, {x});
  g.graph().edges.push_back({OpId(3), OpId(2)});
  v = g(prim::Concat{0}, {v, product});
  v = g(prim::Pad{{0, 1}, {1, 0}, {0, 1}},
        {v, g.Constant(Array::Scalar(0.5F))});
  v = g(prim::DynamicUpdate{{0}},
        {v, g(prim::DynamicSlice{{0}, {2}}, {v, steps}), one});
  const ValueId rows = g(prim::Iota{kI64, {2, 1}, 0}, {});
  v = g(prim::Scatter{0, Combiner::kReplace},
        {v, rows,
         g(prim::Gather{0},
           {g(prim::Scan{Combiner::kSum, 0, true}, {v}), rows})});
  v = g(prim::Broadcast{{1, 6, 4}}, {v});
  v = g(prim::Conv{{{1}, {1}, {0}, {2}}, 2},
        {v, g.Constant(Ramp(12).Reshape({2, 3, 2}).value())});
  v = g(prim::Pool{Combiner::kMax, {2}, {{1}, {0}, {1}, {1}}}, {v});
  g.Output("sums", g(prim::Cast{kF64},
                     {g(prim::Reduce{Combiner::kSum, {1}, true}, {v})}));

  v = g(prim::Call{negate.id()}, {x});
  v = g(prim::Repeat{twice.id(), 3}, {v});
  g.Output("y", g(prim::If{negate.id(), twice.id()}, {flag, v, x}));
  const ValueId stepped = g(prim::While{count.id(), 10}, {flag, steps});
  g.Output("steps", stepped);
  g(prim::Assign{}, {saved, stepped}, /*in_place=*/true);
  g.graph().ops.back().context = ExecutionContext::kStoreWeights;
  return program;
}

Program AddProgram(const Array& addend, const std::string& input,
                   const std::string& output) {
  Program program;
  Appender g(program, "main");
  g.Output(output, g(prim::Elementwise{kAdd}, {g.Input(input, addend.type()),
                                               g.Constant(addend, "addend")}));
  return program;
}

Program Holding(const std::vector<Array>& arrays) {
  Program program;
  Graph& main = program.graphs[0];
  for (const Array& array : arrays) {
    main.constants.push_back({"", ValueId(std::ssize(main.values)), array});
    main.values.push_back(array.type());
  }
  return program;
}

Array Ramp(int64_t count, float first) {
  Array array = Array::Zeros({kF32, {count}}).value();
  for (float& value : array.mutable_values<float>()) value = first++;
  return array;
}

}  // namespace sluice
