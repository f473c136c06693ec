#include "sluice/transforms/caches/any_length.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/replay.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/attention.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/transforms/caches/padding.h"
#include "sluice/transforms/fold.h"

namespace sluice::transforms {
namespace {

using internal::Caches;
using Written = absl::StatusOr<Tensor>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

absl::Status CannotPad(
    std::string_view why = "it cannot take a length that varies") {
  return absl::UnimplementedError(why);
}

bool AreSameArrays(const Array& a, const Array& b) {
  return a.type() == b.type() &&
         (internal::Deferred::Identity(a) == internal::Deferred::Identity(b) ||
          a == b);
}

// Writes the samples' ops again, on padded tensors.
class Generalizer {
 public:
  Generalizer(const Samples& samples, const Caches& caches, int64_t capacity)
      : samples_(samples),
        graph_(samples.graph()),
        caches_(caches),
        padder_(builder_, builder_.Input(Caches::kLengthInput, {kI64, {}}),
                samples.lengths().back(), capacity),
        values_(graph_.values.size()),
        makers_(graph_.values.size()),
        readers_(graph_.values.size()),
        known_(samples.programs().size()) {
    for (const Op& op : graph_.ops) {
      for (const ValueId value : op.operands) ++readers_[value.index()];
    }
    for (const Graph::Output& output : graph_.outputs)
      ++readers_[output.value.index()];
  }

  absl::StatusOr<Program> Run() && {
    for (const Graph::Input& input : graph_.inputs)
      SLUICE_RETURN_IF_ERROR(AddInput(input));
    for (const auto& [name, value, array] : graph_.variables)
      Define(value, builder_.Variable(name, array));
    for (int i = 0; i < graph_.constants.size(); ++i)
      SLUICE_RETURN_IF_ERROR(AddConstant(i));
    for (int i = 0; i < graph_.ops.size(); ++i) {
      if (const absl::Status status = AddOp(OpId(i)); !status.ok())
        return Annotate(status, graph_.OpName(OpId(i)));
    }
    for (const Graph::Output& output : graph_.outputs)
      SLUICE_RETURN_IF_ERROR(AddOutput(output));
    for (const auto& [variable, present] : updates_) Assign(variable, present);
    return std::move(builder_).Build();
  }

 private:
  Padded& at(ValueId value) { return values_[value.index()]; }
  Padded& operand(int slot) { return at(op_->operands[slot]); }

  void Define(ValueId value, Tensor tensor,
              std::optional<double> fill = std::nullopt) {
    at(value) = {std::move(tensor), samples_.ExtentsOf(value), fill};
  }

  absl::Status AddInput(const Graph::Input& input) {
    const Lines extents = samples_.ExtentsOf(input.value);
    const TensorType type = {graph_.type(input.value).dtype,
                             padder_.RoomFor(extents)};
    if (std::ranges::count(caches_.all, input.name, &Caches::Cache::past) > 0) {
      variables_[input.name] = builder_.Variable(input.name, EmptyCache(type));
      Define(input.value, variables_[input.name], 0);
    } else if (std::ranges::count(caches_.masks, input.name,
                                  &Caches::Mask::name) > 0) {
      Define(input.value, builder_.Input(input.name, type), 0);
    } else if (AnyVaries(extents)) {
      return CannotPad("only a cache or a mask may follow the length");
    } else {
      Define(input.value, builder_.Input(input.name, type));
    }
    return absl::OkStatus();
  }

  // One that differs between the samples comes from a shape.
  absl::Status AddConstant(int place) {
    const auto& [name, value, array] = graph_.constants[place];
    if (std::ranges::all_of(samples_.programs(), [&](const Program& program) {
          return AreSameArrays(program.main().constants[place].array,
                               graph_.constants[place].array);
        })) {
      Define(value, builder_.Constant(array, name));
      return absl::OkStatus();
    }
    bool are_whole = array.element_count() <= kMaxRank &&
                     !AnyVaries(samples_.ExtentsOf(value));
    if (!are_whole) return CannotPad("a table depends on the length");
    const std::optional<Lines> lines = samples_.Fit([&](const Graph& graph) {
      const Array& given = graph.constants[place].array;
      const Array wide = given.Cast(kI64).value();
      are_whole &= wide.Cast(given.dtype()).value() == given;
      return std::vector(wide.values<int64_t>().begin(),
                         wide.values<int64_t>().end());
    });
    if (!lines || !are_whole)
      return CannotPad("a constant is no multiple of the length");
    std::vector<Tensor> elements;
    for (const Line line : *lines) elements.push_back(padder_.ValueOf(line));
    Define(value, Cast(Reshape(Stack(elements), array.shape()), array.dtype()));
    shapes_.insert(value);
    return absl::OkStatus();
  }

  // Whether the op only picks or joins the numbers of shapes and constants.
  // What is computed from a length may agree at all the samples by chance.
  bool RearrangesShapes() {
    const Primitive& primitive = op_->primitive;
    const bool moves =
        primitive.As<prim::Slice>() || primitive.As<prim::Reshape>() ||
        primitive.As<prim::Concat>() || primitive.As<prim::Cast>() ||
        (primitive.As<prim::Gather>() && operand(1).tensor.constant());
    return IsSameInAllSamples() &&
           std::ranges::all_of(op_->operands, [&](ValueId value) {
             return at(value).tensor.constant() ||
                    (moves && shapes_.contains(value));
           });
  }

  bool IsSameInAllSamples() const {
    return std::ranges::all_of(
        samples_.programs(), [&](const Program& program) {
          return program.main().op(id_).primitive == op_->primitive;
        });
  }

  // A number from a shape that does not vary, such as the width of a head,
  // stays a constant.
  std::optional<Array> SteadyNumbers(ValueId value) {
    if (graph_.type(value).element_count() > kMaxRank) return std::nullopt;
    std::optional<Array> first;
    for (int i = 0; i < known_.size(); ++i) {
      const std::optional<Array> array =
          known_[i].Find(samples_.programs()[i].main(), value);
      if (!array || (first && *first != *array)) return std::nullopt;
      first = array;
    }
    return first;
  }

  absl::Status AddOp(OpId id) {
    op_ = &graph_.op(id);
    id_ = id;
    const NameScope scope(op_->scope);
    if (op_->results.size() != 1) return CannotPad();
    const ValueId result = op_->results[0];
    makers_[result.index()] = op_;
    if (RearrangesShapes()) {
      if (const std::optional<Array> numbers = SteadyNumbers(result)) {
        Define(result, builder_.Constant(*numbers));
        return absl::OkStatus();
      }
      shapes_.insert(result);
    }
    extents_ = samples_.ExtentsOf(result);
    if (std::ranges::any_of(extents_,
                            [](Line extent) { return extent.slope < 0; }))
      return CannotPad();
    fill_.reset();
    const bool is_steady =
        !AnyVaries(extents_) &&
        (op_->primitive.callees().empty() || IsSteadyComposite()) &&
        std::ranges::none_of(
            op_->operands, [&](ValueId value) { return at(value).varies(); }) &&
        IsSameInAllSamples();
    if (!is_steady && !op_->updates.empty()) return CannotPad();
    SLUICE_ASSIGN_OR_RETURN(
        Tensor tensor,
        is_steady ? AsItIs()
                  : std::visit([&](const auto* op) { return Write(*op); },
                               prim::Unwrap(op_->primitive)));
    SLUICE_RETURN_IF_ERROR(builder_.status());
    if (tensor.shape() != padder_.RoomFor(extents_)) return CannotPad();
    at(result) = {std::move(tensor), extents_, fill_};
    return absl::OkStatus();
  }

  Tensor Apply(const Primitive& primitive) {
    std::vector<Tensor> operands;
    operands.reserve(op_->operands.size());
    for (const ValueId value : op_->operands)
      operands.push_back(at(value).tensor);
    return builder_.Apply(primitive, operands, !op_->updates.empty()).output(0);
  }

  bool IsGraphSameInAllSamples(GraphId id) const {
    const Graph& graph = samples_.programs().back().graph(id);
    return std::ranges::all_of(samples_.programs(),
                               [&](const Program& program) {
                                 return id.index() < program.graphs.size() &&
                                        program.graph(id) == graph;
                               }) &&
           std::ranges::all_of(graph.ops, [&](const Op& op) {
             return std::ranges::all_of(
                 op.primitive.callees(), [&](GraphId callee) {
                   return IsGraphSameInAllSamples(callee);
                 });
           });
  }

  // As a user's op is, where no length reaches it.
  bool IsSteadyComposite() const {
    const Composite* composite =
        internal::CompositeOf(samples_.programs().back(), *op_);
    return composite != nullptr &&
           !internal::AttentionComposite::From(*composite) &&
           IsGraphSameInAllSamples(op_->primitive.callees()[0]);
  }

  Written AsItIs() {
    if (op_->primitive.callees().empty()) return Apply(op_->primitive);
    if (graph_ids_.empty()) {
      const internal::OpCall call("Call", {}, Location::current(),
                                  internal::Access::StateOf(builder_));
      graph_ids_ = internal::CopySubgraphs(samples_.programs().back());
      SLUICE_RETURN_IF_ERROR(call.status());
    }
    return Apply(internal::Renumbered(op_->primitive, graph_ids_));
  }

  // For an op that moves the padding with the elements.
  Written Moved(Written result) {
    fill_ = operand(0).fill;
    return result;
  }

  template <typename Primitive>
  const Primitive* MakerOf(ValueId value) const {
    const Op* maker = makers_[value.index()];
    return maker != nullptr ? maker->primitive.As<Primitive>() : nullptr;
  }

  // Whether the op has the operands x and its reduction over all that varies.
  bool HasOwnReduction(const Op& op, ScalarFunction function,
                       Combiner combiner) const {
    const auto* elementwise = op.primitive.As<prim::Elementwise>();
    if (elementwise == nullptr || elementwise->function != function)
      return false;
    const auto* reduce = MakerOf<prim::Reduce>(op.operands[1]);
    return reduce != nullptr && reduce->combiner == combiner &&
           !values_[op.operands[1].index()].varies() &&
           makers_[op.operands[1].index()]->operands[0] == op.operands[0];
  }

  // The padding of a softmax weighs nothing, which spares the masks that would
  // keep its attention from being recognised. Where that is not so, the whole
  // row is NaN.
  Written Write(const prim::Elementwise& op) {
    using enum ScalarFunction;
    const std::optional<double> first = operand(0).fill;
    if (first == -kInfinity && HasOwnReduction(*op_, kSub, Combiner::kMax))
      fill_ = -kInfinity;
    if (first == -kInfinity && op.function == kExp) fill_ = 0;
    if (first == 0 && HasOwnReduction(*op_, kDiv, Combiner::kSum) &&
        MakerOf<prim::Elementwise>(op_->operands[0]) != nullptr &&
        MakerOf<prim::Elementwise>(op_->operands[0])->function == kExp) {
      fill_ = 0;
    }
    if (op.function == kSelect && operand(2).fill == 0 &&
        operand(2).extents == extents_) {
      const std::optional<Array> other = operand(1).tensor.constant();
      if (other && other->element_count() == 1 &&
          other->Cast(kF64).value().values<double>()[0] == 0)
        fill_ = 0;
    }
    return AsItIs();
  }

  Written Write(const prim::Cast& op) {
    return IsFloat(op.dtype) ? Moved(AsItIs()) : AsItIs();
  }
  Written Write(const prim::Transpose& /*op*/) { return Moved(AsItIs()); }
  Written Write(const prim::Iota& op) {
    return Apply(prim::Iota{op.dtype, padder_.RoomFor(extents_), op.axis});
  }

  Written Write(const prim::Broadcast& /*op*/) {
    const auto varying = [](const Lines& extents) {
      return std::ranges::count_if(extents, &Line::varies);
    };
    if (varying(extents_) == varying(operand(0).extents))
      fill_ = operand(0).fill;
    return Apply(prim::Broadcast{padder_.RoomFor(extents_)});
  }

  Written Write(const prim::Reshape& /*op*/) {
    const int64_t ops = std::ssize(builder_.current_graph().ops);
    Written result = padder_.Reshape(operand(0), extents_);
    // Only a plain reshape leaves the padding where it was.
    return std::ssize(builder_.current_graph().ops) == ops + 1
               ? Moved(std::move(result))
               : result;
  }

  Written Write(const prim::Slice& op) {
    const auto slice_of = [&](const Graph& graph) {
      return graph.op(id_).primitive.As<prim::Slice>();
    };
    const std::optional<Lines> starts = samples_.Fit(
        [&](const Graph& graph) { return slice_of(graph)->starts; });
    const std::optional<Lines> steps = samples_.Fit(
        [&](const Graph& graph) { return slice_of(graph)->steps; });
    if (!starts || !steps || AnyVaries(*steps)) return CannotPad();
    bool keeps_padding = true;
    for (int axis = 0; axis < extents_.size(); ++axis) {
      keeps_padding &=
          !extents_[axis].varies() ||
          (extents_[axis] == operand(0).extents[axis] && op.steps[axis] == 1);
    }
    if (keeps_padding) fill_ = operand(0).fill;
    return padder_.Slice(operand(0), *starts, op.steps, extents_);
  }

  // Whether the Concat makes a cache's present of its past, which nothing else
  // reads, and the new positions.
  bool AppendsToCache() {
    const ValueId past = op_->operands[0];
    const auto input =
        std::ranges::find(graph_.inputs, past, &Graph::Input::value);
    if (input == graph_.inputs.end() || op_->operands.size() != 2 ||
        operand(1).varies() || readers_[past.index()] != 1)
      return false;
    const auto cache =
        std::ranges::find(caches_.all, input->name, &Caches::Cache::past);
    return cache != caches_.all.end() &&
           std::ranges::find(graph_.outputs, cache->present,
                             &Graph::Output::name)
                   ->value == op_->results[0];
  }

  Written Write(const prim::Concat& op) {
    if (!extents_[op.axis].varies()) return AsItIs();
    std::vector<Padded> pieces;
    pieces.reserve(op_->operands.size());
    for (const ValueId value : op_->operands) pieces.push_back(at(value));
    if (pieces[0].varies() && pieces[0].fill == 0 &&
        std::ranges::count_if(pieces, &Padded::varies) == 1)
      fill_ = 0;
    if (AppendsToCache()) {
      appended_.insert(op_->results[0]);
      return DynamicUpdateInPlace(pieces[0].tensor, pieces[1].tensor, op.axis,
                                  padder_.ValueOf(pieces[0].extents[op.axis]));
    }
    return padder_.Concat(pieces, op.axis, extents_);
  }

  Written Write(const prim::Pad& op) {
    for (const Program& program : samples_.programs()) {
      if (program.main().op(id_).primitive != op_->primitive)
        return CannotPad();
    }
    for (int axis = 0; axis < extents_.size(); ++axis) {
      if (extents_[axis].varies() &&
          (op.low[axis] != 0 || op.high[axis] != 0 || op.interior[axis] != 0))
        return CannotPad();
    }
    return AsItIs();
  }

  Written Write(const prim::Gather& op) {
    return padder_.Gather(operand(0), operand(1).tensor, op.axis);
  }

  Written Write(const prim::Scatter& op) {
    return padder_.Scatter(operand(0), operand(1).tensor, operand(2), op.axis,
                           op.combiner);
  }

  Written Write(const prim::Reduce& op) {
    if (std::ranges::none_of(op.axes, [&](int64_t axis) {
          return operand(0).extents[axis].varies();
        }))
      return AsItIs();
    constexpr double kIdentities[] = {0, 1, kInfinity, -kInfinity};
    double identity = kIdentities[static_cast<int>(op.combiner)];
    if (operand(0).tensor.dtype() == kBool) identity = identity > 0 ? 1 : 0;
    // Later readers see the new padding too, as the rest of a softmax must.
    Padded& x = operand(0);
    x = {padder_.Filled(x, AllAxes(x.extents), identity), x.extents, identity};
    return AsItIs();
  }

  Written Write(const prim::Scan& op) {
    return op.reverse && extents_[op.axis].varies() ? CannotPad() : AsItIs();
  }

  Written Write(const prim::MatMul& /*op*/) {
    const Tensor left =
        padder_.Filled(operand(0), {std::ssize(operand(0).extents) - 1}, 0);
    return builder_
        .Apply(op_->primitive,
               {left, padder_.Filled(operand(1),
                                     {std::ssize(operand(1).extents) - 2}, 0)})
        .output(0);
  }

  Written Write(const prim::Call& op) {
    const std::optional<Composite>& composite =
        samples_.programs().back().graph(op.callee).composite;
    const auto attention = composite
                               ? internal::AttentionComposite::From(*composite)
                               : std::nullopt;
    if (!attention || attention->is_gradient) return CannotPad();
    AttentionOptions options = {.scale = attention->scale,
                                .softcap = attention->cap};
    if (op_->operands.size() > 3) options.bias = operand(3).tensor;
    if (const Line keys = operand(1).extents.end()[-2]; keys.varies())
      options.length = padder_.ValueOf(keys);
    if (operand(0).extents.back().varies()) return CannotPad();
    return Attention(operand(0).tensor, operand(1).tensor, operand(2).tensor,
                     options);
  }

  Written Write(const auto& /*other*/) { return CannotPad(); }

  absl::Status AddOutput(const Graph::Output& output) {
    const Padded& value = at(output.value);
    const auto cache =
        std::ranges::find(caches_.all, output.name, &Caches::Cache::present);
    if (cache == caches_.all.end()) {
      if (value.varies())
        return Annotate(CannotPad("its shape depends on the length"), "output ",
                        Quoted(output.name));
      builder_.Output(output.name, value.tensor);
      return absl::OkStatus();
    }
    if (appended_.contains(output.value)) return absl::OkStatus();
    updates_.emplace_back(variables_.at(cache->past),
                          padder_.Filled(value, AllAxes(value.extents), 0));
    return absl::OkStatus();
  }

  const Samples& samples_;
  const Graph& graph_;
  const Caches& caches_;
  Builder builder_;
  Padder padder_;
  std::vector<Padded> values_;     // By value of the samples.
  std::vector<const Op*> makers_;  // Likewise.
  std::vector<GraphId>
      graph_ids_;             // Of the builder's copies, once one is needed.
  std::vector<int> readers_;  // Likewise.
  std::vector<KnownValues> known_;                      // By sample.
  absl::flat_hash_map<std::string, Tensor> variables_;  // Of the caches.
  std::vector<std::pair<Tensor, Tensor>> updates_;
  absl::flat_hash_set<ValueId> shapes_;    // Their numbers lie on lines.
  absl::flat_hash_set<ValueId> appended_;  // Presents that need no update.

  // Of the op that is being written, and its result.
  OpId id_;
  const Op* op_ = nullptr;
  Lines extents_;
  std::optional<double> fill_;
};

}  // namespace

absl::StatusOr<Program> ForAnyLength(const Samples& samples,
                                     const Caches& caches, int64_t capacity) {
  return Generalizer(samples, caches, capacity).Run();
}

Array EmptyCache(TensorType type) {
  return internal::Deferred::Make(std::move(type),
                                  [](absl::Span<std::byte> bytes) {
                                    std::ranges::fill(bytes, std::byte{0});
                                    return absl::OkStatus();
                                  });
}

}  // namespace sluice::transforms
