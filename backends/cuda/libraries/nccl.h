// The part of NCCL 2 that Sluice calls, each function behind a checked method.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_NCCL_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_NCCL_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sluice::cuda {
namespace nccl {

using Comm = struct OpaqueComm*;
struct UniqueId {
  std::array<std::byte, 128> bytes;
};
// NOLINTBEGIN(performance-enum-size): they are ints in NCCL.
enum class Op : int { kSum, kProduct, kMax, kMin };
enum class Datatype : int {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat32 = 7,
  kFloat64
};
// NOLINTEND(performance-enum-size)

}  // namespace nccl

// The name without "nccl", and the parameters.
#define SLUICE_NCCL_FUNCTIONS(X)                                            \
  X(GetUniqueId, nccl::UniqueId*)                                           \
  X(CommInitRank, nccl::Comm*, int, nccl::UniqueId, int)                    \
  X(CommUserRank, nccl::Comm, int*)                                         \
  X(CommAbort, nccl::Comm)                                                  \
  X(GroupStart, void)                                                       \
  X(GroupEnd, void)                                                         \
  X(AllReduce, const void*, void*, size_t, nccl::Datatype, nccl::Op,        \
    nccl::Comm, CUstream)                                                   \
  X(ReduceScatter, const void*, void*, size_t, nccl::Datatype, nccl::Op,    \
    nccl::Comm, CUstream)                                                   \
  X(AllGather, const void*, void*, size_t, nccl::Datatype, nccl::Comm,      \
    CUstream)                                                               \
  X(Broadcast, const void*, void*, size_t, nccl::Datatype, int, nccl::Comm, \
    CUstream)                                                               \
  X(Send, const void*, size_t, nccl::Datatype, int, nccl::Comm, CUstream)   \
  X(Recv, void*, size_t, nccl::Datatype, int, nccl::Comm, CUstream)

struct Nccl {
  struct Table {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define SLUICE_POINTER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
    SLUICE_NCCL_FUNCTIONS(SLUICE_POINTER)
#undef SLUICE_POINTER
    const char* (*GetErrorString)(int) = nullptr;
  };

#define SLUICE_METHOD(name, ...)                          \
  absl::Status name(auto... arguments) const {            \
    return Check("nccl" #name, table.name(arguments...)); \
  }
  SLUICE_NCCL_FUNCTIONS(SLUICE_METHOD)
#undef SLUICE_METHOD

  absl::Status Check(const char* function, int result) const;

  Table table;
  // By GPU, and by the size and the stride of the groups. The cluster's turn
  // guards them. None is destroyed, which all replicas would have to do at
  // once.
  mutable std::map<std::tuple<int, int64_t, int64_t>, nccl::Comm> communicators;
};

// The machine's NCCL, opened once. The error says what is missing.
absl::StatusOr<const Nccl*> OpenNccl();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_NCCL_H_
