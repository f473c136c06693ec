#include "sluice/backends/lowering/region.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/control.h"
#include "sluice/backends/lowering/evaluate.h"
#include "sluice/backends/lowering/fusion.h"
#include "sluice/backends/lowering/library.h"
#include "sluice/backends/lowering/own_steps.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

using Role = Fusion::Role;

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

// Walks the flat graph in order, and gives each value that goes to memory a
// view.
class RegionWriter {
 public:
  RegionWriter(Context& context, const FlatGraph& graph, Draft& draft)
      : context_(context),
        graph_(graph),
        draft_(draft),
        fusion_(Fuse(graph, context.target)),
        writer_(context, draft),
        views_(graph.types.size()),
        made_(graph.types.size(), kReady),
        done_(graph.ops.size(), kReady) {}

  absl::Status Run(const BoundRegion& bound) {
    for (int i = 0; i < views_.size(); ++i) {
      const TensorType& type = *graph_.types[i];
      if (type.element_count() == 0) views_[i] = writer_.Allocate(type);
    }
    for (int i = 0; i < graph_.inputs.size(); ++i) {
      view(graph_.inputs[i]) = bound.sources[i];
    }
    for (const auto& [value, array] : graph_.constants) {
      view(value) =
          DenseView({context_.buffers.AddConstant(*array)}, array->type());
    }
    std::vector<bool> needs_gate(graph_.ops.size());
    for (const FlatOp& op : graph_.ops) {
      for (int32_t i : op.after) needs_gate[i] = context_.fitter.recomputes();
    }
    std::vector<Event> firsts(graph_.ops.size());
    for (int32_t i = 0; i < graph_.ops.size(); ++i) {
      firsts[i] = static_cast<Event>(draft_.steps.size());
      SLUICE_RETURN_IF_ERROR(WriteOp(i));
      const Event first = firsts[i - graph_.ops[i].enclosed];
      if (needs_gate[i] && first < draft_.steps.size()) {
        done_[i] = writer_.Gate(first, done_[i]);
      }
    }
    Deliver(bound);
    return absl::OkStatus();
  }

 private:
  View& view(ValueId value) { return views_[value.index()]; }

  // A task for `ops`, after all that they read and are ordered after, and
  // `more`.
  Task TaskFor(const std::vector<int32_t>& ops, std::vector<Event> more = {}) {
    Task task;
    for (int32_t i : ops) {
      const FlatOp& op = graph_.ops[i];
      absl::StrAppend(&task.name, task.name.empty() ? "" : ", ", op.name);
      task.origins.push_back(op.origin);
      task.in_place |= op.source != nullptr && !op.source->updates.empty();
      for (int32_t before : op.after) more.push_back(done_[before]);
      // The pieces of a Concat each wait for their own operand.
      if (op.As<prim::Concat>()) continue;
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        if (op.Reads(slot)) more.push_back(made_[op.operands[slot].index()]);
      }
    }
    task.start = writer_.Join(std::move(more));
    return task;
  }

  static std::vector<int32_t> OpsOf(const Group& group) {
    std::vector<int32_t> ops;
    for (auto it = group.members.rbegin(); it != group.members.rend(); ++it) {
      ops.push_back(it->op);
    }
    return ops;
  }

  absl::Status WriteOp(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const Fusion::Choice& choice = fusion_.choices[i];
    if (choice.role == Role::kInside) return absl::OkStatus();
    if (choice.role == Role::kRoot) {
      WriteGroup(fusion_.groups[choice.index], choice.snapshot);
    } else if (choice.role == Role::kProduct) {
      WriteProduct(fusion_.products[choice.index]);
    } else if (op.source == nullptr) {
      writer_.Begin(TaskFor({i}));
    } else {
      SLUICE_RETURN_IF_ERROR(std::visit(
          [&](const auto* primitive) { return WriteAlone(*primitive, i); },
          prim::Unwrap(op.source->primitive)));
    }
    done_[i] = writer_.End();
    for (ValueId result : op.results) made_[result.index()] = done_[i];
    return absl::OkStatus();
  }

  // Where to put `value`: as its consumers wish, or else in the order
  // `natural`.
  View Allocate(StepWriter& writer, ValueId value,
                const std::vector<int64_t>& natural) const {
    const TensorType& type = graph_.type(value);
    switch (fusion_.wishes[value.index()].layout) {
      case Layout::kChannelsLast:
        return writer.Allocate(type, ChannelsLast(type.rank()));
      case Layout::kRowMajor:
        return writer.Allocate(type);
      case Layout::kAny:
        break;
    }
    return writer.Allocate(type, natural);
  }

  View Allocate(StepWriter& writer, ValueId value,
                const Expression& source) const {
    return Allocate(writer, value,
                    source.LoadOrder(graph_.type(value).rank())
                        .value_or(std::vector<int64_t>()));
  }

  void WriteGroup(const Group& group, bool snapshot) {
    const std::vector<int32_t> ops = OpsOf(group);
    const Task task = TaskFor(ops);
    writer_.Begin(task);
    if (!snapshot && std::ranges::all_of(ops, [&](int32_t i) {
          return fusion_.facts[i].kind == OpClass::kAxisMove;
        })) {
      for (int32_t i : ops) WriteView(graph_.ops[i]);
      return;
    }

    auto [expression, result] =
        Evaluate(graph_, group, views_, context_.buffers);
    Stage stage = Stage::kSetup;
    for (const Operand& load : expression.loads()) {
      stage = std::max(stage, context_.buffers[load.address.buffer].stage);
    }
    const bool ahead = fusion_.wishes[group.result.index()].weights &&
                       stage != Stage::kRun && task.start == kReady &&
                       !expression.loads().empty();
    std::optional<StepWriter> early;
    StepWriter& writer = ahead ? early.emplace(writer_.At(stage)) : writer_;
    const View& output = view(group.result) =
        Allocate(writer, group.result, expression);
    writer.Write(std::move(expression).Finish(result, output));
  }

  void WriteView(const FlatOp& op) {
    const Shape& shape = graph_.type(op.results[0]).shape;
    View x = view(op.operands[0]);
    if (const auto* transpose = op.As<prim::Transpose>()) {
      x = Transposed(x, transpose->permutation);
    } else if (const auto* slice = op.As<prim::Slice>()) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        x = Sliced(x, axis, slice->starts[axis], shape[axis],
                   slice->steps[axis]);
      }
    } else if (op.As<prim::Broadcast>()) {
      x = BroadcastTo(x, shape);
    } else if (std::optional<View> reshaped = Reshaped(x, shape)) {
      x = *std::move(reshaped);
    } else {
      x = DenseView(writer_.Clone(x).address, {x.dtype, shape});
    }
    view(op.results[0]) = std::move(x);
  }

  void WriteProduct(const Product& product) {
    writer_.Begin(TaskFor(product.ops));
    const FlatOp& op = graph_.ops[product.ops[0]];
    ProductOperands operands = {.input = view(op.operands[0]),
                                .weights = view(op.operands[1]),
                                .relu = product.relu};
    if (product.bias.valid()) operands.bias = view(product.bias);
    if (product.residual.valid()) operands.residual = view(product.residual);
    const TensorType& type = graph_.type(op.results[0]);
    const auto* conv = op.As<prim::Conv>();
    view(graph_.ops[product.ops.back()].results[0]) =
        conv != nullptr ? WriteConv(writer_, *conv, operands, type)
                        : WriteMatMul(writer_, operands, type);
  }

  // Begins the task of op `i` together with the group that it copies from
  // `slot`.
  Evaluation BeginPiece(int32_t i, int piece, std::vector<Event> more = {}) {
    const Group& group = fusion_.groups[fusion_.choices[i].index + piece];
    std::vector<int32_t> ops = OpsOf(group);
    ops.push_back(i);
    more.push_back(made_[group.result.index()]);
    writer_.Begin(TaskFor(ops, std::move(more)));
    return Evaluate(graph_, group, views_, context_.buffers);
  }

  void WritePiece(Evaluation piece, const View& target, Term offset = {}) {
    if (ElementCount(target.shape) == 0) return;
    writer_.Write(
        std::move(piece.expression).Finish(piece.result, target, offset));
  }

  absl::Status WriteAlone(const prim::Concat& concat, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    View& output = view(op.results[0]);
    const int axis = static_cast<int>(concat.axis);
    constexpr int kMostUnfencedPieces = 16;
    const bool is_wide = op.operands.size() > kMostUnfencedPieces;
    std::vector<Event> pieces;
    int64_t start = 0;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      Evaluation piece = BeginPiece(i, slot);
      if (slot == 0) {
        output = Allocate(writer_, op.results[0], piece.expression);
        // Outside the task, so that it waits for no piece's operands.
        if (is_wide) StepWriter(context_, draft_).Fence(output, op.name);
      }
      const int64_t size = graph_.type(op.operands[slot]).shape[axis];
      WritePiece(std::move(piece), Sliced(output, axis, start, size));
      pieces.push_back(writer_.End());
      start += size;
    }
    writer_.Begin({.start = writer_.Join(std::move(pieces))});
    if (is_wide) writer_.Fence(output, op.name);
    return absl::OkStatus();
  }

  absl::Status WriteAlone(const prim::Pad& pad, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    Evaluation piece = BeginPiece(i, 0);
    View inside = view(op.results[0]) =
        Allocate(writer_, op.results[0], piece.expression);
    const Shape& shape = graph_.type(op.operands[0]).shape;
    if (inside.shape != shape) writer_.Copy(view(op.operands[1]), inside);
    for (int axis = 0; axis < shape.size(); ++axis) {
      inside = Sliced(inside, axis, pad.low[axis], shape[axis],
                      pad.interior[axis] + 1);
    }
    WritePiece(std::move(piece), inside);
    return absl::OkStatus();
  }

  absl::Status WriteAlone(const prim::DynamicUpdate& update, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    Evaluation piece = BeginPiece(i, 0);
    View window = view(op.results[0]) =
        CloneToUpdate(writer_, view(op.operands[0]));
    const Shape& sizes = graph_.type(op.operands[1]).shape;
    Expression& e = piece.expression;
    Term offset;
    for (int k = 0; k < update.axes.size(); ++k) {
      const int64_t axis = update.axes[k];
      const View& start = view(op.operands[2 + k]);
      offset =
          e.AddOffset(offset, e.ToIndex(e.Load({start.address, start.dtype})),
                      window.shape[axis] - sizes[axis], window.strides[axis]);
    }
    window.shape = sizes;
    WritePiece(std::move(piece), window, offset);
    return absl::OkStatus();
  }

  template <OneOf<prim::Slice, prim::Reshape, prim::Broadcast> T>
  absl::Status WriteAlone(const T& /*primitive*/, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    writer_.Begin(TaskFor({i}));
    WriteView(op);
    View& result = view(op.results[0]);
    if (fusion_.choices[i].snapshot) result = writer_.Clone(result);
    return absl::OkStatus();
  }

  // The ops that work on views alone.
  template <OneOf<prim::Scan, prim::Scatter, prim::Pool, prim::Launch, prim::If,
                  prim::Repeat, prim::While, prim::Receive, prim::Send>
                T>
  absl::Status WriteAlone(const T& primitive, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    writer_.Begin(TaskFor({i}));
    Site site = {.op = op};
    for (ValueId operand : op.operands) site.operands.push_back(view(operand));
    for (ValueId result : op.results) site.types.push_back(graph_.type(result));
    SLUICE_ASSIGN_OR_RETURN(std::vector<View> results,
                            WriteSteps(writer_, primitive, site));
    for (int k = 0; k < results.size(); ++k) {
      view(op.results[k]) = std::move(results[k]);
    }
    return absl::OkStatus();
  }

  template <OneOf<prim::Elementwise, prim::Cast, prim::Assign, prim::Iota,
                  prim::Transpose, prim::DynamicSlice, prim::Gather,
                  prim::Reduce, prim::MatMul, prim::Conv, prim::Call>
                T>
  absl::Status WriteAlone(const T& /*primitive*/, int32_t /*i*/) {
    return absl::InternalError(absl::StrCat(
        T::kName, " is neither inlined nor part of a group or product"));
  }

  void Deliver(const BoundRegion& bound) {
    struct Copy {
      View from;
      const View* to;
      Event ready;
    };
    std::vector<Copy> copies;
    absl::flat_hash_set<BufferId> overwritten;
    for (int i = 0; i < graph_.outputs.size(); ++i) {
      const View& from = view(graph_.outputs[i]);
      const View& to = bound.destinations[i];
      const bool is_there = from.address == to.address && IsRowMajor(from);
      if (is_there || ElementCount(to.shape) == 0) continue;
      copies.push_back({from, &to, made_[graph_.outputs[i].index()]});
      overwritten.insert(to.address.buffer);
      draft_.destinations.push_back(to.address.buffer);
    }
    const std::string name = absl::StrCat(bound.name_prefix, "result");
    for (Copy& copy : copies) {
      if (!overwritten.contains(copy.from.address.buffer)) continue;
      writer_.Begin({.name = name, .start = copy.ready});
      copy.from = writer_.Clone(copy.from);
      copy.ready = writer_.End();
    }
    for (const Copy& copy : copies) {
      writer_.Begin({.name = name, .start = copy.ready});
      writer_.Copy(copy.from, *copy.to);
    }
  }

  Context& context_;
  const FlatGraph& graph_;
  Draft& draft_;
  const Fusion fusion_;
  StepWriter writer_;
  std::vector<View> views_;  // By value.
  std::vector<Event> made_;  // By value.
  std::vector<Event> done_;  // By op.
};

}  // namespace

absl::StatusOr<Arrangement> LowerRegion(Context& context,
                                        const BoundRegion& bound,
                                        BufferId arena) {
  Draft draft;
  {
    const FlatGraph graph =
        Flatten(context.program, bound.region, bound.name_prefix);
    SLUICE_RETURN_IF_ERROR(RegionWriter(context, graph, draft).Run(bound));
  }
  // Bodies are packed tightly; only the outermost block has room to spare.
  LowerOptions options = context.options;
  if (arena != context.arena) options.memory_budget.reset();
  return context.fitter.Fit(std::move(draft), arena, context.target.alignment(),
                            context.buffers, options);
}

}  // namespace sluice::lowering
