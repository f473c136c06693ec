#include "sluice/backends/lowering/narrow/read_narrow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/narrow/widen_again.h"
#include "sluice/backends/lowering/narrow/widening.h"

namespace sluice::lowering {
namespace {

class NarrowRewriter {
 public:
  NarrowRewriter(const FlatGraph& old, const Target& target,
                 Additions& additions)
      : old_(old),
        target_(target),
        additions_(additions),
        widenings_(old),
        constants_(old.constants.begin(), old.constants.end()),
        writer_(old, additions) {}

  FlatGraph Run() && {
    for (int32_t i = 0; i < old_.ops.size(); ++i) {
      const FlatOp& op = old_.ops[i];
      writer_.StandFor({i});
      const ValueId result = op.traits.is_product    ? WriteProduct(op)
                             : op.As<prim::Gather>() ? WriteLookup(op)
                                                     : ValueId();
      if (result.valid()) {
        writer_.Replace(op.results[0], result);
        continue;
      }
      FlatOp& kept = writer_.Keep(i);
      for (FlatBody& body : kept.bodies) MoveWideningsInto(body, op, kept);
    }
    return std::move(writer_).Finish();
  }

 private:
  // The operand of a Cast, as that would be seen in place of its result.
  ValueId Narrow(const Widening& cast) {
    return cast.Rearrange(writer_, cast.op->operands[0]);
  }

  ValueId AddLike(const FlatOp& op, ValueId input, ValueId weights) {
    return writer_
        .Add(op.source->primitive, {input, weights}, {old_.type(op.results[0])})
        .results[0];
  }

  ValueId As(ValueId x, DType dtype) {
    if (writer_.type(x).dtype == dtype) return x;
    return writer_.Add(prim::Cast{dtype}, {x});
  }

  // These three return no value, and write nothing, if the op stays as it is.

  ValueId WriteProduct(const FlatOp& op) {
    const std::optional<Widening> weights = widenings_.Behind(op.operands[1]);
    if (!weights) return {};
    if (old_.type(op.results[0]).dtype == kI32)
      return WriteIntegerProduct(op, *weights);
    if (weights->is_cast())
      return AddLike(op, op.operands[0], Narrow(*weights));
    if (SumsAlongBlocks(op, *weights)) return WriteBlockProduct(op, *weights);
    // A copy of its own, which need not wait from one product to the next.
    return AddLike(op, op.operands[0],
                   weights->Write(writer_, weights->op->operands));
  }

  ValueId WriteIntegerProduct(const FlatOp& op, const Widening& wide_weights) {
    using enum ScalarFunction;
    const std::optional<Widening> wide_input =
        widenings_.Behind(op.operands[0]);
    if (!wide_input) return {};
    const ValueId input = Narrow(*wide_input);
    const ValueId weights = Narrow(wide_weights);
    if (!target_.WantsSignedMatrices() || op.As<prim::MatMul>() == nullptr ||
        writer_.type(input).dtype == kI8) {
      return AddLike(op, input, weights);
    }
    // x w = (x - 128) w + 128 (the sums of w's columns).
    const ValueId half = writer_.AddConstant(Array::Scalar(int32_t{128}));
    const ValueId columns = writer_.Add(
        prim::Reduce{Combiner::kSum, {writer_.type(weights).rank() - 2}, true},
        {As(weights, kI32)});
    const ValueId correction =
        writer_.Add(prim::Elementwise{kMul}, {columns, half});
    const ValueId centered =
        As(writer_.Add(prim::Elementwise{kSub}, {As(input, kI32), half}), kI8);
    return writer_.Add(prim::Elementwise{kAdd},
                       {AddLike(op, centered, weights), correction});
  }

  ValueId WriteLookup(const FlatOp& op) {
    const std::optional<Widening> table = widenings_.Behind(op.operands[0]);
    if (!table) return {};
    const prim::Gather& gather = *op.As<prim::Gather>();
    const ValueId indices = op.operands[1];
    const DType dtype = old_.type(op.results[0]).dtype;
    if (table->is_cast())
      return As(writer_.Add(gather, {Narrow(*table), indices}), dtype);
    const Shape& shape = old_.type(indices).shape;
    if (IsTransposed(*table) != false || gather.axis != 0 || shape[1] != 1)
      return {};
    std::vector<ValueId> rows;
    for (const ValueId operand : table->op->operands) {
      const ValueId places =
          rows.empty() ? writer_.Add(prim::Reshape{{shape[0], 1, 1}}, {indices})
                       : indices;
      rows.push_back(writer_.Add(gather, {operand, places}));
    }
    return As(writer_.Add(table->op->source->primitive, rows), dtype);
  }

  // Of a Dequantize. Nothing if its matrix is rearranged in any other way.
  static std::optional<bool> IsTransposed(const Widening& matrix) {
    bool is_transposed = false;
    for (const FlatOp* op : matrix.later) {
      if (op->As<prim::Cast>() != nullptr) continue;
      const auto* transpose = op->As<prim::Transpose>();
      if (transpose == nullptr) return std::nullopt;
      is_transposed ^= transpose->permutation[0] == 1;
    }
    return is_transposed;
  }

  bool SumsAlongBlocks(const FlatOp& op, const Widening& weights) const {
    return op.As<prim::MatMul>() != nullptr && IsTransposed(weights) == true &&
           old_.type(op.results[0]).dtype != kF64 &&
           old_.type(weights.op->operands[1]).dtype != kF64;
  }

  ValueId WriteBlockProduct(const FlatOp& op, const Widening& weights) {
    std::vector<ValueId> operands = {As(op.operands[0], kF32)};
    operands.insert(operands.end(), weights.op->operands.begin(),
                    weights.op->operands.end());
    const TensorType& type = old_.type(op.results[0]);
    const BlockMatMul product = {.bits =
                                     weights.op->As<prim::Dequantize>()->bits};
    return As(writer_.Add(product, operands, {TensorType{kF32, type.shape}})
                  .results[0],
              type.dtype);
  }

  // The body widens constants for itself, and gets empty tensors instead.
  void MoveWideningsInto(FlatBody& body, const FlatOp& op, FlatOp& kept) {
    std::optional<GraphWriter> inner;
    std::vector<ValueId> emptied;
    for (int input = static_cast<int>(body.feeds.size()),
             slot = body.first_slot;
         input < body.graph.inputs.size(); ++input, ++slot) {
      const std::optional<Widening> widening =
          op.OnlyPassesOn(slot) ? widenings_.Behind(op.operands[slot])
                                : std::nullopt;
      if (!widening || !IsWorthMoving(*widening)) continue;
      if (!inner) inner.emplace(body.graph, additions_);
      inner->NameAfter({.name = widening->op->name});
      std::vector<ValueId> sources;
      for (const ValueId source : widening->op->operands)
        sources.push_back(inner->AddConstant(*constants_.at(source)));
      inner->Replace(emptied.emplace_back(body.graph.inputs[input]),
                     widening->Write(*inner, sources));
      kept.operands[slot] = writer_.AddConstant(Array());
    }
    if (!inner) return;
    for (int32_t i = 0; i < body.graph.ops.size(); ++i) inner->Keep(i);
    body.graph = std::move(*inner).Finish();
    for (const ValueId input : emptied) {
      body.graph.types[input.index()] =
          &additions_.types.emplace_back(Array().type());
    }
  }

  bool IsWorthMoving(const Widening& widening) const {
    return old_.type(widening.op->results[0]).rank() >= 2 &&
           std::ranges::all_of(widening.op->operands, [&](ValueId operand) {
             return constants_.contains(operand);
           });
  }

  const FlatGraph& old_;
  const Target& target_;
  Additions& additions_;
  const Widenings widenings_;
  const absl::flat_hash_map<ValueId, const Array*> constants_;
  GraphWriter writer_;
};

bool ReadsWidening(const FlatGraph& graph) {
  const Widenings widenings(graph);
  return std::ranges::any_of(graph.ops, [&](const FlatOp& op) {
    return (op.traits.is_product || op.As<prim::Gather>() != nullptr ||
            !op.bodies.empty()) &&
           std::ranges::any_of(op.operands, [&](ValueId operand) {
             return widenings.Behind(operand).has_value();
           });
  });
}

bool IsNarrow(const TensorType* type) {
  return type->dtype != kBool && ByteSize(type->dtype) < ByteSize(kF32);
}

void ReadNarrowIn(FlatGraph& graph, const Target& target,
                  Additions& additions) {
  if (std::ranges::any_of(graph.types, IsNarrow)) {
    if (ReadsWidening(graph))
      graph = NarrowRewriter(graph, target, additions).Run();
    WidenAgainForLaterReaders(graph, additions);
  }
  for (FlatOp& op : graph.ops) {
    for (FlatBody& body : op.bodies)
      ReadNarrowIn(body.graph, target, additions);
  }
}

}  // namespace

void ReadNarrowTensors(FlatProgram& program, const Target& target,
                       Additions& additions) {
  for (std::optional<FlatContext>& context : program.contexts) {
    if (context) ReadNarrowIn(context->graph, target, additions);
  }
}

}  // namespace sluice::lowering
