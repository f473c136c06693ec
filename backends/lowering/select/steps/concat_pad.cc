#include "sluice/backends/lowering/select/steps/concat_pad.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/select/steps/standalone_ops.h"

namespace sluice::lowering {
namespace {

void WritePiece(StepWriter& writer, Piece piece, const View& target,
                Term offset = {}) {
  if (ElementCount(target.shape) == 0) return;
  writer.Write(
      std::move(piece.expression).Finish(piece.result, target, offset));
}

}  // namespace

void WriteConcat(StepWriter& writer, int axis, int count,
                 absl::FunctionRef<Piece(int)> piece_at, const View& output,
                 const std::string& name) {
  constexpr int kMostUnfencedPieces = 16;
  const bool is_wide = count > kMostUnfencedPieces;
  writer.Begin({});
  if (is_wide) writer.Fence(output, name);
  std::vector<Event> written;
  written.reserve(count);
  int64_t start = 0;
  for (int i = 0; i < count; ++i) {
    Piece piece = piece_at(i);
    const int64_t size = piece.shape[axis];
    writer.Begin(piece.task);
    WritePiece(writer, std::move(piece), Sliced(output, axis, start, size));
    written.push_back(writer.End());
    start += size;
  }
  writer.Begin({.start = writer.Join(std::move(written))});
  if (is_wide) writer.Fence(output, name);
}

void WritePad(StepWriter& writer, const prim::Pad& pad, Piece piece,
              const View& filling, const View& output) {
  writer.Begin(piece.task);
  if (output.shape != piece.shape) writer.Copy(filling, output);
  View inside = output;
  for (int axis = 0; axis < output.rank(); ++axis) {
    inside = Sliced(inside, axis, pad.low[axis], piece.shape[axis],
                    pad.interior[axis] + 1);
  }
  WritePiece(writer, std::move(piece), inside);
}

View WriteUpdate(StepWriter& writer, const prim::DynamicUpdate& update,
                 const View& target, Piece piece,
                 absl::Span<const View> starts) {
  writer.Begin(piece.task);
  View result = CloneToUpdate(writer, target);
  Expression& e = piece.expression;
  Term offset;
  for (int k = 0; k < update.axes.size(); ++k) {
    const int64_t axis = update.axes[k];
    offset = e.AddOffset(
        offset, e.ToIndex(e.Load({starts[k].address, starts[k].dtype})),
        result.shape[axis] - piece.shape[axis], result.strides[axis]);
  }
  View window = result;
  window.shape = piece.shape;
  WritePiece(writer, std::move(piece), window, offset);
  return result;
}

}  // namespace sluice::lowering
