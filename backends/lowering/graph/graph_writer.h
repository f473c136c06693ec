// Writes flat graphs, for the passes that change them.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_GRAPH_WRITER_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_GRAPH_WRITER_H_

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// Owns what passes add to flat graphs. It must outlive them, and the selections
// and placements that are made from them.
struct Additions {
  std::deque<Op> ops;
  std::deque<TensorType> types;
  std::deque<Array> arrays;
};

// Writes a new graph in order. It may start from an old one, whose ops a pass
// then keeps or stands in for, each once and after those that it waits for:
//
//   for (int32_t i = 0; i < old.ops.size(); ++i) {
//     if (!Matches(old.ops[i])) {
//       writer.Keep(i);
//       continue;
//     }
//     writer.StandFor({i});
//     writer.Replace(old.ops[i].results[0], writer.Add(...));
//   }
class GraphWriter {
 public:
  explicit GraphWriter(Additions& additions) : additions_(additions) {}
  // The values, inputs, constants and outputs of `old` keep their ids.
  GraphWriter(const FlatGraph& old, Additions& additions);

  const TensorType& type(ValueId value) const { return graph_.type(value); }

  ValueId AddInput(TensorType type);
  ValueId AddConstant(Array array);
  ValueId Integer(int64_t value) { return AddConstant(Array::Scalar(value)); }
  ValueId Number(double value, DType dtype) {
    return AddConstant(Array::Scalar(value).Cast(dtype).value());
  }
  void AddOutput(ValueId value) { graph_.outputs.push_back(value); }
  // The caller makes it the result of an op.
  ValueId NewValue(TensorType type);

  // These change the ends of the old graph.
  ValueId RetypeInput(int input, TensorType type) {
    return graph_.inputs[input] = NewValue(std::move(type));
  }
  void SetOutput(int output, ValueId value) { graph_.outputs[output] = value; }

  // Appends an old op. The result is valid until the next op is added.
  FlatOp& Keep(int32_t op);
  // The same with new results, which replace the old. It may be done again.
  void Copy(int32_t op);
  // The ops that are added from now on wait for all that these old ops do, and
  // whatever waits for those waits for the last one added. They are named after
  // the first.
  void StandFor(absl::Span<const int32_t> ops);
  // The ops that are added from now on have its name and origin.
  void NameAfter(const FlatOp& op);

  // For a primitive of the catalog with one result. Its type rule must hold.
  ValueId Add(Primitive primitive, absl::Span<const ValueId> operands);
  // The same, for an op that stays even if nothing reads its result.
  ValueId AddEffect(Primitive primitive, absl::Span<const ValueId> operands);
  // For any primitive. The result is valid until the next op is added.
  FlatOp& Add(Primitive primitive, absl::Span<const ValueId> operands,
              absl::Span<const TensorType> results);

  // Ops that come later, and the outputs, read `with` in place of an old value.
  void Replace(ValueId value, ValueId with);
  ValueId Current(ValueId value) const;

  // Drops the ops that nothing needs.
  FlatGraph Finish() &&;

 private:
  FlatOp& Append(FlatOp op);
  int32_t count() const { return static_cast<int32_t>(graph_.ops.size()); }

  Additions& additions_;
  const FlatGraph* old_ = nullptr;
  FlatGraph graph_;
  std::vector<ValueId> replacements_;  // By old value.
  // By old op: the first and the last op that stand for it.
  std::vector<int32_t> firsts_;
  std::vector<int32_t> lasts_;
  std::vector<int32_t> standing_for_;
  FlatOp model_;  // The name, origin and edges of added ops.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_GRAPH_WRITER_H_
