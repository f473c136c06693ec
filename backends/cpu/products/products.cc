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
#include "sluice/backends/cpu/products/onednn_product.h"
#include "sluice/backends/cpu/products/panel_product.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {
namespace {

using lowering::Address;
using lowering::Instruction;
using lowering::LibraryStep;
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

int64_t StoredElements(const View& view) {
  return ElementCount(WithoutBroadcast(view).shape);
}

// Between dense views with the same strides.
KernelPtr Convert(const View& from, const View& to, int threads) {
  lowering::FusedStep step;
  if (StoredElements(from) > 1) step.extents = {StoredElements(from)};
  const lowering::Strides strides(step.rank(), 1);
  step.loads = {{from.address, from.dtype, strides}};
  step.store = {to.address, to.dtype, strides};
  step.code = {{.kind = Instruction::Kind::kLoad, .dtype = from.dtype},
               {.kind = Instruction::Kind::kCast, .dtype = to.dtype}};
  step.code[1].arguments[0] = 0;
  step.result = 1;
  return CompileFused(step, {}, threads);
}

// oneDNN has no f64 and takes a microsecond to start, and packed panels are a
// little faster than its packed layouts. It is better at large products whose
// weights change, at those with too few columns to fill a panel, and at those
// with too few rows to keep the multipliers busy.
bool UsesPanels(const Product& product, int threads) {
  constexpr int64_t kFewRows = 4;
  constexpr int64_t kFewColumns = 16;
  constexpr int64_t kFewWeights = int64_t{1} << 14;
  constexpr int64_t kFewInputElements = int64_t{1} << 12;
  constexpr int64_t kFewMultiplyAdds = int64_t{1} << 20;
  const auto* step = std::get_if<lowering::MatMulStep>(&product);
  if (step == nullptr) return false;
  if (step->output.dtype != kF32) return step->output.dtype == kF64;
  const int64_t columns = step->output.shape.back();
  const int64_t input_elements = ElementCount(step->input.shape);
  const int64_t rows = step->output.shape[step->output.rank() - 2];
  bool suits =
      step->stable_weights || input_elements <= kFewMultiplyAdds / columns;
  if (columns < kFewColumns) {
    suits = input_elements <= kFewInputElements;
  } else if (rows < kFewRows) {
    suits &= step->input.shape.back() * columns <= kFewWeights;
  }
  return suits || !onednn::Query(product, threads).has_value();
}

bool IsHalf(DType dtype) { return dtype == kF16 || dtype == kBF16; }

// Few CPUs multiply 16-bit floats, so that is done on f32 copies in the
// workspace. Returns the product over those, and advances `workspace` past
// them.
Product Widened(Product product, Address& workspace) {
  LibraryStep& step =
      std::visit([](auto& s) -> LibraryStep& { return s; }, product);
  for (View* view : {&step.input, &step.weights, &step.output}) {
    view->dtype = kF32;
    view->address = workspace;
    workspace.offset += Aligned(ByteSize(kF32) * StoredElements(*view));
  }
  step.stable_weights = false;
  return product;
}

absl::StatusOr<KernelPtr> CompileHalf(const Product& product, Address workspace,
                                      Compilation& compilation) {
  const Product widened = Widened(product, workspace);
  const LibraryStep& narrow = OperandsOf(product);
  const LibraryStep& wide = OperandsOf(widened);
  std::vector<KernelPtr> kernels;
  kernels.push_back(Convert(narrow.input, wide.input, compilation.threads));
  kernels.push_back(Convert(narrow.weights, wide.weights, compilation.threads));
  SLUICE_ASSIGN_OR_RETURN(kernels.emplace_back(),
                          CompileProduct(widened, workspace, compilation));
  kernels.push_back(Convert(wide.output, narrow.output, compilation.threads));
  return std::make_unique<Sequence>(std::move(kernels));
}

}  // namespace

std::optional<lowering::Needs> QueryProduct(const Product& product,
                                            int threads) {
  const LibraryStep& step = OperandsOf(product);
  if (UsesPanels(product, threads)) {
    return PanelProductNeeds(std::get<lowering::MatMulStep>(product));
  }
  if (step.output.dtype == kF32) return onednn::Query(product, threads);
  if (!IsHalf(step.output.dtype) || step.epilogue != lowering::Epilogue() ||
      !lowering::IsDense(WithoutBroadcast(step.input)) ||
      !lowering::IsDense(WithoutBroadcast(step.weights))) {
    return std::nullopt;
  }
  Address copies_end;
  std::optional<lowering::Needs> needs =
      QueryProduct(Widened(product, copies_end), threads);
  if (needs.has_value()) needs->workspace_bytes += copies_end.offset;
  return needs;
}

absl::StatusOr<KernelPtr> CompileProduct(const Product& product,
                                         Address workspace,
                                         Compilation& compilation) {
  const LibraryStep& step = OperandsOf(product);
  if (IsHalf(step.output.dtype)) {
    return CompileHalf(product, workspace, compilation);
  }
  if (UsesPanels(product, compilation.threads)) {
    return CompilePanelProduct(std::get<lowering::MatMulStep>(product),
                               compilation.threads);
  }
  SLUICE_ASSIGN_OR_RETURN(
      std::vector<KernelPtr> kernels,
      onednn::CompileProduct(product, workspace, compilation));
  View residual = step.output;
  residual.address = step.epilogue.residual.value_or(step.output.address);
  if (residual != step.output) {
    kernels.insert(kernels.begin(),
                   Convert(residual, step.output, compilation.threads));
  }
  return std::make_unique<Sequence>(std::move(kernels));
}

absl::StatusOr<KernelPtr> CompilePack(const lowering::PackStep& step,
                                      Compilation& compilation) {
  if (UsesPanels(step.consumer, compilation.threads)) {
    return CompilePanelPack(std::get<lowering::MatMulStep>(step.consumer),
                            step.destination, compilation.threads);
  }
  return onednn::CompilePack(step, compilation);
}

}  // namespace sluice::cpu
