// The order in which an Einsum multiplies its operands.

#ifndef SLUICE_PROTO_ONNX_OPS_CONTRACTION_ORDER_H_
#define SLUICE_PROTO_ONNX_OPS_CONTRACTION_ORDER_H_

#include <array>
#include <bitset>
#include <string_view>
#include <vector>

namespace sluice::onnx {

// A label is an ASCII character.
inline constexpr int kLabelCount = 128;
using LabelSet = std::bitset<kLabelCount>;
using LabelSizes = std::array<double, kLabelCount>;

LabelSet SetOfLabels(std::string_view labels);

// Removes and returns each operand's labels that nothing else has.
std::vector<LabelSet> TakeLoneLabels(std::vector<LabelSet>& operands,
                                     const LabelSet& result);

// Its product joins the end of the list of operands.
struct Contraction {
  int a;
  int b;
  LabelSet summed;
};

// Takes the fewest multiplications for up to eight operands. More are first
// brought down to eight, greedily.
std::vector<Contraction> OrderContractions(std::vector<LabelSet> operands,
                                           const LabelSet& result,
                                           const LabelSizes& sizes);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_CONTRACTION_ORDER_H_
