// The constants and prepared weights of all the sessions in a process, so that
// sessions of one model hold them once.
//
// A constant is known by its place in a file or else by a digest of its bytes,
// and a prepared buffer by its recipe and the constants that go into it.
// Neither depends on a plan. The weights that a session is the first to need go
// into one slab, which lasts as long as any session uses it. A later session
// uses a slab only if it needs at least half of it, so that two models with a
// few equal tensors do not keep each other's memory.

#ifndef SLUICE_BACKENDS_SESSION_WEIGHT_STORE_H_
#define SLUICE_BACKENDS_SESSION_WEIGHT_STORE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"

namespace sluice {

// The weights of one plan.
struct Weights {
  Addresses addresses;  // Null for the plan's other buffers.
  std::vector<std::shared_ptr<const void>> slabs;
  std::vector<Array> borrowed;  // Constants that the CPU reads where they lie.
};

// Finds the plan's weights in the store, and takes the data and the setup steps
// for those out of the plan. Then allocates the others and calls `fill`, which
// must write them. First checks that there is room for `later_bytes` besides.
//
// Any thread may call it. It waits for weights that another is filling.
absl::StatusOr<Weights> AcquireWeights(
    lowering::Plan& plan, const Allocator& allocator, int64_t later_bytes,
    absl::FunctionRef<absl::Status(const Addresses&)> fill);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_WEIGHT_STORE_H_
