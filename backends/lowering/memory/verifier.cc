#include "sluice/backends/lowering/memory/verifier.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/hazards.h"

namespace sluice::lowering {
namespace {

absl::Status VerifyPlace(const BufferTable& buffers, BufferId id) {
  for (; buffers[id].kind == Buffer::Kind::kTemporary;
       id = buffers[id].place.buffer) {
    const Address place = buffers[id].place;
    if (!place.buffer.valid() ||
        place.offset + buffers[id].bytes > buffers[place.buffer].bytes) {
      return absl::InternalError(
          absl::StrCat(ToText(Address{id}), " lies inside no other buffer"));
    }
  }
  return absl::OkStatus();
}

// Whether a path of edges leads from `before` to `after`.
bool Precedes(const Block& block, int32_t before, int32_t after) {
  if (std::ranges::binary_search(block.steps[after].after, before)) return true;
  std::vector<bool> reached(after - before + 1);
  reached.back() = true;
  for (int32_t i = after; i > before; --i) {
    if (!reached[i - before]) continue;
    for (const int32_t earlier : block.steps[i].after) {
      if (earlier >= before) reached[earlier - before] = true;
    }
  }
  return reached.front();
}

// Gives the bytes that the block accesses, those of its bodies included.
absl::StatusOr<std::vector<scheduler::Access>> VerifyPlaced(
    const Block& block, const BufferTable& buffers) {
  std::vector<scheduler::Access> accesses;
  for (int32_t i = 0; i < block.steps.size(); ++i) {
    const Step& step = block.steps[i];
    absl::Status status = VerifyEdges(step, i);
    ForEachAccess(step, [&](Address address, ByteRange range, bool writes) {
      status.Update(VerifyPlace(buffers, address.buffer));
      const int64_t begin = std::max<int64_t>(address.offset + range.begin, 0);
      const int64_t end =
          std::min(address.offset + range.end, buffers[address.buffer].bytes);
      const auto [home, offset] = buffers.Resolve({address.buffer});
      if (begin < end)
        accesses.push_back(
            {i, home.index(), offset + begin, offset + end, writes});
    });
    for (const Block* inner : BlocksOf(step.work)) {
      const auto inside = VerifyPlaced(*inner, buffers);
      status.Update(inside.status());
      if (!inside.ok()) break;
      for (const scheduler::Access& access : *inside) {
        accesses.emplace_back(access).node = i;
      }
    }
    SLUICE_RETURN_IF_ERROR(
        Annotate(status, "step ", i, " \"", step.name, "\""));
  }
  for (const auto& [before, after] : scheduler::Hazards(accesses)) {
    if (Precedes(block, before, after)) continue;
    return absl::InternalError(absl::StrCat("steps ", before, " and ", after,
                                            " share bytes, in no order"));
  }
  return accesses;
}

}  // namespace

absl::Status Verify(const Placement& placement) {
  for (const Arrangement* moved :
       {&placement.on_constants, &placement.on_variables}) {
    SLUICE_RETURN_IF_ERROR(
        VerifyPlaced(moved->block, placement.buffers).status());
  }
  for (const std::optional<Arrangement>& context : placement.contexts) {
    if (!context) continue;
    SLUICE_RETURN_IF_ERROR(
        VerifyPlaced(context->block, placement.buffers).status());
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
