// Primitives that only lowering makes. No Program holds one, so they have no
// type rules: whoever adds one to a flat graph gives the types of its results.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_LOWERED_OPS_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_LOWERED_OPS_H_

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {

struct LoweredOp {
  static void Fields(auto& /*self*/, auto /*field*/) {}
  absl::StatusOr<TensorType> Infer(TypeSpan /*operands*/) const {
    return absl::InternalError("a lowered op has no type rule");
  }
};

// As AttentionStep. Operands: query, key and value, then perhaps a bias of
// their rank, which broadcasts to the scores.
struct Attend : LoweredOp {
  static constexpr std::string_view kName = "Attend";
  ScoreRule rule;
};

// As AttentionGradientStep. Operands: query, key, value and the gradient of the
// output, then perhaps a bias. Results: the gradients of the first three.
struct AttendBackward : LoweredOp {
  static constexpr std::string_view kName = "AttendBackward";
  ScoreRule rule;
};

// An f32 input [..., K] by the transpose of what prim::Dequantize would make of
// the other operands.
struct BlockMatMul : LoweredOp {
  static constexpr std::string_view kName = "BlockMatMul";
  int64_t bits = 4;

  static void Fields(auto& self, auto field) { field("bits", self.bits); }
};

// A copy of a late constant, which no other op reads but to pass it to a body.
// A second operand, of i64 and rank 0, is where the result starts along `axis`.
struct Fetch : LoweredOp {
  static constexpr std::string_view kName = "Fetch";
  int64_t axis = 0;

  static void Fields(auto& self, auto field) { field("axis", self.axis); }
};

// Whole slices of a late constant along `axis`, one for each element of the
// second operand, which is of i64 and in range.
struct FetchRows : LoweredOp {
  static constexpr std::string_view kName = "FetchRows";
  int64_t axis = 0;

  static void Fields(auto& self, auto field) { field("axis", self.axis); }
};

// Runs its body `count` times, once for each slice of some tensors. The body's
// inputs are the operands, and then the number of the pass, an i64. Its outputs
// are the next values of the first operands, and the op's results at the end.
// One that starts as an empty tensor has undefined contents at first.
struct SplitLoop : LoweredOp {
  static constexpr std::string_view kName = "SplitLoop";
  int64_t count = 0;
  // By result: whether an undefined one is to lie as images do.
  std::vector<bool> is_image;

  static void Fields(auto& self, auto field) { field("count", self.count); }
};

// Calls `visit` with the address of the struct inside `primitive`, which is one
// of the above or of the catalog.
decltype(auto) VisitPrimitive(const auto& visit, const Primitive& primitive) {
  if (const auto* op = primitive.As<Attend>()) return visit(op);
  if (const auto* op = primitive.As<AttendBackward>()) return visit(op);
  if (const auto* op = primitive.As<BlockMatMul>()) return visit(op);
  if (const auto* op = primitive.As<Fetch>()) return visit(op);
  if (const auto* op = primitive.As<FetchRows>()) return visit(op);
  if (const auto* op = primitive.As<SplitLoop>()) return visit(op);
  return std::visit(visit, prim::Unwrap(primitive));
}

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_LOWERED_OPS_H_
