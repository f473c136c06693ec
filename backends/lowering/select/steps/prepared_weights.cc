#include "sluice/backends/lowering/select/steps/prepared_weights.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace sluice::lowering {

Address Prepare(StepWriter& writer, const View& weights, std::string_view form,
                absl::FunctionRef<Address(StepWriter&)> make) {
  const std::string key =
      absl::StrCat(weights.address.buffer, "+", weights.address.offset, " ",
                   weights.type(), ShapeToString(weights.strides), form);
  Address& prepared = writer.state().prepared[key];
  if (!prepared.buffer.valid()) {
    StepWriter ahead = writer.At(writer.PhaseOf(weights));
    prepared = make(ahead);
  }
  return prepared;
}

Address Form::WriteCopy(StepWriter& writer) const {
  const auto copy = [&](StepWriter& into) {
    return into.Clone(source, order).address;
  };
  if (writer.PhaseOf(source) == Phase::kRun) return copy(writer);
  return Prepare(writer, source, ShapeToString(order), copy);
}

}  // namespace sluice::lowering
