#include "sluice/backends/lowering/graph/op_traits.h"

#include <variant>

#include "absl/functional/overload.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/ir/primitive.h"

namespace sluice::lowering {

OpTraits TraitsOf(const Primitive& primitive) {
  using enum OpClass;
  using enum FirstOperand;
  using enum Layout;
  // clang-format off
  const absl::Overload table{
      [](const prim::Elementwise*)    -> OpTraits { return {.kind = kMap}; },
      [](const prim::Cast*)           -> OpTraits { return {.kind = kMap, .is_trivial = true}; },
      [](const prim::Assign*)         -> OpTraits { return {.kind = kMap, .first = kShapeOnly}; },
      [](const prim::Iota*)           -> OpTraits { return {.kind = kMap, .is_trivial = true}; },
      [](const prim::DynamicSlice*)   -> OpTraits { return {.kind = kMap, .first = kIndexed}; },
      [](const prim::Gather*)         -> OpTraits { return {.kind = kMap, .first = kIndexed}; },
      [](const prim::Reduce*)         -> OpTraits { return {.kind = kReduce}; },
      [](const prim::Broadcast*)      -> OpTraits { return {.kind = kAxisMove}; },
      [](const prim::Transpose*)      -> OpTraits { return {.kind = kAxisMove}; },
      [](const prim::Reshape*)        -> OpTraits { return {.kind = kView, .layout = kRowMajor}; },
      [](const prim::Slice*)          -> OpTraits { return {.kind = kView}; },
      [](const prim::Pad*)            -> OpTraits { return {.parts = Parts::kFirst, .layout = kRowMajor}; },
      [](const prim::Concat*)         -> OpTraits { return {.parts = Parts::kAll}; },
      [](const prim::DynamicUpdate*)  -> OpTraits { return {.first = kChanged, .parts = Parts::kSecond, .layout = kRowMajor}; },
      [](const prim::Scatter*)        -> OpTraits { return {.first = kChanged}; },
      [](const prim::Scan*)           -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::ArgSort*)        -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::Pool*)           -> OpTraits { return {}; },
      [](const prim::Dequantize*)     -> OpTraits { return {}; },
      [](const prim::MatMul*)         -> OpTraits { return {.layout = kRowMajor, .is_product = true}; },
      [](const prim::Conv*)           -> OpTraits { return {.layout = kChannelsLast, .is_product = true}; },
      [](const prim::Launch*)         -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::Call*)           -> OpTraits { return {}; },
      [](const prim::If*)             -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::Switch*)         -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::Repeat*)         -> OpTraits { return {.layout = kRowMajor, .is_loop = true}; },
      [](const prim::While*)          -> OpTraits { return {.first = kCondition, .layout = kRowMajor, .is_loop = true}; },
      [](const prim::Receive*)        -> OpTraits { return {}; },
      [](const prim::Send*)           -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::Collective*)     -> OpTraits { return {.layout = kRowMajor}; },
      [](const prim::ReplicaIndex*)   -> OpTraits { return {}; },
      [](const Attend*)               -> OpTraits { return {.bias_slot = 3}; },
      [](const AttendBackward*)       -> OpTraits { return {.bias_slot = 4}; },
      [](const BlockMatMul*)          -> OpTraits { return {.layout = kRowMajor, .is_product = true}; },
      [](const Fetch*)                -> OpTraits { return {}; },
      [](const FetchRows*)            -> OpTraits { return {.layout = kRowMajor}; },
      [](const SplitLoop*)            -> OpTraits { return {.is_loop = true}; },
  };
  // clang-format on
  return VisitPrimitive(table, primitive);
}

}  // namespace sluice::lowering
