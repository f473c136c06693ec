#include "sluice/transforms/caches/samples.h"

#include <algorithm>
#include <utility>

#include "absl/numeric/int128.h"
#include "sluice/ir/limits.h"

namespace sluice::transforms {

bool AnyVaries(const Lines& lines) {
  return std::ranges::any_of(lines, &Line::varies);
}

void Samples::Add(int64_t length, Program program) {
  lengths_.push_back(length);
  programs_.push_back(std::move(program));
}

std::optional<Lines> Samples::Fit(
    absl::FunctionRef<std::vector<int64_t>(const Graph&)> get) const {
  const std::vector<int64_t> first = get(programs_.front().main());
  Lines lines;
  for (const int64_t number : first) lines.push_back({0, number});
  for (int sample = 1; sample < programs_.size(); ++sample) {
    const std::vector<int64_t> numbers = get(programs_[sample].main());
    if (numbers.size() != first.size()) return std::nullopt;
    const int64_t run = lengths_[sample] - lengths_.front();
    for (int i = 0; i < numbers.size(); ++i) {
      const absl::int128 rise = absl::int128(numbers[i]) - first[i];
      if (rise != 0 && (std::max(numbers[i], first[i]) > kMaxTensorBytes ||
                        std::min(numbers[i], first[i]) < -kMaxTensorBytes)) {
        return std::nullopt;
      }
      if (sample == 1) {
        const auto slope = static_cast<int64_t>(rise / run);
        lines[i] = {slope, first[i] - slope * lengths_.front()};
      }
      if (rise != absl::int128(lines[i].slope) * run) return std::nullopt;
    }
  }
  return lines;
}

Lines Samples::ExtentsOf(ValueId value) const {
  return Fit([&](const Graph& graph) { return graph.type(value).shape; })
      .value_or(Lines());
}

bool Samples::AreOpsAlike(OpId id) const {
  const Op& model = graph().op(id);
  bool are_equal = true;
  for (const Program& program : programs_) {
    const Op& op = program.main().op(id);
    if (op.primitive.label() != model.primitive.label() ||
        op.operands != model.operands || op.results != model.results ||
        op.updates != model.updates) {
      return false;
    }
    are_equal = are_equal && (&op == &model || op.primitive == model.primitive);
  }
  if (are_equal) return true;
  const auto numbers_of = [&](const Graph& graph) {
    std::vector<int64_t> numbers;
    for (const Attribute& attribute : graph.op(id).primitive.attributes()) {
      if (const auto* list =
              std::get_if<std::vector<int64_t>>(&attribute.value)) {
        numbers.insert(numbers.end(), list->begin(), list->end());
      }
    }
    return numbers;
  };
  return Fit(numbers_of).has_value();
}

bool Samples::AreAlike() const {
  const Graph& model = graph();
  for (const Program& program : programs_) {
    const Graph& other = program.main();
    if (other.values.size() != model.values.size() ||
        other.ops.size() != model.ops.size() ||
        other.constants.size() != model.constants.size() ||
        other.outputs != model.outputs ||
        !std::ranges::equal(other.constants, model.constants, {},
                            &Graph::Data::value, &Graph::Data::value) ||
        !std::ranges::equal(other.values, model.values, {}, &TensorType::dtype,
                            &TensorType::dtype)) {
      return false;
    }
  }
  for (int i = 0; i < model.values.size(); ++i) {
    if (!Fit([&](const Graph& graph) { return graph.values[i].shape; }))
      return false;
  }
  for (int i = 0; i < model.ops.size(); ++i) {
    if (!AreOpsAlike(OpId(i))) return false;
  }
  return true;
}

}  // namespace sluice::transforms
