// The simulated NCCL. Each process simulates one GPU, and they exchange what
// the calls were given through MPI.
//
// As NCCL does, it records a wait for an event under capture, which no
// conditional body may hold. Each function is NCCL's with "nccl" before it.

#include "sluice/backends/cuda/libraries/nccl.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/time/time.h"
#include "sluice/backends/collectives/cluster.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace nccl_calls {

constexpr int kRejected = 4;  // ncclInvalidArgument.
using Bytes = std::vector<std::byte>;

struct Communicator : Object {
  std::vector<int> replicas;  // By rank.
  int rank = 0;
  bool is_aborted = false;
};

struct Message {
  void* data;
  size_t bytes;
  int peer;
  nccl::Comm comm;
  CUstream stream;
};

struct Group {
  std::vector<Message> sends;
  std::vector<Message> receives;
};
thread_local std::optional<Group> open_group;

collectives::Cluster& TheCluster() {
  return *collectives::Cluster::Join().value();
}

// By replica.
std::vector<Bytes> FromAll(const void* own, size_t size) {
  Bytes all(size * TheCluster().replicas().count);
  CHECK_OK(TheCluster().Gather({static_cast<const std::byte*>(own), size},
                               all.data(), absl::Minutes(1)));
  std::vector<Bytes> each;
  for (const std::byte* at = all.data(); at < all.data() + all.size();
       at += size)
    each.emplace_back(at, at + size);
  return each;
}

// By rank.
std::vector<Bytes> FromMembers(const Communicator& comm, const void* own,
                               size_t size) {
  const std::vector<Bytes> all = FromAll(own, size);
  std::vector<Bytes> members;
  members.reserve(comm.replicas.size());
  for (const int replica : comm.replicas) members.push_back(all[replica]);
  return members;
}

DType DTypeOf(nccl::Datatype type) {
  return std::map<int, DType>{{0, kI8},  {1, kU8},  {2, kI32}, {3, kU32},
                              {4, kI64}, {5, kU64}, {7, kF32}, {8, kF64}}
      .at(static_cast<int>(type));
}

// Its extremes drop a NaN, which NCCL's are free to.
template <typename T>
T Reduce(nccl::Op op, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (static_cast<int>(op)) {
    case 0:
      return static_cast<T>(static_cast<Wrapping>(a) +
                            static_cast<Wrapping>(b));
    case 1:
      return static_cast<T>(static_cast<Wrapping>(a) *
                            static_cast<Wrapping>(b));
    case 2:
      return std::max(a, b);
    default:
      return std::min(a, b);
  }
}

void ReduceInto(void* target, const std::vector<Bytes>& terms, size_t first,
                size_t count, DType dtype, nccl::Op op) {
  VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
      T* results = static_cast<T*>(target);
      for (size_t i = 0; i < count; ++i) {
        for (const Bytes& term : terms) {
          const T x = reinterpret_cast<const T*>(term.data())[first + i];
          results[i] = &term == terms.data() ? x : Reduce(op, results[i], x);
        }
      }
    }
  });
}

int Enqueue(nccl::Comm handle, CUstream stream,
            const std::function<bool(const Communicator&)>& work) {
  const auto comm = TheWorld().Find<Communicator>(handle);
  SLUICE_RULE(comm != nullptr && !comm->is_aborted);
  SLUICE_RULE(
      Submit(stream, [] { return true; }, CU_GRAPH_NODE_TYPE_WAIT_EVENT));
  SLUICE_RULE(Submit(stream, [=] {
    World& world = TheWorld();
    if (!world.machine.loses_peer) return work(*comm);
    world.changed.wait(world.mutex, [&] { return comm->is_aborted; });
    return true;
  }));
  return 0;
}

bool IsOnDevice(const void* data, size_t bytes) {
  constexpr bool kRejected = false;
  SLUICE_RULE(TheWorld().OnDevice(data, bytes));
  return true;
}

// `write` gets what each member sends, and this one's rank.
int Collective(
    const void* input, size_t input_bytes, void* output, size_t output_bytes,
    nccl::Comm handle, CUstream stream,
    const std::function<void(const std::vector<Bytes>&, int)>& write) {
  return Enqueue(handle, stream, [=](const Communicator& comm) {
    if (!IsOnDevice(input, input_bytes) || !IsOnDevice(output, output_bytes))
      return false;
    write(FromMembers(comm, input, input_bytes), comm.rank);
    return true;
  });
}

size_t SizeOf(nccl::Comm handle) {
  const auto comm = TheWorld().Find<Communicator>(handle);
  return comm != nullptr ? comm->replicas.size() : 0;
}

int GetUniqueId(nccl::UniqueId* id) {
  id->bytes.fill(static_cast<std::byte>(TheCluster().replicas().index + 1));
  return 0;
}

int CommInitRank(nccl::Comm* handle, int size, nccl::UniqueId id, int rank) {
  SLUICE_RULE(!Contexts().empty() && id.bytes[0] != std::byte{0});
  const std::byte own[] = {id.bytes[0], static_cast<std::byte>(rank)};
  const std::vector<Bytes> all = FromAll(own, sizeof(own));
  const auto comm = std::make_shared<Communicator>();
  comm->may_stay = true;
  comm->rank = rank;
  comm->replicas.assign(size, -1);
  for (int i = 0; i < all.size(); ++i) {
    if (all[i][0] != own[0]) continue;
    const auto its_rank = static_cast<int>(all[i][1]);
    SLUICE_RULE(its_rank < size &&
                std::exchange(comm->replicas[its_rank], i) < 0);
  }
  SLUICE_RULE(std::ranges::count(comm->replicas, -1) == 0);
  *handle = TheWorld().Add<nccl::Comm>(comm);
  return 0;
}

int CommUserRank(nccl::Comm handle, int* rank) {
  SLUICE_RULE(SizeOf(handle) > 0);
  *rank = TheWorld().Find<Communicator>(handle)->rank;
  return 0;
}

int CommAbort(nccl::Comm handle) {
  SLUICE_RULE(SizeOf(handle) > 0);
  TheWorld().Find<Communicator>(handle)->is_aborted = true;
  TheWorld().changed.notify_all();
  return 0;
}

int AllReduce(const void* input, void* output, size_t count,
              nccl::Datatype type, nccl::Op op, nccl::Comm comm,
              CUstream stream) {
  const size_t bytes = count * ByteSize(DTypeOf(type));
  return Collective(input, bytes, output, bytes, comm, stream,
                    [=](const auto& terms, int) {
                      ReduceInto(output, terms, 0, count, DTypeOf(type), op);
                    });
}

int ReduceScatter(const void* input, void* output, size_t count,
                  nccl::Datatype type, nccl::Op op, nccl::Comm comm,
                  CUstream stream) {
  const size_t bytes = count * ByteSize(DTypeOf(type));
  return Collective(input, bytes * SizeOf(comm), output, bytes, comm, stream,
                    [=](const auto& terms, int rank) {
                      ReduceInto(output, terms, rank * count, count,
                                 DTypeOf(type), op);
                    });
}

int AllGather(const void* input, void* output, size_t count,
              nccl::Datatype type, nccl::Comm comm, CUstream stream) {
  const size_t bytes = count * ByteSize(DTypeOf(type));
  return Collective(input, bytes, output, bytes * SizeOf(comm), comm, stream,
                    [=](const auto& pieces, int) {
                      auto* next = static_cast<std::byte*>(output);
                      for (const Bytes& piece : pieces)
                        next = std::ranges::copy(piece, next).out;
                    });
}

int Broadcast(const void* input, void* output, size_t count,
              nccl::Datatype type, int root, nccl::Comm comm, CUstream stream) {
  const size_t bytes = count * ByteSize(DTypeOf(type));
  return Collective(input, bytes, output, bytes, comm, stream,
                    [=](const auto& all, int) {
                      std::memcpy(output, all[root].data(), bytes);
                    });
}

int GroupStart() {
  SLUICE_RULE(!open_group.has_value());
  open_group.emplace();
  return 0;
}

// Outside a group, a ring of sends would wait for ever.
int Send(const void* data, size_t count, nccl::Datatype type, int peer,
         nccl::Comm comm, CUstream stream) {
  SLUICE_RULE(open_group.has_value() && peer >= 0 && peer < SizeOf(comm));
  open_group->sends.push_back({const_cast<void*>(data),
                               count * ByteSize(DTypeOf(type)), peer, comm,
                               stream});
  return 0;
}

int Recv(void* data, size_t count, nccl::Datatype type, int peer,
         nccl::Comm comm, CUstream stream) {
  SLUICE_RULE(open_group.has_value() && peer >= 0 && peer < SizeOf(comm));
  open_group->receives.push_back(
      {data, count * ByteSize(DTypeOf(type)), peer, comm, stream});
  return 0;
}

bool Deliver(const Group& group, const Communicator& comm) {
  constexpr bool kRejected = false;
  std::map<int, Bytes> arrived;  // By sender.
  for (const Message& send : group.sends) {
    SLUICE_RULE(TheWorld().OnDevice(send.data, send.bytes));
    const auto to = static_cast<std::byte>(send.peer);
    const std::vector<Bytes> addressees = FromMembers(comm, &to, 1);
    const std::vector<Bytes> contents =
        FromMembers(comm, send.data, send.bytes);
    for (int from = 0; from < contents.size(); ++from) {
      if (static_cast<int>(addressees[from][0]) == comm.rank)
        arrived[from] = contents[from];
    }
  }
  SLUICE_RULE(arrived.size() == group.receives.size());
  for (const Message& receive : group.receives) {
    SLUICE_RULE(arrived[receive.peer].size() == receive.bytes);
    SLUICE_RULE(TheWorld().OnDevice(receive.data, receive.bytes));
    std::memcpy(receive.data, arrived[receive.peer].data(), receive.bytes);
  }
  return true;
}

int GroupEnd() {
  SLUICE_RULE(open_group.has_value());
  const Group group = std::exchange(open_group, std::nullopt).value_or(Group());
  if (group.sends.empty()) return 0;
  return Enqueue(
      group.sends[0].comm, group.sends[0].stream,
      [group](const Communicator& comm) { return Deliver(group, comm); });
}

}  // namespace nccl_calls

Nccl::Table SimulatedNccl() {
  Nccl::Table table;
#define SLUICE_OFFER_NCCL(name, ...) \
  table.name = SLUICE_SIMULATED("nccl" #name, nccl_calls::name, 3);
  SLUICE_NCCL_FUNCTIONS(SLUICE_OFFER_NCCL)
#undef SLUICE_OFFER_NCCL
  table.GetErrorString = [](int) { return "a simulated failure"; };
  return table;
}

}  // namespace sluice::cuda::simulation
