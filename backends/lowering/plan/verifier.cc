#include "sluice/backends/lowering/plan/verifier.h"

#include <algorithm>
#include <cstdint>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

bool MayBeWritten(Buffer::Kind kind, bool in_setup) {
  using enum Buffer::Kind;
  if (in_setup) return kind == kSetupArena || kind == kPrepared;
  return kind == kArena || kind == kOutput || kind == kVariable ||
         kind == kResident;
}

const char* FaultOf(const Plan& plan, Address address, ByteRange range,
                    bool writes, bool in_setup) {
  const int32_t index = address.buffer.index();
  if (index < 0 || index >= plan.buffers.size()) return "is in no buffer";
  const Buffer& buffer = plan.buffers[index];
  if (buffer.kind == Buffer::Kind::kTemporary) return "has not been placed";
  if (range.begin == range.end) return nullptr;
  if (writes && !MayBeWritten(buffer.kind, in_setup))
    return "may not be written";
  if (range.end == ByteRange::kAnywhere) range = {0, 1};
  const bool is_inside = address.offset + range.begin >= 0 &&
                         address.offset + range.end <= buffer.bytes;
  return is_inside ? nullptr : "reaches outside its buffer";
}

absl::Status VerifyStores(const FusedStep& step) {
  const bool are_alike =
      std::ranges::all_of(step.stores, [&](const Store& store) {
        return store.strides == step.store().strides;
      });
  if (step.stores.size() == 1 || (are_alike && step.reduced_rank == 0 &&
                                  step.store_offset == Instruction::kNone))
    return absl::OkStatus();
  return absl::InternalError("its results cannot be stored in one pass");
}

absl::Status VerifyBlock(const Plan& plan, const Block& block, bool in_setup) {
  for (int i = 0; i < block.steps.size(); ++i) {
    const Step& step = block.steps[i];
    absl::Status status = VerifyEdges(step, i);
    ForEachAccess(step, [&](Address address, ByteRange range, bool writes) {
      const char* fault = FaultOf(plan, address, range, writes, in_setup);
      if (fault == nullptr &&
          plan.buffers[address.buffer.index()].kind == Buffer::Kind::kLate &&
          !std::holds_alternative<FetchStep>(step.work)) {
        fault = "is late, so only a fetch may read it";
      }
      if (fault == nullptr) return;
      status.Update(
          absl::InternalError(absl::StrCat(ToText(address), " ", fault)));
    });
    if (const auto* fused = std::get_if<FusedStep>(&step.work))
      status.Update(VerifyStores(*fused));
    for (const Block* inner : BlocksOf(step.work)) {
      status.Update(VerifyBlock(plan, *inner, in_setup));
    }
    SLUICE_RETURN_IF_ERROR(
        Annotate(status, "step ", i, " \"", step.name, "\""));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const Plan& plan) {
  for (const Block* block : {&plan.setup, &plan.load, &plan.run, &plan.store}) {
    SLUICE_RETURN_IF_ERROR(VerifyBlock(plan, *block, block == &plan.setup));
  }
  return absl::OkStatus();
}

absl::Status VerifyEdges(const Step& step, int number) {
  for (const int32_t before : step.after) {
    if (before >= 0 && before < number) continue;
    return absl::InternalError(absl::StrCat("it waits for step ", before));
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
