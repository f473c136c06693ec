#include "sluice/backends/cuda/kernels/shapes/contraction.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

Contraction::Contraction(const lowering::LibraryStep& step)
    : input_{step.input.address},
      weights_{step.weights.address},
      output_{step.output.address},
      epilogue_(step.epilogue) {}

Contraction::Contraction(const lowering::MatMulStep& step)
    : Contraction(static_cast<const lowering::LibraryStep&>(step)) {
  const lowering::Strides& x = step.input.strides;
  const lowering::Strides& w = step.weights.strides;
  const lowering::Strides& y = step.output.strides;
  const Shape& shape = step.output.shape;
  const int m = step.output.rank() - 2;
  for (int i = 0; i < m; ++i) Add(kBatch, {shape[i], x[i], w[i], y[i]});
  Add(kRow, {shape[m], x[m], 0, y[m]});
  Add(kColumn, {shape[m + 1], 0, w[m + 1], y[m + 1], 1});
  Add(kDepth, {step.input.shape[m + 1], x[m + 1], w[m], 0});
}

Contraction::Contraction(const lowering::ConvStep& step)
    : Contraction(static_cast<const lowering::LibraryStep&>(step)) {
  const lowering::Strides& x = step.input.strides;
  const lowering::Strides& w = step.weights.strides;
  const lowering::Strides& y = step.output.strides;
  const auto& [strides, pad_low, pad_high, dilations] = step.sliding;
  channels_ = step.weights.shape[1];
  const int64_t outputs = step.output.shape[1] / step.groups;

  Add(kBatch,
      {step.groups, channels_ * x[1], outputs * w[0], outputs * y[1], outputs});
  Add(kRow, {step.output.shape[0], x[0], 0, y[0]});
  std::vector<std::string> positions(strides.size());
  for (int i = 0; i < strides.size(); ++i) {
    positions[i] = Add(
        kRow, {step.output.shape[2 + i], strides[i] * x[2 + i], 0, y[2 + i]});
  }
  Add(kColumn, {outputs, 0, w[0], y[1], 1});
  for (int i = 0; i < strides.size(); ++i) {
    const std::string tap = Add(kDepth, {step.weights.shape[2 + i],
                                         dilations[i] * x[2 + i], w[2 + i], 0});
    if (pad_low[i] == 0 && pad_high[i] == 0) continue;
    input_start_ -= pad_low[i] * x[2 + i];
    padded_.push_back({positions[i], tap, strides[i], dilations[i], pad_low[i],
                       pad_high[i], step.input.shape[2 + i]});
  }
  Add(kDepth, {channels_, x[1], w[1], 0});
}

std::string Contraction::Add(Run run, const Axis& axis) {
  if (axis.extent == 1) return "0";
  extents_.push_back(axis.extent);
  input_.strides.push_back(axis.input);
  weights_.strides.push_back(axis.weights);
  output_.strides.push_back(axis.output);
  bias_strides_.push_back(axis.bias);
  for (int later = run + 1; later < starts_.size(); ++later) ++starts_[later];
  return absl::StrCat("c", extents_.size() - 1);
}

int64_t Contraction::count(Run run) const {
  return ElementCount(
      {extents_.begin() + starts_[run], extents_.begin() + starts_[run + 1]});
}

bool Contraction::HasPacks(const lowering::Operand& operand, Run run) const {
  const int last = starts_[run + 1] - 1;
  if (count(run) == 1 || operand.strides[last] != 1) return false;
  int64_t multiples = extents_[last] | operand.address.offset / ByteSize(kF32);
  for (int axis = 0; axis < extents_.size(); ++axis) {
    if (axis != last) multiples |= operand.strides[axis];
  }
  return multiples % kPack == 0;
}

Contraction::Reading Contraction::ReadingOf(Run side) const {
  const lowering::Operand& operand = side == kRow ? input_ : weights_;
  const auto gap = [&](Run run) {
    return count(run) == 1 ? INT64_MAX
                           : std::abs(operand.strides[starts_[run + 1] - 1]);
  };
  const bool along_depth = gap(kDepth) <= gap(side);
  // A pack that does not run along the channels could reach into the padding.
  const bool may_straddle =
      side == kRow && !padded_.empty() && (!along_depth || channels_ == 1);
  const bool packs =
      !may_straddle && HasPacks(operand, along_depth ? kDepth : side);
  return {along_depth, packs ? kPack : 1};
}

int Contraction::OutputWidth() const {
  const bool packs =
      HasPacks(output_, kColumn) &&
      HasPacks(
          {epilogue_.residual.value_or(output_.address), kF32, output_.strides},
          kColumn) &&
      HasPacks({epilogue_.bias.value_or(output_.address), kF32, bias_strides_},
               kColumn);
  return packs ? kPack : 1;
}

std::vector<Parameter> Contraction::Factors() const {
  return {{"input", kF32, input_.address}, {"weights", kF32, weights_.address}};
}

std::vector<Parameter> Contraction::Results() const {
  std::vector<Parameter> results = {{"output", kF32, output_.address, true}};
  if (epilogue_.bias) results.push_back({"bias", kF32, *epilogue_.bias});
  if (epilogue_.residual) {
    results.push_back({"residual", kF32, *epilogue_.residual});
  }
  return results;
}

std::string Contraction::Locate(Run run, Sizes& sizes) const {
  constexpr std::array kNames = {"batch", "row", "column", "depth"};
  return Unravel(sizes, kNames[run], extents_, starts_[run], starts_[run + 1]);
}

std::string Contraction::Element(Run side, Sizes& sizes) const {
  if (side == kColumn) {
    return absl::StrCat("weights + (",
                        Offset(sizes, extents_, weights_.strides), ")");
  }
  std::string inside;
  for (const Padded& axis : padded_) {
    const bool is_wide = axis.extent + axis.low + axis.high > INT32_MAX;
    inside += Fill(
        " && u64($type($position) * $stride + $type($tap) * $gap - $padding) < "
        "$extent",
        {{"$type", is_wide ? "i64" : "i32"},
         {"$position", axis.position},
         {"$stride", sizes.Of(axis.stride)},
         {"$tap", axis.tap},
         {"$gap", sizes.Of(axis.gap)},
         {"$padding", sizes.Of(axis.low)},
         {"$extent", sizes.Of(axis.extent)}});
  }
  return absl::StrCat("(true", inside, " ? input + (",
                      Offset(sizes, extents_, input_.strides), " + ",
                      sizes.Of(input_start_), ") : nullptr)");
}

std::string Contraction::Finish(int width, Sizes& sizes) const {
  const std::string at = Offset(sizes, extents_, output_.strides);
  const auto add = [&](std::string_view name, std::string_view offset) {
    return Fill(R"(
        {
          f32 addend[$width];
          LoadPack(addend, $name + ($offset));
          EACH(k, $width) sums[k] += addend[k];
        }
        )",
                {{"$name", name}, {"$width", width}, {"$offset", offset}});
  };
  const auto apply = [&](std::string_view value) {
    return absl::StrCat("EACH(k, ", width, ") sums[k] = ", value, ";\n");
  };
  const auto bound = [&](std::string_view beyond, double limit) {
    const std::string literal = sizes.Constant(
        kF32, std::bit_cast<uint32_t>(static_cast<float>(limit)));
    return apply(absl::StrCat("sums[k] ", beyond, " ", literal, " ? ", literal,
                              " : sums[k]"));
  };
  std::string text;
  if (epilogue_.bias)
    text += add("bias", Offset(sizes, extents_, bias_strides_));
  if (epilogue_.residual) text += add("residual", at);
  if (epilogue_.relu) text += apply("Relu(sums[k])");
  if (const auto& clamp = epilogue_.clamp) {
    text += bound("<", clamp->floor) + bound(">", clamp->ceiling);
  }
  return absl::StrCat(text, "StorePack(output + (", at, "), sums);\n");
}

}  // namespace sluice::cuda
