#include "sluice/tests/conformance/random_program.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "sluice/ir/analysis.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/scopes.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/conformance/random_values.h"

namespace sluice::conformance {
namespace {

using Types = std::vector<TensorType>;

struct Callee {
  Subgraph graph;
  std::vector<Parameter> parameters;
  Types results;
  int depth = 0;  // Of the control flow that it may hold.
};

// How a While's body decides whether to go on.
enum class Exit : uint8_t { kNotALoop, kByData, kByCounter };

class Generator {
 public:
  explicit Generator(uint64_t seed, int replicas = 1)
      : dice_(seed),
        replicas_(replicas),
        attends_(seed % 4 == 1),
        switches_(seed % 3 == 2),
        max_elements_(IsLarge(seed) ? 40000 : dice_.Among({12, 60, 200})),
        max_depth_(IsLarge(seed) ? 1 : dice_.Among({0, 1, 2, 2, 3})) {}

  Program Generate() {
    Values v(builder_, dice_, max_elements_,
             [this](const TensorType& type) { return Declare(type); });
    if (dice_.OneIn(3)) AddContext(v, ExecutionContext::kLoadWeights, 4);
    AddContext(v, ExecutionContext::kNormal, dice_.Among({3, 8, 16}));
    for (Value& value : v.all()) {
      if (!value.hidden && dice_.OneIn(value.used ? 30 : 1)) Output(value);
    }
    if (dice_.OneIn(3)) {
      for (Value& value : v.all()) {
        for (const Graph::Input& input : builder_.program().main().inputs) {
          value.hidden |= input.value == value.tensor.value();
        }
      }
      AddContext(v, ExecutionContext::kStoreWeights, 3);
    }
    return builder_.Build().value();
  }

  std::vector<Action> Actions(const Graph& graph) {
    std::vector<Action> actions;
    const int variables = static_cast<int>(graph.variables.size());
    auto read = [&](int variable) {
      actions.push_back({Action::Kind::kReadVariable, variable});
    };
    for (int runs = max_elements_ > 1000 ? 2 : 3; runs > 0; --runs) {
      for (int i = 0; i < variables; ++i) {
        if (dice_.OneIn(3 * variables)) read(i);
        if (!dice_.OneIn(3 * variables)) continue;
        actions.push_back(
            {Action::Kind::kWriteVariable,
             i,
             {RandomArray(dice_, graph.variables[i].array.type())}});
      }
      Action& run = actions.emplace_back();
      for (const Graph::Input& input : graph.inputs) {
        run.given.push_back(RandomArray(dice_, graph.type(input.value)));
      }
    }
    for (int i = 0; i < variables; ++i) read(i);
    return actions;
  }

 private:
  bool communicates() const {
    return replicas_ > 1 && context_ == ExecutionContext::kNormal;
  }

  // Replicas must take the same way around a collective.
  Value* Agreed(Values& v, Value* x) {
    if (!communicates()) return x;
    return v.Apply(prim::Collective{.op = ReduceOp::kMax}, {x}, x->bound);
  }

  std::string NewName(std::string_view stem) {
    return absl::StrCat(stem, names_++);
  }

  Value Declare(const TensorType& type) {
    if (context_ == ExecutionContext::kNormal && !dice_.OneIn(3)) {
      return {builder_.Input(NewName("x"), type)};
    }
    return {.tensor = builder_.Variable(NewName("v"), RandomArray(dice_, type)),
            .lasting = true};
  }

  void Output(const Value& value) {
    builder_.Output(NewName("y"), value.tensor);
    if (dice_.OneIn(20)) Output(value);
  }

  void AddContext(Values& v, ExecutionContext context, int statements) {
    const InContext guard(context_ = context);
    if (replicas_ > 1) callees_.clear();  // Only one context may communicate.
    v.operations().clear();
    AddStatements(v, statements, max_depth_, /*in_main=*/true);
    FoldIntoLasting(v);
    v.TameLasting();
  }

  // Makes results count that would otherwise go unread.
  void FoldIntoLasting(Values& v) {
    Value* target = v.Pick([](const Value& each) { return each.lasting; });
    if (target != nullptr) Mix(v, target, /*in_place=*/true);
  }

  Value* Mix(Values& v, Value* x, bool in_place) {
    Value* unread = v.Pick([&](const Value& each) {
      return !each.used && &each != x && each.type().element_count() > 0;
    });
    if (unread == nullptr) return x;
    Value* term = v.Tame(v.Adapt(unread, x->type()), 100);
    x = v.Tame(x, 100, in_place);
    return v.Apply(
        x->dtype() == kBool ? ScalarFunction::kXor : ScalarFunction::kAdd,
        {x, term}, x->bound + term->bound, in_place);
  }

  void AddStatements(Values& v, int count, int depth, bool in_main) {
    while (count > 0) {
      if (count > 1 && dice_.OneIn(8)) {
        const InSequence scope(
            dice_.Among({SequenceMode::kOrdered, SequenceMode::kOrdered,
                         SequenceMode::kUnordered, SequenceMode::kPass}));
        const int inside = static_cast<int>(dice_.Between(1, count - 1));
        AddStatements(v, inside, depth, in_main);
        count -= inside;
        continue;
      }
      --count;
      if (depth > 0 && dice_.OneIn(4)) {
        AddControlFlow(v, depth - 1);
      } else if (communicates() && dice_.OneIn(3)) {
        AddRandomCollective(v, replicas_);
      } else if (attends_ && dice_.OneIn(6)) {
        AddRandomAttention(v);
      } else if (dice_.OneIn(16)) {
        AddTwins(v);
      } else if (dice_.OneIn(16)) {
        AddLinkedUpdates(v);
      } else {
        AddRandomOp(v);
      }
      if (dice_.OneIn(6)) AddEdge(v, in_main);
      if (in_main && context_ == ExecutionContext::kNormal && dice_.OneIn(10)) {
        Output(*v.Pick());
      }
    }
  }

  // Two equal ops, which may be merged unless an update comes between them.
  void AddTwins(Values& v) {
    Value* x = v.Pick([](const Value& each) { return !each.shape().empty(); });
    if (x == nullptr) return;
    const prim::Scan scan = {Combiner::kMax};
    Value* first = v.Apply(scan, {x}, x->bound);
    Value* changed = dice_.Among({x, first});
    if (dice_.OneIn(3) && changed->writable) Mix(v, changed, /*in_place=*/true);
    v.Apply(scan, {x}, x->bound);
  }

  // Updates of which each reads the one before, as an optimiser's do. One step
  // may store them all.
  void AddLinkedUpdates(Values& v) {
    Value* last = v.Pick();
    std::vector<Value*> targets(dice_.Between(2, 3));
    for (Value*& target : targets) target = v.Like(last->type());
    for (Value* target : targets) {
      const int64_t bound = std::max(target->bound, last->bound);
      Value* read = last;
      last =
          dice_.OneIn(4)
              ? v.Apply(prim::Assign{}, {target, read}, bound, target->writable)
              : v.Apply(
                    dice_.Among({ScalarFunction::kMin, ScalarFunction::kMax}),
                    {target, read}, bound, target->writable);
      read->used = false;
    }
  }

  // In the main graph, an edge may go against the order of creation.
  void AddEdge(Values& v, bool in_main) {
    if (v.operations().size() < 2) return;
    Operation before = dice_.Among(v.operations());
    Operation after = dice_.Among(v.operations());
    if (before.id() == after.id()) return;
    if (in_main) {
      Graph trial = builder_.program().main();
      trial.edges.push_back({before.id(), after.id()});
      if (!TopologicalOrder(trial).ok()) return;
    } else if (after.id() < before.id()) {
      std::swap(before, after);
    }
    builder_.AddEdge(before, after);
  }

  Value* Condition(Values& v) {
    return Agreed(v, v.Like({kBool, Shape(dice_.Among({0, 0, 0, 1, 2}), 1)}));
  }

  std::vector<Parameter> RandomParameters(Values& v, int least) {
    std::vector<Parameter> parameters;
    for (int64_t left = dice_.Between(least, 4); left > 0; --left) {
      // Inputs of one type can swap and alias.
      const bool repeats = !parameters.empty() && dice_.OneIn(3);
      parameters.push_back({repeats ? parameters.back().type : v.Pick()->type(),
                            dice_.OneIn(3)});
    }
    return parameters;
  }

  // Without `results`, the body returns what it likes.
  Callee NewCallee(std::vector<Parameter> parameters,
                   const std::optional<Types>& results, int depth,
                   Exit exit = Exit::kNotALoop) {
    Callee callee = {.parameters = std::move(parameters), .depth = depth};
    const std::string name = NewName("g");
    callee.graph = builder_.DynamicSubgraph(name, [&] {
      const NameScope scope(name);
      Values v(builder_, dice_, std::min<int64_t>(max_elements_, 200));
      std::vector<Value*> outputs;
      if (exit == Exit::kByCounter) {
        Value* counter = v.Add({builder_.Input("", {kI32, {}})});
        Value* next =
            v.Apply(ScalarFunction::kSub, {counter, v.Literal(kI32, 1)}, 1);
        outputs = {
            v.Apply(ScalarFunction::kGreater, {next, v.Literal(kI32, 0)}, 1),
            next};
        for (Value* output : outputs) output->writable = false;
      }
      std::vector<Value*> inputs;
      for (const Parameter& parameter : callee.parameters) {
        inputs.push_back(v.Add({builder_.Input("", parameter)}));
        inputs.back()->lasting = parameter.by_ref;
      }
      AddStatements(v, dice_.Among({0, 1, 2, 3, 5}), depth, /*in_main=*/false);
      if (exit == Exit::kByData) outputs.push_back(Condition(v));
      const int64_t count =
          results ? std::ssize(*results) : dice_.Between(0, 3);
      FoldIntoLasting(v);
      v.TameLasting();
      for (int64_t i = 0; i < count; ++i) {
        outputs.push_back(
            Result(v, inputs, results ? &(*results)[i] : nullptr));
        callee.results.push_back(outputs.back()->type());
      }
      std::vector<Tensor> tensors;
      tensors.reserve(outputs.size());
      for (const Value* output : outputs) tensors.push_back(output->tensor);
      return tensors;
    });
    if (exit == Exit::kNotALoop) callees_.push_back(callee);
    return callee;
  }

  Value* Result(Values& v, const std::vector<Value*>& inputs,
                const TensorType* type) {
    Value* result = inputs.empty() ? nullptr : dice_.Among(inputs);
    if (result == nullptr || (type != nullptr && result->type() != *type) ||
        dice_.OneIn(2)) {
      result = type != nullptr ? v.Like(*type) : v.Pick();
      if (dice_.OneIn(2)) result = Mix(v, result, /*in_place=*/false);
    }
    return v.Tame(result, kInterfaceBound);
  }

  // One that exists already, or a new one.
  Callee AnyCallee(Values& v, const std::optional<Types>& results, int depth) {
    if (!callees_.empty() && dice_.OneIn(2)) {
      Callee old = dice_.OneIn(2) ? callees_.back() : dice_.Among(callees_);
      if (old.depth <= depth && old.results == results.value_or(old.results)) {
        return old;
      }
    }
    return NewCallee(RandomParameters(v, 0), results, depth);
  }

  // Adds the by-ref arguments to `updated`.
  std::vector<Tensor> Arguments(Values& v, const Callee& callee,
                                std::vector<Value*>& updated) {
    std::vector<Tensor> arguments;
    const int64_t first = std::ssize(updated);
    for (const Parameter& parameter : callee.parameters) {
      Value* argument = v.Like(parameter.type);
      if (parameter.by_ref) {
        if (!argument->writable ||
            std::count(updated.begin() + first, updated.end(), argument) > 0) {
          argument = v.Apply(prim::Reshape{argument->shape()}, {argument},
                             argument->bound);
        }
        updated.push_back(argument);
      }
      argument = v.Tame(argument, kInterfaceBound, parameter.by_ref);
      argument->used = !parameter.by_ref;
      arguments.push_back(argument->tensor);
    }
    return arguments;
  }

  CallSite Loop(Values& v, int depth, std::vector<Value*>& updated) {
    const std::vector<Parameter> parameters = RandomParameters(v, 1);
    Types carried;
    for (const Parameter& parameter : parameters) {
      if (dice_.OneIn(6)) break;
      carried.push_back(parameter.type);
    }
    const Exit exit = dice_.Among(
        {Exit::kNotALoop, Exit::kNotALoop, Exit::kByData, Exit::kByCounter});
    const Callee body = NewCallee(parameters, carried, depth, exit);
    const std::vector<Tensor> arguments = Arguments(v, body, updated);
    const int64_t trips = dice_.Among({0, 1, 2, 2, 3, 3, 3});
    if (exit == Exit::kNotALoop) return Repeat(trips, {body.graph, arguments});

    const Tensor go =
        (dice_.OneIn(3) ? Condition(v) : v.Literal(kBool, 1))->tensor;
    if (exit == Exit::kByData) return While(go, {body.graph, arguments}, trips);
    Value* counter = Agreed(v, v.Like({kI32, {}}));
    counter = v.Apply(ScalarFunction::kAnd, {counter, v.Literal(kI32, 3)}, 1);
    return While(go, {body.graph, {counter->tensor, arguments}},
                 dice_.OneIn(4) ? std::optional(trips) : std::nullopt);
  }

  CallSite Site(Values& v, int depth, std::vector<Value*>& updated) {
    if (dice_.OneIn(2)) return Loop(v, depth, updated);
    const Callee callee = AnyCallee(v, std::nullopt, depth);
    const Invocation first = {callee.graph, Arguments(v, callee, updated)};
    if (dice_.OneIn(2)) return Call(first.graph, first.arguments);
    const Callee other = AnyCallee(v, callee.results, depth);
    const Invocation second = {other.graph, Arguments(v, other, updated)};
    if (!switches_) return If(Condition(v)->tensor, first, second);
    std::vector<Invocation> branches = {first, second, first, second};
    branches.resize(dice_.Between(2, 4));
    Value* index = v.Like({dice_.Among({kI32, kI32, kU8, kI64}), {}});
    return Switch(Agreed(v, index)->tensor, branches);
  }

  void AddControlFlow(Values& v, int depth) {
    std::vector<Value*> updated;
    const CallSite site = Site(v, depth, updated);
    CHECK_OK(site.status());
    v.operations().push_back(site);
    for (Value* value : updated) value->bound = kInterfaceBound;
    for (const Tensor& output : site.outputs()) v.Add({output});
  }

  Dice dice_;
  const int replicas_;
  const bool attends_;
  const bool switches_;
  const int64_t max_elements_;
  const int max_depth_;
  Builder builder_;
  ExecutionContext context_ = ExecutionContext::kNormal;
  std::vector<Callee> callees_;
  int names_ = 0;
};

}  // namespace

Case RandomCase(uint64_t seed) {
  Generator generator(seed);
  Case test = {absl::StrCat("SLUICE_SEEDS=", seed), generator.Generate()};
  test.actions = generator.Actions(test.program.main());
  return WithExpectations(std::move(test));
}

std::vector<Case> RandomReplicaCases(uint64_t seed, int replicas) {
  Generator generator(seed, replicas);
  Case test = {absl::StrCat("SLUICE_SEEDS=", seed), generator.Generate()};
  test.actions = generator.Actions(test.program.main());
  Dice dice(seed);
  return ForReplicas(test, replicas, [&](const TensorType& type) {
    return RandomArray(dice, type);
  });
}

std::vector<uint64_t> Seeds(int count) {
  uint64_t first = 0;
  uint64_t last = count - 1;
  if (const char* text = std::getenv("SLUICE_SEEDS")) {
    const std::vector<std::string_view> ends = absl::StrSplit(text, '-');
    CHECK(absl::SimpleAtoi(ends.front(), &first) &&
          absl::SimpleAtoi(ends.back(), &last) && first <= last)
        << "SLUICE_SEEDS must be N or FIRST-LAST";
  }
  std::vector<uint64_t> seeds;
  for (uint64_t seed = first; seed <= last; ++seed) seeds.push_back(seed);
  return seeds;
}

}  // namespace sluice::conformance
