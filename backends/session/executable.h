// What a device must provide for a Session to drive it.
//
// The session checks everything that comes from its caller, makes one call at a
// time on each Executable, and keeps the Backend alive for as long as any.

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
#include "sluice/backends/session/host_link.h"

namespace sluice {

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

  // Copy the whole of Plan::variables[index], which may be empty, to or from
  // host memory, after all earlier work.
  virtual absl::Status ReadVariable(int index, absl::Span<std::byte> bytes) = 0;
  virtual absl::Status WriteVariable(int index,
                                     absl::Span<const std::byte> bytes) = 0;

  // Shares the constants, the prepared buffers and the code, and may run beside
  // this one and outlive it. The session writes every variable of the result
  // before using it. `arena` is as for Backend::Compile.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Fork(void* arena) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual lowering::Target& target() = 0;

  // Allocates the buffers of a plan that was lowered for target(), gives the
  // constants and variables their data, and runs Plan::setup. `arena` is null,
  // or the caller's memory on this device: large enough for Plan::arena, and
  // aligned as target() asks. Too little memory is kResourceExhausted, with the
  // bytes in the message. `kernels` has one that fits each LaunchStep.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Compile(
      lowering::Plan plan, absl::Span<const Kernel> kernels, void* arena) = 0;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_EXECUTABLE_H_
