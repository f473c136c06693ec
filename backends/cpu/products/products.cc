#include "sluice/backends/cpu/products/products.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/cpu/fused/fused_kernel.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/products/depthwise.h"
#include "sluice/backends/cpu/products/integer_product.h"
#include "sluice/backends/cpu/products/panel_product.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"
#include "sluice/backends/cpu/products/winograd.h"

namespace sluice::cpu {
namespace {

using lowering::Address;
using lowering::ConvStep;
using lowering::Instruction;
using lowering::MatMulStep;
using lowering::View;

class Sequence final : public Kernel {
 public:
  explicit Sequence(std::vector<KernelPtr> kernels)
      : kernels_(std::move(kernels)) {
    for (const KernelPtr& kernel : kernels_) {
      cost_.elapsed_ns += kernel->cost().elapsed_ns;
      cost_.threads = std::max(cost_.threads, kernel->cost().threads);
    }
  }

  void Run(Context& context) const override {
    for (const KernelPtr& kernel : kernels_) kernel->Run(context);
  }

 private:
  std::vector<KernelPtr> kernels_;
};

// Between dense views with the same strides.
KernelPtr Convert(const View& from, const View& to, int threads) {
  const int64_t count = ElementCount(from.shape);
  lowering::FusedStep step;
  if (count > 1) step.extents = {count};
  const lowering::Strides strides(step.rank(), 1);
  step.loads = {{from.address, from.dtype, strides}};
  step.stores = {{{to.address, to.dtype, strides}, /*value=*/1}};
  step.code = {{.kind = Instruction::Kind::kLoad, .dtype = from.dtype},
               {.kind = Instruction::Kind::kCast, .dtype = to.dtype}};
  step.code[1].arguments[0] = 0;
  return CompileFused(step, {}, threads);
}

bool IsHalf(const View& view) {
  return view.dtype == kF16 || view.dtype == kBF16;
}

// The depthwise kernel has no form for an input of 16 bits.
bool NeedsCopies(const MatMulStep& /*step*/) { return false; }
bool NeedsCopies(ConvStep step) {
  if (!IsHalf(step.input)) return false;
  step.input.dtype = kF32;
  return IsDepthwise(step);
}

// The kernels that read all of their weights as f32.
bool NeedsWideWeights(const MatMulStep& /*step*/) { return false; }
bool NeedsWideWeights(const ConvStep& step) {
  return IsDepthwise(step) || SuitsWinograd(step);
}

bool Packs(const MatMulStep& step) { return PanelProductPacks(step); }
bool Packs(const ConvStep& step) {
  return NeedsWideWeights(step) || PanelProductPacks(step);
}

ProductKernelPtr Choose(MatMulStep step, Address workspace, int threads) {
  // One column would leave a panel nearly empty, but is also one row.
  const int last = step.output.rank() - 1;
  if (step.output.shape[last] == 1 && step.output.strides[last - 1] == 1 &&
      !step.epilogue.bias && step.input.dtype == step.weights.dtype) {
    std::swap(step.input, step.weights);
    for (View* view : {&step.input, &step.weights, &step.output}) {
      std::swap(view->shape[last - 1], view->shape[last]);
      std::swap(view->strides[last - 1], view->strides[last]);
    }
  }
  return CompilePanelProduct(step, workspace, threads);
}
ProductKernelPtr Choose(const ConvStep& step, Address workspace, int threads) {
  if (IsDepthwise(step)) return CompileDepthwise(step, threads);
  return SuitsWinograd(step) ? CompileWinograd(step, workspace, threads)
                             : CompilePanelProduct(step, workspace, threads);
}

// The kernels of one step, in order, and what they need. The workspace is dealt
// out from its start.
class Recipe {
 public:
  Recipe(const Product& product, Address workspace, int threads)
      : workspace_(workspace), threads_(threads) {
    std::visit([&](const auto& step) { Add(step); }, product);
  }

  const lowering::Needs& needs() const { return needs_; }

  KernelPtr Finish() && {
    if (kernels_.size() == 1) return std::move(kernels_[0]);
    return std::make_unique<Sequence>(std::move(kernels_));
  }

 private:
  Address Take(int64_t bytes) {
    const int64_t taken = needs_.workspace_bytes;
    needs_.workspace_bytes += Aligned(bytes);
    return {workspace_.buffer, workspace_.offset + taken};
  }

  template <typename Step>
  void Add(Step step) {
    if (NeedsCopies(step)) return AddOnCopies(step);
    const bool is_integer = step.weights.dtype == kI8;
    if (is_integer) {
      Pack(IntegerPanels(step), step);
    } else if (Packs(step)) {
      Pack(Panels(step), step);
    }
    if (IsHalf(step.weights) && NeedsWideWeights(step)) WidenWeights(step);
    ProductKernelPtr kernel =
        is_integer ? CompileIntegerProduct(step, Take(0), threads_)
                   : Choose(step, Take(0), threads_);
    Take(kernel->workspace_bytes());
    kernels_.push_back(std::move(kernel));
  }

  void Pack(const auto& panels, lowering::LibraryStep& step) {
    step.packed = true;
    if (step.stable_weights) {
      needs_.packed_bytes = panels.packed_bytes();
      needs_.packed_layout = panels.layout();
      return;
    }
    step.weights.address = Take(panels.packed_bytes());
    kernels_.push_back(panels.CompilePack(step.weights.address, threads_));
  }

  // Panels of 16 bits are laid out as those of f32.
  template <typename Step>
  void WidenWeights(Step& step) {
    View& weights = step.weights;
    const int64_t count = Panels(step).packed_bytes() / ByteSize(weights.dtype);
    const View narrow = {weights.address, weights.dtype, {count}};
    weights.address = Take(count * ByteSize(kF32));
    weights.dtype = kF32;
    kernels_.push_back(Convert(narrow, weights, threads_));
  }

  template <typename Step>
  void AddOnCopies(const Step& step) {
    Step wide = step;
    for (View* view : {&wide.input, &wide.weights, &wide.output}) {
      view->dtype = kF32;
      view->address = Take(ByteSize(kF32) * ElementCount(view->shape));
    }
    wide.stable_weights = false;
    kernels_.push_back(Convert(step.input, wide.input, threads_));
    kernels_.push_back(Convert(step.weights, wide.weights, threads_));
    // The epilogue comes before the rounding, as a sum may fit only after it.
    if (const auto& bias = step.epilogue.bias) {
      const View narrow = {*bias, step.output.dtype, {step.output.shape[1]}};
      wide.epilogue.bias = Take(ByteSize(kF32) * narrow.shape[0]);
      kernels_.push_back(
          Convert(narrow, {*wide.epilogue.bias, kF32}, threads_));
    }
    if (const auto& residual = step.epilogue.residual) {
      View narrow = step.output;
      narrow.address = *residual;
      wide.epilogue.residual = wide.output.address;
      kernels_.push_back(Convert(narrow, wide.output, threads_));
    }
    Add(wide);
    kernels_.push_back(Convert(wide.output, step.output, threads_));
  }

  Address workspace_;
  int threads_;
  lowering::Needs needs_;
  std::vector<KernelPtr> kernels_;
};

template <typename Step>
bool Takes(const Step& step) {
  if (!IsFloat(step.weights.dtype)) {
    // Packing must not multiply the bytes of the weights.
    constexpr int64_t kLeastColumns = 8;
    return SuitsIntegerProduct(step) && Panels(step).columns() >= kLeastColumns;
  }
  return !NeedsCopies(step) || lowering::IsDense(step.weights);
}

}  // namespace

std::optional<lowering::Needs> QueryProduct(const Product& product,
                                            int threads) {
  if (!std::visit([](const auto& step) { return Takes(step); }, product))
    return std::nullopt;
  return Recipe(product, {}, threads).needs();
}

KernelPtr CompileProduct(const Product& product, Address workspace,
                         int threads) {
  return Recipe(product, workspace, threads).Finish();
}

KernelPtr CompilePack(const lowering::PackStep& step, int threads) {
  return std::visit(
      [&](const auto& consumer) {
        return consumer.weights.dtype == kI8
                   ? IntegerPanels(consumer).CompilePack(step.destination,
                                                         threads)
                   : Panels(consumer).CompilePack(step.destination, threads);
      },
      step.consumer);
}

}  // namespace sluice::cpu
