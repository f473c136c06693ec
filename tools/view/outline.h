// A graph as a tree of groups, none with more children than a person can take
// in or Graphviz can place quickly.
//
// Name scopes are groups, except that a scope around one thing only lends it
// its name. Where that leaves too many children, they are cut into stretches of
// creation order, at the points that the fewest tensors cross.

#ifndef SLUICE_TOOLS_VIEW_OUTLINE_H_
#define SLUICE_TOOLS_VIEW_OUTLINE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/program.h"

namespace sluice::view {

struct Outline {
  // The page has the same list.
  enum class Kind : uint8_t {
    kOp,
    kInput,
    kVariable,
    kOutput,
    kScope,
    kStretch
  };

  struct Node {
    Kind kind = Kind::kOp;
    int32_t index = 0;  // In the graph's list of its kind; unused for a group.
    std::string name;   // For an op: of the scopes that hold nothing else.
    // An input or output of which there are few, in the root's first or last
    // row. The others lie beside their ops.
    bool pinned = false;
    int32_t parent = -1;
    std::vector<int32_t> children;
    // Of the ops in it. A tensor has none, and the number of its nearest op.
    int32_t op_count = 0;
    int32_t first_op = 0;
    int32_t last_op = 0;

    bool is_group() const { return kind >= Kind::kScope; }
  };

  static Outline Of(const Graph& graph);

  int Depth(int32_t node) const;
  // The deepest node that is, or holds, both.
  int32_t Common(int32_t a, int32_t b) const;

  std::vector<Node> nodes;  // The ops come first, by OpId.
  int32_t root = 0;
  std::vector<int32_t> makers;  // By value: its node, or -1 for a constant.
};

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_OUTLINE_H_
