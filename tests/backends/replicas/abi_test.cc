// Sluice's declarations of MPI, against the header of the standard ABI.

#include <mpi_abi.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "gtest/gtest.h"
#include "sluice/backends/collectives/mpi.h"

namespace sluice::collectives {
namespace {

template <typename Ours, typename Theirs>
constexpr bool kArePassedAlike = false;
template <typename... Ours, typename... Theirs>
constexpr bool kArePassedAlike<int(Ours...), int(Theirs...)> =
    ((sizeof(Ours) == sizeof(Theirs) &&
      std::is_integral_v<Ours> == std::is_integral_v<Theirs>) &&
     ...);

TEST(MpiAbiTest, FunctionsHaveItsParameters) {
#define SLUICE_COMPARE(name, ...)                                        \
  EXPECT_TRUE((kArePassedAlike<int(__VA_ARGS__), decltype(MPI_##name)>)) \
      << #name;
  SLUICE_MPI_FUNCTIONS(SLUICE_COMPARE)
#undef SLUICE_COMPARE
}

TEST(MpiAbiTest, ConstantsHaveItsValues) {
  const auto expect = [](auto ours, const void* theirs) {
    EXPECT_EQ(static_cast<uintptr_t>(ours),
              reinterpret_cast<uintptr_t>(theirs));
  };
  expect(mpi::Comm::kWorld, MPI_COMM_WORLD);
  expect(mpi::Request::kNull, MPI_REQUEST_NULL);
  expect(mpi::Info::kNull, MPI_INFO_NULL);
  expect(mpi::Errhandler::kReturn, MPI_ERRORS_RETURN);
  expect(mpi::kInPlace, MPI_IN_PLACE);
  expect(0, MPI_STATUS_IGNORE);
  expect(mpi::Datatype::kByte, MPI_BYTE);
  for (const auto& [op, theirs] : {std::pair(ReduceOp::kSum, MPI_SUM),
                                   {ReduceOp::kProduct, MPI_PROD},
                                   {ReduceOp::kMin, MPI_MIN},
                                   {ReduceOp::kMax, MPI_MAX}})
    expect(mpi::OpOf(op), theirs);
  for (const auto& [dtype, theirs] : {std::pair(kF32, MPI_FLOAT),
                                      {kF64, MPI_DOUBLE},
                                      {kI8, MPI_INT8_T},
                                      {kU8, MPI_UINT8_T},
                                      {kI32, MPI_INT32_T},
                                      {kU32, MPI_UINT32_T},
                                      {kI64, MPI_INT64_T},
                                      {kU64, MPI_UINT64_T}})
    expect(mpi::DatatypeOf(dtype), theirs);
  EXPECT_EQ(mpi::kThreadSerialized, MPI_THREAD_SERIALIZED);
  EXPECT_EQ(mpi::kCommTypeShared, MPI_COMM_TYPE_SHARED);
  EXPECT_EQ(mpi::kMaxErrorString, MPI_MAX_ERROR_STRING);
}

}  // namespace
}  // namespace sluice::collectives
