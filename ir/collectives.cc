#include "sluice/ir/collectives.h"

#include <cstddef>
#include <iterator>
#include <string_view>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

absl::Status CheckGroups(ReplicaGroups groups) {
  if (groups.size >= 0 && groups.size <= kMaxReplicas && groups.stride >= 1 &&
      groups.stride <= kMaxReplicas) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "groups need a size from 0 and a stride from 1, both up to ",
      kMaxReplicas, ", not ", groups.size, " and ", groups.stride);
}

absl::Status CheckReduceOp(ReduceOp op, DType dtype) {
  const bool suits = op == ReduceOp::kMean ? IsFloat(dtype)
                     : op < ReduceOp::kMin ? dtype != kBool
                                           : op <= ReduceOp::kMax;
  if (suits) return absl::OkStatus();
  return InvalidArgument("cannot take the ", NameOf(op), " of ", dtype);
}

}  // namespace

std::string_view NameOf(ReduceOp op) {
  constexpr std::string_view kNames[] = {"sum", "mean", "product", "min",
                                         "max"};
  const auto index = static_cast<size_t>(op);
  return index < std::size(kNames) ? kNames[index] : "invalid";
}

std::string_view prim::NameOf(CollectiveKind kind) {
  constexpr std::string_view kNames[] = {"AllReduce",     "AllGather",
                                         "ReduceScatter", "AllToAll",
                                         "BroadcastFrom", "RingShift"};
  const auto index = static_cast<size_t>(kind);
  return index < std::size(kNames) ? kNames[index] : "invalid";
}

absl::StatusOr<TensorType> prim::Collective::Infer(const TensorType& x) const {
  using enum CollectiveKind;
  if (kind > kRingShift) return InvalidArgument("its kind is unknown");
  SLUICE_RETURN_IF_ERROR(CheckGroups(groups));
  if (reduces()) {
    SLUICE_RETURN_IF_ERROR(CheckReduceOp(op, x.dtype));
  } else if (op != ReduceOp::kSum) {
    return InvalidArgument("it reduces nothing, so it takes no op");
  }
  if (kind < kBroadcastFrom && offset != 0)
    return InvalidArgument("it takes no offset");
  if (kind == kBroadcastFrom &&
      (offset < 0 ||
       offset >= (groups.size > 0 ? groups.size : kMaxReplicas))) {
    return InvalidArgument("a group has no member ", offset);
  }
  if (offset < -kMaxReplicas || offset > kMaxReplicas)
    return InvalidArgument("the offset must lie within ", kMaxReplicas,
                           " of 0");
  if (groups.size == 0 && (takes_pieces() || gives_pieces()))
    return InvalidArgument(
        "its shapes depend on the size of the groups, so give one");

  TensorType result = x;
  if (takes_pieces()) {
    if (x.rank() == 0 || x.shape[0] != groups.size)
      return InvalidArgument("the first axis of ", x, " must have extent ",
                             groups.size);
    result.shape.erase(result.shape.begin());
  }
  if (gives_pieces()) result.shape.insert(result.shape.begin(), groups.size);
  return result;
}

absl::StatusOr<TensorType> prim::ReplicaIndex::Infer() const {
  SLUICE_RETURN_IF_ERROR(CheckGroups(groups));
  return TensorType{kI64, {}};
}

}  // namespace sluice
