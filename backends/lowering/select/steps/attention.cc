#include "sluice/backends/lowering/select/steps/attention.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"

namespace sluice::lowering {
namespace {

View WithAdjacentRows(StepWriter& writer, View view) {
  if (view.shape.back() == 1) view.strides.back() = 1;
  return view.strides.back() == 1 ? view : writer.Clone(view);
}

// The order of the axes of `view`, as far as rows stay adjacent.
std::vector<int64_t> OrderLike(const View& view) {
  std::vector<int64_t> order = AxisOrder(view);
  std::erase(order, view.rank() - 1);
  order.push_back(view.rank() - 1);
  return order;
}

// The heads of one query lie side by side, so merging them moves nothing.
std::vector<int64_t> OutputOrder(const View& query) {
  if (query.rank() < 4) return OrderLike(query);
  std::vector<int64_t> order(query.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
  return order;
}

}  // namespace

std::vector<View> WriteAttention(StepWriter& writer, AttentionSite site) {
  std::vector<View>& views = site.operands;
  for (View& view : views) view = WithAdjacentRows(writer, std::move(view));
  AttentionOperands operands = {views[0], views[1], views[2]};
  if (site.bias) {
    Expression& bias = site.bias->expression;
    const Term wide =
        bias.Cast(site.bias->result, RegisterType(views[0].dtype));
    operands.bias = std::move(bias).FinishUnstored(wide);
  }
  const auto allocate = [&](int result, const TensorType& type,
                            std::vector<int64_t> order) {
    if (site.hints[result] == Layout::kRowMajor) order.clear();
    return writer.Allocate(type, order);
  };

  if (const auto* attend = site.op.As<Attend>()) {
    operands.rule = attend->rule;
    TensorType type = views[0].type();
    type.shape.back() = views[2].shape.back();
    const View output = allocate(0, type, OutputOrder(views[0]));
    writer.Write(AttentionStep{std::move(operands), output});
    return {output};
  }
  operands.rule = site.op.As<AttendBackward>()->rule;
  // A gradient goes back through the reshapes that its operand came through.
  std::vector<View> gradients(3);
  for (int i = 0; i < gradients.size(); ++i)
    gradients[i] = allocate(i, views[i].type(), OrderLike(views[i]));
  writer.Write(AttentionGradientStep{std::move(operands), views[3],
                                     gradients[0], gradients[1], gradients[2]});
  return gradients;
}

}  // namespace sluice::lowering
