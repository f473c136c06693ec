// Sequences, as lists of tensors that exist only at import. Their lengths, and
// the positions that are read or written, must be known then.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

// Stays valid until the next sequence is made.
absl::Span<const Tensor> Elements(Context& n) {
  if (const Tensors* elements = n.scope().ElementsOf(n.Any(0)))
    return *elements;
  n.Invalid("input 0 is no sequence");
  return {};
}

Tensors CopyOf(absl::Span<const Tensor> all) {
  return {all.begin(), all.end()};
}

Tensor MakeSequence(Context& n, Tensors elements) {
  return n.Unwrap(n.scope().Sequence(std::move(elements)));
}

// From 0 to `last`, which is also the default. Negative ones count from `size`.
int64_t Position(Context& n, int input, int64_t size, int64_t last) {
  const int64_t given = n.Has(input) ? n.KnownInt(input) : last;
  const int64_t position = given < 0 ? given + size : given;
  if (position < 0 || position > last) {
    n.Invalid("position ", given, " is outside a sequence of ", size);
  }
  return position;
}

Results ImportSequenceEmpty(Context& n) {
  n.Ignore({"dtype"});
  return MakeSequence(n, {});
}

Results ImportSequenceAt(Context& n) {
  const absl::Span<const Tensor> elements = Elements(n);
  n.Input(1);
  const int64_t at =
      Position(n, 1, std::ssize(elements), std::ssize(elements) - 1);
  return n.ok() ? elements[at] : Tensor();
}

Results ImportSequenceInsert(Context& n) {
  Tensors elements = CopyOf(Elements(n));
  const int64_t at = Position(n, 2, std::ssize(elements), std::ssize(elements));
  if (n.ok()) elements.insert(elements.begin() + at, n.Input(1));
  return MakeSequence(n, std::move(elements));
}

Results ImportSequenceErase(Context& n) {
  Tensors elements = CopyOf(Elements(n));
  const int64_t at =
      Position(n, 1, std::ssize(elements), std::ssize(elements) - 1);
  if (n.ok()) elements.erase(elements.begin() + at);
  return MakeSequence(n, std::move(elements));
}

Results ImportSequenceLength(Context& n) {
  return n.builder().Constant(Array::Scalar(std::ssize(Elements(n))));
}

Results ImportConcatFromSequence(Context& n) {
  const Tensors elements = CopyOf(Elements(n));
  if (elements.empty()) return n.Invalid("the sequence is empty");
  const int64_t axis = n.Int("axis");
  return n.Flag("new_axis") ? Stack(elements, axis) : Concat(elements, axis);
}

Results ImportSplitToSequence(Context& n) {
  const Tensor x = n.Input(0);
  const int64_t axis = n.Axis(n.Int("axis", 0), x.rank());
  const bool may_drop_axis = !n.Flag("keepdims", true);
  bool drops_axis = false;
  Ints sizes;
  if (n.Has(1) && n.Input(1).rank() > 0) {
    sizes = n.KnownInts(1);
    n.Check(n.scope().control_forms().Spend(std::ssize(sizes)));
  } else {
    const int64_t size = n.Has(1) ? n.KnownInt(1) : 1;
    if (size < 1) return n.Invalid("a piece cannot have the size ", size);
    // ONNX's text ignores the flag beside a size. PyTorch writes both for
    // unbind, and ONNX Runtime drops the axis.
    drops_axis = may_drop_axis && size == 1;
    n.Check(n.scope().control_forms().Spend(Extent(x, axis) / size));
    for (int64_t left = Extent(x, axis); n.ok() && left > 0; left -= size) {
      sizes.push_back(std::min(size, left));
    }
  }
  if (!n.ok()) return x;
  Tensors pieces = sizes.empty() ? Tensors() : Split(x, sizes, axis);
  for (Tensor& piece : pieces) {
    if (drops_axis) piece = Squeeze(piece, axis);
  }
  return MakeSequence(n, std::move(pieces));
}

constexpr OpRow kSequenceRows[] = {
    {"ConcatFromSequence", ImportConcatFromSequence},
    {"SequenceAt", ImportSequenceAt},
    {"SequenceConstruct",
     [](Context& n) -> Results { return MakeSequence(n, n.Inputs()); }},
    {"SequenceEmpty", ImportSequenceEmpty},
    {"SequenceErase", ImportSequenceErase},
    {"SequenceInsert", ImportSequenceInsert},
    {"SequenceLength", ImportSequenceLength},
    {"SplitToSequence", ImportSplitToSequence},
};

}  // namespace

OpRows SequenceOps() { return kSequenceRows; }

}  // namespace sluice::onnx
