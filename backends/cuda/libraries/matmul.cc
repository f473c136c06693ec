#include "sluice/backends/cuda/libraries/matmul.h"

#include <cublasLt.h>
#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/trial.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::MatMulStep;
using lowering::View;

constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();
// Kernels put the batch on the grid's z axis.
constexpr int64_t kMaxBatch = 65535;
// A call has one batch stride. Past this many calls, a copy of the operands
// that lets one do is cheaper.
constexpr int64_t kMaxCalls = 16;
// The heuristic may choose a kernel that needs this, whatever it is told.
constexpr int64_t kBiasAlignment = 16;
constexpr int kCandidates = 8;

enum Role : uint8_t { kA, kB, kD };
using ByRole = std::array<int64_t, 3>;

// A column-major matrix as it is stored.
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  cublasOperation_t operation = CUBLAS_OP_N;
};

// What `operation` turns into the transpose of the last two axes of `view`.
std::optional<Matrix> AsMatrix(const View& view) {
  const auto stored = [&](int inner, int outer, cublasOperation_t operation) {
    const int64_t rows = view.shape[inner];
    const int64_t columns = view.shape[outer];
    const int64_t leading = columns == 1 ? rows : view.strides[outer];
    const bool fits = (rows == 1 || view.strides[inner] == 1) &&
                      leading >= rows &&
                      std::max(columns, leading) <= kMaxExtent;
    return fits ? std::optional(Matrix{rows, columns, leading, operation})
                : std::nullopt;
  };
  const int last = view.rank() - 1;
  const std::optional<Matrix> plain = stored(last, last - 1, CUBLAS_OP_N);
  return plain.has_value() ? plain : stored(last - 1, last, CUBLAS_OP_T);
}

struct Batching {
  int64_t count = 1;                 // Of products in each call.
  ByRole strides = {};               // Between them, in elements.
  std::vector<ByRole> calls = {{}};  // Where each starts, in elements.
};

std::optional<Batching> BatchingOf(const MatMulStep& step) {
  struct Axis {
    int64_t extent;
    ByRole strides;
  };
  std::vector<Axis> axes;  // Merged where possible; the innermost first.
  for (int i = step.output.rank() - 3; i >= 0; --i) {
    const Axis axis = {step.output.shape[i],
                       {step.weights.strides[i], step.input.strides[i],
                        step.output.strides[i]}};
    if (std::ranges::min(axis.strides) < 0) return std::nullopt;
    const auto continues = [&](Role role) {
      return axis.strides[role] ==
             axes.back().strides[role] * axes.back().extent;
    };
    if (!axes.empty() && continues(kA) && continues(kB) && continues(kD)) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }

  Batching batching;
  if (axes.empty()) return batching;
  const auto longest = std::ranges::max_element(axes, {}, &Axis::extent);
  batching.count = longest->extent;
  batching.strides = longest->strides;
  if (batching.count > kMaxBatch) return std::nullopt;
  axes.erase(longest);
  for (const auto& [extent, strides] : axes) {
    const auto earlier = static_cast<int64_t>(batching.calls.size());
    if (earlier * extent > kMaxCalls) return std::nullopt;
    for (int64_t call = earlier; call < earlier * extent; ++call) {
      ByRole start = batching.calls[call - earlier];
      for (const Role role : {kA, kB, kD}) start[role] += strides[role];
      batching.calls.push_back(start);
    }
  }
  return batching;
}

// That of the least aligned matrix of `view`'s shape and strides at `address`.
uint32_t AlignmentOf(const View& view, lowering::Address address) {
  int64_t offsets = address.offset;
  for (int axis = 0; axis < view.rank() - 2; ++axis) {
    offsets |= view.strides[axis] * ByteSize(view.dtype);
  }
  return AlignmentAt(offsets);
}

cudaDataType BlasTypeOf(DType dtype) {
  if (dtype == kI8) return CUDA_R_8I;
  if (dtype == kI32) return CUDA_R_32I;
  if (dtype == kF16) return CUDA_R_16F;
  if (dtype == kBF16) return CUDA_R_16BF;
  return dtype == kF32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasLtEpilogue_t EpilogueOf(const lowering::Epilogue& epilogue) {
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

class MatMuls final : public Library<MatMulStep> {
 public:
  MatMuls(const Gpu& gpu, const CublasLt& api, cublasLtHandle_t handle,
          bool allow_tf32)
      : gpu_(gpu), api_(api), handle_(handle), allow_tf32_(allow_tf32) {}

  absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      const MatMulStep& step) override;

 private:
  friend struct Product;

  absl::StatusOr<Owned<cublasLtMatrixLayout_t>> Layout(DType dtype,
                                                       const Matrix& matrix,
                                                       const Batching& batching,
                                                       Role role) const;
  absl::StatusOr<Owned<cublasLtMatmulDesc_t>> Operation(const MatMulStep& step,
                                                        const Matrix& a,
                                                        const Matrix& b) const;
  absl::StatusOr<Owned<cublasLtMatmulPreference_t>> Preference(
      const MatMulStep& step) const;

  absl::Status SetBias(cublasLtMatmulDesc_t operation, CUdeviceptr bias) const {
    return api_.MatmulDescSetAttribute(
        operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof(bias));
  }

  const Gpu& gpu_;
  const CublasLt& api_;
  cublasLtHandle_t handle_;
  bool allow_tf32_;
};

struct Product final : Algorithm {
  explicit Product(const MatMuls& library) : library(library) {}

  int64_t workspace_bytes() const override {
    return static_cast<int64_t>(choice.workspaceSize);
  }

  std::mutex& mutex() override { return operation_mutex; }

  absl::Status Enqueue(const LibraryPointers& pointers,
                       CUstream stream) override {
    static constexpr std::array<float, 2> kFloats = {0, 1};
    static constexpr std::array<double, 2> kDoubles = {0, 1};
    static constexpr std::array<int32_t, 2> kIntegers = {0, 1};
    const auto scale = [&](bool one) -> const void* {
      if (dtypes[kD] == kF64) return &kDoubles[one ? 1 : 0];
      if (dtypes[kD] == kI32) return &kIntegers[one ? 1 : 0];
      return &kFloats[one ? 1 : 0];
    };
    const bool adds = pointers.residual != 0;

    if (pointers.bias != 0) {
      SLUICE_RETURN_IF_ERROR(library.SetBias(operation.get(), pointers.bias));
    }
    for (const ByRole& start : calls) {
      const auto at = [&](CUdeviceptr base, Role role) {
        return ToPointer(base + start[role] * ByteSize(dtypes[role]));
      };
      SLUICE_RETURN_IF_ERROR(library.api_.Matmul(
          library.handle_, operation.get(), scale(true),
          at(pointers.weights, kA), layouts[kA].get(), at(pointers.input, kB),
          layouts[kB].get(), scale(adds),
          at(adds ? pointers.residual : pointers.output, kD), layouts[kD].get(),
          at(pointers.output, kD), layouts[kD].get(), &choice.algo,
          ToPointer(pointers.workspace), choice.workspaceSize, stream));
    }
    return absl::OkStatus();
  }

  const MatMuls& library;
  std::array<DType, 3> dtypes = {};
  std::vector<ByRole> calls;
  std::array<Owned<cublasLtMatrixLayout_t>, 3> layouts;
  cublasLtMatmulHeuristicResult_t choice = {};
  std::mutex operation_mutex;  // The operation holds the address of the bias.
  Owned<cublasLtMatmulDesc_t> operation;
};

absl::StatusOr<Owned<cublasLtMatrixLayout_t>> MatMuls::Layout(
    DType dtype, const Matrix& matrix, const Batching& batching,
    Role role) const {
  cublasLtMatrixLayout_t layout = nullptr;
  SLUICE_RETURN_IF_ERROR(api_.MatrixLayoutCreate(
      &layout, BlasTypeOf(dtype), matrix.rows, matrix.columns, matrix.leading));
  auto owned = gpu_.Own(layout, [this](cublasLtMatrixLayout_t handle) {
    return api_.MatrixLayoutDestroy(handle);
  });
  absl::Status status;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    status.Update(
        api_.MatrixLayoutSetAttribute(layout, name, &value, sizeof(value)));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batching.count));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batching.strides[role]);
  SLUICE_RETURN_IF_ERROR(status);
  return owned;
}

absl::StatusOr<Owned<cublasLtMatmulDesc_t>> MatMuls::Operation(
    const MatMulStep& step, const Matrix& a, const Matrix& b) const {
  const DType dtype = step.output.dtype;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  if (dtype == kF64) compute = CUBLAS_COMPUTE_64F;
  if (dtype == kI32) compute = CUBLAS_COMPUTE_32I;
  if (dtype == kF32 && allow_tf32_) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t operation = nullptr;
  SLUICE_RETURN_IF_ERROR(api_.MatmulDescCreate(
      &operation, compute, BlasTypeOf(lowering::RegisterType(dtype))));
  auto owned = gpu_.Own(operation, [this](cublasLtMatmulDesc_t handle) {
    return api_.MatmulDescDestroy(handle);
  });
  absl::Status status;
  const auto set = [&](cublasLtMatmulDescAttributes_t name, int32_t value) {
    status.Update(
        api_.MatmulDescSetAttribute(operation, name, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, a.operation);
  set(CUBLASLT_MATMUL_DESC_TRANSB, b.operation);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueOf(step.epilogue));
  if (step.epilogue.bias.has_value()) {
    // The heuristic looks only at how the pointer is aligned.
    status.Update(SetBias(operation, AlignmentAt(step.epilogue.bias->offset)));
  }
  SLUICE_RETURN_IF_ERROR(status);
  return owned;
}

absl::StatusOr<Owned<cublasLtMatmulPreference_t>> MatMuls::Preference(
    const MatMulStep& step) const {
  cublasLtMatmulPreference_t preference = nullptr;
  SLUICE_RETURN_IF_ERROR(api_.MatmulPreferenceCreate(&preference));
  auto owned = gpu_.Own(preference, [this](cublasLtMatmulPreference_t handle) {
    return api_.MatmulPreferenceDestroy(handle);
  });
  absl::Status status;
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    status.Update(api_.MatmulPreferenceSetAttribute(preference, name, &value,
                                                    sizeof(value)));
  };
  // The sizes that NVIDIA advises. The arena gets only what the choice needs.
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      uint64_t{gpu_.info().architecture >= 90 ? 32U : 4U} << 20);
  // The other schemes keep partial sums in the output's dtype.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const View& output = step.output;
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
      AlignmentOf(step.weights, step.weights.address));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      AlignmentOf(step.input, step.input.address));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      AlignmentOf(output, step.epilogue.residual.value_or(output.address)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
      AlignmentOf(output, output.address));
  SLUICE_RETURN_IF_ERROR(status);
  return owned;
}

absl::StatusOr<std::unique_ptr<Algorithm>> MatMuls::Choose(
    const MatMulStep& step) {
  const std::optional<Matrix> a = AsMatrix(step.weights);
  const std::optional<Matrix> b = AsMatrix(step.input);
  const std::optional<Matrix> d = AsMatrix(step.output);
  const std::optional<Batching> batching = BatchingOf(step);
  if (!a || !b || !d || d->operation != CUBLAS_OP_N || !batching) {
    return absl::UnimplementedError("cuBLASLt cannot take these strides");
  }
  if (step.epilogue.bias.has_value() &&
      AlignmentAt(step.epilogue.bias->offset) < kBiasAlignment) {
    return absl::UnimplementedError("the bias is not aligned for cuBLASLt");
  }

  auto product = std::make_unique<Product>(*this);
  const auto& dtypes = product->dtypes = {step.weights.dtype, step.input.dtype,
                                          step.output.dtype};
  product->calls = batching->calls;
  auto& layouts = product->layouts;
  SLUICE_ASSIGN_OR_RETURN(layouts[kA], Layout(dtypes[kA], *a, *batching, kA));
  SLUICE_ASSIGN_OR_RETURN(layouts[kB], Layout(dtypes[kB], *b, *batching, kB));
  SLUICE_ASSIGN_OR_RETURN(layouts[kD], Layout(dtypes[kD], *d, *batching, kD));
  SLUICE_ASSIGN_OR_RETURN(product->operation, Operation(step, *a, *b));
  SLUICE_ASSIGN_OR_RETURN(const auto preference, Preference(step));

  std::vector<cublasLtMatmulHeuristicResult_t> best_first(kCandidates);
  int found = 0;
  SLUICE_RETURN_IF_ERROR(api_.MatmulAlgoGetHeuristic(
      handle_, product->operation.get(), layouts[kA].get(), layouts[kB].get(),
      layouts[kD].get(), layouts[kD].get(), preference.get(), kCandidates,
      best_first.data(), &found));
  best_first.resize(found);
  for (const cublasLtMatmulHeuristicResult_t& candidate : best_first) {
    if (candidate.state != CUBLAS_STATUS_SUCCESS) continue;
    product->choice = candidate;
    SLUICE_ASSIGN_OR_RETURN(const bool works,
                            PassesTrial(gpu_, *product, TrialOperands(step)));
    if (works) return product;
  }
  return absl::UnimplementedError("cuBLASLt has no algorithm for this");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Library<MatMulStep>>> StartMatMuls(
    const Gpu& gpu, const CublasLt& api, bool allow_tf32) {
  const auto create = [&](cublasLtHandle_t* made) { return api.Create(made); };
  SLUICE_ASSIGN_OR_RETURN(const auto* shared,
                          api.handles->For(gpu.info().index, create));
  return std::make_unique<MatMuls>(gpu, api, shared->handle, allow_tf32);
}

}  // namespace sluice::cuda
