#include "sluice/transforms/narrow/narrow_weights.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/family_definition.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/transforms/narrow/narrow_form.h"
#include "sluice/transforms/narrow/weight_uses.h"
#include "sluice/transforms/rewriter.h"

namespace sluice {
namespace transforms {
namespace {

using internal::FamilyStage;

// Gives all the constants that share their bytes and shape one narrow form.
class Narrower {
 public:
  explicit Narrower(WeightFormat format) : format_(format) {}

  absl::StatusOr<Program> Narrow(const Program& program,
                                 const NarrowingOptions& options) {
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
    absl::StatusOr<Program> narrow =
        Rewrite(program, [&](Rewriter& rewriter) { Replace(rewriter); });
    // A family may make a constant for each size.
    constexpr int64_t kRoundsKept = 256;
    absl::erase_if(weights_, [&](const auto& entry) {
      return entry.second.round + kRoundsKept < round_;
    });
    return narrow;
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

  void Replace(Rewriter& r) const {
    // An op has one execution context, and another would get its wide result.
    const auto is_in_run = [&](OpId op) {
      return r.graph().op(op).context == ExecutionContext::kNormal;
    };
    for (const auto& [name, value, array] : r.graph().constants) {
      const auto found = weights_.find(KeyOf(array));
      if (found == weights_.end() || found->second.form.ops.empty() ||
          !std::ranges::all_of(r.Users(value), is_in_run)) {
        continue;
      }
      std::vector<Tensor> operands;
      for (const Array& part : found->second.form.arrays) {
        const bool are_scales = !operands.empty() && !name.empty();
        operands.push_back(
            r.builder().Constant(part, name + (are_scales ? ".scales" : "")));
      }
      for (const Primitive& primitive : found->second.form.ops)
        operands = r.builder().Apply(primitive, operands).outputs();
      r.Replace(value, operands.empty() ? Tensor() : operands[0]);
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
  SLUICE_ASSIGN_OR_RETURN(stage->program, narrower->Narrow(stage->program, {}));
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

absl::StatusOr<WeightFormat> ParseWeightFormat(std::string_view text) {
  if (text == "f16") return WeightFormat::kF16;
  if (text == "bf16") return WeightFormat::kBF16;
  if (text == "q8") return WeightFormat::kQ8;
  if (text == "q4") return WeightFormat::kQ4;
  return InvalidArgument(Quoted(text), " is not f16, bf16, q8 or q4");
}

absl::StatusOr<Program> NarrowWeights(const Program& program,
                                      WeightFormat format,
                                      const NarrowingOptions& options) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  return transforms::Narrower(format).Narrow(program, options);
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
