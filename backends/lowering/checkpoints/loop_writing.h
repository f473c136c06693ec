// What it takes to write new loops from the parts of old ones.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_WRITING_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_WRITING_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::lowering {

using Values = std::vector<ValueId>;
// The operands of a loop, in groups that keep their meaning within its body.
using Groups = std::vector<Values>;

// Writes what stands for the loops of one pair, the forward one first.
class PairWriter {
 public:
  virtual ~PairWriter() = default;
  virtual void WriteForward(GraphWriter& writer) = 0;
  virtual void WriteBackward(GraphWriter& writer, const FlatOp& backward) = 0;
};

struct NewLoop {
  const FlatOp* model = nullptr;  // Gives the names.
  Groups carried;
  Groups fixed;
  // Ops that the body may keep. Its inputs and outputs are ignored.
  FlatGraph kept;
};

// The i64 values from `first` to `last`, or none if `step` leads away from it.
struct Numbers {
  ValueId first;
  ValueId last;
  int64_t step = 1;
  double expected_count = 1;
};

// `pass` gets the body's writer and inputs, and turns those that are carried
// into their next values. These return the last of them.
Groups AddRepeat(
    GraphWriter& outer, Additions& additions, int64_t count, NewLoop loop,
    absl::FunctionRef<void(GraphWriter&, Groups&, const Groups&)> pass);
// Here `pass` also gets its number.
Groups AddLoopOver(
    GraphWriter& outer, Additions& additions, Numbers numbers, NewLoop loop,
    absl::FunctionRef<void(GraphWriter&, ValueId, Groups&, const Groups&)>
        pass);

ValueId AddMap(GraphWriter& writer, ScalarFunction function,
               absl::Span<const ValueId> operands);
ValueId AddZeros(GraphWriter& writer, const TensorType& type);

// A stack has a flat row for each tensor that it holds.
ValueId NewStack(GraphWriter& writer, int64_t rows, const TensorType& type);
ValueId PutRow(GraphWriter& writer, ValueId stack, ValueId row, ValueId value);
ValueId TakeRow(GraphWriter& writer, ValueId stack, ValueId row, Shape shape);

// A part of an old Repeat, as the operands and the body of a new loop.
class OldLoop {
 public:
  OldLoop(const FlatOp& op, LoopPart part);

  const FlatOp& op() const { return op_; }
  const FlatGraph& body() const { return op_.bodies[0].graph; }

  // Its operands.
  Values carried() const;
  Values fixed() const;

  // In a writer that keeps its body, whose values may be `shift` further on.
  void BindInputs(GraphWriter& writer, const Values& carried,
                  const Values& fixed, int32_t shift = 0) const;
  Values Outputs(const GraphWriter& writer, int32_t shift = 0) const;

  // Makes `ends` stand for its results.
  void Deliver(GraphWriter& writer, const Values& ends) const;

 private:
  const FlatOp& op_;
  LoopPart part_;
};

// All that is needed of the forward loop but its stacks. The state comes first.
OldLoop ForwardLoop(const FlatGraph& graph, const LoopPair& pair);
// All that is needed of a backward loop. The stacks are not among its operands.
OldLoop BackwardLoop(const FlatGraph& graph, const LoopPair& pair,
                     const FlatOp& backward);
// For each input of a backward loop's body: which stack it is, or -1.
std::vector<int32_t> StacksIn(const LoopPair& pair, const FlatOp& backward);

// Leaves its Repeats, at any depth, only what they must carry.
void DropDeadCarries(FlatGraph& graph, Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_WRITING_H_
