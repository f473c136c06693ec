// The primitives by which the replicas of a program work together.
//
// A collective is an effect, and so is every op that runs a graph with one
// inside: each happens exactly once. Unlike streams, they need not keep their
// creation order. The scheduler chooses one that all replicas share.

#ifndef SLUICE_IR_COLLECTIVES_H_
#define SLUICE_IR_COLLECTIVES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

inline constexpr int64_t kMaxReplicas = int64_t{1} << 20;

// Divides the replicas into groups of `size`, whose members lie `stride` apart.
// Of four replicas, {2, 1} makes {0, 1} and {2, 3}, and {2, 2} makes {0, 2} and
// {1, 3}. A size of 0 is the largest that the stride allows.
struct ReplicaGroups {
  int64_t size = 0;
  int64_t stride = 1;

  bool operator==(const ReplicaGroups&) const = default;
};

enum class ReduceOp : uint8_t {
  kSum,
  kMean,  // Floats only.
  kProduct,
  kMin,  // NaN if any is. On bool, these two are "all" and "any".
  kMax,
};

// "sum", "mean", "product", "min" or "max".
std::string_view NameOf(ReduceOp op);

namespace prim {

// A piece is one position along the first axis, whose extent is the size of the
// group. Members are numbered within their group.
enum class CollectiveKind : uint8_t {
  kAllReduce,      // The reduction of all members' operands.
  kAllGather,      // Piece i is the operand of member i.
  kReduceScatter,  // Member i gets the reduction of all members' piece i.
  kAllToAll,       // Member i's piece j becomes member j's piece i.
  kBroadcastFrom,  // The operand of member `offset`.
  kRingShift,      // That of the member `offset` places before, in a ring.
};

// The name without its "k".
std::string_view NameOf(CollectiveKind kind);

struct Collective {
  static constexpr std::string_view kName = "Collective";
  CollectiveKind kind = CollectiveKind::kAllReduce;
  ReplicaGroups groups;  // With pieces, the size cannot be 0.
  ReduceOp op = ReduceOp::kSum;
  int64_t offset = 0;

  bool reduces() const {
    return kind == CollectiveKind::kAllReduce ||
           kind == CollectiveKind::kReduceScatter;
  }
  bool takes_pieces() const {
    return kind == CollectiveKind::kReduceScatter ||
           kind == CollectiveKind::kAllToAll;
  }
  bool gives_pieces() const {
    return kind == CollectiveKind::kAllGather ||
           kind == CollectiveKind::kAllToAll;
  }

  static void Fields(auto& self, auto field) {
    field("kind", self.kind);
    field("group_size", self.groups.size);
    field("group_stride", self.groups.stride);
    field("op", self.op);
    field("offset", self.offset);
  }
  std::string_view Label() const { return NameOf(kind); }
  absl::StatusOr<TensorType> Infer(const TensorType& x) const;

  bool operator==(const Collective&) const = default;
};

// The number of this replica within its group, as an i64 of rank 0.
struct ReplicaIndex {
  static constexpr std::string_view kName = "ReplicaIndex";
  ReplicaGroups groups;

  static void Fields(auto& self, auto field) {
    field("group_size", self.groups.size);
    field("group_stride", self.groups.stride);
  }
  absl::StatusOr<TensorType> Infer() const;
};

}  // namespace prim

namespace internal {

// For groups whose size is known: a replica's number within its group, and the
// first replica of that group.
inline int MemberNumber(ReplicaGroups groups, int replica) {
  return static_cast<int>(replica / groups.stride % groups.size);
}
inline int GroupLeader(ReplicaGroups groups, int replica) {
  return replica -
         MemberNumber(groups, replica) * static_cast<int>(groups.stride);
}

}  // namespace internal
}  // namespace sluice

#endif  // SLUICE_IR_COLLECTIVES_H_
