#include "sluice/transforms/merge.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/deferred.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {
namespace {

// Each literal in a program is a constant of its own. Up to this size,
// constants are compared by their bytes, and above it by where those lie.
constexpr int64_t kMostComparedBytes = 256;

// Value numbering: values that are surely equal get the same number, which is
// the id of the first of them.
class Merger {
 public:
  Merger(Rewriter& rewriter, absl::FunctionRef<bool(const Op&)> is_costly)
      : rewriter_(rewriter),
        graph_(rewriter.graph()),
        is_costly_(is_costly),
        last_readers_(rewriter.LastReaders()),
        numbers_(graph_.values.size()),
        wasteful_(graph_.values.size()),
        sources_(graph_.values.size()) {}

  void Run() {
    for (int i = 0; i < numbers_.size(); ++i) {
      const Array* constant = rewriter_.ConstantOf(ValueId(i));
      numbers_[i] =
          constant != nullptr ? NumberOf(*constant, ValueId(i)) : ValueId(i);
      if (constant == nullptr) continue;
      sources_[i] = constant->type().byte_size() > kMostComparedBytes
                        ? Source::kWeights
                        : Source::kLiterals;
    }
    const auto is_open = [&](ValueId result) {
      return rewriter_.IsPure(result) &&
             rewriter_.ConstantOf(result) == nullptr;
    };
    for (int i = 0; i < graph_.ops.size(); ++i) {
      const std::vector<ValueId>& results = graph_.ops[i].results;
      if (!results.empty() && std::ranges::all_of(results, is_open))
        Visit(OpId(i));
    }
  }

 private:
  // What cheap ops make a value of. Of its operands' sources, the first counts.
  enum class Source : uint8_t { kRunTime, kWeights, kLiterals };

  using ConstantKey = std::tuple<DType, Shape, const void*, std::string_view>;
  using OpKey = std::tuple<std::string_view, std::vector<Attribute::Value>,
                           std::vector<ValueId>, ExecutionContext>;

  ValueId NumberOf(const Array& constant, ValueId value) {
    using internal::Deferred;
    ConstantKey key = {constant.dtype(), constant.shape(), nullptr, ""};
    if (Deferred::Is(constant) ||
        constant.type().byte_size() > kMostComparedBytes) {
      std::get<const void*>(key) = Deferred::Identity(constant);
    } else {
      std::get<std::string_view>(key) = {
          reinterpret_cast<const char*>(constant.bytes().data()),
          constant.bytes().size()};
    }
    return constants_.try_emplace(std::move(key), value).first->second;
  }

  OpKey KeyOf(const Op& op) const {
    std::vector<Attribute::Value> attributes;
    for (Attribute& attribute : op.primitive.attributes())
      attributes.push_back(std::move(attribute.value));
    std::vector<ValueId> operands = op.operands;
    for (ValueId& operand : operands)
      operand = numbers_[rewriter_.ReplacementOf(operand).index()];
    return {op.primitive.name(), std::move(attributes), std::move(operands),
            op.context};
  }

  // What a costly op takes from weights is prepared once and then kept, so
  // equal ones are better merged however far apart they are.
  void ShareWeights(const Op& op) {
    for (const ValueId given : op.operands) {
      const ValueId operand = rewriter_.ReplacementOf(given);
      if (!made_by_.contains(operand)) continue;
      const ValueId first =
          weights_.try_emplace(numbers_[operand.index()], operand)
              .first->second;
      if (made_by_.at(first) < made_by_.at(operand))
        rewriter_.Replace(operand, first);
    }
  }

  void Visit(OpId id) {
    const Op& op = graph_.op(id);
    if (is_costly_(op)) {
      ShareWeights(op);
    } else {
      Source& source = sources_[op.results[0].index()] = Source::kLiterals;
      for (const ValueId operand : op.operands)
        source = std::min(source, sources_[operand.index()]);
      if (source == Source::kWeights) made_by_[op.results[0]] = id;
    }
    const auto [latest, is_new] = latest_.try_emplace(KeyOf(op), id);
    if (is_new) return;
    const Op& twin = graph_.op(latest->second);
    const bool is_wasteful =
        is_costly_(op) ||
        std::ranges::any_of(op.operands, [&](ValueId operand) -> bool {
          return wasteful_[rewriter_.ReplacementOf(operand).index()];
        });
    bool merges = is_wasteful;
    for (int i = 0; i < op.results.size(); ++i) {
      const int32_t result = op.results[i].index();
      const int32_t earlier = twin.results[i].index();
      numbers_[result] = numbers_[earlier];
      wasteful_[result] = is_wasteful;
      merges &= !last_readers_[result].valid() || last_readers_[earlier] >= id;
    }
    if (!merges) {
      latest->second = id;
      return;
    }
    for (int i = 0; i < op.results.size(); ++i) {
      rewriter_.Replace(op.results[i], twin.results[i]);
      OpId& reader = last_readers_[twin.results[i].index()];
      reader = std::max(reader, last_readers_[op.results[i].index()]);
    }
  }

  Rewriter& rewriter_;
  const Graph& graph_;
  absl::FunctionRef<bool(const Op&)> is_costly_;
  // By value.
  std::vector<OpId> last_readers_;
  std::vector<ValueId> numbers_;
  std::vector<bool> wasteful_;  // Computing it repeats a costly op.
  std::vector<Source> sources_;

  absl::flat_hash_map<ValueId, OpId> made_by_;     // Of values made of weights.
  absl::flat_hash_map<ValueId, ValueId> weights_;  // The first, by number.
  absl::flat_hash_map<ConstantKey, ValueId> constants_;
  absl::flat_hash_map<OpKey, OpId> latest_;  // The last op that was not merged.
};

}  // namespace

void MergeEqualOps(Rewriter& rewriter,
                   absl::FunctionRef<bool(const Op&)> is_costly) {
  if (std::ranges::count_if(rewriter.graph().ops, is_costly) < 2) return;
  Merger(rewriter, is_costly).Run();
}

}  // namespace sluice::transforms
