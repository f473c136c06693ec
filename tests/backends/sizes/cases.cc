#include "sluice/tests/backends/sizes/cases.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/onnx/model_text.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice::sizes {

using namespace onnx::text;  // NOLINT(google-build-using-namespace)
using onnx::text::Floats;
using onnx::text::Op;

namespace {

std::string Weights(const std::string& name, int64_t rows, int64_t columns) {
  const Array values =
      Eighths({rows, columns}, static_cast<int>(name.size()) + name[0]);
  return Floats(name, absl::StrCat(rows, ", ", columns),
                absl::StrJoin(values.values<float>(), ", "));
}

std::string Heads(const std::string& name) {
  return Weights(name + "w", 8, 8) +
         Op(name + "1", "MatMul", "x " + name + "w") +
         Op(name + "2", "Reshape", name + "1 by_heads") +
         Op(name, "Transpose", name + "2",
            Attr("perm", "type: INTS ints: [0, 2, 1, 3]"));
}

// "seen" broadcasts to [batch, 2, new, total].
std::string MaskText(DecoderStyle style) {
  std::string text = Op("keys", "Range", "zero total one") +
                     Op("queries", "Range", "past total one") +
                     Op("column", "Unsqueeze", "queries second") +
                     Op("causal", "LessOrEqual", "keys column");
  if (style == DecoderStyle::kSlicedPositions)
    return text + Op("seen", "Identity", "causal");
  text += Op("flags", "Cast", "attention_mask", IntAttr("to", kBoolean));
  if (style == DecoderStyle::kFlatMask) {
    text += Op("flat", "Reshape", "flags last") +
            Op("batch", "Gather", "shape zero") +
            Op("rows", "Range", "zero batch one") +
            Op("starts", "Mul", "rows total") +
            Op("offsets", "Unsqueeze", "starts second") +
            Op("places", "Add", "offsets keys") +
            Op("open", "Gather", "flat places");
  } else {
    text += Op("open", "Identity", "flags");
  }
  return text + Longs("middle", "2", "1, 2") +
         Op("spread", "Unsqueeze", "open middle") +
         Op("seen", "And", "causal spread");
}

}  // namespace

Array Eighths(const Shape& shape, int seed) {
  Array array = SmallIntegers({kF32, shape}, seed);
  for (float& x : array.mutable_values<float>()) x /= 8;
  return array;
}

std::vector<Array> Expected(const Program& program,
                            const std::vector<NamedArray>& inputs) {
  std::vector<Array> ordered;
  for (const Graph::Input& input : program.main().inputs) {
    ordered.push_back(
        std::ranges::find(inputs, input.name, &NamedArray::name)->array);
  }
  return reference::Interpreter(program).Run(ordered).value();
}

void ExpectClose(const Array& actual, const Array& expected) {
  ASSERT_EQ(actual.type(), expected.type());
  const Array a = actual.Cast(kF64).value();
  const Array b = expected.Cast(kF64).value();
  for (int64_t i = 0; i < a.element_count(); ++i) {
    const double wanted = b.values<double>()[i];
    ASSERT_NEAR(a.values<double>()[i], wanted, 1e-5 * (1 + std::abs(wanted)))
        << "element " << i << " of " << actual.type().ToString();
  }
}

void ExpectClose(const absl::StatusOr<Outputs>& actual,
                 const std::vector<Array>& expected) {
  ASSERT_THAT(actual, Succeeds());
  ASSERT_EQ(actual->size(), expected.size());
  for (int i = 0; i < expected.size(); ++i)
    ExpectClose((*actual)[i], expected[i]);
}

Program EncoderProgram(int64_t batch, int64_t length, int64_t width) {
  Builder b;
  const auto weights = [&](int64_t rows, int seed) {
    return b.Constant(Eighths({rows, width}, seed));
  };
  const Tensor x = b.Input("x", {kF32, {batch, length, width}}) +
                   Slice(weights(64, 1), 0, {0, length}) * 2;
  const Tensor scores =
      MatMul(MatMul(x, weights(width, 2)), SwapAxes(x, 1, 2)) / 8;
  b.Output("y", LayerNorm(
                    x + MatMul(MatMul(Softmax(scores), x), weights(width, 3))));
  return std::move(b).Build().value();
}

ProgramFamily EncoderFamily(int64_t width) {
  return {{{"x", {"batch", "length", width}}}, [width](const Sizes& sizes) {
            return EncoderProgram(sizes.at("batch"), sizes.at("length"), width);
          }};
}

void CheckEncoder(Session& session, int64_t batch, int64_t length,
                  int64_t width) {
  SCOPED_TRACE(absl::StrCat("batch ", batch, ", length ", length));
  const std::vector<NamedArray> inputs = {
      {"x", Eighths({batch, length, width})}};
  ExpectClose(session.Run(inputs),
              Expected(EncoderProgram(batch, length, width), inputs));
}

std::string DecoderText(DecoderStyle style, const std::string& more) {
  const bool is_sliced = style == DecoderStyle::kSlicedPositions;
  std::string text = In("input_ids", "batch new", kInt64);
  if (!is_sliced)
    text += In("attention_mask", "batch total", kInt64) +
            In("position_ids", "batch new", kInt64);
  text +=
      In("past_key_values.0.key", "batch 2 past 4") +
      In("past_key_values.0.value", "batch 2 past 4") +
      Weights("words", 11, 8) + Weights("positions", is_sliced ? 40 : 300, 8) +
      Longs("by_heads", "4", "0, 0, 2, 4") + Longs("zero", "", "0") +
      Longs("one", "", "1") + Longs("two", "", "2") + Longs("first", "1", "0") +
      Longs("second", "1", "1") + Longs("third", "1", "2") +
      Longs("last", "1", "-1") + Floats("hidden", "", "-1e9") +
      Op("shape", "Shape", "past_key_values.0.key") +
      Op("past", "Gather", "shape two") +
      Op("ids_shape", "Shape", "input_ids") +
      Op("new", "Gather", "ids_shape one") + Op("total", "Add", "past new");
  text += is_sliced ? Op("from", "Unsqueeze", "past first") +
                          Op("to", "Unsqueeze", "total first") +
                          Op("where", "Slice", "positions from to")
                    : Op("where", "Gather", "positions position_ids");
  text += Op("what", "Gather", "words input_ids") +
          Op("x", "Add", "what where") + Heads("q") + Heads("kk") +
          Heads("vvv") + MaskText(style);
  if (style == DecoderStyle::kAttentionOp) {
    text += Op("mixed present.0.key present.0.value", "Attention",
               "q kk vvv seen past_key_values.0.key past_key_values.0.value");
  } else if (style == DecoderStyle::kGroupQuery) {
    const std::string to_i32 = IntAttr("to", 6);
    text += Op("lengths", "ReduceSum", "attention_mask second",
               IntAttr("keepdims", 0)) +
            Op("ends", "Sub", "lengths one") +
            Op("ends32", "Cast", "ends", to_i32) +
            Op("total32", "Cast", "total", to_i32) +
            Op("mixed present.0.key present.0.value", "GroupQueryAttention",
               "q1 kk1 vvv1 past_key_values.0.key past_key_values.0.value "
               "ends32 total32",
               "domain: 'com.microsoft' " + IntAttr("num_heads", 2) +
                   IntAttr("kv_num_heads", 2));
  } else {
    text += Op("present.0.key", "Concat", "past_key_values.0.key kk",
               IntAttr("axis", 2)) +
            Op("present.0.value", "Concat", "past_key_values.0.value vvv",
               IntAttr("axis", 2)) +
            Op("turned", "Transpose", "present.0.key",
               Attr("perm", "type: INTS ints: [0, 1, 3, 2]")) +
            Op("scores", "MatMul", "q turned") +
            Op("masked", "Where", "seen scores hidden") +
            Op("weights", "Softmax", "masked") +
            Op("mixed", "MatMul", "weights present.0.value");
  }
  return text + Out("present.0.key") + Out("mixed") + Out("present.0.value") +
         more;
}

Conversation::Conversation(std::string path, Session& session, int64_t batch)
    : path_(std::move(path)),
      session_(&session),
      batch_(batch),
      pasts_(2, Eighths({batch, 2, 0, 4})) {}

std::vector<NamedArray> Conversation::InputsFor(int64_t tokens) const {
  const int64_t length = pasts_[0].shape()[2];
  Array ids = Array::Zeros({kI64, {batch_, tokens}}).value();
  Array positions = ids;
  for (int64_t i = 0; i < ids.element_count(); ++i) {
    ids.mutable_values<int64_t>()[i] = (3 * i + 5 * length) % 11;
    positions.mutable_values<int64_t>()[i] = length + i % tokens;
  }
  Array mask = Array::Zeros({kI64, {batch_, length + tokens}}).value();
  mask.Fill(1);
  mask.mutable_values<int64_t>()[0] = hides_first_ ? 0 : 1;
  std::vector<NamedArray> inputs = {{"input_ids", ids},
                                    {"past_key_values.0.key", pasts_[0]},
                                    {"past_key_values.0.value", pasts_[1]}};
  if (std::ranges::count(session_->inputs(), "attention_mask",
                         &NamedType::name) > 0) {
    inputs.insert(inputs.end(),
                  {{"attention_mask", mask}, {"position_ids", positions}});
  }
  return inputs;
}

void Conversation::Say(int64_t tokens) {
  SCOPED_TRACE(absl::StrCat(tokens, " tokens after ", pasts_[0].shape()[2]));
  std::vector<NamedArray> inputs = InputsFor(tokens);
  OnnxOptions options;
  for (const auto& [name, array] : inputs) options.inputs[name] = array;
  std::vector<Array> expected =
      Expected(ImportOnnx(path_, options).value(), inputs);
  pasts_ = {expected[0], expected[2]};
  if (session_->outputs()[0].name != "present.0.key") {
    expected.erase(expected.begin() + 2);
    expected.erase(expected.begin());
    std::erase_if(inputs, [&](const NamedArray& input) {
      return hides_first_ ? input.name.starts_with("past")
                          : input.name != "input_ids";
    });
  }
  ExpectClose(session_->Run(inputs), expected);
}

void Conversation::Truncate(int64_t length) {
  if (session_->cache_length() > 0) {
    EXPECT_THAT(session_->TruncateCaches(length), Succeeds());
  }
  Builder b;
  for (int i = 0; i < 2; ++i)
    b.Output(absl::StrCat(i), Slice(b.Constant(pasts_[i]), 2, {0, length}));
  pasts_ = Expected(std::move(b).Build().value(), {});
}

// The rows whose first element is positive, times weights; the distinct second
// elements of those; and as many of the largest elements as there are of these.
std::string DetectorText() {
  return In("x", "n 4") + Floats("w", "4", "1, 2, 3, 4") +
         Floats("nought", "", "0") + Longs("zero", "", "0") +
         Longs("one", "", "1") + Longs("flat", "1", "-1") +
         Op("twice", "Add", "w w") +
         Op("firsts", "Gather", "x zero", IntAttr("axis", 1)) +
         Op("positive", "Greater", "firsts nought") +
         Op("found", "NonZero", "positive") +
         Op("rows", "Reshape", "found flat") +
         Op("picked", "Gather", "x rows") +
         Op("scaled", "Mul", "picked twice") +
         Op("seconds", "Gather", "scaled one", IntAttr("axis", 1)) +
         Op("distinct", "Unique", "seconds") + Op("k", "Shape", "distinct") +
         Op("all", "Reshape", "x flat") +
         Op("largest places", "TopK", "all k") +
         Op("count", "ReduceSum", "rows") + Op("parity", "Mod", "count three") +
         Longs("three", "1", "3") + Op("steps", "ConstantOfShape", "parity") +
         Out("scaled") + Out("distinct") + Out("largest") + Out("steps") +
         Out("firsts");
}

void CheckDetector(Session& session, int seed) {
  SCOPED_TRACE(absl::StrCat("seed ", seed));
  const int64_t n = 1 + seed % 9;
  const Array x = SmallIntegers({kF32, {n, 4}}, seed + 1);
  std::vector<float> all(x.values<float>().begin(), x.values<float>().end());
  std::vector<float> scaled;
  std::vector<float> firsts;
  std::set<float> distinct;
  int64_t sum = 0;
  for (int64_t row = 0; row < n; ++row) {
    firsts.push_back(all[4 * row]);
    if (all[4 * row] <= 0) continue;
    for (int i = 0; i < 4; ++i)
      scaled.push_back(all[4 * row + i] * static_cast<float>(2 * (i + 1)));
    distinct.insert(4 * all[4 * row + 1]);
    sum += row;
  }
  std::ranges::sort(all, std::greater());
  all.resize(distinct.size());
  ExpectClose(
      session.Run({{"x", x}}),
      {F32({std::ssize(scaled) / 4, 4}, scaled),
       sluice::Floats({distinct.begin(), distinct.end()}), sluice::Floats(all),
       sluice::Floats(std::vector<float>(sum % 3)), sluice::Floats(firsts)});
}

}  // namespace sluice::sizes
