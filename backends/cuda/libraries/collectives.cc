#include "sluice/backends/cuda/libraries/collectives.h"

#include <cstddef>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/log/log.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

nccl::Datatype NcclDatatypeOf(DType dtype) {
  using enum nccl::Datatype;
  switch (dtype) {
    case kF32:
      return kFloat32;
    case kF64:
      return kFloat64;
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

nccl::Op NcclOpOf(ReduceOp op) {
  switch (op) {
    case ReduceOp::kProduct:
      return nccl::Op::kProduct;
    case ReduceOp::kMin:
      return nccl::Op::kMin;
    case ReduceOp::kMax:
      return nccl::Op::kMax;
    default:
      return nccl::Op::kSum;
  }
}

class CollectiveAlgorithm final : public Algorithm {
 public:
  CollectiveAlgorithm(const Nccl& nccl, int gpu_index,
                      const lowering::CollectiveStep& step)
      : nccl_(nccl), gpu_index_(gpu_index), step_(step) {}

  int64_t workspace_bytes() const override { return 0; }
  bool communicates() const override { return true; }
  std::mutex& mutex() override { return mutex_; }

  absl::Status Enqueue(const LibraryPointers& pointers,
                       CUstream stream) override {
    using enum prim::CollectiveKind;
    const auto& [kind, groups, op, offset] = step_.collective;
    const nccl::Comm comm =
        nccl_.communicators.at({gpu_index_, groups.size, groups.stride});
    const auto* input =
        static_cast<const std::byte*>(ToPointer(pointers.input));
    auto* output = static_cast<std::byte*>(ToPointer(pointers.output));
    const size_t count = step_.count;
    const size_t bytes = step_.piece_bytes();
    switch (kind) {
      case kAllReduce:
        return nccl_.AllReduce(input, output, count,
                               NcclDatatypeOf(step_.dtype), NcclOpOf(op), comm,
                               stream);
      case kReduceScatter:
        return nccl_.ReduceScatter(input, output, count,
                                   NcclDatatypeOf(step_.dtype), NcclOpOf(op),
                                   comm, stream);
      case kAllGather:
        return nccl_.AllGather(input, output, bytes, kBytes, comm, stream);
      case kBroadcastFrom:
        return nccl_.Broadcast(input, output, bytes, kBytes,
                               static_cast<int>(offset), comm, stream);
      case kAllToAll:
      case kRingShift:
        break;
    }
    SLUICE_RETURN_IF_ERROR(nccl_.GroupStart());
    absl::Status status = Exchange(input, output, comm, stream);
    status.Update(nccl_.GroupEnd());
    return status;
  }

 private:
  static constexpr nccl::Datatype kBytes = nccl::Datatype::kUint8;

  absl::Status Exchange(const std::byte* input, std::byte* output,
                        nccl::Comm comm, CUstream stream) const {
    const prim::Collective& collective = step_.collective;
    const size_t bytes = step_.piece_bytes();
    const auto size = static_cast<int>(collective.groups.size);
    const auto pass = [&](size_t piece, int to, int from) {
      SLUICE_RETURN_IF_ERROR(
          nccl_.Send(input + piece * bytes, bytes, kBytes, to, comm, stream));
      return nccl_.Recv(output + piece * bytes, bytes, kBytes, from, comm,
                        stream);
    };
    if (collective.kind == prim::CollectiveKind::kAllToAll) {
      for (int i = 0; i < size; ++i) SLUICE_RETURN_IF_ERROR(pass(i, i, i));
      return absl::OkStatus();
    }
    int member = 0;
    SLUICE_RETURN_IF_ERROR(nccl_.CommUserRank(comm, &member));
    const auto offset = static_cast<int>(collective.offset);
    return pass(0, (member + offset) % size, (member + size - offset) % size);
  }

  const Nccl& nccl_;
  int gpu_index_;
  lowering::CollectiveStep step_;
  std::mutex mutex_;
};

}  // namespace

std::shared_ptr<Algorithm> GpuCollectives::AlgorithmFor(
    const lowering::CollectiveStep& step) const {
  return std::make_shared<CollectiveAlgorithm>(nccl_, gpu_index_, step);
}

absl::Status GpuCollectives::Connect(collectives::Peers& peers) const {
  const Replicas& replicas = peers.cluster().replicas();
  for (const ReplicaGroups groups : groups_) {
    const std::tuple key(gpu_index_, groups.size, groups.stride);
    if (nccl_.communicators.contains(key)) continue;
    const int leader = internal::GroupLeader(groups, replicas.index);
    nccl::UniqueId own = {};
    if (leader == replicas.index)
      SLUICE_RETURN_IF_ERROR(nccl_.GetUniqueId(&own));
    std::vector<nccl::UniqueId> all(replicas.count);
    SLUICE_RETURN_IF_ERROR(peers.cluster().Gather(
        own.bytes, all[0].bytes.data(), peers.timeout()));
    nccl::Comm comm = nullptr;
    SLUICE_RETURN_IF_ERROR(
        nccl_.CommInitRank(&comm, static_cast<int>(groups.size), all[leader],
                           internal::MemberNumber(groups, replicas.index)));
    nccl_.communicators[key] = comm;
  }
  return absl::OkStatus();
}

absl::Status GpuCollectives::Watching(
    collectives::Watchdog& watchdog,
    absl::FunctionRef<absl::Status()> work) const {
  // An abort ends the kernels at once, but may then wait for their graphs to
  // go.
  const auto abort = [&, communicators = nccl_.communicators] {
    for (const auto& [key, comm] : communicators)
      std::thread([&nccl = nccl_, comm] {
        LogIfFailed(nccl.CommAbort(comm));
      }).detach();
  };
  absl::Status status;
  const bool is_in_time = watchdog.Watch([&] { status = work(); }, abort);
  return is_in_time ? status : collectives::NoAnswer(watchdog.timeout());
}

}  // namespace sluice::cuda
