#include "sluice/backends/collectives/mpi.h"

#include <algorithm>
#include <string>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::collectives {

mpi::Datatype mpi::DatatypeOf(DType dtype) {
  using enum Datatype;
  switch (dtype) {
    case kF32:
      return kFloat;
    case kF64:
      return kDouble;
    case kI8:
      return kInt8;
    case kU8:
      return kUint8;
    case kI32:
      return kInt32;
    case kU32:
      return kUint32;
    case kI64:
      return kInt64;
    case kU64:
      return kUint64;
    default:
      LOG(FATAL) << "no step reduces " << NameOf(dtype);
  }
}

mpi::Op mpi::OpOf(ReduceOp op) {
  switch (op) {
    case ReduceOp::kProduct:
      return Op::kProduct;
    case ReduceOp::kMin:
      return Op::kMin;
    case ReduceOp::kMax:
      return Op::kMax;
    default:
      return Op::kSum;
  }
}

absl::StatusOr<Mpi> Mpi::Open() {
  SLUICE_ASSIGN_OR_RETURN(
      SharedLibrary library,
      SharedLibrary::Open("an MPI with the standard ABI, such as MPICH 5,",
                          "libmpi_abi.so.1"));
  Mpi api;
#define SLUICE_BIND(name, ...) library.Bind("MPI_" #name, api.table_.name);
  SLUICE_MPI_FUNCTIONS(SLUICE_BIND)
#undef SLUICE_BIND
  SLUICE_RETURN_IF_ERROR(library.status());
  return api;
}

absl::Status Mpi::Check(const char* function, int result) const {
  if (result == 0) return absl::OkStatus();
  std::string text(mpi::kMaxErrorString, '\0');
  int length = 0;
  table_.Error_string(result, text.data(), &length);
  // The further lines are the library's own stack.
  text.resize(std::min<size_t>(length, text.find_first_of(",\n")));
  return absl::UnavailableError(absl::StrCat(function, " failed: ", text));
}

}  // namespace sluice::collectives
