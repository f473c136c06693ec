// A state holds one run of tensors for each moment, in the order of the
// weights, and then the count of steps if the optimiser needs one.

#include "sluice/ops/optimizers.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/reduction.h"

namespace sluice {
namespace {

using internal::Access;
using internal::AsTensor;
using internal::Narrowed;
using internal::OpCall;
using internal::Result;
using internal::Unnamed;
using internal::Widened;

struct StateLayout {
  absl::Span<const std::string_view> moments;
  bool counts_steps = false;

  int64_t size(int64_t weights) const {
    return weights * std::ssize(moments) + (counts_steps ? 1 : 0);
  }
};

constexpr std::string_view kSgdMoments[] = {"momentum"};
constexpr std::string_view kAdamWMoments[] = {"mean", "variance"};
constexpr StateLayout kSgdLayout = {kSgdMoments};
constexpr StateLayout kAdamWLayout = {kAdamWMoments, true};

TensorType MomentType(const Tensor& weight) {
  return {weight.dtype() == kF64 ? kF64 : kF32, Unnamed(weight).shape()};
}

absl::Status CheckWeights(const std::vector<Tensor>& weights) {
  absl::flat_hash_set<ValueId> seen;
  for (int i = 0; i < weights.size(); ++i) {
    SLUICE_RETURN_IF_ERROR(
        Annotate(internal::CheckFloat(weights[i]), "weight ", i));
    if (!seen.insert(weights[i].value()).second) {
      return InvalidArgument("weight ", i, " is listed twice");
    }
  }
  return absl::OkStatus();
}

bool NeedsMaster(const Tensor& weight) {
  return internal::WideDType(weight.dtype()) != weight.dtype();
}

absl::StatusOr<std::vector<Graph::Data>> VariablesOf(
    const std::vector<Tensor>& weights) {
  SLUICE_RETURN_IF_ERROR(CheckWeights(weights));
  absl::flat_hash_map<ValueId, const Graph::Data*> by_value;
  for (const Graph::Data& variable :
       OpCall::Current().builder()->graph().variables) {
    by_value[variable.value] = &variable;
  }
  std::vector<Graph::Data> variables;
  for (const Tensor& weight : weights) {
    const auto found = by_value.find(Access::StateOf(weight).value);
    if (found == by_value.end()) {
      return InvalidArgument("weight ", variables.size(),
                             " is no variable; make the state in the main ",
                             "graph, and pass it by reference");
    }
    variables.push_back(*found->second);
  }
  return variables;
}

absl::StatusOr<std::vector<Tensor>> AddMasters(
    const std::vector<Tensor>& weights, std::string_view name) {
  SLUICE_ASSIGN_OR_RETURN(const auto variables, VariablesOf(weights));
  const auto& builder = OpCall::Current().builder();
  std::vector<Tensor> masters;
  for (int i = 0; i < weights.size(); ++i) {
    if (!NeedsMaster(weights[i])) continue;
    SLUICE_ASSIGN_OR_RETURN(Array wide, variables[i].array.Cast(kF32));
    SLUICE_ASSIGN_OR_RETURN(
        const ValueId value,
        builder->AddVariable(absl::StrCat(name, "/", variables[i].name),
                             std::move(wide)));
    masters.push_back(Access::MakeTensor(builder, builder->draft(), value));
  }
  return masters;
}

absl::StatusOr<std::vector<Tensor>> AddState(const StateLayout& layout,
                                             const std::vector<Tensor>& weights,
                                             std::string_view name) {
  SLUICE_ASSIGN_OR_RETURN(const auto variables, VariablesOf(weights));
  const auto& builder = OpCall::Current().builder();
  std::vector<std::pair<std::string, TensorType>> wanted;
  for (const std::string_view moment : layout.moments) {
    for (int i = 0; i < weights.size(); ++i) {
      wanted.emplace_back(
          absl::StrCat(name, "/", moment, "/", variables[i].name),
          MomentType(weights[i]));
    }
  }
  if (layout.counts_steps) {
    wanted.emplace_back(absl::StrCat(name, "/steps"), TensorType{kI64, {}});
  }
  std::vector<Tensor> state;
  for (auto& [full_name, type] : wanted) {
    SLUICE_ASSIGN_OR_RETURN(Array zeros, Array::Zeros(type));
    SLUICE_ASSIGN_OR_RETURN(
        const ValueId value,
        builder->AddVariable(std::move(full_name), std::move(zeros)));
    state.push_back(Access::MakeTensor(builder, builder->draft(), value));
  }
  return state;
}

std::vector<Tensor> MakeState(std::string_view title, const StateLayout& layout,
                              const std::vector<Tensor>& weights,
                              std::string_view name, Location where) {
  const Operands operands = weights;
  OpCall call(title, operands.flat(), where);
  if (call.ok()) {
    absl::StatusOr<std::vector<Tensor>> state = AddState(layout, weights, name);
    if (call.Check(state.status()).ok()) return *std::move(state);
  }
  return std::vector(layout.size(std::ssize(weights)),
                     internal::Inert(call.status()));
}

absl::Status CheckSetting(
    std::string_view name, double value,
    double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return absl::OkStatus();
  return InvalidArgument(name, " must be at least 0 and ",
                         std::isinf(limit) ? "finite" : "below 1", ", not ",
                         value);
}

// One step of an optimiser. A call of an op can hold only one update, so a step
// is many calls, which all speak under one name.
class OptimizerStep {
 public:
  OptimizerStep(std::string_view title, const std::vector<Tensor>& weights,
                const std::vector<Tensor>& gradients,
                const std::vector<Tensor>& state,
                const std::vector<Tensor>& masters, Location where)
      : title_(title),
        weights_(weights),
        gradients_(gradients),
        state_(state),
        masters_(masters),
        where_(where),
        stepped_(weights) {
    auto next = masters.begin();
    for (Tensor& weight : stepped_) {
      if (next != masters.end() && NeedsMaster(weight)) weight = *next++;
    }
  }

  // The weight, or its master.
  const Tensor& Stepped(int i) const { return stepped_[i]; }

  // Checks everything, and returns the learning rate as an f64 scalar.
  Tensor Begin(const StateLayout& layout, const Operand& rate,
               const absl::Status& settings) const {
    const Operands all = {weights_, gradients_, state_, masters_, rate};
    return OpCall(title_, all.flat(), where_).Run([&]() -> Result {
      SLUICE_RETURN_IF_ERROR(settings);
      SLUICE_RETURN_IF_ERROR(CheckLists(layout));
      SLUICE_RETURN_IF_ERROR(CheckMasters());
      ExpectStateToLast();
      if (rate.is_literal()) {
        SLUICE_RETURN_IF_ERROR(
            CheckSetting("learning_rate", static_cast<double>(rate.literal())));
      }
      const Tensor given = Unnamed(AsTensor(rate, kF64));
      if (!IsFloat(given.dtype()) || given.type().element_count() != 1) {
        return InvalidArgument("the learning rate must be one float, not ",
                               given);
      }
      return internal::Reshaped(Narrowed(given, kF64), {});
    });
  }

  // Runs `body` as a call about `tensor`.
  Tensor With(const Tensor& tensor, absl::FunctionRef<Result()> body) const {
    const Operand operand = tensor;
    return OpCall(title_, {&operand, 1}, where_).Run(body);
  }

  // Gives `target` the value of `formula`, which sees it widened and unnamed.
  void Set(const Tensor& target,
           absl::FunctionRef<Tensor(const Tensor&)> formula) const {
    With(target, [&] {
      const Tensor whole = Unnamed(target);
      return Assign(whole, Narrowed(formula(Widened(whole)), whole.dtype()));
    });
  }

  void SetWeight(int i,
                 absl::FunctionRef<Tensor(const Tensor&)> formula) const {
    Set(stepped_[i], formula);
    if (stepped_[i] != weights_[i])
      Set(weights_[i],
          [&](const Tensor& /*old*/) { return Unnamed(stepped_[i]); });
  }

 private:
  absl::Status CheckMasters() const {
    if (masters_.empty()) return absl::OkStatus();
    bool fits = std::ranges::count_if(weights_, NeedsMaster) == masters_.size();
    for (int i = 0; fits && i < weights_.size(); ++i)
      fits = Unnamed(stepped_[i]).type() == MomentType(weights_[i]);
    return fits ? absl::OkStatus()
                : InvalidArgument(
                      "the master weights are not those of these weights");
  }

  // Weights that last make no sense with a state that starts again each time.
  void ExpectStateToLast() const {
    internal::Draft& draft = OpCall::Current().builder()->draft();
    if (weights_.empty() ||
        !draft.values[Access::StateOf(weights_[0]).value.index()].lasts)
      return;
    for (const std::vector<Tensor>* list : {&state_, &masters_}) {
      for (const Tensor& tensor : *list)
        draft.update_sites.push_back({tensor.value(), where_, true});
    }
  }

  absl::Status CheckLists(const StateLayout& layout) const {
    SLUICE_RETURN_IF_ERROR(CheckWeights(weights_));
    const int64_t count = std::ssize(weights_);
    if (gradients_.size() != count) {
      return InvalidArgument("there are ", count, " weights, but ",
                             gradients_.size(), " gradients");
    }
    if (state_.size() != layout.size(count)) {
      return InvalidArgument("the state of ", count, " weights has ",
                             layout.size(count), " tensors, not ",
                             state_.size());
    }
    for (int i = 0; i < count; ++i) {
      if (gradients_[i].type() != weights_[i].type() ||
          gradients_[i].dims() != weights_[i].dims()) {
        return InvalidArgument("weight ", i, " is ", weights_[i],
                               ", but its gradient is ", gradients_[i]);
      }
    }
    for (int i = 0; i < state_.size(); ++i) {
      const TensorType expected = i < count * layout.moments.size()
                                      ? MomentType(weights_[i % count])
                                      : TensorType{kI64, {}};
      if (state_[i].type() != expected) {
        return InvalidArgument("the state is not that of these weights: its ",
                               "tensor ", i, " is ", state_[i], ", not ",
                               expected);
      }
    }
    return absl::OkStatus();
  }

  std::string_view title_;
  const std::vector<Tensor>& weights_;
  const std::vector<Tensor>& gradients_;
  const std::vector<Tensor>& state_;
  const std::vector<Tensor>& masters_;
  Location where_;
  std::vector<Tensor> stepped_;
};

// An f64 scalar, and the same rounded once for all the weights that need f32.
struct StepFactor {
  const Tensor& For(const Tensor& x) {
    if (x.dtype() == kF64) return wide;
    if (!narrow.ok()) narrow = Cast(wide, kF32);
    return narrow;
  }

  Tensor wide;
  Tensor narrow;
};

}  // namespace

std::vector<Tensor> SgdState(const std::vector<Tensor>& weights,
                             std::string_view name, Location where) {
  return MakeState("SgdState", kSgdLayout, weights, name, where);
}

std::vector<Tensor> AdamWState(const std::vector<Tensor>& weights,
                               std::string_view name, Location where) {
  return MakeState("AdamWState", kAdamWLayout, weights, name, where);
}

std::vector<Tensor> MasterWeights(const std::vector<Tensor>& weights,
                                  std::string_view name, Location where) {
  const Operands operands = weights;
  OpCall call("MasterWeights", operands.flat(), where);
  if (call.ok()) {
    absl::StatusOr<std::vector<Tensor>> masters = AddMasters(weights, name);
    if (call.Check(masters.status()).ok()) return *std::move(masters);
  }
  return std::vector(std::ranges::count_if(weights, NeedsMaster),
                     internal::Inert(call.status()));
}

Tensor GlobalNorm(const std::vector<Tensor>& tensors, Location where) {
  const Operands operands = tensors;
  return OpCall("GlobalNorm", operands.flat(), where).Run([&]() -> Result {
    const bool has_f64 = std::ranges::count(tensors, kF64, &Tensor::dtype) > 0;
    Tensor total = AsTensor(0, has_f64 ? kF64 : kF32);
    for (const Tensor& tensor : tensors) {
      SLUICE_RETURN_IF_ERROR(internal::CheckFloat(tensor));
      const Tensor wide = Narrowed(tensor, total.dtype());
      total = total + Sum(Square(wide));
    }
    return Sqrt(total);
  });
}

std::vector<Tensor> ClipByNorm(const std::vector<Tensor>& tensors,
                               const Operand& max_norm) {
  const Operands operands = {tensors, max_norm};
  OpCall call("ClipByNorm", operands.flat(), max_norm.where());
  const Tensor factor = call.Run([&]() -> Result {
    const Tensor norm = GlobalNorm(tensors);
    const Tensor limit = Unnamed(AsTensor(max_norm, norm.dtype()));
    if (!IsFloat(limit.dtype()) || limit.type().element_count() != 1 ||
        !(max_norm.literal() >= 0)) {
      return InvalidArgument("the limit must be one float of at least 0");
    }
    // As in PyTorch, which keeps a norm of 0 from dividing.
    const Tensor divisor = norm + 1e-6;
    return Minimum(
        internal::Reshaped(Narrowed(limit, norm.dtype()), {}) / divisor, 1);
  });
  std::vector<Tensor> clipped;
  clipped.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    clipped.push_back(call.Run([&] {
      const Tensor wide = Widened(tensor);
      return Narrowed(wide * Narrowed(factor, wide.dtype()), tensor.dtype());
    }));
  }
  return clipped;
}

void SgdUpdate(const std::vector<Tensor>& weights,
               const std::vector<Tensor>& gradients,
               const std::vector<Tensor>& state, const SgdOptions& options,
               Location where) {
  absl::Status settings = CheckSetting("momentum", options.momentum);
  settings.Update(CheckSetting("weight_decay", options.weight_decay));
  const bool plain = options.momentum == 0;
  if (options.nesterov && plain) {
    settings.Update(InvalidArgument("nesterov needs a momentum"));
  }
  const OptimizerStep step("SgdUpdate", weights, gradients, state,
                           options.master_weights, where);
  StepFactor rate = {
      step.Begin(plain && state.empty() ? StateLayout() : kSgdLayout,
                 options.learning_rate, settings)};
  if (!rate.wide.ok()) return;

  for (int i = 0; i < weights.size(); ++i) {
    const Tensor gradient = step.With(weights[i], [&] {
      Tensor given = Widened(Unnamed(gradients[i]));
      if (options.weight_decay == 0) return given;
      return given + options.weight_decay * Widened(Unnamed(step.Stepped(i)));
    });
    if (!plain) {
      step.Set(state[i], [&](const Tensor& velocity) {
        return options.momentum * velocity + gradient;
      });
    }
    step.SetWeight(i, [&](const Tensor& weight) {
      const Tensor direction = plain ? gradient
                               : options.nesterov
                                   ? gradient + options.momentum * state[i]
                                   : state[i];
      return weight - rate.For(weight) * direction;
    });
  }
}

void AdamWUpdate(const std::vector<Tensor>& weights,
                 const std::vector<Tensor>& gradients,
                 const std::vector<Tensor>& state, const AdamWOptions& options,
                 Location where) {
  absl::Status settings = CheckSetting("beta1", options.beta1, 1);
  settings.Update(CheckSetting("beta2", options.beta2, 1));
  settings.Update(CheckSetting("epsilon", options.epsilon));
  settings.Update(CheckSetting("weight_decay", options.weight_decay));
  const OptimizerStep step("AdamWUpdate", weights, gradients, state,
                           options.master_weights, where);
  const Tensor rate = step.Begin(kAdamWLayout, options.learning_rate, settings);
  if (!rate.ok()) return;

  const Tensor& steps = state.back();
  step.With(steps, [&] { return steps += 1; });
  auto bias = [&](double beta) { return 1 - Pow(beta, Cast(steps, kF64)); };
  StepFactor decay = {
      step.With(rate, [&] { return 1 - rate * options.weight_decay; })};
  StepFactor stride = {
      step.With(rate, [&] { return rate / bias(options.beta1); })};
  StepFactor unbias = {
      step.With(rate, [&] { return 1 / Sqrt(bias(options.beta2)); })};

  for (int i = 0; i < weights.size(); ++i) {
    const Tensor& mean = state[i];
    const Tensor& variance = state[weights.size() + i];
    auto gradient = [&] { return Widened(Unnamed(gradients[i])); };
    step.Set(mean, [&](const Tensor& old) {
      return old + (gradient() - old) * (1 - options.beta1);
    });
    step.Set(variance, [&](const Tensor& old) {
      const Tensor kept = old * options.beta2;
      return kept + Square(gradient()) * (1 - options.beta2);
    });
    step.SetWeight(i, [&](const Tensor& weight) {
      const Tensor root = Sqrt(variance);
      const Tensor ratio = mean / (root * unbias.For(weight) + options.epsilon);
      const Tensor change = ratio * stride.For(weight);
      return weight * decay.For(weight) - change;
    });
  }
}

}  // namespace sluice
