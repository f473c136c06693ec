// What a device must provide for a Session to drive it.
//
// The session checks everything that comes from its caller, makes one call at a
// time on each Executable, and keeps the Backend, the CompiledPlan and the
// memory alive for as long as any. It allocates and places the buffers too
// (instance.h).

#ifndef SLUICE_BACKENDS_SESSION_EXECUTABLE_H_
#define SLUICE_BACKENDS_SESSION_EXECUTABLE_H_

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/buffer_view.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/ir/array.h"

namespace sluice {

// Equal parts of an array, which are adjacent on the host and `stride` bytes
// apart on the device.
struct StridedBytes {
  std::byte* first = nullptr;
  int64_t count = 1;
  int64_t stride = 0;
};

// A plan with its memory, ready to run.
class Executable {
 public:
  virtual ~Executable() = default;

  // Runs Plan::run. The views match Plan::inputs and Plan::outputs, are aligned
  // for their dtypes, and lie on this device or on the host. No output overlaps
  // another view. The trace of `host` is null or empty, and may be filled in
  // any order. Being stopped is no error here: `host` keeps that.
  virtual absl::Status Run(absl::Span<const BufferView> inputs,
                           absl::Span<const BufferView> outputs,
                           HostLink& host) = 0;

  // Run Plan::load and Plan::store. The session decides when. Neither is
  // traced.
  virtual absl::Status Load(HostLink& host) = 0;
  virtual absl::Status Store(HostLink& host) = 0;

  // Copy between the host and any of the session's memory, after all earlier
  // work. There may be no bytes.
  virtual absl::Status Download(const StridedBytes& from,
                                absl::Span<std::byte> to) = 0;
  virtual absl::Status Upload(const Array& from, const StridedBytes& to) = 0;
};

// The code of a plan. It owns none of the plan's buffers.
class CompiledPlan {
 public:
  virtual ~CompiledPlan() = default;

  // Writes the constants that have data to their addresses, unless they lie
  // there already, and runs Plan::setup. `plan` is the one that was compiled.
  virtual absl::Status SetUp(const lowering::Plan& plan,
                             Addresses weights) const = 0;

  // `addresses` has all but the buffers of setting up and, on the host, the
  // inputs and outputs. The results of several calls may run side by side.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Bind(
      Addresses addresses) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual lowering::Target& target() = 0;
  virtual const Allocator& allocator() const = 0;

  // Called before anything is lowered, if plans of many sizes will follow.
  virtual void ExpectManySizes() {}

  // `plan` was lowered for target(). `kernels` has one that fits each
  // LaunchStep.
  virtual absl::StatusOr<std::unique_ptr<CompiledPlan>> Compile(
      const lowering::Plan& plan, absl::Span<const Kernel> kernels) = 0;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_EXECUTABLE_H_
