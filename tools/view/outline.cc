#include "sluice/tools/view/outline.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace sluice::view {
namespace {

using Kind = Outline::Kind;

constexpr int kMostChildren = 40;
constexpr int kMostPinned = 12;
constexpr int kDeepestScope = 16;

// By op: the tensors that are made before it, and read by it or later.
std::vector<int32_t> Crossings(const Graph& graph) {
  std::vector<int32_t> last_readers(graph.values.size(), -1);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (ValueId value : graph.ops[i].operands) last_readers[value.index()] = i;
  }
  std::vector<int32_t> counts(graph.ops.size() + 1);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (ValueId value : graph.ops[i].results) {
      ++counts[i + 1];
      --counts[std::max(i, last_readers[value.index()]) + 1];
    }
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

class Outliner {
 public:
  explicit Outliner(const Graph& graph)
      : graph_(graph), nodes_(outline_.nodes), crossings_(Crossings(graph)) {}

  Outline Run() && {
    outline_.makers.assign(graph_.values.size(), -1);
    for (int32_t i = 0; i < graph_.ops.size(); ++i) {
      Add({.index = i, .op_count = 1, .first_op = i, .last_op = i});
      for (ValueId value : graph_.ops[i].results) {
        outline_.makers[value.index()] = i;
      }
    }
    outline_.root = Add({.kind = Kind::kScope, .name = graph_.name});
    AddScopes();
    AddTensors();
    const auto named = static_cast<int32_t>(nodes_.size());
    for (int32_t node = 0; node < named; ++node) {
      if (node != outline_.root) {
        nodes_[nodes_[node].parent].children.push_back(node);
      }
    }
    for (int32_t node = 0; node < named; ++node) Thin(node);
    return std::move(outline_);
  }

 private:
  int32_t Add(Outline::Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int32_t>(nodes_.size()) - 1;
  }

  void AddScopes() {
    struct Scope {
      std::string_view name;
      int32_t op_count = 0;
      int32_t node = -1;
    };
    std::vector<Scope> scopes;
    absl::flat_hash_map<std::pair<int32_t, std::string_view>, int32_t> ids;
    std::vector<std::vector<int32_t>> paths(graph_.ops.size());
    for (int32_t op = 0; op < paths.size(); ++op) {
      int32_t scope = -1;
      for (const std::string_view name : absl::StrSplit(
               graph_.ops[op].scope, absl::MaxSplits('/', kDeepestScope - 1),
               absl::SkipEmpty())) {
        const auto [at, is_new] = ids.try_emplace({scope, name}, scopes.size());
        if (is_new) scopes.push_back({name});
        paths[op].push_back(scope = at->second);
        ++scopes[scope].op_count;
      }
    }

    for (int32_t op = 0; op < paths.size(); ++op) {
      const std::vector<int32_t>& path = paths[op];
      int32_t group = outline_.root;
      std::string name;
      for (int i = 0; i < path.size(); ++i) {
        Scope& scope = scopes[path[i]];
        absl::StrAppend(&name, name.empty() ? "" : "/", scope.name);
        const int32_t inner =
            i + 1 < path.size() ? scopes[path[i + 1]].op_count : 1;
        if (scope.op_count == inner) continue;
        if (scope.node < 0) {
          scope.node = Add({.kind = Kind::kScope,
                            .name = name,
                            .parent = group,
                            .op_count = scope.op_count,
                            .first_op = op});
        }
        group = scope.node;
        nodes_[group].last_op = op;
        name.clear();
      }
      nodes_[op].name = std::move(name);
      nodes_[op].parent = group;
    }
    nodes_[outline_.root].op_count = static_cast<int32_t>(paths.size());
  }

  void AddTensors() {
    // By value: the group that holds all of its readers, and the first of them.
    std::vector<std::pair<int32_t, int32_t>> uses(graph_.values.size(),
                                                  {-1, 0});
    for (int32_t op = 0; op < graph_.ops.size(); ++op) {
      for (ValueId value : graph_.ops[op].operands) {
        auto& [group, first] = uses[value.index()];
        if (group < 0) first = op;
        group = outline_.Common(group < 0 ? nodes_[op].parent : group, op);
      }
    }
    const auto add = [&](Kind kind, const auto& ports) {
      const bool pinned =
          kind != Kind::kVariable && ports.size() <= kMostPinned;
      for (int32_t i = 0; i < ports.size(); ++i) {
        int32_t& maker = outline_.makers[ports[i].value.index()];
        auto [group, op] = uses[ports[i].value.index()];
        if (kind == Kind::kOutput && maker >= 0) {
          group = nodes_[maker].parent;
          op = nodes_[maker].first_op;
        }
        const int32_t node =
            Add({.kind = kind,
                 .index = i,
                 .name = ports[i].name,
                 .pinned = pinned,
                 .parent = pinned || group < 0 ? outline_.root : group,
                 .first_op = op,
                 .last_op = op});
        if (kind != Kind::kOutput) maker = node;
      }
    };
    add(Kind::kInput, graph_.inputs);
    add(Kind::kVariable, graph_.variables);
    add(Kind::kOutput, graph_.outputs);
  }

  // Sorts the children of a group, and gathers them until they are few.
  void Thin(int32_t group) {
    std::vector<int32_t> loose = std::move(nodes_[group].children);
    std::vector<int32_t> children;
    std::erase_if(loose, [&](int32_t node) {
      if (nodes_[node].pinned) children.push_back(node);
      return nodes_[node].pinned;
    });
    std::ranges::stable_sort(loose, {}, [&](int32_t id) {
      const Outline::Node& node = nodes_[id];
      return std::tuple(node.first_op, node.kind == Kind::kOutput,
                        node.op_count > 0);
    });
    while (loose.size() > kMostChildren) {
      std::vector<int32_t> stretches;
      for (auto begin = loose.begin(); begin != loose.end();) {
        auto end = loose.end();
        if (end - begin > kMostChildren) {
          end = std::ranges::min_element(
              begin + kMostChildren / 2,
              std::min(begin + kMostChildren, end - kMostChildren / 2) + 1, {},
              [&](int32_t node) { return crossings_[nodes_[node].first_op]; });
        }
        stretches.push_back(AddStretch({begin, end}, group));
        begin = end;
      }
      loose = std::move(stretches);
    }
    children.insert(children.end(), loose.begin(), loose.end());
    nodes_[group].children = std::move(children);
  }

  int32_t AddStretch(std::vector<int32_t> children, int32_t parent) {
    Outline::Node stretch = {.kind = Kind::kStretch,
                             .parent = parent,
                             .first_op = nodes_[children[0]].first_op};
    for (int32_t child : children) {
      stretch.op_count += nodes_[child].op_count;
      stretch.last_op = std::max(stretch.last_op, nodes_[child].last_op);
      nodes_[child].parent = static_cast<int32_t>(nodes_.size());
    }
    stretch.name =
        stretch.op_count == 0
            ? "tensors"
            : absl::StrCat("#", stretch.first_op, " to #", stretch.last_op);
    stretch.children = std::move(children);
    return Add(std::move(stretch));
  }

  const Graph& graph_;
  Outline outline_;
  std::vector<Outline::Node>& nodes_;
  std::vector<int32_t> crossings_;
};

}  // namespace

Outline Outline::Of(const Graph& graph) { return Outliner(graph).Run(); }

int Outline::Depth(int32_t node) const {
  int depth = 0;
  for (; node != root; node = nodes[node].parent) ++depth;
  return depth;
}

int32_t Outline::Common(int32_t a, int32_t b) const {
  int deeper = Depth(a) - Depth(b);
  for (; deeper > 0; --deeper) a = nodes[a].parent;
  for (; deeper < 0; ++deeper) b = nodes[b].parent;
  while (a != b) {
    a = nodes[a].parent;
    b = nodes[b].parent;
  }
  return a;
}

}  // namespace sluice::view
