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
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"

namespace sluice {

struct KnownConstant;

// The weights of one plan.
struct Weights {
  // A slab, or a constant that the CPU reads where it lies.
  struct Part {
    std::shared_ptr<const void> owner;
    const void* identity = nullptr;
    int64_t bytes = 0;
  };

  Addresses addresses;  // Null for the plan's other buffers.
  std::vector<Part> parts;
  // Keeps the plan's constants in its WeightGroup.
  std::vector<std::shared_ptr<const KnownConstant>> constants;
};

// For plans that belong together. They share all that they can, and each of
// their constants is read and named only once. One thread uses it at a time.
struct WeightGroup {
  // Called before a plan's new weights are allocated, with all of its parts. An
  // error refuses the plan.
  std::function<absl::Status(absl::Span<const Weights::Part>)> make_room;
  absl::flat_hash_map<std::pair<const void*, int64_t>,
                      std::weak_ptr<const KnownConstant>>
      by_identity;
  absl::flat_hash_map<std::string, std::weak_ptr<const KnownConstant>> by_key;
};

// Finds the plan's weights in the store, and takes the data and the setup steps
// for those out of the plan. Then allocates the others and calls `fill`, which
// must write them. First checks that there is room for `later_bytes` besides.
//
// Any thread may call it. It waits for weights that another is filling.
absl::StatusOr<Weights> AcquireWeights(
    lowering::Plan& plan, const Allocator& allocator, int64_t later_bytes,
    absl::FunctionRef<absl::Status(const Addresses&)> fill,
    WeightGroup* group = nullptr);

// The bytes that the plans' weights take if they are of one group.
absl::StatusOr<int64_t> SharedWeightBytes(
    absl::Span<const lowering::Plan> plans);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_WEIGHT_STORE_H_
