#include "sluice/backends/collectives/cluster.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/memory/memory.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/collectives/vote.h"
#include "sluice/backends/collectives/watchdog.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::collectives {
namespace {

std::atomic<const Cluster*> joined_cluster = nullptr;

const void* InPlace() { return std::bit_cast<const void*>(mpi::kInPlace); }

}  // namespace

int LaunchedCount() {
  for (const char* name :
       {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(name);
    if (int count = 0; text != nullptr && absl::SimpleAtoi(text, &count))
      return count;
  }
  return 1;
}

absl::StatusOr<Cluster*> Cluster::Join(absl::Duration timeout) {
  static const absl::NoDestructor<absl::StatusOr<Cluster*>> cluster(
      Create(timeout));
  return *cluster;
}

const Cluster* Cluster::Joined() { return joined_cluster; }

absl::StatusOr<Cluster*> Cluster::Create(absl::Duration timeout) {
  const int launched = LaunchedCount();
  if (launched <= 1) return nullptr;
  SLUICE_ASSIGN_OR_RETURN(const Mpi mpi, Mpi::Open());
  auto cluster = absl::WrapUnique(new Cluster(mpi));
  const auto give_up = [&] {
    std::cerr << "sluice: another replica did not join within " << timeout
              << "; it may have died, or have a program without collectives\n";
    std::_Exit(EXIT_FAILURE);
  };
  absl::Status status;
  Watchdog(timeout).Watch([&] { status = cluster->Initialize(launched); },
                          give_up);
  SLUICE_RETURN_IF_ERROR(status);
  joined_cluster = cluster.get();
  on_exit([](int status,
             void* self) { static_cast<Cluster*>(self)->Leave(status); },
          cluster.get());
  return cluster.release();
}

absl::Status Cluster::Initialize(int launched) {
  using mpi::Comm;
  int is_initialized = 0;
  int threading = 0;
  SLUICE_RETURN_IF_ERROR(mpi_.Initialized(&is_initialized));
  finalizes_ = is_initialized == 0;
  SLUICE_RETURN_IF_ERROR(finalizes_ ? mpi_.Init_thread(nullptr, nullptr,
                                                       mpi::kThreadSerialized,
                                                       &threading)
                                    : mpi_.Query_thread(&threading));
  if (threading < mpi::kThreadSerialized)
    return FailedPrecondition(
        "MPI must be started with at least MPI_THREAD_SERIALIZED");
  process_ = getpid();
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_size(Comm::kWorld, &replicas_.count));
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_rank(Comm::kWorld, &replicas_.index));
  if (replicas_.count != launched) {
    return FailedPrecondition(
        "the launcher started ", launched, " processes, but MPI sees ",
        replicas_.count, "; use the launcher that belongs to libmpi_abi.so.1");
  }
  // Those that are split from it return their errors too.
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_dup(Comm::kWorld, &control_));
  SLUICE_RETURN_IF_ERROR(
      mpi_.Comm_set_errhandler(control_, mpi::Errhandler::kReturn));
  Comm machine = control_;
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_split_type(control_, mpi::kCommTypeShared, 0,
                                              mpi::Info::kNull, &machine));
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_size(machine, &replicas_.local_count));
  SLUICE_RETURN_IF_ERROR(mpi_.Comm_rank(machine, &replicas_.local_index));
  return ShareCores(machine);
}

// A launcher may give each replica cores of its own, or all the same ones.
absl::Status Cluster::ShareCores(mpi::Comm machine) {
  constexpr int kMostCores = 8192;  // Linux has no more.
  std::array<cpu_set_t, kMostCores / CPU_SETSIZE> own = {};
  if (sched_getaffinity(process_, sizeof(own), own.data()) != 0)
    return absl::ErrnoToStatus(errno, "cannot find this replica's cores");
  const auto is_own = [&](int core) {
    return CPU_ISSET_S(core, sizeof(own), own.data());
  };
  std::vector<int32_t> users(kMostCores);
  for (int core = 0; core < kMostCores; ++core) users[core] = is_own(core);
  mpi::Request request = mpi::Request::kNull;
  SLUICE_RETURN_IF_ERROR(mpi_.Iallreduce_c(InPlace(), users.data(), kMostCores,
                                           mpi::Datatype::kInt32, mpi::Op::kSum,
                                           machine, &request));
  SLUICE_RETURN_IF_ERROR(Finish(request, absl::InfiniteDuration()));
  double share = 1e-6;  // So that thirds add up to a whole.
  for (int core = 0; core < kMostCores; ++core) {
    if (is_own(core)) share += 1.0 / users[core];
  }
  cores_ = std::max(static_cast<int>(share), 1);
  return absl::OkStatus();
}

// A process that fails does not wait for the others: its launcher ends them.
void Cluster::Leave(int exit_status) {
  if (!finalizes_ || exit_status != 0 || getpid() != process_ ||
      !mutex_.try_lock())
    return;
  if (turns_ > 0) return;
  // Whoever wants more of this replica gets an error.
  while (failure_.ok() &&
         !Vote(*this, {Occasion::kExit}, absl::InfiniteDuration()).ok()) {
  }
  if (failure_.ok()) mpi_.Finalize().IgnoreError();
  Abandon(absl::CancelledError("the process is ending"));
  mutex_.unlock();
}

void Cluster::lock() {
  mutex_.lock();
  ++turns_;
}

void Cluster::unlock() {
  --turns_;
  mutex_.unlock();
}

void Cluster::Abandon(const absl::Status& cause) {
  failure_.Update(absl::UnavailableError(
      absl::StrCat("the replicas have lost touch: ", cause.message())));
}

absl::Status Cluster::Checked(absl::Status status) {
  if (!status.ok()) Abandon(status);
  return status;
}

absl::Status Cluster::Connect(ReplicaGroups groups) {
  SLUICE_RETURN_IF_ERROR(failure_);
  const auto [found, is_new] =
      groups_.try_emplace({groups.size, groups.stride});
  if (!is_new) return absl::OkStatus();
  return Checked(mpi_.Comm_split(control_,
                                 internal::GroupLeader(groups, replicas_.index),
                                 replicas_.index, &found->second));
}

absl::Status Cluster::Maximize(absl::Span<int64_t> numbers,
                               absl::Duration timeout) {
  SLUICE_RETURN_IF_ERROR(failure_);
  mpi::Request request = mpi::Request::kNull;
  SLUICE_RETURN_IF_ERROR(Checked(mpi_.Iallreduce_c(
      InPlace(), numbers.data(), std::ssize(numbers), mpi::Datatype::kInt64,
      mpi::Op::kMax, control_, &request)));
  return Wait(request, timeout, /*may_sleep=*/true);
}

absl::Status Cluster::Gather(absl::Span<const std::byte> own, std::byte* all,
                             absl::Duration timeout) {
  SLUICE_RETURN_IF_ERROR(failure_);
  constexpr mpi::Datatype kByte = mpi::Datatype::kByte;
  mpi::Request request = mpi::Request::kNull;
  SLUICE_RETURN_IF_ERROR(
      Checked(mpi_.Iallgather_c(own.data(), std::ssize(own), kByte, all,
                                std::ssize(own), kByte, control_, &request)));
  return Finish(request, timeout);
}

absl::StatusOr<mpi::Request> Cluster::Start(
    const lowering::CollectiveStep& step, const std::byte* input,
    std::byte* output) {
  SLUICE_RETURN_IF_ERROR(failure_);
  constexpr mpi::Datatype kByte = mpi::Datatype::kByte;
  const prim::Collective& collective = step.collective;
  const mpi::Comm comm =
      groups_.at({collective.groups.size, collective.groups.stride});
  const mpi::Op op = mpi::OpOf(collective.op);
  const int64_t bytes = step.piece_bytes();
  const auto size = static_cast<int>(collective.groups.size);
  const auto offset = static_cast<int>(collective.offset);
  const int member = internal::MemberNumber(collective.groups, replicas_.index);
  mpi::Request request = mpi::Request::kNull;
  const auto start = [&] {
    using enum prim::CollectiveKind;
    switch (collective.kind) {
      case kAllReduce:
        return mpi_.Iallreduce_c(InPlace(), output, step.count,
                                 mpi::DatatypeOf(step.dtype), op, comm,
                                 &request);
      case kReduceScatter:
        return mpi_.Ireduce_scatter_block_c(input, output, step.count,
                                            mpi::DatatypeOf(step.dtype), op,
                                            comm, &request);
      case kAllGather:
        return mpi_.Iallgather_c(input, bytes, kByte, output, bytes, kByte,
                                 comm, &request);
      case kAllToAll:
        return mpi_.Ialltoall_c(input, bytes, kByte, output, bytes, kByte, comm,
                                &request);
      case kBroadcastFrom:
        return mpi_.Ibcast_c(output, bytes, kByte, offset, comm, &request);
      case kRingShift:
        break;
    }
    return mpi_.Isendrecv_c(input, bytes, kByte, (member + offset) % size, 0,
                            output, bytes, kByte,
                            (member + size - offset) % size, 0, comm, &request);
  };
  SLUICE_RETURN_IF_ERROR(Checked(start()));
  return request;
}

absl::Status Cluster::Advance(mpi::Request& request) {
  SLUICE_RETURN_IF_ERROR(failure_);
  int is_done = 0;
  return Checked(mpi_.Test(&request, &is_done, nullptr));
}

absl::Status Cluster::Finish(mpi::Request& request, absl::Duration timeout) {
  return Wait(request, timeout, /*may_sleep=*/false);
}

// MPI_Wait has no time limit, and would hold a core that another replica needs.
absl::Status Cluster::Wait(mpi::Request& request, absl::Duration timeout,
                           bool may_sleep) {
  constexpr absl::Duration kSleepAfter = absl::Milliseconds(100);
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    SLUICE_RETURN_IF_ERROR(Advance(request));
    if (request == mpi::Request::kNull) return absl::OkStatus();
    const absl::Duration waited =
        absl::FromChrono(std::chrono::steady_clock::now() - start);
    if (waited >= timeout) return Checked(NoAnswer(timeout));
    if (may_sleep && waited > kSleepAfter) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    } else {
      std::this_thread::yield();
    }
  }
}

absl::Status NoAnswer(absl::Duration timeout) {
  return absl::UnavailableError(
      absl::StrCat("another replica gave no answer within ",
                   absl::FormatDuration(timeout), "; it may have died"));
}

}  // namespace sluice::collectives
