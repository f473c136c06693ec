// Matrix products.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/contraction_order.h"
#include "sluice/proto/onnx/ops/quantized/fusion.h"

namespace sluice::onnx {
namespace {

// With `transposes`, b is given as [N, K].
Tensor Multiply(Context& n, const Tensor& a, const Tensor& b, bool transposes) {
  if (std::optional<Tensor> y = MatMulOfQuantized(n, a, b, transposes))
    return *y;
  return MatMul(a, transposes ? SwapAxes(b, 0, 1) : b);
}

Results ImportMatMul(Context& n) {
  return Multiply(n, n.Input(0), n.Input(1), /*transposes=*/false);
}

Results ImportGemm(Context& n) {
  const DType dtype = n.Input(0).dtype();
  const float alpha = n.Float("alpha", 1);
  const float beta = n.Float("beta", 1);
  const bool adds = n.Has(2) && beta != 0;
  // A product may fit f16 only once it is scaled.
  const bool scales = alpha != 1 || (adds && beta != 1);
  const bool has_fraction =
      alpha != std::floor(alpha) || (adds && beta != std::floor(beta));
  auto operand = [&](const Tensor& x) { return scales ? Widen(x) : x; };
  auto scaled = [&](Tensor x, float factor) {
    if (IsInteger(dtype) && has_fraction) x = Cast(x, kF64);
    return factor == 1 ? x : x * factor;
  };
  Tensor a =
      operand(n.opset() < 29 ? n.Input(0, 2, 2) : n.Input(0, 1, kMaxRank));
  if (n.Flag("transA") && a.rank() > 1) a = SwapAxes(a, -2, -1);
  const Tensor y = scaled(
      Multiply(n, a, operand(n.Input(1, 2, 2)), n.Flag("transB")), alpha);
  if (!adds) return As(y, dtype);
  const Tensor c = n.Input(2, 0, y.rank());
  return As(y + scaled(operand(c), beta), dtype);
}

// One label for each axis of a term of `rank` axes. Those that "..." stands for
// get the labels 1, 2 and so on, from the right, which no letter can have.
std::string Labels(Context& n, std::string_view term, int rank) {
  std::string labels(term);
  const size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!std::ranges::all_of(labels, absl::ascii_isalpha)) {
    n.Invalid("the term ", Quoted(term), " is malformed");
  }
  for (char i = 1; dots != std::string::npos && labels.size() < rank; ++i) {
    labels.insert(dots, 1, i);
  }
  return labels;
}

// Takes the diagonal of each pair of axes that share a label, and drops the
// second from `labels`.
Tensor Diagonals(Context& n, Tensor x, std::string& labels) {
  for (int64_t axis = std::ssize(labels) - 1; axis > 0; --axis) {
    const auto first = static_cast<int64_t>(labels.find(labels[axis]));
    if (first == axis) continue;
    const Tensor places =
        ReplaceAxes(Positions(n, x, first), 0, 0, Shape(first, 1));
    x = Squeeze(Gather(x, places, axis), axis);
    labels.erase(axis, 1);
  }
  return x;
}

// Named axes do the work: a sum of a product over a shared Dim is a MatMul.
Results ImportEinsum(Context& n) {
  std::string equation = n.Get<std::string>("equation");
  std::erase(equation, ' ');
  const std::vector<std::string> sides =
      absl::StrSplit(equation, absl::MaxSplits("->", 1));
  std::vector<std::string> terms = absl::StrSplit(sides.front(), ',');
  const Tensors inputs = n.Inputs();
  if (terms.size() != inputs.size() || inputs.empty())
    return n.Invalid("it needs a term per input");

  std::map<char, int64_t> extents;
  std::map<char, int> uses;
  for (int i = 0; i < terms.size(); ++i) {
    terms[i] = Labels(n, terms[i], inputs[i].rank());
    if (terms[i].size() != inputs[i].rank()) {
      return n.Invalid("term ", i, " does not suit ", inputs[i]);
    }
    for (int axis = 0; axis < terms[i].size(); ++axis) {
      int64_t& extent = extents.try_emplace(terms[i][axis], 1).first->second;
      if (extent == 1) extent = Extent(inputs[i], axis);
      ++uses[terms[i][axis]];
    }
  }
  std::string unnamed;
  std::string single;
  for (const auto& [label, count] : uses) {
    if (!absl::ascii_isalpha(label)) unnamed.insert(0, 1, label);
    if (absl::ascii_isalpha(label) && count == 1) single += label;
  }
  const std::string result =
      sides.size() == 1
          ? unnamed + single
          : Labels(n, sides[1],
                   static_cast<int>(sides[1].size() + unnamed.size()) - 3);
  if (!n.ok()) return Tensor();

  std::map<char, Dim> dims;
  auto dim = [&](char label) {
    const std::string name =
        absl::ascii_isalpha(label) ? std::string{label} : "...";
    return dims.try_emplace(label, name).first->second;
  };
  LabelSizes sizes = {};
  for (const auto& [label, extent] : extents)
    sizes[static_cast<uint8_t>(label)] = static_cast<double>(extent);
  std::vector<LabelSet> labels;
  labels.reserve(terms.size());
  for (const std::string& term : terms) labels.push_back(SetOfLabels(term));
  const LabelSet kept = SetOfLabels(result);
  // Only a plain matrix product keeps its f16 sums in f32 by itself.
  const bool is_plain = labels.size() == 2 && (labels[0] & labels[1]).any() &&
                        (labels[0] ^ labels[1]).any() &&
                        ((labels[0] ^ labels[1]) & ~kept).none();
  auto sum_out = [&](const Tensor& x, const LabelSet& finished) {
    std::vector<Dim> summed;
    for (const auto& [label, extent] : extents) {
      if (finished[static_cast<uint8_t>(label)]) summed.push_back(dim(label));
    }
    return summed.empty() ? x : Sum(x, summed);
  };

  Tensors factors;
  const std::vector<LabelSet> alone = TakeLoneLabels(labels, kept);
  for (int i = 0; i < terms.size(); ++i) {
    Shape shape;
    for (char label : terms[i]) shape.push_back(extents[label]);
    Tensor factor = is_plain ? inputs[i] : Widen(inputs[i]);
    if (factor.shape() != shape) factor = Broadcast(factor, shape);
    factor = Diagonals(n, factor, terms[i]);
    std::vector<Dim> named;
    for (char label : terms[i]) named.push_back(dim(label));
    factors.push_back(sum_out(factor[named], alone[i]));
  }
  for (const auto& [a, b, summed] : OrderContractions(labels, kept, sizes)) {
    factors.push_back(sum_out(factors[a] * factors[b], summed));
  }
  std::vector<DimList> order;
  for (char label : result) order.emplace_back(dim(label));
  return As(factors.back().Order(order), inputs.front().dtype());
}

constexpr OpRow kLinearRows[] = {
    {"Einsum", ImportEinsum},
    {"Gemm", ImportGemm},
    {"MatMul", ImportMatMul},
};

}  // namespace

OpRows LinearOps() { return kLinearRows; }

}  // namespace sluice::onnx
