#include "sluice/proto/onnx/sort_nodes.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sluice::onnx {
namespace {

// For each node, those whose outputs it reads.
std::vector<std::vector<size_t>> SourcesOf(const std::vector<Node>& nodes) {
  absl::flat_hash_map<std::string_view, size_t> makers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) makers.emplace(name, i);
  }
  makers.erase("");
  std::vector<std::vector<size_t>> sources(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    auto read = [&](const auto& names) {
      for (const std::string& name : names) {
        const auto maker = makers.find(name);
        if (maker != makers.end()) sources[i].push_back(maker->second);
      }
    };
    read(nodes[i].inputs);
    for (const auto& [name, value] : nodes[i].attributes) {
      if (const Body* body = std::get_if<Body>(&value))
        read(OuterNames(**body));
    }
  }
  return sources;
}

}  // namespace

void SortNodes(std::vector<Node>& nodes) {
  std::vector<std::vector<size_t>> sources = SourcesOf(nodes);
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  std::vector<bool> seen(nodes.size());
  std::vector<size_t> path;
  auto visit = [&](size_t node) {
    if (!seen[node]) path.push_back(node);
    seen[node] = true;
  };
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (visit(i); !path.empty();) {
      if (std::vector<size_t>& left = sources[path.back()]; left.empty()) {
        sorted.push_back(std::move(nodes[path.back()]));
        path.pop_back();
      } else {
        visit(left.back());
        left.pop_back();
      }
    }
  }
  nodes = std::move(sorted);
}

}  // namespace sluice::onnx
