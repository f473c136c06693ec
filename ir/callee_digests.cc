#include "sluice/ir/callee_digests.h"

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/hash/hash.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"

namespace sluice::internal {
namespace {

// A copy of a graph makes its literals anew, and shares its weights.
uint64_t DigestOf(const Array& constant) {
  constexpr int64_t kMostReadBytes = 256;
  if (Deferred::Is(constant) || constant.type().byte_size() > kMostReadBytes) {
    return absl::HashOf(constant.dtype(), constant.shape(),
                        Deferred::Identity(constant));
  }
  return absl::HashOf(
      constant.dtype(), constant.shape(),
      std::string_view(reinterpret_cast<const char*>(constant.bytes().data()),
                       constant.bytes().size()));
}

}  // namespace

void CalleeDigests::StampAll(Program& program) {
  CalleeDigests digests;
  for (Graph& graph : program.graphs) {
    for (Op& op : graph.ops) digests.Stamp(op.primitive, program);
  }
  for (auto& [name, entry] : program.entry_points) StampAll(entry);
}

void CalleeDigests::Stamp(Primitive& primitive, const Program& program) {
  primitive.callee_digest_ = Of(primitive, program);
}

absl::Status CalleeDigests::Check(const Primitive& primitive,
                                  const Program& program) {
  const uint64_t stamp = primitive.callee_digest_;
  if (stamp == 0 || stamp == Of(primitive, program)) return absl::OkStatus();
  return InvalidArgument(
      "it comes from another program, and the graphs that it runs differ from "
      "those with their numbers here; make it anew from this builder's "
      "subgraphs");
}

uint64_t CalleeDigests::Of(const Primitive& primitive, const Program& program) {
  uint64_t digest = 0;
  for (const GraphId callee : primitive.callees()) {
    if (!known_.contains(callee)) {
      const uint64_t found = Of(program.graph(callee), program);
      known_[callee] = found;
    }
    digest = absl::HashOf(digest, known_[callee]);
  }
  return digest;
}

// Of what it computes. Names and the numbers of values play no part.
uint64_t CalleeDigests::Of(const Graph& graph, const Program& program) {
  std::vector<uint64_t> values(graph.values.size());
  for (int i = 0; i < graph.inputs.size(); ++i)
    values[graph.inputs[i].value.index()] = i;
  for (const Graph::Data& constant : graph.constants)
    values[constant.value.index()] = DigestOf(constant.array);
  uint64_t digest = graph.inputs.size();
  if (graph.composite) {
    digest = absl::HashOf(digest, graph.composite->name);
    for (const Attribute& attribute : graph.composite->attributes)
      digest = absl::HashOf(digest, attribute.name, attribute.value);
    if (graph.composite->kernel.valid())
      digest = absl::HashOf(digest,
                            Of(prim::Call{graph.composite->kernel}, program));
  }
  if (graph.gradient) {
    digest = absl::HashOf(digest, graph.gradient->inputs,
                          Of(prim::Call{graph.gradient->graph}, program));
  }
  for (const Op& op : graph.ops) {
    digest = absl::HashOf(digest, op.primitive.name(), op.updates,
                          Of(op.primitive, program));
    for (const Attribute& attribute : op.primitive.attributes())
      digest = absl::HashOf(digest, attribute.value);
    for (const ValueId operand : op.operands)
      digest = absl::HashOf(digest, values[operand.index()]);
    for (int i = 0; i < op.results.size(); ++i)
      values[op.results[i].index()] = absl::HashOf(digest, i);
  }
  for (const Graph::Output& output : graph.outputs)
    digest = absl::HashOf(digest, values[output.value.index()]);
  return digest;
}

}  // namespace sluice::internal
