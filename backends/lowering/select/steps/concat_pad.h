// The ops that put their operands into parts of their result. Each operand is
// computed straight into its place.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONCAT_PAD_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONCAT_PAD_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/select/steps/build_expression.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {

// One operand, and the task of the op together with the ops that compute it.
struct Piece : BuiltExpression {
  Shape shape;
  Task task;
};

// Each of these begins the tasks that it needs, and writer.End() is when the
// result is complete.

// `piece_at` is called once for each piece, in order.
void WriteConcat(StepWriter& writer, int axis, int count,
                 absl::FunctionRef<Piece(int)> piece_at, const View& output,
                 const std::string& name);

void WritePad(StepWriter& writer, const prim::Pad& pad, Piece piece,
              const View& filling, const View& output);

// Returns the result.
View WriteUpdate(StepWriter& writer, const prim::DynamicUpdate& update,
                 const View& target, Piece piece,
                 absl::Span<const View> starts);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONCAT_PAD_H_
