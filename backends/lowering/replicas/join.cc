#include "sluice/backends/lowering/replicas/join.h"

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

// A collective is small if so many would fit into a joined one.
constexpr int kFewestMembers = 16;

struct Bucket {
  std::vector<int32_t> members;
  int64_t bytes = 0;
  // The joined collective goes just before the op at `place`, which is after
  // all the operands are made, and before the first reader of a result.
  int32_t place = 0;
  int32_t first_reader = 0;
};

std::vector<Bucket> FindBuckets(const FlatGraph& graph, int64_t most_bytes) {
  const auto count = static_cast<int32_t>(graph.ops.size());
  const std::vector<int32_t> makers = Makers(graph);
  const std::vector<bool> is_awaited = AwaitedOps(graph);
  std::vector<int32_t> first_readers(graph.types.size(), count);
  for (int32_t i = count; i-- > 0;) {
    for (const ValueId operand : graph.ops[i].operands)
      first_readers[operand.index()] = i;
  }

  std::vector<Bucket> buckets;
  using Kind = std::tuple<prim::CollectiveKind, int64_t, int64_t, ReduceOp,
                          int64_t, DType>;
  absl::flat_hash_map<Kind, size_t> latest;
  for (int32_t i = 0; i < count; ++i) {
    const FlatOp& op = graph.ops[i];
    const auto* own = op.As<prim::Collective>();
    if (own == nullptr || !op.after.empty() || is_awaited[i]) continue;
    const TensorType& type = graph.type(op.operands[0]);
    const int64_t bytes =
        std::max(type.byte_size(), graph.type(op.results[0]).byte_size());
    if (bytes > most_bytes / kFewestMembers) continue;
    const int32_t maker = makers[op.operands[0].index()];
    // Another collective may itself be moved later.
    const bool may_rise =
        maker == kNoMaker || graph.ops[maker].As<prim::Collective>() == nullptr;
    const int32_t earliest = may_rise ? maker + 1 : i;
    const int32_t reader = first_readers[op.results[0].index()];
    const auto [found, is_new] =
        latest.try_emplace(Kind(own->kind, own->groups.size, own->groups.stride,
                                own->op, own->offset, type.dtype));
    Bucket* open = is_new ? nullptr : &buckets[found->second];
    if (open == nullptr || open->bytes + bytes > most_bytes ||
        earliest >= open->first_reader) {
      found->second = buckets.size();
      buckets.push_back({{i}, bytes, i, reader});
      continue;
    }
    open->members.push_back(i);
    open->bytes += bytes;
    open->place = std::max(open->place, earliest);
    open->first_reader = std::min(open->first_reader, reader);
  }
  std::erase_if(buckets,
                [](const Bucket& bucket) { return bucket.members.size() < 2; });
  return buckets;
}

// The members lie side by side in a matrix that has a row for each piece.
void WriteBucket(const FlatGraph& graph, const Bucket& bucket,
                 GraphWriter& writer) {
  const FlatOp& first = graph.ops[bucket.members[0]];
  const prim::Collective& collective = *first.As<prim::Collective>();
  const int64_t rows = collective.takes_pieces() ? collective.groups.size : 1;
  const int64_t result_rows =
      collective.gives_pieces() ? collective.groups.size : 1;
  const auto columns_of = [&](int32_t member) {
    return graph.type(graph.ops[member].operands[0]).element_count() / rows;
  };
  writer.StandFor(bucket.members);
  std::vector<ValueId> parts;
  parts.reserve(bucket.members.size());
  for (const int32_t member : bucket.members) {
    writer.NameAfter(graph.ops[member]);
    parts.push_back(writer.Add(prim::Reshape{{rows, columns_of(member)}},
                               graph.ops[member].operands));
  }
  writer.NameAfter(
      {.origin = first.origin,
       .name = absl::StrCat(first.name, " (and ", parts.size() - 1, " more)")});
  const ValueId joined = writer.Add(prim::Concat{1}, parts);
  const ValueId moved = writer.AddEffect(collective, {joined});
  const ValueId results = writer.Add(
      prim::Reshape{{result_rows, writer.type(joined).shape[1]}}, {moved});
  int64_t column = 0;
  for (const int32_t member : bucket.members) {
    const ValueId result = graph.ops[member].results[0];
    writer.NameAfter(graph.ops[member]);
    const ValueId part = writer.Add(
        prim::Slice{{0, column}, {result_rows, columns_of(member)}, {1, 1}},
        {results});
    writer.Replace(result,
                   writer.Add(prim::Reshape{graph.type(result).shape}, {part}));
    column += columns_of(member);
  }
}

}  // namespace

FlatGraph JoinCollectives(const FlatGraph& graph, int64_t most_bytes,
                          Additions& additions) {
  std::vector<Bucket> buckets = FindBuckets(graph, most_bytes);
  std::ranges::stable_sort(buckets, {}, &Bucket::place);
  std::vector<bool> is_member(graph.ops.size());
  for (const Bucket& bucket : buckets) {
    for (const int32_t member : bucket.members) is_member[member] = true;
  }
  GraphWriter writer(graph, additions);
  auto next = buckets.begin();
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (; next != buckets.end() && next->place == i; ++next)
      WriteBucket(graph, *next, writer);
    if (!is_member[i]) writer.Keep(i);
  }
  return std::move(writer).Finish();
}

}  // namespace sluice::lowering
