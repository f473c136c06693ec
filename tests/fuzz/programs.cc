#include "sluice/tests/fuzz/programs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/signature.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/proto/codec.h"
#include "sluice/proto/file.h"
#include "sluice/tests/backends/replicas/cases.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/fuzz/exercise.h"
#include "sluice/tests/fuzz/mutate.h"

namespace sluice::fuzz {
namespace {

constexpr int64_t kMostDataBytes = 1 << 14;

// One output of the main graph, with just the ops and sources that it needs.
Graph OnlyOutput(const Graph& graph, const Graph::Output& output) {
  std::vector<bool> needed(graph.values.size());
  const auto is_needed = [&](ValueId id) { return needed[id.index()]; };
  needed[output.value.index()] = true;
  for (const Op& op : std::views::reverse(graph.ops)) {
    if (std::ranges::none_of(op.results, is_needed)) continue;
    for (ValueId operand : op.operands) needed[operand.index()] = true;
  }
  Graph part;
  std::vector<ValueId> renamed(graph.values.size());
  const auto define = [&](ValueId& id) {
    part.values.push_back(graph.type(id));
    id = renamed[id.index()] = ValueId(std::ssize(part.values) - 1);
  };
  const auto copy = [&](const auto& sources, auto& kept) {
    for (const auto& source : sources) {
      if (is_needed(source.value)) define(kept.emplace_back(source).value);
    }
  };
  copy(graph.inputs, part.inputs);
  copy(graph.variables, part.variables);
  copy(graph.constants, part.constants);
  for (const Op& op : graph.ops) {
    if (std::ranges::none_of(op.results, is_needed)) continue;
    Op& kept = part.ops.emplace_back(op);
    for (ValueId& operand : kept.operands) operand = renamed[operand.index()];
    for (ValueId& result : kept.results) define(result);
  }
  part.outputs = {{"y", renamed[output.value.index()]}};
  return part;
}

template <typename T>
T& AnyOf(std::vector<T>& list, Dice& dice) {
  return list[dice.Between(0, std::ssize(list) - 1)];
}

class ProgramMutator {
 public:
  ProgramMutator(Program& program, Dice& dice)
      : program_(program),
        dice_(dice),
        graph_(dice.OneIn(2) ? program.graphs.front()
                             : AnyOf(program.graphs, dice)) {}

  void Mutate(const Graph& donor) {
    if (graph_.values.empty()) return;
    const int64_t kind = dice_.Between(graph_.ops.empty() ? 8 : 0, 19);
    if (kind < 5) return ChangeAttribute(AnyOf(graph_.ops, dice_));
    if (kind < 8) return Rewire(AnyOf(graph_.ops, dice_));
    if (kind < 11) return ChangeExtent();
    if (kind < 13) return ChangeDType();
    if (kind < 14) return ChangeSource();
    if (kind < 15) return AddOutput(AnyValue());
    if (!donor.ops.empty()) AppendLike(donor, dice_.Among(donor.ops));
  }

  // Callees come first, and the main graph last.
  bool InferTypes() {
    for (size_t i = 1; i <= program_.graphs.size(); ++i) {
      Graph& graph = program_.graphs[i % program_.graphs.size()];
      for (const TensorType& type : graph.values) {
        if (!type.Validate().ok()) return false;
      }
      if (!Refill(graph, graph.variables) || !Refill(graph, graph.constants)) {
        return false;
      }
      for (const Op& op : graph.ops) {
        const absl::StatusOr<Signature> signature =
            InferSignature(program_, graph, op.primitive, op.operands,
                           IsInPlace(program_, op));
        if (!signature.ok() || signature->results.size() != op.results.size()) {
          return false;
        }
        for (int k = 0; k < op.results.size(); ++k) {
          graph.values[op.results[k].index()] = signature->results[k];
        }
      }
    }
    return true;
  }

 private:
  ValueId AnyValue() {
    return ValueId(dice_.Between(0, std::ssize(graph_.values) - 1));
  }

  ValueId NewValue(TensorType type) {
    graph_.values.push_back(std::move(type));
    return ValueId(std::ssize(graph_.values) - 1);
  }

  bool Refill(const Graph& graph, std::vector<Graph::Data>& table) {
    for (Graph::Data& data : table) {
      const TensorType& type = graph.type(data.value);
      if (data.array.type() == type) continue;
      if (type.byte_size() > kMostDataBytes) return false;
      data.array = WildArray(type, dice_);
    }
    return true;
  }

  // Which graphs an op calls stays as it is.
  static void EditAttributes(Op& op, auto edit) {
    std::vector<Attribute> attributes = op.primitive.attributes();
    edit(attributes);
    const absl::StatusOr<Primitive> made =
        prim::Make(op.primitive.name(), attributes);
    if (made.ok() && made->callees() == op.primitive.callees()) {
      op.primitive = *made;
    }
  }

  std::string_view AnyChoice(std::string_view attribute) {
    if (attribute == "dtype") return NameOf(dice_.Among(kAllDTypes));
    if (attribute == "combiner") {
      return NameOf(static_cast<Combiner>(dice_.Between(0, 4)));
    }
    return NameOf(static_cast<ScalarFunction>(
        dice_.Between(0, kScalarFunctionCount - 1)));
  }

  void ChangeAttribute(Op& op) {
    EditAttributes(op, [&](std::vector<Attribute>& attributes) {
      if (attributes.empty()) return;
      auto& [name, value] = AnyOf(attributes, dice_);
      if (auto* number = std::get_if<int64_t>(&value)) {
        *number = WildInteger(dice_, *number);
      } else if (auto* list = std::get_if<prim::Ints>(&value)) {
        if (list->empty() || dice_.OneIn(8)) list->push_back(1);
        int64_t& entry = AnyOf(*list, dice_);
        if (dice_.OneIn(4)) return std::swap(entry, AnyOf(*list, dice_));
        entry = WildInteger(dice_, entry);
      } else {
        value = std::string(AnyChoice(name));
      }
    });
  }

  void Rewire(Op& op) {
    const int64_t kind = dice_.Between(0, 5);
    if (kind == 0) {
      op.context = static_cast<ExecutionContext>(dice_.Between(0, 2));
    } else if (kind == 1) {
      const int64_t after = &op - graph_.ops.data();
      graph_.edges.push_back({OpId(dice_.Between(0, after)), OpId(after)});
    } else if (kind == 2 && op.primitive.callees().empty()) {
      op.updates.resize(op.updates.empty() ? 1 : 0);
    } else if (!op.operands.empty()) {
      AnyOf(op.operands, dice_) = AnyValue();
    }
  }

  // Everywhere, so that the shapes still fit each other.
  void ChangeExtent() {
    const Shape shape = graph_.type(AnyValue()).shape;
    if (shape.empty()) return;
    const int64_t old = dice_.Among(shape);
    const int64_t fresh = WildInteger(dice_, old);
    for (Graph& graph : program_.graphs) {
      for (TensorType& type : graph.values) {
        std::ranges::replace(type.shape, old, fresh);
      }
      for (Op& op : graph.ops) {
        EditAttributes(op, [&](std::vector<Attribute>& attributes) {
          for (auto& [name, value] : attributes) {
            if (name != "shape" && name != "sizes") continue;
            std::ranges::replace(std::get<prim::Ints>(value), old, fresh);
          }
        });
      }
    }
  }

  void ChangeDType() {
    const DType old = graph_.type(AnyValue()).dtype;
    const DType fresh = dice_.Among(kAllDTypes);
    for (Graph& graph : program_.graphs) {
      for (TensorType& type : graph.values) {
        if (type.dtype == old) type.dtype = fresh;
      }
      for (Op& op : graph.ops) {
        EditAttributes(op, [&](std::vector<Attribute>& attributes) {
          for (auto& [name, value] : attributes) {
            if (value == ToAttributeValue(old)) value = ToAttributeValue(fresh);
          }
        });
      }
    }
  }

  void ChangeSource() {
    if (graph_.inputs.empty()) return;
    const auto input =
        graph_.inputs.begin() + dice_.Between(0, std::ssize(graph_.inputs) - 1);
    Shape& shape = graph_.values[input->value.index()].shape;
    if (!shape.empty() && dice_.OneIn(2)) {
      int64_t& extent = AnyOf(shape, dice_);
      extent = WildInteger(dice_, extent);
    } else if (&graph_ == &program_.main()) {
      (dice_.OneIn(2) ? graph_.constants : graph_.variables)
          .push_back({input->name, input->value});
      graph_.inputs.erase(input);
    }
  }

  // In place of the last, so that its op can be fused away.
  void AddOutput(ValueId value) {
    if (!graph_.outputs.empty() && dice_.OneIn(2)) graph_.outputs.pop_back();
    graph_.outputs.push_back({absl::StrCat("y", graph_.outputs.size()), value});
  }

  // One operand is the latest value, converted to the dtype that the op had
  // there; the others are new inputs of the types that they had.
  void AppendLike(const Graph& donor, const Op& model) {
    if (model.operands.empty() || !model.primitive.callees().empty()) return;
    const int64_t joined = dice_.Between(0, std::ssize(model.operands) - 1);
    Op op = {model.primitive};
    for (ValueId like : model.operands) {
      const TensorType& type = donor.type(like);
      ValueId operand = graph_.outputs.empty() || dice_.OneIn(4)
                            ? AnyValue()
                            : graph_.outputs.back().value;
      if (std::ssize(op.operands) == joined) {
        operand = Convert(operand, type);
      } else if (&graph_ == &program_.main() && !dice_.OneIn(4)) {
        operand = NewValue(type);
        graph_.inputs.push_back({absl::StrCat("in", operand), operand});
      }
      op.operands.push_back(operand);
    }
    op.results = {NewValue({})};
    AddOutput(op.results[0]);
    graph_.ops.push_back(std::move(op));
  }

  // To the dtype, and at times, by slicing or padding, to the shape.
  ValueId Convert(ValueId value, const TensorType& wanted) {
    const TensorType type = graph_.type(value);
    const auto apply = [&](Primitive primitive, std::vector<ValueId> operands) {
      value = NewValue({});
      graph_.ops.push_back(
          {std::move(primitive), std::move(operands), {value}});
    };
    if (type.dtype != wanted.dtype) apply(prim::Cast{wanted.dtype}, {value});
    if (type.shape == wanted.shape || dice_.OneIn(2)) return value;
    const int64_t count = type.element_count();
    const int64_t missing = wanted.element_count() - count;
    apply(prim::Reshape{{count}}, {value});
    if (missing > 0) {
      graph_.constants.push_back({"", NewValue({wanted.dtype, {}})});
      apply(prim::Pad{{missing / 2}, {missing - missing / 2}, {0}},
            {value, graph_.constants.back().value});
    } else if (missing < 0) {
      apply(prim::Slice{{-missing / 2}, {count + missing}, {1}}, {value});
    }
    apply(prim::Reshape{wanted.shape}, {value});
    return value;
  }

  Program& program_;
  Dice& dice_;
  Graph& graph_;
};

}  // namespace

std::string ProgramToBytes(const Program& program) {
  format::Program message;
  message.set_format("sluice");
  message.set_version(1);
  const Weights weights = EncodeGraphs(program, message).value();
  message.mutable_end();
  for (format::Graph& graph : *message.mutable_graphs()) {
    for (auto* table : {graph.mutable_variables(), graph.mutable_constants()}) {
      for (format::Data& data : *table) {
        const auto found = weights.find(std::string(data.weights_key()));
        if (found == weights.end()) continue;
        data.set_raw(AsChars(found->second.bytes()));
        data.clear_weights_key();
      }
    }
  }
  return message.SerializeAsString();
}

std::optional<Program> ProgramFromBytes(std::string_view bytes) {
  format::Program message;
  if (!message.ParseFromString(bytes)) return std::nullopt;
  absl::StatusOr<Program> program = DecodeGraphs(message, {});
  if (!program.ok()) return std::nullopt;
  return *std::move(program);
}

std::vector<Program> SeedPrograms(int stride) {
  std::vector<Program> seeds;
  int count = 0;
  const auto add_outputs = [&](Program program) {
    const Graph whole = program.main();
    for (const Graph::Output& output : whole.outputs) {
      if (count++ % stride != 0) continue;
      program.graphs.front() = OnlyOutput(whole, output);
      const bool calls = !program.main().Callees().empty();
      seeds.push_back(calls ? program : Program{{program.main()}});
    }
  };
  for (const std::string& name : conformance::OpCaseNames()) {
    add_outputs(conformance::OpCase(name).program);
  }
  for (uint64_t seed = 0; seed < 31; ++seed) {
    const Program program = conformance::RandomCase(seed).program;
    if (seed % stride == 0) seeds.push_back(program);
    add_outputs(program);
    if (seed % stride > 0) continue;
    seeds.push_back(conformance::RandomReplicaCases(seed, 4)[0].program);
    seeds.push_back(replicas::TrainingCases(seed, 1)[0].program);
    seeds.push_back(replicas::MixingCases(seed, 1)[0].program);
  }
  return seeds;
}

std::optional<Program> MutateProgram(Program program, const Program& donor,
                                     Dice& dice) {
  ProgramMutator mutator(program, dice);
  mutator.Mutate(dice.OneIn(2) ? donor.main()
                               : donor.graph(GraphId(dice.Between(
                                     0, std::ssize(donor.graphs) - 1))));
  if (!mutator.InferTypes() || !Verify(program).ok()) return std::nullopt;
  return program;
}

}  // namespace sluice::fuzz
