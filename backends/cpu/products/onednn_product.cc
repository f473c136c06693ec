#include "sluice/backends/cpu/products/onednn_product.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/products/onednn.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu::onednn {
namespace {

using lowering::Address;
using lowering::ConvStep;
using lowering::LibraryStep;
using lowering::MatMulStep;
using lowering::View;

constexpr double kMultiplyAddNs = 0.03;
constexpr double kCopyByteNs = 0.1;
constexpr double kLaunchNs = 1000;
// oneDNN's kernels address an operand with 32-bit offsets in places.
constexpr int64_t kMostOperandBytes = INT32_MAX;

Layout AnyLayout(const Shape& shape) {
  dnnl_memory_desc_t layout = nullptr;
  dnnl_memory_desc_create_with_tag(&layout, static_cast<int>(shape.size()),
                                   shape.data(), dnnl_f32, dnnl_format_tag_any);
  return Layout(layout);
}

Layout StridedLayout(View view) {
  int64_t span = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    // A stride that is never used must still look like that of a plain layout.
    if (view.shape[axis] == 1) view.strides[axis] = span;
    if (view.strides[axis] <= 0) return nullptr;
    span = std::max(span, view.strides[axis] * view.shape[axis]);
  }
  if (view.rank() > DNNL_MAX_NDIMS || 4 * span > kMostOperandBytes) {
    return nullptr;
  }
  dnnl_memory_desc_t layout = nullptr;
  dnnl_memory_desc_create_with_strides(&layout, view.rank(), view.shape.data(),
                                       dnnl_f32, view.strides.data());
  return Layout(layout);
}

Layout ChannelsLast(const View& view) {
  constexpr dnnl_format_tag_t kTags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  if (view.type().byte_size() > kMostOperandBytes) return nullptr;
  dnnl_memory_desc_t layout = nullptr;
  dnnl_memory_desc_create_with_tag(&layout, view.rank(), view.shape.data(),
                                   dnnl_f32, kTags[view.rank() - 3]);
  return Layout(layout);
}

Layout RowMajor(const Shape& shape) {
  return StridedLayout({{}, kF32, shape, lowering::RowMajorStrides(shape)});
}

int64_t BytesOf(const_dnnl_memory_desc_t layout) {
  return static_cast<int64_t>(dnnl_memory_desc_get_size(layout));
}

const_dnnl_memory_desc_t LayoutOf(const Descriptor& descriptor, int role) {
  return dnnl_primitive_desc_query_md(descriptor.get(), dnnl_query_exec_arg_md,
                                      role);
}

int64_t ScratchBytes(const Descriptor& descriptor) {
  return Aligned(BytesOf(LayoutOf(descriptor, DNNL_ARG_SCRATCHPAD)));
}

// The first implementation, from that of `descriptor` on, that is acceptable.
Descriptor FirstFast(Descriptor descriptor) {
  while (descriptor != nullptr) {
    const char* name = "";
    dnnl_primitive_desc_query(descriptor.get(), dnnl_query_impl_info_str, 0,
                              static_cast<void*>(&name));
    // Those built on its BLAS routine allocate packing buffers as they run.
    if (!absl::StrContains(name, "ref") &&
        !absl::StrContains(name, "gemm:jit") &&
        !absl::StrContains(name, "gemm:blas")) {
      return descriptor;
    }
    if (dnnl_primitive_desc_next_impl(descriptor.get()) != dnnl_success) break;
  }
  return nullptr;
}

struct Description {
  Descriptor product;
  // From the weights as they lie to the layout that `product` wants, if other.
  Descriptor reorder;
  Cost cost;
};

// The weights in the shape that oneDNN gives them.
View WeightsOf(const MatMulStep& step) {
  return WithoutBroadcast(step.weights);
}

View WeightsOf(const ConvStep& step) {
  View view = step.weights;
  if (step.groups == 1) return view;
  view.shape[0] /= step.groups;
  view.strides.insert(view.strides.begin(), view.strides[0] * view.shape[0]);
  view.shape.insert(view.shape.begin(), step.groups);
  return view;
}

Descriptor Describe(const MatMulStep& step, const Attributes& attributes) {
  const Layout input = StridedLayout(WithoutBroadcast(step.input));
  const Layout weights = step.stable_weights ? AnyLayout(WeightsOf(step).shape)
                                             : StridedLayout(WeightsOf(step));
  const Layout output = RowMajor(step.output.shape);
  Shape bias_shape(step.output.rank(), 1);
  bias_shape.back() = step.output.shape.back();
  const Layout bias = step.epilogue.bias ? RowMajor(bias_shape) : nullptr;
  if (!input || !weights || !output) return nullptr;
  dnnl_primitive_desc_t descriptor = nullptr;
  dnnl_matmul_primitive_desc_create(&descriptor, Engine(), input.get(),
                                    weights.get(), bias.get(), output.get(),
                                    attributes.get());
  return Descriptor(descriptor);
}

Descriptor Describe(const ConvStep& step, const Attributes& attributes) {
  const Layout input = ChannelsLast(step.input);
  const Layout weights = AnyLayout(WeightsOf(step).shape);
  const Layout output = ChannelsLast(step.output);
  const Layout bias =
      step.epilogue.bias ? RowMajor({step.output.shape[1]}) : nullptr;
  if (!input || !weights || !output) return nullptr;
  const prim::Sliding& sliding = step.sliding;
  // oneDNN accepts steps so long that its kernels' 32-bit offsets overflow.
  constexpr int64_t kLongestStep = 1 << 10;
  for (const auto* steps : {&sliding.strides, &sliding.dilations}) {
    if (std::ranges::max(*steps) > kLongestStep) return nullptr;
  }
  std::vector<int64_t> gaps = sliding.dilations;
  for (int64_t& gap : gaps) --gap;
  dnnl_primitive_desc_t descriptor = nullptr;
  dnnl_convolution_forward_primitive_desc_create(
      &descriptor, Engine(), dnnl_forward_inference, dnnl_convolution_direct,
      input.get(), weights.get(), bias.get(), output.get(),
      sliding.strides.data(), gaps.data(), sliding.pad_low.data(),
      sliding.pad_high.data(), attributes.get());
  return Descriptor(descriptor);
}

// How many products make one element of the output.
int64_t Depth(const MatMulStep& step) { return step.input.shape.back(); }
int64_t Depth(const ConvStep& step) {
  return ElementCount(step.weights.shape) / step.weights.shape[0];
}

std::optional<Description> Describe(const Product& product, int threads) {
  const LibraryStep& step = OperandsOf(product);
  const View weights =
      std::visit([](auto& s) { return WeightsOf(s); }, product);
  const Layout plain = StridedLayout(weights);
  if (plain == nullptr) return std::nullopt;

  const int64_t depth = std::visit([](auto& s) { return Depth(s); }, product);
  const double work_ns =
      kLaunchNs + kCopyByteNs * static_cast<double>(BytesOf(plain.get())) +
      kMultiplyAddNs * static_cast<double>(depth) *
          static_cast<double>(ElementCount(step.output.shape));
  Description description = {.cost = Cost::Divisible(work_ns, threads)};
  const ThreadCountScope scope(description.cost.threads);
  const Attributes attributes =
      MakeAttributes(step.epilogue.residual.has_value(), step.epilogue.relu);
  description.product = FirstFast(
      std::visit([&](auto& s) { return Describe(s, attributes); }, product));
  if (description.product == nullptr) return std::nullopt;

  const auto* wanted = LayoutOf(description.product, DNNL_ARG_WEIGHTS);
  if (dnnl_memory_desc_equal(wanted, plain.get()) == 0) {
    dnnl_primitive_desc_t reorder = nullptr;
    dnnl_reorder_primitive_desc_create(&reorder, plain.get(), Engine(), wanted,
                                       Engine(),
                                       MakeAttributes(false, false).get());
    description.reorder.reset(reorder);
    if (reorder == nullptr || ScratchBytes(description.reorder) > 0) {
      return std::nullopt;
    }
  }
  return description;
}

Description DescribeAccepted(const Product& product, int threads) {
  std::optional<Description> description = Describe(product, threads);
  CHECK(description.has_value()) << "the plan has a step that was refused";
  return *std::move(description);
}

std::string Serialized(const_dnnl_memory_desc_t layout) {
  size_t size = 0;
  CHECK_EQ(dnnl_memory_desc_get_blob(nullptr, &size, layout), dnnl_success);
  std::string blob(size, '\0');
  CHECK_EQ(dnnl_memory_desc_get_blob(reinterpret_cast<uint8_t*>(blob.data()),
                                     &size, layout),
           dnnl_success);
  return blob;
}

absl::StatusOr<KernelPtr> CompileReorder(const Description& description,
                                         Address from, Address to,
                                         Compilation& compilation) {
  const int64_t bytes = BytesOf(LayoutOf(description.reorder, DNNL_ARG_TO));
  return Compile(description.reorder,
                 {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}},
                 {kLaunchNs + kCopyByteNs * static_cast<double>(bytes),
                  description.cost.threads},
                 compilation);
}

}  // namespace

std::optional<lowering::Needs> Query(const Product& product, int threads) {
  const std::optional<Description> description = Describe(product, threads);
  if (!description.has_value()) return std::nullopt;
  lowering::Needs needs = {.workspace_bytes =
                               ScratchBytes(description->product)};
  if (description->reorder == nullptr) return needs;
  const auto* packed = LayoutOf(description->product, DNNL_ARG_WEIGHTS);
  if (OperandsOf(product).stable_weights) {
    needs.packed_bytes = BytesOf(packed);
    needs.packed_layout = Serialized(packed);
  } else {
    needs.workspace_bytes += Aligned(BytesOf(packed));
  }
  return needs;
}

absl::StatusOr<std::vector<KernelPtr>> CompileProduct(
    const Product& product, Address workspace, Compilation& compilation) {
  const LibraryStep& step = OperandsOf(product);
  const Description description =
      DescribeAccepted(product, compilation.threads);
  const int64_t scratch_bytes = ScratchBytes(description.product);
  std::vector<KernelPtr> kernels;
  Address weights = step.weights.address;
  if (description.reorder != nullptr && !step.packed) {
    CHECK(!step.stable_weights) << "the plan ignores a request to pack";
    weights = {workspace.buffer, workspace.offset + scratch_bytes};
    SLUICE_ASSIGN_OR_RETURN(kernels.emplace_back(),
                            CompileReorder(description, step.weights.address,
                                           weights, compilation));
  }
  std::vector<Argument> arguments = {{DNNL_ARG_SRC, step.input.address},
                                     {DNNL_ARG_WEIGHTS, weights},
                                     {DNNL_ARG_DST, step.output.address}};
  if (step.epilogue.bias)
    arguments.push_back({DNNL_ARG_BIAS, *step.epilogue.bias});
  if (scratch_bytes > 0) arguments.push_back({DNNL_ARG_SCRATCHPAD, workspace});
  SLUICE_ASSIGN_OR_RETURN(kernels.emplace_back(),
                          Compile(description.product, std::move(arguments),
                                  description.cost, compilation));
  return kernels;
}

absl::StatusOr<KernelPtr> CompilePack(const lowering::PackStep& step,
                                      Compilation& compilation) {
  return CompileReorder(DescribeAccepted(step.consumer, compilation.threads),
                        OperandsOf(step.consumer).weights.address,
                        step.destination, compilation);
}

}  // namespace sluice::cpu::onednn
