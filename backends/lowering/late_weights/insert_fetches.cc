#include "sluice/backends/lowering/late_weights/insert_fetches.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/late_weights/late_value.h"

namespace sluice::lowering {
namespace {

// What all the graphs of a program share.
struct Insertion {
  absl::FunctionRef<bool(const Array&)> is_late;
  Additions& additions;
  std::vector<Fetches> constants;
  absl::flat_hash_map<ConstantKey, int> positions;  // Among those.
};

double GuessedPasses(const FlatOp& op) {
  constexpr int64_t kPassesOfWhile = 16;
  if (const auto* loop = op.As<prim::Repeat>())
    return static_cast<double>(loop->count);
  return op.traits.is_loop ? kPassesOfWhile : 1;
}

class FetchInserter {
 public:
  // `passes` is how often the graph runs in one run of the program.
  FetchInserter(Insertion& insertion, const FlatGraph& old, double passes)
      : insertion_(insertion),
        old_(old),
        passes_(passes),
        writer_(old, insertion.additions),
        is_awaited_(AwaitedOps(old)) {
    for (const auto& [value, array] : old.constants) {
      if (array->element_count() > 1 && insertion.is_late(*array))
        late_[value] = {*array};
    }
  }

  // The graph fetches this input for itself, and gets an empty tensor instead.
  void MakeLate(int input, const LateValue& value) {
    late_[old_.inputs[input]] = value;
    emptied_.push_back(input);
  }

  FlatGraph Run() && {
    for (int32_t i = 0; i < old_.ops.size(); ++i) Write(i);
    FlatGraph graph = FinishOutputs();
    for (const int input : emptied_) {
      graph.inputs[input] = graph.inputs.back();
      graph.inputs.pop_back();
    }
    // Only a fetch is left to read a late constant, and has one of its own.
    std::erase_if(graph.constants, [&](const auto& constant) {
      return late_.contains(constant.first);
    });
    return graph;
  }

 private:
  using Operands = decltype(FlatOp::operands);

  // A copy that the ops just after its reader may read too.
  struct Recent {
    ValueId old;
    ValueId copy;
    int32_t reader = 0;
  };

  const LateValue* Late(ValueId value) const {
    const auto found = late_.find(value);
    return found != late_.end() ? &found->second : nullptr;
  }

  void Write(int32_t i) {
    const FlatOp& op = old_.ops[i];
    const LateValue* first =
        op.operands.empty() ? nullptr : Late(op.operands[0]);
    // An op with an ordering edge must stay where it is.
    if (first != nullptr && op.after.empty() && !is_awaited_[i]) {
      if (auto value = first->Through(op, old_.type(op.operands[0]).shape)) {
        late_[op.results[0]] = *std::move(value);
        writer_.Keep(i);  // Nothing will need it.
        return;
      }
    }
    writer_.StandFor({i});
    Operands operands = op.operands;
    const auto supply = [&](int slot) {
      ValueId& operand = operands[slot];
      if (Late(operand) == nullptr || !op.Reads(slot)) {
        operand = writer_.Current(operand);
      } else if (op.OnlyPassesOn(slot)) {
        operand = writer_.AddConstant(Array());
      } else {
        operand = CopyOf(operand, op, i);
      }
    };
    for (int slot = 1; slot < operands.size(); ++slot) supply(slot);
    if (first != nullptr && WriteLookup(*first, op, operands)) return;
    if (!operands.empty()) supply(0);

    std::vector<FlatBody> bodies;
    bodies.reserve(op.bodies.size());
    for (const FlatBody& body : op.bodies) bodies.push_back(Rewrite(op, body));
    FlatOp& kept = writer_.Keep(i);
    kept.operands = std::move(operands);
    kept.bodies = std::move(bodies);
  }

  FlatBody Rewrite(const FlatOp& op, const FlatBody& body) {
    constexpr double kMostPasses = 1e30;  // Keeps nested loops' counts finite.
    FetchInserter inner(insertion_, body.graph,
                        std::min(passes_ * GuessedPasses(op), kMostPasses));
    int slot = body.first_slot;
    for (auto input = static_cast<int>(body.feeds.size());
         input < body.graph.inputs.size(); ++input, ++slot) {
      const LateValue* value = Late(op.operands[slot]);
      if (value != nullptr && op.OnlyPassesOn(slot))
        inner.MakeLate(input, *value);
    }
    return {std::move(inner).Run(), body.name, body.feeds, body.first_slot,
            body.results};
  }

  FlatGraph FinishOutputs() {
    for (int i = 0; i < emptied_.size(); ++i) writer_.AddInput(Array().type());
    for (const ValueId output : old_.outputs) {
      if (Late(output) == nullptr || writer_.Current(output) != output)
        continue;
      writer_.Replace(output, CopyOf(output, {.name = "result"},
                                     static_cast<int32_t>(old_.ops.size())));
    }
    return std::move(writer_).Finish();
  }

  ValueId CopyOf(ValueId value, const FlatOp& reader, int32_t position) {
    constexpr int32_t kNearOps = 16;
    if (recent_.old == value && position - recent_.reader <= kNearOps) {
      recent_.reader = position;
      return recent_.copy;
    }
    const ValueId copy = Fetching(*Late(value), reader, std::nullopt);
    recent_ = {value, copy, position};
    return copy;
  }

  ValueId Fetching(const LateValue& value, const FlatOp& reader,
                   const std::optional<Positions>& part) {
    writer_.NameAfter(
        {.origin = reader.origin, .name = absl::StrCat(reader.name, "/fetch")});
    FetchWriter fetch(writer_, value);
    const ValueId result = part ? fetch.Part(*part) : fetch.Whole();
    writer_.NameAfter(reader);

    constexpr double kBytesToStart =
        4096;  // For each piece, as a block is read.
    const auto [position, is_new] = insertion_.positions.try_emplace(
        KeyOfConstant(value.constant), insertion_.constants.size());
    if (is_new) insertion_.constants.push_back({value.constant, reader.name});
    Fetches& fetches = insertion_.constants[position->second];
    const TensorType& copy = writer_.type(fetch.copy());
    const TensorType& cast = writer_.type(result);
    const int64_t bytes =
        copy.byte_size() + (cast.dtype != copy.dtype ? cast.byte_size() : 0);
    fetches.bytes_read +=
        passes_ * (kBytesToStart * static_cast<double>(fetch.pieces()) +
                   static_cast<double>(bytes));
    fetches.most_bytes = std::max(fetches.most_bytes, bytes);
    return result;
  }

  // Fetches only the slices that the op reads, if they are not all of them.
  bool WriteLookup(const LateValue& table, const FlatOp& op,
                   Operands operands) {
    const Shape& shape = old_.type(op.operands[0]).shape;
    const auto is_part = [&](int64_t axis, int64_t count) {
      return count < shape[axis] && FetchWriter(writer_, table).HasParts(axis);
    };
    ValueId result;
    if (const auto* gather = op.As<prim::Gather>()) {
      const int64_t axis = gather->axis;
      const TensorType& indices = old_.type(op.operands[1]);
      const int64_t count = indices.shape[axis];
      if (indices.element_count() != count || !is_part(axis, count))
        return false;
      const ValueId rows = Wrapped(AsIndex(operands[1], {count}), shape[axis]);
      result = Fetching(table, op,
                        Positions{axis, count, Clamped(rows, shape[axis] - 1)});
    } else if (const auto* slice = op.As<prim::DynamicSlice>()) {
      int k = 0;
      while (k < slice->axes.size() &&
             !is_part(slice->axes[k], slice->sizes[k]))
        ++k;
      if (k == slice->axes.size()) return false;
      Positions part = {slice->axes[k], slice->sizes[k]};
      part.start =
          Clamped(AsIndex(operands[1 + k], {}), shape[part.axis] - part.count);
      result = operands[0] = Fetching(table, op, part);
      // Along the axis that is cut already, its start is clamped to 0.
      if (slice->axes.size() > 1) result = writer_.Add(*slice, operands);
    } else if (op.As<prim::Slice>()) {
      const auto part = table.Through(op, shape);
      if (!part) return false;
      result = Fetching(*part, op, std::nullopt);
    } else {
      return false;
    }
    writer_.Replace(op.results[0], result);
    return true;
  }

  ValueId Apply(ScalarFunction function, ValueId x, int64_t integer) {
    return writer_.Add(prim::Elementwise{function},
                       {x, writer_.Integer(integer)});
  }

  ValueId AsIndex(ValueId x, Shape shape) {
    if (writer_.type(x).dtype == kU64) {
      const ValueId most = writer_.AddConstant(
          Array::Scalar<uint64_t>(std::numeric_limits<int64_t>::max()));
      x = writer_.Add(prim::Elementwise{ScalarFunction::kMin}, {x, most});
    }
    return writer_.Add(prim::Reshape{std::move(shape)},
                       {writer_.Add(prim::Cast{kI64}, {x})});
  }

  // A negative index counts from the end.
  ValueId Wrapped(ValueId index, int64_t extent) {
    using enum ScalarFunction;
    return writer_.Add(
        prim::Elementwise{kSelect},
        {Apply(kLess, index, 0), Apply(kAdd, index, extent), index});
  }

  ValueId Clamped(ValueId index, int64_t highest) {
    using enum ScalarFunction;
    return Apply(kMin, Apply(kMax, index, 0), highest);
  }

  Insertion& insertion_;
  const FlatGraph& old_;
  double passes_;
  GraphWriter writer_;
  std::vector<bool> is_awaited_;  // By op.
  absl::node_hash_map<ValueId, LateValue> late_;
  std::vector<int> emptied_;  // Inputs.
  Recent recent_;
};

}  // namespace

LateProgram InsertFetches(const FlatProgram& program,
                          absl::FunctionRef<bool(const Array&)> is_late,
                          Additions& additions) {
  // The other contexts run only when the host reads or writes a variable.
  constexpr double kSeldom = 1.0 / 16;
  Insertion insertion = {is_late, additions};
  FlatProgram late = {program.source, program.streams, program.globals};
  for (int i = 0; i < program.contexts.size(); ++i) {
    const std::optional<FlatContext>& context = program.contexts[i];
    if (!context) continue;
    const bool is_run = i == static_cast<int>(ExecutionContext::kNormal);
    late.contexts[i] = {
        FetchInserter(insertion, context->graph, is_run ? 1 : kSeldom).Run(),
        context->sources, context->destinations};
  }
  return {std::move(late), std::move(insertion.constants)};
}

}  // namespace sluice::lowering
