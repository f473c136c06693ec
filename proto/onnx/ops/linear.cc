// Matrix products.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

Results ImportMatMul(Context& n) { return MatMul(n.Input(0), n.Input(1)); }

Results ImportGemm(Context& n) {
  auto matrix = [&](int input, const char* flag) {
    const Tensor x = n.Input(input, 2, 2);
    return n.Flag(flag) ? SwapAxes(x, 0, 1) : x;
  };
  auto scaled = [](const Tensor& x, float factor) {
    return factor == 1 ? x : x * factor;
  };
  const Tensor a = matrix(0, "transA");
  const Tensor y = scaled(MatMul(a, matrix(1, "transB")), n.Float("alpha", 1));
  const float beta = n.Float("beta", 1);
  return n.Has(2) && beta != 0 ? y + scaled(n.Input(2, 0, 2), beta) : y;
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
  if (terms.size() != inputs.size())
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

  std::map<char, Dim> dims;
  auto dim = [&](char label) {
    const std::string name =
        absl::ascii_isalpha(label) ? std::string{label} : "...";
    return dims.try_emplace(label, name).first->second;
  };
  Tensor product;
  for (int i = 0; i < terms.size() && n.ok(); ++i) {
    Shape shape;
    for (char label : terms[i]) {
      shape.push_back(extents[label]);
      --uses[label];
    }
    Tensor factor = inputs[i];
    if (factor.shape() != shape) factor = Broadcast(factor, shape);
    factor = Diagonals(n, factor, terms[i]);
    std::vector<Dim> named;
    for (char label : terms[i]) named.push_back(dim(label));
    factor = factor[named];
    product = i == 0 ? factor : product * factor;
    std::vector<Dim> finished;
    std::erase_if(uses, [&](const auto& use) {
      if (use.second > 0 || result.find(use.first) != result.npos) return false;
      finished.push_back(dim(use.first));
      return true;
    });
    if (!finished.empty()) product = Sum(product, finished);
  }
  std::vector<DimList> order;
  for (char label : result) order.emplace_back(dim(label));
  return product.Order(order);
}

constexpr OpRow kLinearRows[] = {
    {"Einsum", ImportEinsum},
    {"Gemm", ImportGemm},
    {"MatMul", ImportMatMul},
};

}  // namespace

OpRows LinearOps() { return kLinearRows; }

}  // namespace sluice::onnx
