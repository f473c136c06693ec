#include "sluice/backends/cuda/kernels/generate.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/rewrite.h"
#include "sluice/backends/cuda/kernels/shapes/attention_text.h"
#include "sluice/backends/cuda/kernels/shapes/contraction.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {
namespace {

using lowering::AttentionGradientStep;
using lowering::AttentionStep;
using lowering::ConvStep;
using lowering::FusedStep;
using lowering::MatMulStep;
using lowering::ScanStep;
using lowering::ScatterStep;
using lowering::SortStep;

std::optional<Contraction> AsContraction(const lowering::Work& work) {
  if (const auto* step = std::get_if<MatMulStep>(&work))
    return Contraction(*step);
  if (const auto* step = std::get_if<ConvStep>(&work))
    return Contraction(*step);
  return std::nullopt;
}

// The generated product counts rows, columns and depth in 32 bits.
bool FitsProductKernel(const lowering::LibraryStep& step,
                       const Contraction& product) {
  return step.output.dtype == kF32 &&
         std::max({product.count(Contraction::kRow),
                   product.count(Contraction::kColumn),
                   product.count(Contraction::kDepth)}) <= int64_t{1} << 30;
}

LaunchList Generate(const lowering::Work& work, lowering::Address workspace,
                    const Chip& chip, const std::vector<bool>& constants) {
  LaunchList list(workspace, chip, constants);
  if (const std::optional<Contraction> product = AsContraction(work)) {
    AddProduct(*product, list);
  } else if (const auto* scan = std::get_if<ScanStep>(&work)) {
    AddScan(*scan, list);
  } else if (const auto* sort = std::get_if<SortStep>(&work)) {
    AddSort(*sort, list);
  } else if (const auto* scatter = std::get_if<ScatterStep>(&work)) {
    AddScatter(*scatter, list);
  } else if (const auto* attention = std::get_if<AttentionStep>(&work)) {
    AddAttention(*attention, list);
  } else if (const auto* gradient = std::get_if<AttentionGradientStep>(&work)) {
    AddAttentionGradient(*gradient, list);
  } else if (const auto& step = std::get<FusedStep>(work);
             step.reduced_rank > 0) {
    AddReduction(step, list);
  } else {
    const FusedStep map = NormalizedMap(step);
    if (!AddTranspose(map, list)) AddMap(map, list);
  }
  return list;
}

}  // namespace

bool IsGenerated(const lowering::Work& work, bool allow_tf32) {
  if (const auto* step = std::get_if<ConvStep>(&work)) {
    return !allow_tf32 && FitsProductKernel(*step, Contraction(*step));
  }
  if (const auto* step = std::get_if<MatMulStep>(&work)) {
    const Contraction product(*step);
    const auto count = [&](Contraction::Run run) {
      return static_cast<double>(product.count(run));
    };
    const double each = count(Contraction::kRow) * count(Contraction::kColumn) *
                        count(Contraction::kDepth);
    // In a small product, filling the chip matters more than the peak rate.
    const bool is_small = each * count(Contraction::kBatch) <= 1 << 29;
    // cuBLASLt has one batch stride, and would take a small call for each head.
    const bool needs_many_calls = step->output.rank() > 3 && each <= 1 << 24;
    return !allow_tf32 && (is_small || needs_many_calls) &&
           FitsProductKernel(*step, product);
  }
  return std::holds_alternative<FusedStep>(work) ||
         std::holds_alternative<ScanStep>(work) ||
         std::holds_alternative<SortStep>(work) ||
         std::holds_alternative<ScatterStep>(work) ||
         std::holds_alternative<AttentionStep>(work) ||
         std::holds_alternative<AttentionGradientStep>(work);
}

absl::StatusOr<std::vector<KernelLaunch>> GenerateLaunches(
    const lowering::Work& work, lowering::Address workspace, const Chip& chip,
    const std::vector<bool>& constants) {
  std::vector<KernelLaunch> launches =
      Generate(work, workspace, chip, constants).Take();
  for (const KernelLaunch& launch : launches) {
    if (launch.arguments.size() > kMaxParameters) {
      return ResourceExhausted("a fused step has ", launch.arguments.size(),
                               " operands, and a kernel takes at most ",
                               kMaxParameters);
    }
  }
  return launches;
}

int64_t WorkspaceBytes(const lowering::Work& work, const Chip& chip) {
  const auto* fused = std::get_if<FusedStep>(&work);
  const bool may_split =
      fused != nullptr
          ? fused->reduced_rank > 0
          : std::holds_alternative<ScanStep>(work) ||
                std::holds_alternative<SortStep>(work) ||
                std::holds_alternative<MatMulStep>(work) ||
                std::holds_alternative<ConvStep>(work) ||
                std::holds_alternative<AttentionStep>(work) ||
                std::holds_alternative<AttentionGradientStep>(work);
  return may_split ? Generate(work, {}, chip, {}).workspace_bytes() : 0;
}

bool FusesRows(int64_t row_count, int64_t row_length, const Chip& chip) {
  // One block gets through such a row sooner than several launches would.
  constexpr int64_t kShortRow = int64_t{1} << 15;
  return row_length <= kShortRow || 2 * row_count >= chip.multiprocessors;
}

bool TakesAttention(DType dtype, int64_t key_width, int64_t value_width) {
  // The gradients of a key and its value are summed side by side.
  return IsFloat(dtype) && key_width > 0 && value_width > 0 &&
         kWidestTiling.Holds(dtype, key_width, value_width);
}

}  // namespace sluice::cuda
