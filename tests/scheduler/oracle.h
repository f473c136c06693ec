// Random problems, and the definitions of the scheduler's results written out
// as plainly as possible. Nothing here shares code with the scheduler.

#ifndef SLUICE_TESTS_SCHEDULER_ORACLE_H_
#define SLUICE_TESTS_SCHEDULER_ORACLE_H_

#include <cstdint>
#include <functional>
#include <random>
#include <tuple>
#include <vector>

#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

using Nodes = std::vector<int32_t>;

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  // A number in [low, high].
  int Roll(int low, int high) {
    return low + static_cast<int>(engine_() % (high - low + 1));
  }

 private:
  std::mt19937 engine_;
};

// Anything that the model allows: numbering that is not topological, repeats,
// empty buffers and buffers with no single producer.
Problem RandomProblem(Dice& dice, int num_nodes);

// Each node makes one buffer from up to two of the `reach` before it.
Problem RandomDataflow(Dice& dice, int num_nodes, int reach);

// Appends a node that reads the buffers `inputs`, and returns the buffer that
// it makes, whose number equals the node's.
int32_t AddOp(Problem& problem, int64_t bytes, const Nodes& inputs);

bool IsValidOrder(const Problem& problem, const Nodes& order);
std::vector<int64_t> PlainLiveBytes(const Problem& problem, const Nodes& order);

using Keys = std::tuple<int64_t, int64_t, int64_t, Nodes>;
Keys PlainKeys(const Problem& problem, const Nodes& order);

void ForEachOrder(const Problem& problem,
                  const std::function<void(const Nodes&)>& visit);
Keys BestKeys(const Problem& problem);

bool IsValidPacking(const std::vector<Lifetime>& lifetimes,
                    const Packing& packing);
// Tries every offset for every buffer, so sizes must be small.
bool FitsByBruteForce(const std::vector<Lifetime>& lifetimes, int64_t capacity);

// result[a][b] says whether a path leads from a to b.
std::vector<std::vector<bool>> Closure(int num_nodes,
                                       const std::vector<Edge>& edges);

}  // namespace sluice::scheduler

#endif  // SLUICE_TESTS_SCHEDULER_ORACLE_H_
