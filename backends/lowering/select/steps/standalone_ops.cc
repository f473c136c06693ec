#include "sluice/backends/lowering/select/steps/standalone_ops.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/select/steps/expression.h"
#include "sluice/backends/lowering/select/steps/windows.h"

namespace sluice::lowering {

View CloneToUpdate(StepWriter& writer, const View& view) {
  return IsDense(view) ? writer.Clone(view, AxisOrder(view))
                       : writer.Clone(view);
}

Results WriteSteps(StepWriter& writer, const prim::Scan& scan,
                   const Site& site) {
  const View input = writer.Arranged(site.operands[0]);
  const View output = writer.Allocate(input.type());
  const auto axis = input.shape.begin() + scan.axis;
  writer.Write(ScanStep{.input = input.address,
                        .output = output.address,
                        .dtype = input.dtype,
                        .outer = ElementCount({input.shape.begin(), axis}),
                        .length = *axis,
                        .inner = ElementCount({axis + 1, input.shape.end()}),
                        .combiner = scan.combiner,
                        .reverse = scan.reverse});
  return std::vector{output};
}

Results WriteSteps(StepWriter& writer, const prim::ArgSort& sort,
                   const Site& site) {
  std::vector<int64_t> order(site.types[0].rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + sort.axis, order.begin() + sort.axis + 1,
              order.end());
  const View input = writer.Arranged(site.operands[0], order);
  const View output = writer.Allocate(site.types[0], order);
  writer.Write(SortStep{.input = input.address,
                        .output = output.address,
                        .dtype = input.dtype,
                        .rows = ElementCount(output.shape) / sort.count,
                        .length = input.shape[sort.axis],
                        .count = sort.count,
                        .descending = sort.descending});
  return std::vector{output};
}

Results WriteSteps(StepWriter& writer, const prim::Scatter& scatter,
                   const Site& site) {
  View indices = site.operands[1];
  const View& updates = site.operands[2];
  if (ElementCount(updates.shape) == 0) return std::vector{site.operands[0]};
  if (indices.dtype != kI64) {
    Expression e(writer.state().buffers, indices.shape);
    const Term index = e.ToIndex(e.Load(indices));
    indices = writer.Allocate({kI64, indices.shape});
    writer.Write(std::move(e).Finish(index, indices));
  }
  const View target = CloneToUpdate(writer, site.operands[0]);
  writer.Write(ScatterStep{target, BroadcastTo(indices, updates.shape), updates,
                           static_cast<int>(scatter.axis), scatter.combiner});
  return std::vector{target};
}

Results WriteSteps(StepWriter& writer, const prim::Pool& pool,
                   const Site& site) {
  const View& input = site.operands[0];
  const View output = writer.Allocate(site.types[0], AxisOrder(input));
  WritePool(writer, pool, input, output);
  return std::vector{output};
}

Results WriteSteps(StepWriter& writer, const prim::Launch& launch,
                   const Site& site) {
  LaunchStep step = {launch};
  std::vector<View> results;
  for (int slot = 0; slot < site.operands.size(); ++slot) {
    const View& operand = site.operands[slot];
    step.operands.push_back(std::ranges::binary_search(launch.writes, slot)
                                ? results.emplace_back(writer.Clone(operand))
                                : writer.Arranged(operand));
  }
  if (ElementCount(launch.extents) > 0) writer.Write(std::move(step));
  return results;
}

TransferStep Receiving(StepWriter& writer, const prim::Receive& receive) {
  return {.stream = writer.state().stream_positions.at(receive.stream),
          .receives = true,
          .item = writer.Allocate({receive.dtype, receive.shape})};
}

Results WriteSteps(StepWriter& writer, const prim::Receive& receive,
                   const Site& /*site*/) {
  const TransferStep step = Receiving(writer, receive);
  writer.Write(step, 0);
  return std::vector{step.item};
}

Results WriteSteps(StepWriter& writer, const prim::Send& send,
                   const Site& site) {
  const int stream = writer.state().stream_positions.at(send.stream);
  writer.Write(
      TransferStep{.stream = stream, .item = writer.Arranged(site.operands[0])},
      0);
  return std::vector<View>();
}

Results WriteSteps(StepWriter& writer, const prim::Collective& collective,
                   const Site& site) {
  using enum prim::CollectiveKind;
  const View& x = site.operands[0];
  const bool in_place =
      collective.kind == kAllReduce || collective.kind == kBroadcastFrom;
  CollectiveStep step = {
      .collective = collective,
      .dtype = x.dtype,
      .count = ElementCount(x.shape) /
               (collective.takes_pieces() ? collective.groups.size : 1),
      .number = writer.state().collective_count++};
  if (!in_place) step.input = writer.Arranged(x).address;
  const View output =
      in_place ? writer.Clone(x) : writer.Allocate(site.types[0]);
  step.output = output.address;
  writer.Write(step, 0);
  return std::vector{output};
}

}  // namespace sluice::lowering
