#include "sluice/proto/onnx/ops/contraction_order.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <deque>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace sluice::onnx {
namespace {

constexpr int kMostSearchedOperands = 8;
// The greedy choice looks no further, so its time is linear.
constexpr int kMostComparedOperands = 32;

// How many of the sets have each label.
std::array<int, kLabelCount> CountUses(const std::vector<LabelSet>& operands,
                                       const LabelSet& result) {
  std::array<int, kLabelCount> uses = {};
  for (int label = 0; label < kLabelCount; ++label) {
    uses[label] = result[label];
    for (const LabelSet& operand : operands) uses[label] += operand[label];
  }
  return uses;
}

class ContractionPlanner {
 public:
  ContractionPlanner(std::vector<LabelSet> operands, const LabelSet& result,
                     const LabelSizes& sizes)
      : operands_(std::move(operands)),
        result_(result),
        sizes_(sizes),
        uses_(CountUses(operands_, result)) {
    for (int i = 0; i < operands_.size(); ++i) left_.push_back(i);
  }

  std::vector<Contraction> Plan() && {
    while (left_.size() > kMostSearchedOperands) ContractGreedily();
    const std::vector<unsigned> splits = BestSplits();
    ContractSubset(splits.size() - 1, splits);
    return std::move(steps_);
  }

 private:
  double Volume(const LabelSet& labels) const {
    double volume = 1;
    for (int label = 0; label < kLabelCount; ++label) {
      if (labels[label]) volume *= sizes_[label];
    }
    return volume;
  }

  // Returns the product's number.
  int Contract(int a, int b) {
    const LabelSet shared = operands_[a] & operands_[b];
    LabelSet summed;
    for (int label = 0; label < kLabelCount; ++label) {
      summed[label] = shared[label] && --uses_[label] == 1;
    }
    steps_.push_back({a, b, summed});
    operands_.push_back((operands_[a] | operands_[b]) & ~summed);
    return static_cast<int>(operands_.size()) - 1;
  }

  // Takes the cheapest product, but an outer one only if there is no other.
  void ContractGreedily() {
    const int count =
        std::min(static_cast<int>(left_.size()), kMostComparedOperands);
    auto rate = [&](int i, int j) {
      const LabelSet& a = operands_[left_[i]];
      const LabelSet& b = operands_[left_[j]];
      return std::tuple((a & b).none(), Volume(a | b), i, j);
    };
    auto best = rate(0, 1);
    for (int j = 2; j < count; ++j) {
      for (int i = 0; i < j; ++i) best = std::min(best, rate(i, j));
    }
    const auto [is_outer, cost, i, j] = best;
    left_[i] = Contract(left_[i], left_[j]);
    left_.erase(left_.begin() + j);
  }

  // For each subset of `left_`, as bits, the first of the two parts that it is
  // best made of.
  std::vector<unsigned> BestSplits() const {
    const unsigned all = (1u << left_.size()) - 1;
    std::vector<LabelSet> labels(all + 1);
    for (unsigned set = 1; set <= all; ++set) {
      labels[set] =
          labels[set & (set - 1)] | operands_[left_[std::countr_zero(set)]];
    }
    auto open = [&](unsigned set) {
      return labels[set] & (labels[all ^ set] | result_);
    };
    std::vector<double> costs(all + 1);
    std::vector<unsigned> splits(all + 1);
    for (unsigned set = 1; set <= all; ++set) {
      const unsigned earlier = set ^ std::bit_floor(set);
      for (unsigned part = earlier; part != 0; part = (part - 1) & earlier) {
        const unsigned rest = set ^ part;
        const double cost =
            costs[part] + costs[rest] + Volume(open(part) | open(rest));
        if (splits[set] != 0 && cost >= costs[set]) continue;
        costs[set] = cost;
        splits[set] = part;
      }
    }
    return splits;
  }

  int ContractSubset(unsigned set, const std::vector<unsigned>& splits) {
    if (splits[set] == 0) return left_[std::countr_zero(set)];
    const int a = ContractSubset(splits[set], splits);
    return Contract(a, ContractSubset(set ^ splits[set], splits));
  }

  std::vector<LabelSet> operands_;
  LabelSet result_;
  const LabelSizes& sizes_;
  std::array<int, kLabelCount> uses_;
  std::deque<int> left_;  // The operands that are in no product yet.
  std::vector<Contraction> steps_;
};

}  // namespace

LabelSet SetOfLabels(std::string_view labels) {
  LabelSet set;
  for (char label : labels) set[static_cast<uint8_t>(label)] = true;
  return set;
}

std::vector<LabelSet> TakeLoneLabels(std::vector<LabelSet>& operands,
                                     const LabelSet& result) {
  const std::array<int, kLabelCount> uses = CountUses(operands, result);
  LabelSet lone;
  for (int label = 0; label < kLabelCount; ++label)
    lone[label] = uses[label] == 1;
  std::vector<LabelSet> taken;
  for (LabelSet& operand : operands) {
    taken.push_back(operand & lone);
    operand &= ~lone;
  }
  return taken;
}

std::vector<Contraction> OrderContractions(std::vector<LabelSet> operands,
                                           const LabelSet& result,
                                           const LabelSizes& sizes) {
  return ContractionPlanner(std::move(operands), result, sizes).Plan();
}

}  // namespace sluice::onnx
