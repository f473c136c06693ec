// The part of MPI 5's standard ABI that Sluice calls. The ABI fixes every type
// and constant, so one binary serves each MPI that has it.

#ifndef SLUICE_BACKENDS_COLLECTIVES_MPI_H_
#define SLUICE_BACKENDS_COLLECTIVES_MPI_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/dtype.h"

namespace sluice::collectives {
namespace mpi {

// Handles have the size of a pointer.
enum class Comm : uintptr_t { kWorld = 0x101 };
enum class Request : uintptr_t { kNull = 0x180 };
enum class Info : uintptr_t { kNull = 0x130 };
enum class Errhandler : uintptr_t { kReturn = 0x143 };
enum class Op : uintptr_t { kSum = 0x21, kMin, kMax, kProduct };
enum class Datatype : uintptr_t {
  kFloat = 0x210,
  kDouble = 0x214,
  kInt8 = 0x240,
  kUint8 = 0x241,
  kByte = 0x247,
  kInt32 = 0x250,
  kUint32 = 0x251,
  kInt64 = 0x258,
  kUint64 = 0x259,
};

inline constexpr uintptr_t kInPlace = 1;
inline constexpr int kThreadSerialized = 2048;
inline constexpr int kCommTypeShared = 221;
inline constexpr int kMaxErrorString = 512;

// For what a CollectiveStep may reduce.
Datatype DatatypeOf(DType dtype);
Op OpOf(ReduceOp op);

}  // namespace mpi

// The name without "MPI_", and the parameters.
#define SLUICE_MPI_FUNCTIONS(X)                                             \
  X(Initialized, int*)                                                      \
  X(Init_thread, int*, char***, int, int*)                                  \
  X(Query_thread, int*)                                                     \
  X(Finalize, void)                                                         \
  X(Error_string, int, char*, int*)                                         \
  X(Comm_rank, mpi::Comm, int*)                                             \
  X(Comm_size, mpi::Comm, int*)                                             \
  X(Comm_dup, mpi::Comm, mpi::Comm*)                                        \
  X(Comm_split, mpi::Comm, int, int, mpi::Comm*)                            \
  X(Comm_split_type, mpi::Comm, int, int, mpi::Info, mpi::Comm*)            \
  X(Comm_set_errhandler, mpi::Comm, mpi::Errhandler)                        \
  X(Test, mpi::Request*, int*, void*)                                       \
  X(Iallreduce_c, const void*, void*, int64_t, mpi::Datatype, mpi::Op,      \
    mpi::Comm, mpi::Request*)                                               \
  X(Ireduce_scatter_block_c, const void*, void*, int64_t, mpi::Datatype,    \
    mpi::Op, mpi::Comm, mpi::Request*)                                      \
  X(Iallgather_c, const void*, int64_t, mpi::Datatype, void*, int64_t,      \
    mpi::Datatype, mpi::Comm, mpi::Request*)                                \
  X(Ialltoall_c, const void*, int64_t, mpi::Datatype, void*, int64_t,       \
    mpi::Datatype, mpi::Comm, mpi::Request*)                                \
  X(Ibcast_c, void*, int64_t, mpi::Datatype, int, mpi::Comm, mpi::Request*) \
  X(Isendrecv_c, const void*, int64_t, mpi::Datatype, int, int, void*,      \
    int64_t, mpi::Datatype, int, int, mpi::Comm, mpi::Request*)

class Mpi {
 public:
  // The error says what is missing.
  static absl::StatusOr<Mpi> Open();

  // mpi.Test(...) calls MPI_Test. Errors are kUnavailable.
#define SLUICE_METHOD(name, ...)                           \
  absl::Status name(auto... arguments) const {             \
    return Check("MPI_" #name, table_.name(arguments...)); \
  }
  SLUICE_MPI_FUNCTIONS(SLUICE_METHOD)
#undef SLUICE_METHOD

 private:
  struct Table {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define SLUICE_POINTER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
    SLUICE_MPI_FUNCTIONS(SLUICE_POINTER)
#undef SLUICE_POINTER
  };

  absl::Status Check(const char* function, int result) const;

  Table table_;
};

}  // namespace sluice::collectives

#endif  // SLUICE_BACKENDS_COLLECTIVES_MPI_H_
