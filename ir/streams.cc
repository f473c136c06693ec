#include "sluice/ir/streams.h"

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/errors.h"

namespace sluice {
namespace {

std::optional<HostStream> StreamUsedBy(const Graph& graph, const Op& op) {
  if (const auto* receive = op.primitive.As<prim::Receive>()) {
    return HostStream{receive->stream, graph.type(op.results[0]), true};
  }
  if (const auto* send = op.primitive.As<prim::Send>()) {
    return HostStream{send->stream, graph.type(op.operands[0]), false};
  }
  return std::nullopt;
}

std::string DescribeUse(const HostStream& stream) {
  return absl::StrCat(stream.is_input ? "received as " : "sent as ",
                      stream.type);
}

}  // namespace

absl::StatusOr<TensorType> prim::Receive::Infer() const {
  if (stream.empty()) return InvalidArgument("the stream needs a name");
  return TensorType{dtype, shape};
}

absl::StatusOr<std::vector<TensorType>> prim::Send::Infer(
    TypeSpan operands, const Program& /*program*/) const {
  if (stream.empty()) return InvalidArgument("the stream needs a name");
  if (operands.size() != 1) {
    return InvalidArgument("needs 1 operand, but has ", operands.size());
  }
  return std::vector<TensorType>();
}

Effects::Effects(const Program& program) : by_graph_(program.graphs.size()) {
  // Callees come first, and the main graph last.
  for (size_t i = 1; i <= by_graph_.size(); ++i) {
    const size_t graph = i % by_graph_.size();
    for (const Op& op : program.graphs[graph].ops)
      by_graph_[graph] |= KindsOf(op);
  }
}

int Effects::KindsOf(GraphId graph) const {
  return graph.valid() && graph.index() < std::ssize(by_graph_)
             ? by_graph_[graph.index()]
             : 0;
}

int Effects::KindsOf(const Op& op) const {
  if (op.primitive.As<prim::Receive>() || op.primitive.As<prim::Send>())
    return kStream;
  if (op.primitive.As<prim::Collective>()) return kCollective;
  int kinds = 0;
  for (const GraphId callee : op.primitive.callees()) kinds |= KindsOf(callee);
  return kinds;
}

absl::StatusOr<std::vector<HostStream>> StreamsOf(const Program& program) {
  const size_t count = program.graphs.size();
  const std::vector<bool> reached =
      internal::ReachedGraphs(program, internal::Reach::kRun);
  std::vector<HostStream> streams;
  absl::flat_hash_map<std::string, size_t> positions;
  for (size_t i = 0; i < count; ++i) {
    const Graph& graph = program.graphs[i];
    for (int k = 0; reached[i] && k < graph.ops.size(); ++k) {
      const std::optional<HostStream> use = StreamUsedBy(graph, graph.ops[k]);
      if (!use.has_value()) continue;
      const auto [at, is_new] =
          positions.try_emplace(use->name, streams.size());
      if (is_new) streams.push_back(*use);
      if (streams[at->second] == *use) continue;
      return InvalidArgument(
          "graph ", Quoted(graph.name), ", ", graph.OpName(OpId(k)),
          ": stream ", Quoted(use->name), " is ", DescribeUse(*use),
          ", but elsewhere ", DescribeUse(streams[at->second]));
    }
  }
  return streams;
}

}  // namespace sluice
