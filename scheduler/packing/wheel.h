// Squeaky-wheel packing: repeat a greedy packing, and make the blocks that
// stuck out of the last one more urgent in the next.
//
// A small block that is live only while there is room to spare can still
// roughen the skyline for those that matter. Such blocks are therefore left
// out of it and dropped into the holes afterwards, until they too stick out.

#ifndef SLUICE_SCHEDULER_PACKING_WHEEL_H_
#define SLUICE_SCHEDULER_PACKING_WHEEL_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"
#include "sluice/scheduler/packing/skyline.h"

namespace sluice::scheduler {

class Wheel {
 public:
  Wheel(const Sections& sections, Skyline& skyline)
      : sections_(sections), skyline_(skyline) {}

  // One greedy packing; nothing if it could not be lower than `best_height`.
  std::optional<std::vector<int64_t>> Turn(int64_t best_height, Budget& budget);

 private:
  // Forgets what was learnt, and takes another rule and notion of spare room.
  void StartAfresh(const Budget& budget);

  const Sections& sections_;
  Skyline& skyline_;
  Random random_;
  int starts_ = 0;
  // Since the last start:
  int turns_ = 0;
  int turn_limit_ = 0;
  int64_t lowest_ = 0;
  std::vector<double> urgencies_;
  std::vector<bool> left_out_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_WHEEL_H_
