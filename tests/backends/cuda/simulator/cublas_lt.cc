// The simulated cuBLASLt: D = epilogue(alpha op(A) op(B) + beta C), with every
// matrix column-major. Each function is the library's of the same name with
// "cublasLt" before it.

#include "sluice/backends/cuda/libraries/cublas_lt.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "sluice/ir/dtype.h"
#include "sluice/tests/backends/cuda/simulator/engine.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace blas {
namespace {

constexpr cublasStatus_t kRejected = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kSuccess = CUBLAS_STATUS_SUCCESS;

struct BlasHandle : Object {
  BlasHandle() { may_stay = true; }
};

// The attributes that the simulation knows, with their sizes and defaults.
struct Settings : Object {
  struct Setting {
    size_t size;
    int64_t value;
  };
  std::map<int, Setting> settings;

  int64_t operator[](int name) const { return settings.at(name).value; }
};

struct Layout : Settings {
  DType dtype = kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;

  int64_t batches() const {
    return (*this)[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
  }
  int64_t Index(int64_t batch, int64_t row, int64_t column) const {
    return batch * (*this)[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] +
           column * leading + row;
  }
};

struct Operation : Settings {
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
};

struct Preference : Settings {};

// What a cublasLtMatmulAlgo_t holds here.
struct Choice {
  std::array<int64_t, 4> alignments;  // Of A, B, C and D.
  size_t workspace_bytes;
  int rank = 0;
};

// A call's descriptors, copied as a launch copies them.
struct Problem {
  Operation operation;
  Layout a, b, c, d;

  bool transposes_a() const {
    return operation[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  }
  bool transposes_b() const {
    return operation[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  }
  bool has(cublasLtEpilogue_t part) const {
    return (operation[CUBLASLT_MATMUL_DESC_EPILOGUE] & part) != 0;
  }
  const void* bias() const {
    return std::bit_cast<void*>(operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  }
  int64_t depth() const { return transposes_a() ? a.rows : a.columns; }
};

struct Operands {
  double alpha, beta;
  const void *a, *b, *c;
  void* d;
};

template <typename T, typename Handle>
cublasStatus_t Release(Handle handle) {
  SLUICE_RULE(TheWorld().Destroy<T>(handle));
  return kSuccess;
}

template <typename T>
cublasStatus_t Set(const void* handle, int name, const void* value,
                   size_t size) {
  const auto object = TheWorld().Find<T>(handle);
  SLUICE_RULE(object != nullptr && object->settings.contains(name));
  Settings::Setting& setting = object->settings[name];
  SLUICE_RULE(size == setting.size);
  setting.value = 0;
  std::memcpy(&setting.value, value, size);
  return kSuccess;
}

cublasStatus_t Create(cublasLtHandle_t* handle) {
  SLUICE_RULE(!Contexts().empty());
  *handle = TheWorld().Add<cublasLtHandle_t>(std::make_shared<BlasHandle>());
  return kSuccess;
}

cublasStatus_t MatrixLayoutCreate(cublasLtMatrixLayout_t* handle,
                                  cudaDataType type, int64_t rows,
                                  int64_t columns, int64_t leading) {
  const std::map<cudaDataType, DType> dtypes = {
      {CUDA_R_8I, kI8},     {CUDA_R_32I, kI32}, {CUDA_R_16F, kF16},
      {CUDA_R_16BF, kBF16}, {CUDA_R_32F, kF32}, {CUDA_R_64F, kF64}};
  SLUICE_RULE(dtypes.contains(type));
  SLUICE_RULE(rows >= 1 && columns >= 1 && leading >= rows);
  SLUICE_RULE(rows <= INT32_MAX && columns <= INT32_MAX);
  auto layout = std::make_shared<Layout>();
  layout->dtype = dtypes.at(type);
  layout->rows = rows;
  layout->columns = columns;
  layout->leading = leading;
  layout->settings = {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                      {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}};
  *handle = TheWorld().Add<cublasLtMatrixLayout_t>(layout);
  return kSuccess;
}

cublasStatus_t MatmulDescCreate(cublasLtMatmulDesc_t* handle,
                                cublasComputeType_t compute,
                                cudaDataType scale) {
  SLUICE_RULE(compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_32F ||
              compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
              compute == CUBLAS_COMPUTE_32I);
  SLUICE_RULE(scale == (compute == CUBLAS_COMPUTE_64F   ? CUDA_R_64F
                        : compute == CUBLAS_COMPUTE_32I ? CUDA_R_32I
                                                        : CUDA_R_32F));
  auto operation = std::make_shared<Operation>();
  operation->compute = compute;
  operation->settings = {
      {CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
      {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
      {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
      {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}};
  *handle = TheWorld().Add<cublasLtMatmulDesc_t>(operation);
  return kSuccess;
}

cublasStatus_t MatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  auto preference = std::make_shared<Preference>();
  preference->settings = {
      {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}}};
  *handle = TheWorld().Add<cublasLtMatmulPreference_t>(preference);
  return kSuccess;
}

cublasStatus_t Destroy(cublasLtHandle_t handle) {
  CtxSynchronize();
  return Release<BlasHandle>(handle);
}

constexpr auto MatrixLayoutDestroy = Release<Layout, cublasLtMatrixLayout_t>;
constexpr auto MatmulDescDestroy = Release<Operation, cublasLtMatmulDesc_t>;
constexpr auto MatmulPreferenceDestroy =
    Release<Preference, cublasLtMatmulPreference_t>;
constexpr auto MatrixLayoutSetAttribute = Set<Layout>;
constexpr auto MatmulDescSetAttribute = Set<Operation>;
constexpr auto MatmulPreferenceSetAttribute = Set<Preference>;

cublasStatus_t Describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                        std::array<cublasLtMatrixLayout_t, 4> layouts,
                        Problem& problem) {
  const World& world = TheWorld();
  SLUICE_RULE(!Contexts().empty() && world.Find<BlasHandle>(handle) != nullptr);
  SLUICE_RULE(world.Find<Operation>(operation) != nullptr);
  problem.operation = *world.Find<Operation>(operation);
  auto& [settings, a, b, c, d] = problem;
  const std::array copies = {&a, &b, &c, &d};
  for (int i = 0; i < layouts.size(); ++i) {
    SLUICE_RULE(world.Find<Layout>(layouts[i]) != nullptr);
    const Layout& layout = *copies[i] = *world.Find<Layout>(layouts[i]);
    const bool holds_sums = a.dtype == kI8 && i >= 2;
    SLUICE_RULE(layout.dtype == (holds_sums ? kI32 : a.dtype));
    SLUICE_RULE(layout.batches() == a.batches());
    SLUICE_RULE(layout.Index(1, 0, 0) >= 0);
  }
  SLUICE_RULE((a.dtype == kF64) == (settings.compute == CUBLAS_COMPUTE_64F));
  SLUICE_RULE(a.dtype == kF32 ||
              settings.compute != CUBLAS_COMPUTE_32F_FAST_TF32);
  SLUICE_RULE(a.dtype != kI32);
  SLUICE_RULE((a.dtype == kI8) == (settings.compute == CUBLAS_COMPUTE_32I));
  if (a.dtype == kI8) {
    SLUICE_RULE(problem.transposes_a() && !problem.transposes_b());
    SLUICE_RULE((a.rows | a.columns | a.leading | b.leading) % 4 == 0);
    SLUICE_RULE(!problem.has(CUBLASLT_EPILOGUE_RELU_BIAS));
  }
  SLUICE_RULE(a.batches() >= 1 && a.batches() <= 65535);
  SLUICE_RULE(d.rows == (problem.transposes_a() ? a.columns : a.rows));
  SLUICE_RULE(d.columns == (problem.transposes_b() ? b.rows : b.columns));
  SLUICE_RULE(problem.depth() == (problem.transposes_b() ? b.columns : b.rows));
  SLUICE_RULE(c.rows == d.rows && c.columns == d.columns);
  SLUICE_RULE(d.batches() == 1 || d.Index(1, 0, 0) >= d.Index(0, 0, d.columns));
  if (problem.has(CUBLASLT_EPILOGUE_BIAS)) {
    SLUICE_RULE(problem.bias() != nullptr && IsAligned(problem.bias(), 16));
  }
  return kSuccess;
}

cublasStatus_t MatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference_handle, int wanted,
    cublasLtMatmulHeuristicResult_t* results, int* count) {
  Problem problem;
  if (Describe(handle, operation, {a, b, c, d}, problem) != kSuccess) {
    return kRejected;
  }
  const auto found = TheWorld().Find<Preference>(preference_handle);
  SLUICE_RULE(found != nullptr && wanted >= 1);
  const Preference& preference = *found;
  // The other schemes would keep the partial sums of halves in halves.
  SLUICE_RULE((preference[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
               ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0);
  // One refusal, so that the way around it is taken too.
  if (problem.a.dtype == kF64 && problem.has(CUBLASLT_EPILOGUE_RELU)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  // It takes all that it is promised, and for some shapes a workspace.
  const bool has_workspace =
      problem.depth() % 2 == 0 &&
      preference[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] >= 1000;
  Choice choice = {{preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                    preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES],
                    preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES],
                    preference[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES]},
                   has_workspace ? size_t{1000} : 0};
  *count = std::min(wanted, 2);
  for (int rank = 0; rank < *count; ++rank) {
    choice.rank = rank;
    results[rank] = {.workspaceSize = choice.workspace_bytes,
                     .state = kSuccess};
    std::memcpy(&results[rank].algo, &choice, sizeof(choice));
  }
  return kSuccess;
}

// Stores each element as soon as it is known, so operands that overlap the
// result give wrong answers.
bool Compute(const Problem& problem, const Operands& operands) {
  const auto& [operation, a, b, c, d] = problem;
  const bool tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const bool transposes_a =
      problem.transposes_a() !=
      (TheWorld().machine.misreads_transposition && a.rows == a.columns);
  const bool transposes_b = problem.transposes_b();
  bool in_bounds = true;
  const auto read = [&](const void* base, int64_t index) {
    double value = 0;
    in_bounds = in_bounds && Read(base, a.dtype, index, value);
    return value;
  };
  for (int64_t batch = 0; batch < d.batches(); ++batch) {
    for (int64_t i = 0; i < d.rows; ++i) {
      for (int64_t j = 0; j < d.columns; ++j) {
        double sum = 0;
        for (int64_t k = 0, depth = problem.depth(); k < depth; ++k) {
          const double x =
              read(operands.a,
                   transposes_a ? a.Index(batch, k, i) : a.Index(batch, i, k));
          const double y =
              read(operands.b,
                   transposes_b ? b.Index(batch, j, k) : b.Index(batch, k, j));
          sum += tf32 ? RoundToTf32(x) * RoundToTf32(y) : x * y;
        }
        sum *= operands.alpha;
        if (operands.beta != 0) {
          sum += operands.beta * read(operands.c, c.Index(batch, i, j));
        }
        if (problem.has(CUBLASLT_EPILOGUE_BIAS)) sum += read(problem.bias(), i);
        if (problem.has(CUBLASLT_EPILOGUE_RELU)) sum = sum > 0 ? sum : 0;
        if (!in_bounds ||
            !Write(operands.d, d.dtype, d.Index(batch, i, j), sum)) {
          return false;
        }
      }
    }
  }
  return true;
}

cublasStatus_t Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                      const void* alpha, const void* a,
                      cublasLtMatrixLayout_t a_layout, const void* b,
                      cublasLtMatrixLayout_t b_layout, const void* beta,
                      const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                      cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                      size_t workspace_bytes, cudaStream_t stream) {
  Problem problem;
  if (Describe(handle, operation, {a_layout, b_layout, c_layout, d_layout},
               problem) != kSuccess) {
    return kRejected;
  }
  if (TheWorld().machine.checks_captured_addresses &&
      !TheWorld().OnDevice(d, 1)) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  Choice choice = {};
  std::memcpy(static_cast<void*>(&choice), algorithm, sizeof(choice));
  SLUICE_RULE(workspace_bytes >= choice.workspace_bytes);
  SLUICE_RULE(IsAligned(a, choice.alignments[0]));
  SLUICE_RULE(IsAligned(b, choice.alignments[1]));
  SLUICE_RULE(IsAligned(c, choice.alignments[2]));
  SLUICE_RULE(IsAligned(d, choice.alignments[3]));
  SLUICE_RULE(c != d || c_layout == d_layout);
  // A memset's address is checked even in a capture.
  SLUICE_RULE(workspace_bytes == 0 ||
              TheWorld().OnDevice(workspace, workspace_bytes));
  if (choice.rank < TheWorld().machine.refused_ranks) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }

  const auto scale = [&](const void* value) -> double {
    if (problem.a.dtype == kF64) return *static_cast<const double*>(value);
    if (problem.a.dtype == kI8) return *static_cast<const int32_t*>(value);
    return *static_cast<const float*>(value);
  };
  const Operands operands = {scale(alpha), scale(beta), a, b, c, d};
  if (TheWorld().machine.captures_allocation) {
    Submit(stream, [] { return true; }, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  }
  // Two nodes, as a split reduction has.
  const bool submitted =
      Submit(
          stream, [=] { return Scribble(workspace, workspace_bytes); },
          CU_GRAPH_NODE_TYPE_MEMSET) &&
      Submit(stream, [=] { return Compute(problem, operands); });
  return submitted ? kSuccess : kRejected;
}

}  // namespace
}  // namespace blas

CublasLt::Table SimulatedCublasLt() {
  CublasLt::Table table;
#define SLUICE_OFFER(name)                                    \
  table.name = SLUICE_SIMULATED("cublasLt" #name, blas::name, \
                                CUBLAS_STATUS_INTERNAL_ERROR);
  SLUICE_CUBLAS_LT_FUNCTIONS(SLUICE_OFFER)
#undef SLUICE_OFFER
  table.GetStatusName = [](cublasStatus_t) {
    return "CUBLAS_STATUS_SIMULATED";
  };
  return table;
}

}  // namespace sluice::cuda::simulation
