// The shapes of kernel, one to a file. Each adds the launches for a step.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_SHAPES_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_SHAPES_H_

#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/shapes/contraction.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// For steps without a reduction, whose last axis is the store's most
// contiguous. AddTranspose declines unless a load lies across that axis.
void AddMap(const lowering::FusedStep& step, LaunchList& list);
bool AddTranspose(const lowering::FusedStep& step, LaunchList& list);

void AddReduction(const lowering::FusedStep& step, LaunchList& list);
void AddProduct(const Contraction& product, LaunchList& list);
void AddScan(const lowering::ScanStep& step, LaunchList& list);
void AddSort(const lowering::SortStep& step, LaunchList& list);
void AddScatter(const lowering::ScatterStep& step, LaunchList& list);
void AddAttention(const lowering::AttentionStep& step, LaunchList& list);
void AddAttentionGradient(const lowering::AttentionGradientStep& step,
                          LaunchList& list);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_SHAPES_H_
