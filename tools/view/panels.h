// What each group of an outline shows when it is open: its children, and the
// edges between them.
//
// An edge is cut at each border that it crosses. Inside the border it starts at
// an entry or ends at an exit, so a panel never depends on what else is open.

#ifndef SLUICE_TOOLS_VIEW_PANELS_H_
#define SLUICE_TOOLS_VIEW_PANELS_H_

#include <cstdint>
#include <vector>

#include "sluice/ir/program.h"
#include "sluice/tools/view/outline.h"

namespace sluice::view {

struct Panel {
  static constexpr int32_t kEntry = -1;
  static constexpr int32_t kExit = -2;

  struct Link {
    int from = 0;  // Positions in `boxes`.
    int to = 0;
    std::vector<int32_t> values;  // None for ordering edges.
  };

  std::vector<int32_t> boxes;  // Nodes of the outline, entries and exits.
  std::vector<Link> links;
};

// By node. Only those of groups hold anything.
std::vector<Panel> PanelsOf(const Graph& graph, const Outline& outline);

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_PANELS_H_
