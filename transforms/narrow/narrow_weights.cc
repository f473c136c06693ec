#include "sluice/transforms/narrow/narrow_weights.h"

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "sluice/ir/callee_digests.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/family_definition.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/transforms/narrow/narrow_form.h"
#include "sluice/transforms/narrow/weight_uses.h"

namespace sluice {
namespace transforms {
namespace {

using internal::FamilyStage;

// Gives all the constants that share their bytes and shape one narrow form.
class Narrower {
 public:
  explicit Narrower(WeightFormat format) : format_(format) {}

  absl::Status Narrow(Program& program, const NarrowingOptions& options) {
    const std::scoped_lock lock(mutex_);
    ++round_;
    std::vector<Weight*> fresh;
    FindWeights(program, fresh);
    int64_t total = 0;
    for (const Weight* weight : fresh)
      total += weight->array.type().byte_size();
    int64_t done = 0;
    for (Weight* weight : fresh) {
      absl::StatusOr<NarrowForm> form =
          NarrowFormOf(weight->array, weight->use, format_);
      SLUICE_RETURN_IF_ERROR(
          Annotate(form.status(), "weight ", Quoted(weight->name)));
      weight->form = *std::move(form);
      weight->is_made = true;
      done += weight->array.type().byte_size();
      if (options.progress) options.progress(done, total);
    }
    Replace(program);
    // A family may make a constant for each size.
    constexpr int64_t kRoundsKept = 256;
    absl::erase_if(weights_, [&](const auto& entry) {
      return entry.second.round + kRoundsKept < round_;
    });
    return absl::OkStatus();
  }

 private:
  using Key = std::tuple<const void*, DType, Shape>;

  struct Weight {
    Array array;  // It also keeps the key's address from being used again.
    std::string name;
    WeightUse use;
    int64_t round = 0;  // The last that met it.
    bool is_made = false;
    NarrowForm form;
  };

  static Key KeyOf(const Array& array) {
    return {internal::Deferred::Identity(array), array.dtype(), array.shape()};
  }

  void FindWeights(const Program& program, std::vector<Weight*>& fresh) {
    const std::vector<std::vector<WeightUse>> uses = FindWeightUses(program);
    for (size_t i = 0; i < uses.size(); ++i) {
      for (const auto& [name, value, array] : program.graphs[i].constants) {
        const WeightUse& use = uses[i][value.index()];
        if (!MayBeNarrowed(array.type(), use, format_)) continue;
        Weight& weight =
            weights_.try_emplace(KeyOf(array), array, name, use).first->second;
        if (weight.is_made) {
          weight.round = round_;
        } else if (std::exchange(weight.round, round_) != round_) {
          fresh.push_back(&weight);
        } else if (WeightUse both = Joined(weight.use, use);
                   MayBeNarrowed(array.type(), both, format_)) {
          weight.use = both;
        }
      }
    }
    for (const auto& [name, entry] : program.entry_points)
      FindWeights(entry, fresh);
  }

  void Replace(Program& program) const {
    for (Graph& graph : program.graphs) Replace(graph);
    internal::CalleeDigests::StampAll(program);
    for (auto& [name, entry] : program.entry_points) Replace(entry);
  }

  // The ops that stand for constants come before all others.
  void Replace(Graph& graph) const {
    // An op has one execution context, and another would get its wide result.
    std::vector<bool> is_read_elsewhere(graph.values.size());
    for (const Op& op : graph.ops) {
      if (op.context == ExecutionContext::kNormal) continue;
      for (const ValueId operand : op.operands)
        is_read_elsewhere[operand.index()] = true;
    }
    std::vector<Op> added;
    for (Graph::Data& constant : std::exchange(graph.constants, {})) {
      const auto found = weights_.find(KeyOf(constant.array));
      if (found == weights_.end() || found->second.form.ops.empty() ||
          is_read_elsewhere[constant.value.index()]) {
        graph.constants.push_back(std::move(constant));
      } else {
        Widen(found->second.form, constant, graph, added);
      }
    }
    graph.ops.insert(graph.ops.begin(), added.begin(), added.end());
    for (OrderingEdge& edge : graph.edges) {
      edge = {OpId(edge.before.index() + std::ssize(added)),
              OpId(edge.after.index() + std::ssize(added))};
    }
  }

  static void Widen(const NarrowForm& form, const Graph::Data& constant,
                    Graph& graph, std::vector<Op>& ops) {
    const auto define = [&](TensorType type) {
      graph.values.push_back(std::move(type));
      return ValueId(std::ssize(graph.values) - 1);
    };
    std::vector<ValueId> operands;
    std::vector<TensorType> types;
    for (const Array& array : form.arrays) {
      const bool are_scales = !operands.empty() && !constant.name.empty();
      graph.constants.push_back({constant.name + (are_scales ? ".scales" : ""),
                                 operands.emplace_back(define(array.type())),
                                 array});
      types.push_back(array.type());
    }
    for (const Primitive& primitive : form.ops) {
      types = primitive.Infer(types, Program()).value();
      const ValueId result =
          &primitive == &form.ops.back() ? constant.value : define(types[0]);
      ops.push_back({primitive, std::exchange(operands, {result}), {result}});
    }
  }

  const WeightFormat format_;
  std::mutex mutex_;  // Several sessions may build from one family.
  int64_t round_ = 0;
  absl::node_hash_map<Key, Weight> weights_;
};

absl::StatusOr<FamilyStage> NarrowStage(
    absl::StatusOr<FamilyStage> stage,
    const std::shared_ptr<Narrower>& narrower) {
  SLUICE_RETURN_IF_ERROR(stage.status());
  SLUICE_RETURN_IF_ERROR(Verify(stage->program));
  SLUICE_RETURN_IF_ERROR(narrower->Narrow(stage->program, {}));
  if (stage->sequel) {
    stage->sequel->make = [narrower, make = std::move(stage->sequel->make)](
                              absl::Span<const Array> values) {
      return NarrowStage(make(values), narrower);
    };
  }
  return stage;
}

}  // namespace
}  // namespace transforms

absl::StatusOr<Program> NarrowWeights(const Program& program,
                                      WeightFormat format,
                                      const NarrowingOptions& options) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  Program narrow = program;
  SLUICE_RETURN_IF_ERROR(transforms::Narrower(format).Narrow(narrow, options));
  return narrow;
}

ProgramFamily NarrowWeights(const ProgramFamily& family, WeightFormat format) {
  internal::FamilyDefinition narrow = family.definition();
  narrow.build = [family, narrower = std::make_shared<transforms::Narrower>(
                              format)](const internal::FamilyRequest& request) {
    return transforms::NarrowStage(family.definition().build(request),
                                   narrower);
  };
  return ProgramFamily(std::move(narrow));
}

}  // namespace sluice
