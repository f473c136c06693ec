#include "sluice/backends/lowering/select/verifier.h"

#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// The temporaries of a block, and of those around it.
struct Temporaries {
  absl::flat_hash_set<BufferId> visible;
  absl::flat_hash_set<BufferId> unwritten;
};

absl::Status VerifyDraft(const Draft& draft, const BufferTable& buffers,
                         Temporaries& temporaries) {
  absl::flat_hash_set<BufferId>& visible = temporaries.visible;
  absl::flat_hash_set<BufferId>& unwritten = temporaries.unwritten;
  for (const Draft::Temporary& temporary : draft.temporaries) {
    visible.insert(temporary.buffer);
    unwritten.insert(temporary.buffer);
  }
  for (int i = 0; i < draft.steps.size(); ++i) {
    const Step& step = draft.steps[i];
    const Draft::Note& note = draft.notes[i];
    absl::Status status = VerifyEdges(step, i);
    for (const Access& access : note.accesses) {
      const BufferTable::Entry& buffer = buffers[access.buffer];
      const auto require = [&](bool holds, const char* fault) {
        if (holds) return;
        status.Update(absl::InternalError(
            absl::StrCat(ToText(Address{access.buffer}), " ", fault)));
      };
      require(!buffer.place.buffer.valid(), "is placed already");
      require(buffer.kind != Buffer::Kind::kTemporary ||
                  visible.contains(access.buffer),
              "belongs to another block");
      require(access.writes || !unwritten.contains(access.buffer),
              "is read before it is written");
    }
    for (const Access& access : note.accesses) {
      if (access.writes) unwritten.erase(access.buffer);
    }
    if (note.bodies.size() != BlocksOf(step.work).size()) {
      status.Update(absl::InternalError("it has the wrong number of bodies"));
    }
    for (const Draft& body : note.bodies) {
      status.Update(VerifyDraft(body, buffers, temporaries));
      for (const BufferId buffer : body.destinations) unwritten.erase(buffer);
    }
    SLUICE_RETURN_IF_ERROR(
        Annotate(status, "step ", i, " \"", step.name, "\""));
  }
  for (const Draft::Temporary& temporary : draft.temporaries)
    visible.erase(temporary.buffer);
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const Selection& selection) {
  Temporaries temporaries;
  for (const Draft* draft :
       {&selection.on_constants, &selection.on_variables}) {
    SLUICE_RETURN_IF_ERROR(VerifyDraft(*draft, selection.buffers, temporaries));
  }
  for (const std::optional<Draft>& draft : selection.contexts) {
    if (draft)
      SLUICE_RETURN_IF_ERROR(
          VerifyDraft(*draft, selection.buffers, temporaries));
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
