#include "sluice/tools/view/panels.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

namespace sluice::view {
namespace {

// Past this many, the tensors that enter or leave a group do so at one place.
constexpr int kMostDoors = 5;
constexpr int32_t kOrdering = -1;
constexpr int32_t kAnyValue = -2;

// The part of an edge that lies in one group.
struct Piece {
  int32_t from;  // A child, or Panel::kEntry.
  int32_t to;    // A child, or Panel::kExit.
  int32_t value;

  auto operator<=>(const Piece&) const = default;
};

// By group.
std::vector<std::vector<Piece>> CutEdges(const Graph& graph,
                                         const Outline& outline) {
  const std::vector<Outline::Node>& nodes = outline.nodes;
  std::vector<std::vector<Piece>> pieces(nodes.size());
  const auto cut = [&](int32_t from, int32_t to, int32_t value) {
    if (from < 0 || from == to) return;
    const int32_t common = outline.Common(from, to);
    for (; nodes[from].parent != common; from = nodes[from].parent) {
      pieces[nodes[from].parent].push_back({from, Panel::kExit, value});
    }
    for (; nodes[to].parent != common; to = nodes[to].parent) {
      pieces[nodes[to].parent].push_back({Panel::kEntry, to, value});
    }
    pieces[common].push_back({from, to, value});
  };
  for (int32_t node = 0; node < nodes.size(); ++node) {
    const auto read = [&](ValueId value) {
      cut(outline.makers[value.index()], node, value.index());
    };
    if (nodes[node].kind == Outline::Kind::kOp) {
      std::ranges::for_each(graph.ops[node].operands, read);
    } else if (nodes[node].kind == Outline::Kind::kOutput) {
      read(graph.outputs[nodes[node].index].value);
    }
  }
  for (const auto& [before, after] : graph.edges) {
    cut(before.index(), after.index(), kOrdering);
  }
  return pieces;
}

Panel Assemble(const Outline::Node& group, std::vector<Piece> pieces) {
  std::ranges::sort(pieces);
  pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
  std::map<int32_t, std::set<int32_t>> passing;  // By kEntry and kExit.
  for (const auto& [from, to, value] : pieces) {
    if (value != kOrdering && std::min(from, to) < 0) {
      passing[std::min(from, to)].insert(value);
    }
  }

  Panel panel;
  std::map<std::pair<int32_t, int32_t>, int> boxes;
  const auto box = [&](int32_t node, int32_t value) {
    if (node >= 0 ||
        (value != kOrdering && passing[node].size() > kMostDoors)) {
      value = kAnyValue;
    }
    const auto [at, is_new] = boxes.try_emplace({node, value}, boxes.size());
    if (is_new) panel.boxes.push_back(node);
    return at->second;
  };
  for (int32_t child : group.children) box(child, kAnyValue);

  std::map<std::tuple<int, int, bool>, int> links;
  for (const Piece& piece : pieces) {
    const int from = box(piece.from, piece.value);
    const int to = box(piece.to, piece.value);
    const bool ordering = piece.value == kOrdering;
    const auto [at, is_new] =
        links.try_emplace({from, to, ordering}, links.size());
    if (is_new) panel.links.push_back({from, to});
    if (!ordering) panel.links[at->second].values.push_back(piece.value);
  }
  return panel;
}

}  // namespace

std::vector<Panel> PanelsOf(const Graph& graph, const Outline& outline) {
  std::vector<std::vector<Piece>> pieces = CutEdges(graph, outline);
  std::vector<Panel> panels(pieces.size());
  for (int32_t node = 0; node < panels.size(); ++node) {
    panels[node] = Assemble(outline.nodes[node], std::move(pieces[node]));
  }
  return panels;
}

}  // namespace sluice::view
