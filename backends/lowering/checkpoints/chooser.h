// Shares a limit on saved bytes out among all the loop pairs of a program.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHOOSER_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHOOSER_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/checkpoints/segments.h"
#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

// A pair of loops anywhere in the program, and what is to become of it.
struct PairChoice {
  const FlatGraph* graph = nullptr;
  LoopPair pair;
  // When it holds bytes, on a clock that ticks at each loop of a pair.
  int32_t begin = 0;
  int32_t end = 0;
  double cost_of_pass = 0;  // For all the runs of its graph.
  std::vector<Segmenting> options;
  int64_t chosen = 0;

  const Segmenting& segmenting() const { return options[chosen]; }
  double Cost(const Segmenting& option) const {
    return cost_of_pass * option.repeated_passes;
  }
};

class Chooser {
 public:
  // All stacks are whole at first.
  explicit Chooser(const FlatProgram& program);

  const std::vector<PairChoice>& choices() const { return choices_; }
  // The most bytes that the chosen options hold together.
  int64_t Peak() const;
  // Chooses the cheapest within `limit`, or else within the lowest peak.
  void Meet(int64_t limit);

 private:
  void Collect(const FlatGraph& graph, double runs);
  std::vector<int64_t> Held() const;  // At each tick.
  void Charge(double price_of_byte);

  std::vector<PairChoice> choices_;
  int32_t now_ = 0;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHOOSER_H_
