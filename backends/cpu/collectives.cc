#include "sluice/backends/cpu/collectives.h"

#include <memory>
#include <string>
#include <utility>

#include "sluice/backends/collectives/peers.h"
#include "sluice/backends/cpu/tracer.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/ir/errors.h"

namespace sluice::cpu {
namespace {

class CollectiveKernel final : public Kernel {
 public:
  CollectiveKernel(const lowering::CollectiveStep& step, std::string name)
      : step_(step), name_(std::move(name)) {}

  void Run(Context& context) const override {
    collectives::Peers& peers = *context.host->peers();
    Tracer* tracer = context.tracer;
    if (tracer != nullptr && !step_.finishes)
      tracer->BeginCollective(step_.number, name_);
    const absl::Status status =
        step_.finishes
            ? peers.Finish(step_)
            : peers.Start(step_,
                          step_.input ? context.At(*step_.input) : nullptr,
                          context.At(step_.output));
    if (tracer != nullptr && step_.finishes)
      tracer->EndCollective(step_.number);
    if (!status.ok()) context.Fail(Annotate(status, Quoted(name_)));
  }

 private:
  lowering::CollectiveStep step_;
  std::string name_;
};

class AdvanceKernel final : public Kernel {
 public:
  void Run(Context& context) const override {
    const absl::Status status = context.host->peers()->Advance();
    if (!status.ok()) context.Fail(status);
  }
};

}  // namespace

KernelPtr CompileCollective(const lowering::CollectiveStep& step,
                            std::string name) {
  return std::make_unique<CollectiveKernel>(step, std::move(name));
}

KernelPtr CompileAdvance() { return std::make_unique<AdvanceKernel>(); }

}  // namespace sluice::cpu
