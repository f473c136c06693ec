#include "sluice/tests/backends/late_weights/cases.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/dice.h"

namespace sluice::conformance {
namespace {

constexpr int64_t kPlaces = 3;

// Each is too large to be folded, and no multiple of a page.
Array RandomTable(Dice& dice) {
  const Shape shape = dice.Among<Shape>(
      {{4200}, {70, 60}, {6, 50, 14}, {2, 2100}, {35, 1, 120}});
  return dice.Integers({dice.Among({kF32, kF16, kI8, kI64}), shape}, -9, 9);
}

int64_t AnyAxis(Dice& dice, const Tensor& x) {
  return dice.Between(0, x.rank() - 1);
}

Tensor RandomStage(Dice& dice, const Tensor& x) {
  const int64_t axis = AnyAxis(dice, x);
  const int64_t extent = x.shape()[axis];
  Shape shape = x.shape();
  switch (dice.Between(0, 4)) {
    case 0:
      return Cast(x, dice.Among({kF32, kI32, kF64}));
    case 1:
      return Transpose(x, dice.Permutation(x.rank()));
    case 2:
      if (extent % 2 != 0) return Reshape(x, {x.type().element_count()});
      shape[axis] /= 2;
      shape.insert(shape.begin() + axis, 2);
      return Reshape(x, shape);
    case 3:
      return Slice(
          x, axis,
          {dice.Between(0, extent / 3), extent - dice.Between(0, extent / 3)});
    default:
      return Slice(x, axis, {.step = dice.Among({-3, -1, 2})});
  }
}

// Two numbers that depend on each element of x and on its place.
Tensor Digest(const Tensor& x) {
  const Tensor line = Reshape(Cast(x, kI32), {x.type().element_count()});
  return Stack({Sum(line), Sum(CumSum(line, 0))});
}

Tensor RandomRead(Dice& dice, Tensor table, const Tensor& places) {
  for (int64_t i = dice.Between(0, 2); i > 0; --i)
    table = RandomStage(dice, table);
  const Tensor indices = Cast(places, dice.Among({kI64, kI32, kI8, kU64}));
  const int64_t axis = AnyAxis(dice, table);
  const Shape& shape = table.shape();
  const auto start = [&](int64_t i) { return Slice(indices, 0, {i, i + 1}); };
  const int64_t kind = dice.Between(0, 5);
  if (kind == 0) return Digest(table);
  if (kind == 1 && axis > 0) {
    return Digest(DynamicSlice(
        table, {0, axis}, {start(0), start(1)},
        {dice.Between(1, shape[0]), dice.Between(1, shape[axis])}));
  }
  if (kind <= 2) {
    return Digest(DynamicSlice(table, {axis}, {start(2)},
                               {dice.Between(1, shape[axis])}));
  }
  return Digest(Take(table, indices, axis));
}

// Reads the table in a place of the dice's choosing.
Tensor RandomUse(Builder& b, Dice& dice, Tensor table, const Tensor& places,
                 const Tensor& sum) {
  for (int64_t i = dice.Between(0, 2); i > 0; --i)
    table = RandomStage(dice, table);
  const auto add = [&](const Tensor& s, const Tensor& t, const Tensor& p) {
    return s * 3 + RandomRead(dice, t, p);
  };
  const auto subgraph = [&](const auto& body) {
    return b.Subgraph("use", body, sum, table, places);
  };
  const auto branch = [&](const Tensor& s, const Tensor& t, const Tensor& p) {
    return If(Sum(p) > 0, {subgraph(add), {s, t, p}},
              {subgraph(add), {s, t, p}})
        .output(0);
  };
  const auto own = [&](const Tensor& s, const Tensor& t, const Tensor& p) {
    return add(add(s, t, p), b.Constant(RandomTable(dice)), p);
  };
  switch (dice.Between(0, 5)) {
    case 0:
      return Repeat(2, {subgraph(add), {sum, table, places}}).output(0);
    case 1:
      return Repeat(2, {subgraph(branch), {sum, table, places}}).output(0);
    case 2:
      return Repeat(2, {subgraph(own), {sum, table, places}}).output(0);
    case 3:
      return branch(sum, table, places);
    default:
      return add(sum, table, places);
  }
}

}  // namespace

Case TablesCase(uint64_t seed) {
  Dice dice(seed);
  Builder b;
  const TensorType type = {kI64, {kPlaces}};
  const Tensor places = b.Input("places", type);
  const Tensor kept = b.Variable("kept", Array::Zeros({kI32, {2}}));
  for (const ExecutionContext context :
       {ExecutionContext::kLoadWeights, ExecutionContext::kStoreWeights}) {
    const InContext in_context(context);
    kept += RandomRead(dice, b.Constant(RandomTable(dice)),
                       b.Constant(dice.Integers(type, -80, 80)));
  }
  Tensor sum = Cast(Slice(places, 0, {0, 2}), kI32);
  Array table;
  for (int i = 0; i < 5; ++i) {
    // Some share their bytes with the one before.
    table = i > 0 && dice.OneIn(4) ? table.Reshape({105, 40}).value()
                                   : RandomTable(dice);
    sum = RandomUse(b, dice, b.Constant(table), places, sum);
  }
  b.Output("sum", sum);
  b.Output("row", Slice(b.Constant(table), 0, {1, 2}));
  Case test = {absl::StrCat("tables, SLUICE_SEEDS=", seed), b.Build().value()};
  for (const int64_t reach : {4, 80})
    test.actions.push_back({.given = {dice.Integers(type, -reach, reach)}});
  test.actions.push_back({Action::Kind::kReadVariable});
  return WithExpectations(std::move(test));
}

Case LayersCase(int64_t words, int64_t width, int layers, bool tied) {
  Dice dice(1);
  Builder b;
  const auto weights = [&](int64_t rows) {
    return b.Constant(dice.Integers({kF32, {rows, width}}, -2, 2));
  };
  const TensorType type = {kI64, {kPlaces}};
  const Tensor table = weights(words);
  Tensor x = Take(table, b.Input("ids", type));
  for (int i = 0; i < layers; ++i) x = Rem(MatMul(x, weights(width)), 7);
  b.Output("y", tied ? MatMul(x, Transpose(table, {1, 0})) : x);
  return WithExpectations({"layers",
                           b.Build().value(),
                           {{.given = {dice.Integers(type, 0, words - 1)}}}});
}

int64_t BytesNamedBy(const absl::Status& refusal) {
  // "... needs N bytes".
  const std::vector<std::string_view> words =
      absl::StrSplit(refusal.message(), ' ');
  int64_t bytes = 0;
  CHECK(absl::IsResourceExhausted(refusal) &&
        absl::SimpleAtoi(words.end()[-2], &bytes))
      << refusal;
  return bytes;
}

std::vector<int64_t> RandomTotals(
    absl::FunctionRef<absl::StatusOr<MemoryReport>(std::optional<int64_t>)>
        plan,
    int count, uint64_t seed) {
  const int64_t plain = plan(std::nullopt).value().session_bytes();
  const absl::Status refusal = plan(0).status();
  const int64_t least = refusal.ok() ? 0 : BytesNamedBy(refusal);
  Dice dice(seed);
  std::vector<int64_t> totals = {least};
  for (int i = 0; i < count; ++i)
    totals.push_back(dice.Between(least, std::max(least, plain)));
  return totals;
}

}  // namespace sluice::conformance
