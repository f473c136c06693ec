// Fetch steps: parts of late constants, read from their files into the arena.

#ifndef SLUICE_BACKENDS_CPU_FETCH_H_
#define SLUICE_BACKENDS_CPU_FETCH_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/late_constant.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// The late constants of a plan, and the order in which its steps read them.
class Fetcher {
 public:
  static absl::StatusOr<std::shared_ptr<Fetcher>> Open(
      const lowering::Plan& plan);

  // To be called in the order of the steps. The result must not outlive this.
  KernelPtr Compile(const lowering::FetchStep& step, int threads);

 private:
  class FetchKernel;

  // The fetches whose bytes are known before the run form one stream. This is
  // the part of it from `begin` to `end`.
  struct Stretch {
    int64_t begin = 0;
    int64_t end = 0;
    const LateConstant* constant = nullptr;
    int64_t offset = 0;  // In the constant.
  };

  // Once the stream from `begin` to `end` has been read, asks for as much more
  // of what follows. The disk then works while the steps compute.
  void ReadAhead(int64_t begin, int64_t end) const;

  std::map<lowering::BufferId, LateConstant> constants_;
  std::vector<Stretch> stream_;
  int64_t lead_bytes_ = int64_t{32} << 20;  // At least the longest stretch.
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FETCH_H_
