// dot runs twice. The first pass chooses rows. Each arrow then becomes a chain
// of thin boxes, one for each row that it passes, and the second pass orders
// and spaces everything. Arrows from one box share their chain.

#include "sluice/tools/view/layout.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "graphviz/gvc.h"
#include "sluice/ir/status_macros.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" gvplugin_library_t gvplugin_dot_layout_LTX_library;

namespace sluice::view {
namespace {

constexpr double kPointsPerInch = 72;
constexpr int kWaypointWidth = 2;

const lt_symlist_t kBuiltins[] = {
    {"gvplugin_dot_layout_LTX_library", &gvplugin_dot_layout_LTX_library}, {}};

class DotGraph {
 public:
  explicit DotGraph(GVC_t* graphviz)
      : graphviz_(graphviz),
        graph_(agopen(nullptr, Agstrictdirected, nullptr)) {
    Declare(AGRAPH, "rank", "");
    Declare(AGNODE, "label", "");
    Declare(AGNODE, "shape", "box");
    Declare(AGNODE, "fixedsize", "true");
    width_ = Declare(AGNODE, "width", "1");
    weight_ = Declare(AGEDGE, "weight", "1");
  }
  DotGraph(const DotGraph&) = delete;
  DotGraph& operator=(const DotGraph&) = delete;
  ~DotGraph() {
    gvFreeLayout(graphviz_, graph_);
    agclose(graph_);
  }

  Agsym_t* Declare(int kind, std::string name, const char* value) {
    return agattr_text(graph_, kind, name.data(), value);
  }

  int AddBox(int width) {
    Agnode_t* node = nodes_.emplace_back(agnode(graph_, nullptr, 1));
    agxset(node, width_, absl::StrCat(width / kPointsPerInch).c_str());
    return static_cast<int>(nodes_.size()) - 1;
  }

  void AddEdge(int from, int to, int weight) {
    agxset(agedge(graph_, nodes_[from], nodes_[to], nullptr, 1), weight_,
           absl::StrCat(weight).c_str());
  }

  // The boxes of one `set` share a row, which dot's `rank` describes.
  void Constrain(int box, std::string set, const char* rank) {
    Agraph_t* subgraph = agsubg(graph_, set.data(), 1);
    agset(subgraph, std::string("rank").data(), rank);
    agsubnode(subgraph, nodes_[box], 1);
  }

  absl::Status Run() {
    if (gvLayout(graphviz_, graph_, "dot") == 0) return absl::OkStatus();
    return absl::InternalError("Graphviz could not lay out the graph");
  }

  int row(int box) const { return ND_rank(nodes_[box]); }
  int x(int box) const {
    return static_cast<int>(std::lround(ND_coord(nodes_[box]).x));
  }

 private:
  GVC_t* graphviz_;
  Agraph_t* graph_;
  Agsym_t* width_;
  Agsym_t* weight_;
  std::vector<Agnode_t*> nodes_;
};

absl::StatusOr<std::vector<int>> ChooseRows(GVC_t* graphviz,
                                            const Diagram& diagram) {
  DotGraph dot(graphviz);
  dot.Declare(AGRAPH, "phase", "1");
  for (const auto& [width, pin] : diagram.boxes) {
    const int box = dot.AddBox(width);
    if (pin == Diagram::Pin::kTop) dot.Constrain(box, "top", "source");
    if (pin == Diagram::Pin::kBottom) dot.Constrain(box, "bottom", "sink");
  }
  for (const Diagram::Arrow& arrow : diagram.arrows) {
    dot.AddEdge(arrow.from, arrow.to, 1);
  }
  SLUICE_RETURN_IF_ERROR(dot.Run());
  std::vector<int> rows(diagram.boxes.size());
  for (int box = 0; box < rows.size(); ++box) rows[box] = dot.row(box);
  return rows;
}

// Fills in the rest of a layout that has its rows.
absl::Status ChooseColumns(GVC_t* graphviz, const Diagram& diagram,
                           int most_waypoints, Layout& layout) {
  DotGraph dot(graphviz);
  dot.Declare(AGRAPH, "splines", "none");
  dot.Declare(AGRAPH, "nodesep", "0.22");
  dot.Declare(AGRAPH, "nslimit", "20");
  const auto add = [&](int width, int row) {
    const int box = dot.AddBox(width);
    dot.Constrain(box, absl::StrCat("row", row), "same");
    return box;
  };
  const std::vector<int>& rows = layout.rows;
  const auto boxes = static_cast<int>(rows.size());
  for (int box = 0; box < boxes; ++box)
    add(diagram.boxes[box].width, rows[box]);
  // As in dot itself, long arrows are the ones most worth keeping straight.
  const auto join = [&](int upper, int lower) {
    const int waypoints = (upper >= boxes ? 1 : 0) + (lower >= boxes ? 1 : 0);
    dot.AddEdge(upper, lower, waypoints == 2 ? 8 : 3 - waypoints * 2);
  };

  std::vector<int> shortest_first(diagram.arrows.size());
  std::iota(shortest_first.begin(), shortest_first.end(), 0);
  std::ranges::stable_sort(shortest_first, {}, [&](int i) {
    return std::abs(rows[diagram.arrows[i].to] - rows[diagram.arrows[i].from]);
  });
  // By the box that owns the chain, the kind of arrow, its direction, and row.
  std::map<std::tuple<int, bool, bool, int>, int> waypoints;
  layout.lanes.resize(diagram.arrows.size());
  for (int i : shortest_first) {
    const auto [from, to, ordering] = diagram.arrows[i];
    const bool down = rows[from] < rows[to];
    const int first = down ? rows[from] + 1 : rows[to];
    const int last = down ? rows[to] - 1 : rows[from];
    if (first <= last && std::ssize(waypoints) >= most_waypoints) break;
    // Arrows that only leave the diagram may as well gather on their way.
    const int owner =
        diagram.boxes[to].pin == Diagram::Pin::kBottom ? to : from;
    std::vector<int>& lane = layout.lanes[i];
    for (int row = first; row <= last; ++row) {
      auto [at, is_new] = waypoints.try_emplace({owner, ordering, down, row});
      if (is_new) at->second = add(kWaypointWidth, row);
      if (!lane.empty()) join(lane.back(), at->second);
      lane.push_back(at->second);
    }
    if (lane.empty()) {
      join(from, to);
    } else if (down) {
      join(from, lane.front());
      join(lane.back(), to);
    } else if (lane.size() > 1) {
      join(to, lane[1]);
      join(lane[lane.size() - 2], from);
    }
  }

  SLUICE_RETURN_IF_ERROR(dot.Run());
  for (int box = 0; box < boxes; ++box) layout.xs.push_back(dot.x(box));
  for (std::vector<int>& lane : layout.lanes) {
    for (int& waypoint : lane) waypoint = dot.x(waypoint);
  }
  return absl::OkStatus();
}

}  // namespace

LayoutEngine::LayoutEngine(int most_waypoints)
    : graphviz_(gvContextPlugins(kBuiltins, /*demand_loading=*/0),
                gvFreeContext),
      most_waypoints_(most_waypoints) {
  agseterr(AGMAX);
}

absl::StatusOr<const Layout*> LayoutEngine::Place(const Diagram& diagram) {
  if (const auto found = known_.find(diagram); found != known_.end()) {
    return &found->second;
  }
  Layout layout;
  if (!diagram.boxes.empty()) {
    SLUICE_ASSIGN_OR_RETURN(layout.rows, ChooseRows(graphviz_.get(), diagram));
    SLUICE_RETURN_IF_ERROR(
        ChooseColumns(graphviz_.get(), diagram, most_waypoints_, layout));
  }
  return &known_.emplace(diagram, std::move(layout)).first->second;
}

}  // namespace sluice::view
