#include "sluice/backends/lowering/split/through_bodies.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

// Slices take turns, which would break an ordering edge, and each runs all that
// the axis does not touch once more.
bool CanRunForEachSlice(const FlatBody& body) {
  return std::ranges::all_of(body.graph.ops, [](const FlatOp& op) {
    return op.source != nullptr && op.after.empty() &&
           op.As<prim::Launch>() == nullptr &&
           std::ranges::all_of(op.bodies, CanRunForEachSlice);
  });
}

// What the operands and results of an op are to its bodies. Those that must be
// sliced alike share a port: a result with the operand that it starts as, and
// the slots in which the branches take one tensor.
struct Ports {
  Ports(const FlatGraph& graph, const FlatOp& op) {
    const auto add = [&](ValueId value) {
      shapes.push_back(&graph.type(value).shape);
      return static_cast<int32_t>(shapes.size()) - 1;
    };
    absl::flat_hash_map<ValueId, int32_t> known;
    for (const ValueId operand : op.operands) {
      const auto [port, is_new] = known.try_emplace(operand);
      if (is_new || op.traits.is_loop) port->second = add(operand);
      of_slots.push_back(port->second);
    }
    const std::vector<int32_t>& updates = op.source->updates;
    for (int i = 0; i + updates.size() < op.results.size(); ++i) {
      of_results.push_back(op.traits.is_loop
                               ? of_slots[op.bodies[0].first_slot + i]
                               : add(op.results[i]));
    }
    for (const int32_t slot : updates) of_results.push_back(of_slots[slot]);
  }

  std::vector<const Shape*> shapes;  // By port.
  std::vector<int32_t> of_slots;
  std::vector<int32_t> of_results;
};

// One body, with the tables to follow an axis in either direction.
class IndexedBody {
 public:
  IndexedBody(const FlatBody& body, const Ports& ends)
      : graph(body.graph),
        makers(Makers(graph)),
        is_input(graph.types.size()),
        passing_(graph.ops.size()) {
    using scheduler::Lists;
    const auto for_each_end = [&](auto visit) {
      for (int i = 0; i < graph.inputs.size(); ++i)
        visit(graph.inputs[i].index(), ends.of_slots[body.first_slot + i]);
      for (int i = 0; i < graph.outputs.size(); ++i) {
        if (body.results[i] != FlatBody::kNextCondition)
          visit(graph.outputs[i].index(), ends.of_results[body.results[i]]);
      }
    };
    ports = Lists::Collect(std::ssize(graph.types), for_each_end);
    values = Lists::Collect(std::ssize(ends.shapes), [&](auto add) {
      for_each_end([&](int32_t value, int32_t port) { add(port, value); });
    });
    readers = Lists::Collect(std::ssize(graph.types), [&](auto add) {
      for (int32_t i = 0; i < graph.ops.size(); ++i) {
        for (const ValueId operand : graph.ops[i].operands)
          add(operand.index(), i);
      }
    });
    for (const ValueId input : graph.inputs) is_input[input.index()] = true;
  }

  // The first dimension that passes through the op and `suits`, or null.
  const Dimension* Find(int32_t op, auto suits) {
    if (!passing_[op]) passing_[op] = PassingDimensionsOf(graph, graph.ops[op]);
    const auto found = std::ranges::find_if(*passing_[op], suits);
    return found == passing_[op]->end() ? nullptr : &*found;
  }

  const FlatGraph& graph;
  // By value.
  std::vector<int32_t> makers;
  std::vector<bool> is_input;
  scheduler::Lists readers;
  scheduler::Lists ports;
  // By port.
  scheduler::Lists values;

 private:
  std::vector<std::optional<std::vector<Dimension>>> passing_;  // By op.
};

// Follows one axis through the bodies.
class AxisTracer {
 public:
  AxisTracer(const Ports& ports, std::vector<IndexedBody>& bodies)
      : ports_(ports),
        bodies_(bodies),
        sliced_(bodies.size()),
        chosen_(bodies.size()) {}

  // Nothing if the axis does not pass.
  std::optional<Dimension> Run(int32_t port, int axis) {
    SlicePort(port, axis);
    while (passes_ && !pending_.empty()) {
      const auto [body, value] = pending_.back();
      pending_.pop_back();
      Spread(body, value);
    }
    if (!passes_) return std::nullopt;

    Dimension dimension = {.extent = extent_};
    for (const int32_t each : ports_.of_slots)
      dimension.operands.push_back(ReachAt(each));
    for (const int32_t each : ports_.of_results)
      dimension.results.push_back(ReachAt(each));
    for (int body = 0; body < bodies_.size(); ++body) {
      for (const auto& [op, own] : chosen_[body])
        sliced_[body].dimensions[op] = *own;
    }
    dimension.bodies =
        std::make_shared<const std::vector<SlicedBody>>(std::move(sliced_));
    return dimension;
  }

  // By port: the axis that has been reached.
  const absl::flat_hash_map<int32_t, int>& axes() const { return axes_; }

 private:
  Reach ReachAt(int32_t port) const {
    const auto found = axes_.find(port);
    if (found == axes_.end()) return {};
    return {found->second, (*ports_.shapes[port])[found->second] / extent_};
  }

  // Returns whether the choice is new. A second one must be the same.
  bool Choose(auto& choices, auto key, auto choice) {
    const auto [known, is_new] = choices.emplace(key, choice);
    passes_ &= known->second == choice;
    return is_new;
  }

  void SlicePort(int32_t port, int axis) {
    if (!Choose(axes_, port, axis)) return;
    extent_ = std::gcd(extent_, (*ports_.shapes[port])[axis]);
    for (int body = 0; body < bodies_.size(); ++body) {
      for (const int32_t value : bodies_[body].values[port])
        Want(body, ValueId(value), axis);
    }
  }

  void SliceValue(int body, ValueId value, int axis) {
    if (Choose(sliced_[body].axes, value, axis))
      pending_.emplace_back(body, value);
  }

  const Dimension* Giving(int body, ValueId value, int axis) {
    IndexedBody& own = bodies_[body];
    const int32_t maker = own.makers[value.index()];
    if (maker == kNoMaker) return nullptr;
    const auto& results = own.graph.ops[maker].results;
    const int64_t index = std::ranges::find(results, value) - results.begin();
    return own.Find(maker, [&](const Dimension& dimension) {
      return dimension.results[index].axis == axis;
    });
  }

  // What cannot be made in slices, as a constant cannot, stays whole and is
  // sliced where it is read.
  void Want(int body, ValueId value, int axis) {
    if (bodies_[body].is_input[value.index()] ||
        Giving(body, value, axis) != nullptr)
      SliceValue(body, value, axis);
  }

  // A value that exists only in slices takes all that touches it along.
  void Spread(int body, ValueId value) {
    IndexedBody& own = bodies_[body];
    const int axis = sliced_[body].axes.at(value);
    if (!own.is_input[value.index()])
      SliceOp(body, own.makers[value.index()], Giving(body, value, axis));
    for (const int32_t port : own.ports[value.index()]) SlicePort(port, axis);
    for (const int32_t reader : own.readers[value.index()]) {
      const auto& operands = own.graph.ops[reader].operands;
      SliceOp(body, reader, own.Find(reader, [&](const Dimension& dimension) {
        for (int slot = 0; slot < operands.size(); ++slot) {
          if (operands[slot] == value && dimension.operands[slot].axis != axis)
            return false;
        }
        return true;
      }));
    }
  }

  void SliceOp(int body, int32_t index, const Dimension* dimension) {
    passes_ &= dimension != nullptr;
    if (dimension == nullptr || !Choose(chosen_[body], index, dimension))
      return;
    extent_ = std::gcd(extent_, dimension->extent);
    const FlatOp& op = bodies_[body].graph.ops[index];
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const Reach& reach = dimension->operands[slot];
      if (op.Reads(slot) && !reach.is_whole())
        Want(body, op.operands[slot], reach.axis);
    }
    for (int i = 0; i < op.results.size(); ++i) {
      const Reach& reach = dimension->results[i];
      if (!reach.is_whole()) SliceValue(body, op.results[i], reach.axis);
    }
  }

  const Ports& ports_;
  std::vector<IndexedBody>& bodies_;
  absl::flat_hash_map<int32_t, int> axes_;
  // By body.
  std::vector<SlicedBody> sliced_;
  std::vector<absl::flat_hash_map<int32_t, const Dimension*>> chosen_;
  std::vector<std::pair<int, ValueId>> pending_;
  int64_t extent_ = 0;  // It divides all that have been reached.
  bool passes_ = true;
};

// Tracing an axis takes time and memory in proportion to all the operands, so
// only a few results are traced. No body touches one that is not needed.
std::vector<int> LargestNeededResults(const FlatGraph& graph,
                                      const FlatOp& op) {
  constexpr size_t kMostResults = 16;
  std::vector<int> results;
  for (int i = 0; i < op.results.size(); ++i) {
    if (graph.needed[op.results[i].index()]) results.push_back(i);
  }
  std::ranges::stable_sort(results, {}, [&](int i) {
    return -graph.type(op.results[i]).byte_size();
  });
  results.resize(std::min(results.size(), kMostResults));
  return results;
}

}  // namespace

std::vector<Dimension> DimensionsThroughBodies(const FlatGraph& graph,
                                               const FlatOp& op) {
  if (op.has_effect || op.bodies.empty() ||
      !std::ranges::all_of(op.bodies, CanRunForEachSlice)) {
    return {};
  }
  const Ports ports(graph, op);
  std::vector<IndexedBody> bodies;
  bodies.reserve(op.bodies.size());
  for (const FlatBody& body : op.bodies) bodies.emplace_back(body, ports);

  std::vector<Dimension> dimensions;
  absl::flat_hash_set<std::pair<int32_t, int>> reached;
  for (const int result : LargestNeededResults(graph, op)) {
    const int32_t port = ports.of_results[result];
    const Shape& shape = *ports.shapes[port];
    if (std::ranges::count(shape, 0) > 0) continue;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 2 || reached.contains({port, axis})) continue;
      AxisTracer tracer(ports, bodies);
      if (std::optional<Dimension> dimension = tracer.Run(port, axis))
        dimensions.push_back(*std::move(dimension));
      reached.insert(tracer.axes().begin(), tracer.axes().end());
    }
  }
  return dimensions;
}

bool MayStop(const FlatOp& op) {
  return std::ranges::any_of(op.bodies, [&](const FlatBody& body) {
    return (op.traits.is_loop && op.As<SplitLoop>() == nullptr) ||
           std::ranges::any_of(body.graph.ops, MayStop);
  });
}

std::vector<bool> OpsBehind(const FlatGraph& graph,
                            const std::vector<ValueId>& values) {
  std::vector<bool> bears(graph.types.size());
  for (const ValueId value : values) bears[value.index()] = true;
  std::vector<bool> ops(graph.ops.size());
  for (auto i = std::ssize(graph.ops); i-- > 0;) {
    const FlatOp& op = graph.ops[i];
    ops[i] = op.has_effect ||
             std::ranges::any_of(op.results, [&](ValueId result) -> bool {
               return bears[result.index()];
             });
    for (int slot = 0; slot < op.operands.size() && ops[i]; ++slot) {
      if (op.Reads(slot)) bears[op.operands[slot].index()] = true;
    }
  }
  return ops;
}

}  // namespace sluice::lowering
