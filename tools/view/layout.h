// Places boxes in rows with Graphviz's dot, which is linked in and sees only
// numbers. The page gives the rows their heights, so a box can grow there.

#ifndef SLUICE_TOOLS_VIEW_LAYOUT_H_
#define SLUICE_TOOLS_VIEW_LAYOUT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

struct GVC_s;

namespace sluice::view {

struct Diagram {
  enum class Pin : uint8_t { kNone, kTop, kBottom };

  struct Box {
    int width = 0;
    Pin pin = Pin::kNone;

    auto operator<=>(const Box&) const = default;
  };

  // Between two different boxes. Arrows may form cycles.
  struct Arrow {
    int from = 0;
    int to = 0;
    bool ordering = false;

    auto operator<=>(const Arrow&) const = default;
  };

  std::vector<Box> boxes;
  std::vector<Arrow> arrows;

  auto operator<=>(const Diagram&) const = default;
};

struct Layout {
  // By box. Rows count from the top, and x is that of the centre.
  std::vector<int> rows;
  std::vector<int> xs;
  // By arrow: the x at which it passes each row, from the top. A downward arrow
  // passes the rows between its boxes, and an upward one their own too. Empty
  // if there was no room.
  std::vector<std::vector<int>> lanes;
};

// Graphviz has global state, so only one may be in use at a time.
class LayoutEngine {
 public:
  // Time grows quickly with the places that a diagram keeps free for arrows.
  // Past `most_waypoints` the longest arrows get none.
  explicit LayoutEngine(int most_waypoints);

  // Equal diagrams are laid out once. The result lives as long as the engine.
  absl::StatusOr<const Layout*> Place(const Diagram& diagram);

 private:
  std::unique_ptr<GVC_s, int (*)(GVC_s*)> graphviz_;
  int most_waypoints_;
  std::map<Diagram, Layout> known_;
};

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_LAYOUT_H_
