#include "sluice/backends/lowering/select/steps/fetch.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/check.h"

namespace sluice::lowering {
namespace {

// A fetch of one slice along `axis`, with nowhere to go yet.
FetchStep FetchAlong(StepWriter& writer, const View& source, int64_t axis) {
  BufferTable::Entry& buffer = writer.state().buffers[source.address.buffer];
  CHECK(buffer.data != nullptr && IsRowMajor(source))
      << "only a constant can be fetched, and only as it lies";
  buffer.kind = Buffer::Kind::kLate;
  const auto at = source.shape.begin() + axis;
  return {.source = source.address,
          .outer = ElementCount({source.shape.begin(), at}),
          .extent = *at,
          .inner_bytes = ElementCount({at + 1, source.shape.end()}) *
                         ByteSize(source.dtype)};
}

std::optional<int64_t> KnownStart(const BufferTable& buffers,
                                  const View& start) {
  const BufferTable::Entry& buffer = buffers[start.address.buffer];
  if (buffer.kind != Buffer::Kind::kConstant ||
      buffer.data->type() != start.type())
    return std::nullopt;
  return buffer.data->values<int64_t>()[0];
}

Results WriteFetch(StepWriter& writer, FetchStep step, const TensorType& type) {
  const View result = writer.Allocate(type);
  step.destination = result.address;
  writer.Write(step);
  return {result};
}

}  // namespace

Results WriteSteps(StepWriter& writer, const Fetch& fetch, const Site& site) {
  const TensorType& type = site.types[0];
  const bool is_whole = type == site.operands[0].type();
  const int64_t axis = is_whole ? 0 : fetch.axis;
  FetchStep step = FetchAlong(writer, site.operands[0], axis);
  step.length = type.shape[axis];
  if (!is_whole && site.operands.size() > 1) {
    const std::optional<int64_t> start =
        KnownStart(writer.state().buffers, site.operands[1]);
    // Adjacent bytes at a known place are a plain copy.
    if (start && step.outer == 1) {
      step.source.offset += *start * step.inner_bytes;
      step.extent = step.length;
    } else {
      step.starts = site.operands[1].address;
    }
  }
  return WriteFetch(writer, step, type);
}

Results WriteSteps(StepWriter& writer, const FetchRows& fetch,
                   const Site& site) {
  FetchStep step = FetchAlong(writer, site.operands[0], fetch.axis);
  step.starts = writer.Arranged(site.operands[1]).address;
  step.count = ElementCount(site.operands[1].shape);
  return WriteFetch(writer, step, site.types[0]);
}

}  // namespace sluice::lowering
