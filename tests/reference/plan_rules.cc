#include "sluice/tests/reference/plan_rules.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_split.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

// The message is the rule itself.
#define SLUICE_REQUIRE(...) \
  if (!(__VA_ARGS__)) return FailedPrecondition("broken rule: " #__VA_ARGS__)

namespace sluice::reference {
namespace {

using lowering::Block;
using lowering::FusedStep;
using lowering::Instruction;
using lowering::RegisterType;
using lowering::Strides;
using lowering::View;
using Kind = Instruction::Kind;

absl::Status CheckInstruction(const FusedStep& step, int position) {
  const Instruction& self = step.code[position];
  std::vector<DType> arguments;
  for (int32_t argument : self.arguments) {
    if (argument == Instruction::kNone) break;
    SLUICE_REQUIRE(argument >= 0 && argument < position);
    arguments.push_back(RegisterType(step.code[argument].dtype));
  }
  SLUICE_REQUIRE(std::ranges::count(step.code, self) == 1);
  SLUICE_REQUIRE(self.kind == Kind::kLoad || self.kind == Kind::kCast ||
                 self.dtype == RegisterType(self.dtype));
  switch (self.kind) {
    case Kind::kLoad:
      SLUICE_REQUIRE(self.index >= 0 && self.index < step.loads.size());
      SLUICE_REQUIRE(self.dtype == step.loads[self.index].dtype);
      SLUICE_REQUIRE(arguments.empty() || arguments == std::vector{kI64});
      break;
    case Kind::kIndex:
      SLUICE_REQUIRE(self.index >= 0 && self.index < step.index_weights.size());
      SLUICE_REQUIRE(self.dtype == kI64);
      [[fallthrough]];
    case Kind::kConstant:
      SLUICE_REQUIRE(arguments.empty());
      break;
    case Kind::kCast:
      SLUICE_REQUIRE(arguments.size() == 1);
      break;
    case Kind::kReduce:
      SLUICE_REQUIRE(arguments == std::vector{self.dtype});
      break;
    case Kind::kScalar: {
      const ScalarFunctionInfo& info = InfoOf(self.function);
      SLUICE_REQUIRE(arguments.size() == info.arity);
      std::vector<DType> expected(info.arity, arguments.back());
      if (self.function == ScalarFunction::kSelect) expected[0] = kBool;
      SLUICE_REQUIRE(arguments == expected);
      SLUICE_REQUIRE(Contains(info.domain, arguments.back()));
      SLUICE_REQUIRE(self.dtype ==
                     (info.returns_bool ? kBool : arguments.back()));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAxes(const FusedStep& step) {
  const int rank = static_cast<int>(step.extents.size());
  const int kept = rank - step.reduced_rank;
  SLUICE_REQUIRE(kept >= 0 && kept <= rank);
  std::vector<Strides> all = step.index_weights;
  SLUICE_REQUIRE(!step.stores.empty());
  all.push_back(step.store().strides);
  for (const lowering::Operand& load : step.loads) all.push_back(load.strides);
  for (const Strides& strides : all) SLUICE_REQUIRE(strides.size() == rank);

  for (int axis = 0; axis < rank; ++axis) {
    SLUICE_REQUIRE(step.extents[axis] > 1);
    const bool stores_per_row =
        axis >= kept && step.store().strides.back() == 0;
    SLUICE_REQUIRE((step.store().strides[axis] == 0) == stores_per_row);
    const bool could_merge =
        axis > 0 && axis != kept &&
        std::ranges::all_of(all, [&](const Strides& strides) {
          return strides[axis - 1] == strides[axis] * step.extents[axis];
        });
    SLUICE_REQUIRE(!could_merge);
  }
  return absl::OkStatus();
}

absl::Status CheckFused(const FusedStep& step) {
  SLUICE_RETURN_IF_ERROR(CheckAxes(step));
  const int size = static_cast<int>(step.code.size());
  std::vector<bool> used(size);
  bool reduces = false;
  for (int i = 0; i < size; ++i) {
    SLUICE_RETURN_IF_ERROR(
        Annotate(CheckInstruction(step, i), "instruction ", i));
    reduces |= step.code[i].kind == Kind::kReduce;
    for (int32_t argument : step.code[i].arguments) {
      if (argument != Instruction::kNone) used[argument] = true;
    }
  }
  SLUICE_REQUIRE(reduces == (step.reduced_rank > 0));
  for (const lowering::Store& store : step.stores) {
    SLUICE_REQUIRE(store.value >= 0 && store.value < size);
    SLUICE_REQUIRE(RegisterType(step.code[store.value].dtype) ==
                   RegisterType(store.dtype));
    SLUICE_REQUIRE(store.strides == step.store().strides);
    SLUICE_REQUIRE(std::ranges::count(step.stores, store.address,
                                      &lowering::Store::address) == 1);
    used[store.value] = true;
  }
  SLUICE_REQUIRE(step.stores.size() == 1 ||
                 (!reduces && step.store_offset == Instruction::kNone));
  if (step.store_offset != Instruction::kNone) {
    SLUICE_REQUIRE(step.store_offset >= 0 && step.store_offset < size);
    SLUICE_REQUIRE(step.code[step.store_offset].dtype == kI64);
    used[step.store_offset] = true;
  }
  SLUICE_REQUIRE(std::ranges::count(used, false) == 0);
  return absl::OkStatus();
}

// Whether the elements are adjacent, with the axes of `order` innermost first.
bool IsPacked(const View& view, const std::vector<int>& order) {
  int64_t stride = 1;
  for (int axis : order) {
    if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return true;
}

absl::Status CheckProductDTypes(const lowering::LibraryStep& step) {
  const DType input = step.input.dtype;
  const DType weights = step.weights.dtype;
  const DType output = step.output.dtype;
  const auto is_byte = [](DType dtype) { return dtype == kU8 || dtype == kI8; };
  const bool of_bytes = is_byte(input) && is_byte(weights);
  if (const auto& rescale = step.epilogue.rescale) {
    SLUICE_REQUIRE(of_bytes && !step.epilogue.residual && !step.epilogue.clamp);
    SLUICE_REQUIRE(rescale->zero ? is_byte(output) : output == kF32);
  } else if (!of_bytes || output != kI32) {
    SLUICE_REQUIRE(input == output);
    SLUICE_REQUIRE(weights == output ||
                   (output == kF32 && (weights == kF16 || weights == kBF16)));
  }
  return absl::OkStatus();
}

absl::Status CheckBlocks(const lowering::BlockMatMulStep& step) {
  std::vector<TensorType> operands = {step.weights.type(), step.scales.type()};
  if (step.zeros) operands.push_back(step.zeros->type());
  const auto matrix = prim::Dequantize{step.bits}.Infer(operands);
  SLUICE_REQUIRE(matrix.ok() && !step.packed && !step.epilogue.rescale);
  const int64_t rows = step.input.shape[0];
  SLUICE_REQUIRE(
      (step.input.type() == TensorType{kF32, {rows, matrix->shape[1]}}));
  SLUICE_REQUIRE(
      (step.output.type() == TensorType{kF32, {rows, matrix->shape[0]}}));
  SLUICE_REQUIRE(IsPacked(step.weights, {2, 1, 0}));
  for (const View& view :
       {step.input, step.output, step.scales, step.zeros.value_or(step.scales)})
    SLUICE_REQUIRE(IsPacked(view, {1, 0}));
  return absl::OkStatus();
}

absl::Status CheckLibrary(const lowering::LibraryStep& step, bool is_conv) {
  SLUICE_RETURN_IF_ERROR(CheckProductDTypes(step));
  const int rank = step.output.rank();
  for (const View* view : {&step.input, &step.weights, &step.output}) {
    SLUICE_REQUIRE(view->rank() == rank && view->strides.size() == rank);
    SLUICE_REQUIRE(ElementCount(view->shape) > 0);
    for (int axis = 0; !is_conv && axis < rank - 2; ++axis) {
      SLUICE_REQUIRE(view->shape[axis] == step.output.shape[axis]);
      SLUICE_REQUIRE(view->shape[axis] > 1);
    }
  }
  std::vector<int> order;
  if (is_conv) order.push_back(1);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!is_conv || axis != 1) order.push_back(axis);
  }
  SLUICE_REQUIRE(IsPacked(step.output, order));
  SLUICE_REQUIRE(!is_conv || IsPacked(step.input, order));
  SLUICE_REQUIRE(step.stable_weights || !step.packed);
  return absl::OkStatus();
}

// `others` are the views of its kind of step, each with the shape that it
// needs.
absl::Status CheckAttention(const lowering::AttentionOperands& step,
                            std::vector<std::pair<View, Shape>> others) {
  const int rank = step.query.rank();
  SLUICE_REQUIRE(rank >= 2 && IsFloat(step.query.dtype));
  SLUICE_REQUIRE(step.key.rank() == rank);
  Shape key = step.key.shape;
  key.back() = step.query.shape.back();
  Shape value = key;
  value.back() = step.value.shape.back();
  others.insert(
      others.end(),
      {{step.query, step.query.shape}, {step.key, key}, {step.value, value}});
  for (const auto& [view, shape] : others) {
    SLUICE_REQUIRE(view.shape == shape && ElementCount(shape) > 0);
    SLUICE_REQUIRE(view.dtype == step.query.dtype && view.strides.back() == 1);
  }
  for (int axis = 0; axis < rank - 2; ++axis)
    SLUICE_REQUIRE(step.query.shape[axis] % key[axis] == 0);
  if (!step.bias) return absl::OkStatus();

  const FusedStep& bias = *step.bias;
  Shape scores = step.query.shape;
  scores.back() = key[rank - 2];
  SLUICE_REQUIRE(bias.extents == scores);
  SLUICE_REQUIRE(bias.stores.empty() && bias.reduced_rank == 0);
  SLUICE_REQUIRE(RegisterType(bias.code.back().dtype) ==
                 RegisterType(step.query.dtype));
  for (int i = 0; i < bias.code.size(); ++i) {
    SLUICE_REQUIRE(bias.code[i].kind != Kind::kReduce);
    SLUICE_RETURN_IF_ERROR(CheckInstruction(bias, i));
  }
  return absl::OkStatus();
}

Shape OutputShape(const lowering::AttentionOperands& step) {
  Shape shape = step.query.shape;
  shape.back() = step.value.shape.back();
  return shape;
}

absl::Status CheckBlock(const Block& block);

absl::Status CheckStep(const lowering::Step& step, int position) {
  for (int i = 0; i < step.after.size(); ++i) {
    SLUICE_REQUIRE(step.after[i] > (i > 0 ? step.after[i - 1] : -1));
    SLUICE_REQUIRE(step.after[i] < position);
  }
  if (const auto* fused = std::get_if<FusedStep>(&step.work)) {
    return CheckFused(*fused);
  }
  if (const auto* matmul = std::get_if<lowering::MatMulStep>(&step.work)) {
    return CheckLibrary(*matmul, /*is_conv=*/false);
  }
  if (const auto* blocks = std::get_if<lowering::BlockMatMulStep>(&step.work))
    return CheckBlocks(*blocks);
  if (const auto* conv = std::get_if<lowering::ConvStep>(&step.work)) {
    return CheckLibrary(*conv, /*is_conv=*/true);
  }
  if (const auto* it = std::get_if<lowering::AttentionStep>(&step.work)) {
    return CheckAttention(*it, {{it->output, OutputShape(*it)}});
  }
  if (const auto* it =
          std::get_if<lowering::AttentionGradientStep>(&step.work)) {
    return CheckAttention(*it, {{it->output_gradient, OutputShape(*it)},
                                {it->query_gradient, it->query.shape},
                                {it->key_gradient, it->key.shape},
                                {it->value_gradient, it->value.shape}});
  }
  if (const auto* scan = std::get_if<lowering::ScanStep>(&step.work)) {
    SLUICE_REQUIRE(scan->outer * scan->length * scan->inner > 0);
  }
  if (const auto* sort = std::get_if<lowering::SortStep>(&step.work)) {
    SLUICE_REQUIRE(sort->rows > 0 && sort->count > 0 &&
                   sort->count <= sort->length);
  }
  if (const auto* it = std::get_if<lowering::CollectiveStep>(&step.work)) {
    const prim::Collective& collective = it->collective;
    SLUICE_REQUIRE(it->count > 0 && collective.groups.size > 1);
    SLUICE_REQUIRE(collective.offset >= 0 &&
                   collective.offset < collective.groups.size);
    SLUICE_REQUIRE(!collective.reduces() ||
                   (collective.op != ReduceOp::kMean && it->dtype != kBool &&
                    ByteSize(it->dtype) != 2));
  }
  if (const auto* scatter = std::get_if<lowering::ScatterStep>(&step.work)) {
    SLUICE_REQUIRE(scatter->indices.dtype == kI64);
    SLUICE_REQUIRE(scatter->indices.shape == scatter->updates.shape);
    SLUICE_REQUIRE(ElementCount(scatter->updates.shape) > 0);
  }
  if (const auto* branch = std::get_if<lowering::BranchStep>(&step.work)) {
    SLUICE_REQUIRE(branch->is_switch ? !branch->blocks.empty()
                                     : branch->blocks.size() == 2);
    for (const lowering::Block& block : branch->blocks)
      SLUICE_RETURN_IF_ERROR(CheckBlock(block));
    return absl::OkStatus();
  }
  if (const auto* loop = std::get_if<lowering::LoopStep>(&step.work)) {
    SLUICE_REQUIRE(loop->condition || loop->max_trips);
    SLUICE_REQUIRE(
        !loop->max_trips ||
        (*loop->max_trips >= 1 && (loop->slice || step.workspace_bytes >= 8)));
    SLUICE_REQUIRE(!loop->slice || (!loop->condition && loop->feeds.empty() &&
                                    !HasEffect(step.work)));
    return CheckBlock(loop->body);
  }
  return absl::OkStatus();
}

absl::Status CheckBlock(const Block& block) {
  for (int i = 0; i < block.steps.size(); ++i) {
    SLUICE_RETURN_IF_ERROR(Annotate(CheckStep(block.steps[i], i), "step ", i,
                                    " ", Quoted(block.steps[i].name)));
  }
  return absl::OkStatus();
}

// A step is named after its ops, joined by commas, and an op inside another
// after the path to it: "If#2/then/Call#0/Add#5".
// A loop over slices computes the ops of its body.
bool Computes(const lowering::Step& step, const std::string& op) {
  const auto* loop = std::get_if<lowering::LoopStep>(&step.work);
  if (loop != nullptr && loop->slice) {
    return std::ranges::any_of(
        loop->body.steps,
        [&](const lowering::Step& inner) { return Computes(inner, op); });
  }
  if (step.name.find(" in slices") != std::string::npos) return false;
  // Reading a late weight computes nothing. It may start ahead, or be repeated.
  if (step.name.ends_with("/fetch")) return false;
  const std::vector<std::string_view> names = absl::StrSplit(step.name, ", ");
  return std::ranges::any_of(names, [&](std::string_view name) {
    return name == op || name.starts_with(op + "/");
  });
}

std::vector<int> StepsOf(const Block& block, const std::string& op) {
  std::vector<int> steps;
  for (int i = 0; i < block.steps.size(); ++i) {
    if (Computes(block.steps[i], op)) steps.push_back(i);
  }
  return steps;
}

// The ops that ordering edges lead to from `start`.
std::set<OpId> Followers(const Graph& graph, OpId start) {
  std::set<OpId> followers;
  for (std::vector<OpId> open = {start}; !open.empty();) {
    const OpId from = open.back();
    open.pop_back();
    for (const auto& [before, after] : graph.edges) {
      if (before == from && followers.insert(after).second)
        open.push_back(after);
    }
  }
  return followers;
}

absl::Status CheckEdges(const Program& program, GraphId id, const Block& block,
                        const std::string& prefix) {
  const Graph& graph = program.graph(id);
  const std::vector<std::vector<bool>> ancestors = Ancestors(block);
  auto name = [&](OpId op) { return prefix + graph.OpName(op); };
  for (int i = 0; i < graph.ops.size(); ++i) {
    const OpId op(i);
    const std::vector<int> steps = StepsOf(block, name(op));
    for (OpId follower : Followers(graph, op)) {
      for (int later : StepsOf(block, name(follower))) {
        for (int earlier : steps) {
          // Ops that were fused are computed together, by the same steps.
          // But the slices of two ops in one loop would take turns.
          const std::string& steps_name = block.steps[earlier].name;
          if (steps_name == block.steps[later].name &&
              !steps_name.ends_with(" in slices"))
            continue;
          if (ancestors[later][earlier]) continue;
          return FailedPrecondition("step ", later, ", of ", name(follower),
                                    ", does not wait for step ", earlier,
                                    ", of ", name(op));
        }
      }
    }

    const std::vector<GraphId> callees = graph.op(op).primitive.callees();
    auto check = [&](int callee, const Block& body, const std::string& part) {
      return CheckEdges(program, callees[callee], body, name(op) + part);
    };
    if (graph.op(op).primitive.name() == "Call") {
      SLUICE_RETURN_IF_ERROR(check(0, block, "/"));
      continue;
    }
    if (graph.op(op).primitive.name() == "If") {  // If both branches run here.
      SLUICE_RETURN_IF_ERROR(check(0, block, "/then/"));
      SLUICE_RETURN_IF_ERROR(check(1, block, "/else/"));
    }
    for (int step : steps) {
      const lowering::Work& work = block.steps[step].work;
      if (const auto* branch = std::get_if<lowering::BranchStep>(&work)) {
        for (int i = 0; i < branch->blocks.size(); ++i) {
          const std::string part = branch->is_switch
                                       ? absl::StrCat("/case", i, "/")
                                   : i == 0 ? "/then/"
                                            : "/else/";
          SLUICE_RETURN_IF_ERROR(check(i, branch->blocks[i], part));
        }
      } else if (const auto* loop = std::get_if<lowering::LoopStep>(&work);
                 loop != nullptr && !loop->slice) {
        SLUICE_RETURN_IF_ERROR(check(0, loop->body, "/"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOrderingEdges(const Program& program,
                                const lowering::Plan& plan) {
  for (const Block* block : {&plan.load, &plan.run, &plan.store}) {
    SLUICE_RETURN_IF_ERROR(CheckEdges(program, kMainGraph, *block, ""));
  }
  return absl::OkStatus();
}

std::vector<std::vector<bool>> Ancestors(const Block& block) {
  const size_t count = block.steps.size();
  std::vector<std::vector<bool>> ancestors(count, std::vector<bool>(count));
  for (size_t i = 0; i < count; ++i) {
    for (int32_t parent : block.steps[i].after) {
      ancestors[i][parent] = true;
      for (int32_t j = 0; j < parent; ++j) {
        if (ancestors[parent][j]) ancestors[i][j] = true;
      }
    }
  }
  return ancestors;
}

absl::Status CheckSteps(const lowering::Plan& plan) {
  for (const Block* block : {&plan.setup, &plan.load, &plan.run, &plan.store}) {
    SLUICE_RETURN_IF_ERROR(CheckBlock(*block));
  }
  return absl::OkStatus();
}

}  // namespace sluice::reference
