#include "sluice/tests/reference/replicas.h"

#include <algorithm>
#include <barrier>
#include <cstdint>
#include <thread>
#include <vector>

#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/reference/evaluate.h"

namespace sluice::reference {
namespace {

// Each group begins with the first replica that is in none yet.
std::vector<int> GroupOf(ReplicaGroups groups, const Host& host) {
  const int64_t size =
      groups.size > 0 ? groups.size : host.replica_count / groups.stride;
  std::vector<bool> is_taken(host.replica_count);
  std::vector<int> group;
  for (int first = 0; !is_taken[host.replica]; ++first) {
    if (is_taken[first]) continue;
    group.clear();
    for (int64_t i = 0; i < size; ++i)
      is_taken[group.emplace_back(first + i * groups.stride)] = true;
  }
  return group;
}

Dense PieceAt(const Dense& pieces, int64_t index) {
  const Shape& shape = pieces.type.shape;
  return Dense::Generate({pieces.type.dtype, {shape.begin() + 1, shape.end()}},
                         [&](Index at) {
                           at.insert(at.begin(), index);
                           return pieces[at];
                         });
}

Dense Stacked(const std::vector<Dense>& pieces) {
  TensorType type = pieces[0].type;
  type.shape.insert(type.shape.begin(), std::ssize(pieces));
  return Dense::Generate(type, [&](const Index& at) {
    return pieces[at[0]][Index(at.begin() + 1, at.end())];
  });
}

Dense Reduced(const std::vector<Dense>& terms, ReduceOp op) {
  const TensorType& type = terms[0].type;
  if (op == ReduceOp::kMean) {
    return Dense::Generate(type, [&](const Index& at) {
      Number sum = 0;
      for (const Dense& term : terms) sum += term[at];
      return Convert(sum / terms.size(), kF64, type.dtype);
    });
  }
  const Combiner combiner = op == ReduceOp::kSum       ? Combiner::kSum
                            : op == ReduceOp::kProduct ? Combiner::kProduct
                            : op == ReduceOp::kMin     ? Combiner::kMin
                                                       : Combiner::kMax;
  return Evaluate(prim::Reduce{combiner, {0}}, {Stacked(terms)}, type);
}

}  // namespace

int64_t PlaceInGroup(ReplicaGroups groups, const Host& host) {
  const std::vector<int> group = GroupOf(groups, host);
  return std::ranges::find(group, host.replica) - group.begin();
}

Dense Communicate(const prim::Collective& collective, const Dense& own,
                  const Host& host) {
  using enum prim::CollectiveKind;
  const std::vector<Dense> all = host.exchange(own);
  const int64_t place = PlaceInGroup(collective.groups, host);
  std::vector<Dense> given;  // By member: what it has for this one.
  for (const int member : GroupOf(collective.groups, host)) {
    const bool is_cut =
        collective.kind == kReduceScatter || collective.kind == kAllToAll;
    given.push_back(is_cut ? PieceAt(all[member], place) : all[member]);
  }
  if (collective.kind == kAllGather || collective.kind == kAllToAll)
    return Stacked(given);
  if (collective.kind == kBroadcastFrom) return given[collective.offset];
  if (collective.kind != kRingShift) return Reduced(given, collective.op);
  int64_t sender = 0;
  while ((sender + collective.offset - place) % std::ssize(given) != 0)
    ++sender;
  return given[sender];
}

void RunReplicas(int count, absl::FunctionRef<void(Host)> replica) {
  std::barrier meeting(count);
  std::vector<Dense> handed(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    const auto exchange = [&, i](const Dense& own) {
      handed[i] = own;
      meeting.arrive_and_wait();
      std::vector<Dense> all = handed;
      meeting.arrive_and_wait();
      return all;
    };
    threads.emplace_back([&, i, exchange] {
      replica({.replica = i, .replica_count = count, .exchange = exchange});
      meeting.arrive_and_drop();
    });
  }
}

}  // namespace sluice::reference
