// The builder's ops on host streams.

#include "sluice/ir/streams.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/internal/op_call.h"

namespace sluice {

Tensor Builder::Receive(std::string stream, const TensorType& type,
                        Location where) {
  const std::string title = absl::StrCat("Receive ", Quoted(stream));
  return internal::OpCall(title, {}, where, state_).Run([&] {
    return internal::Emit(
        prim::Receive{std::move(stream), type.dtype, type.shape}, {});
  });
}

Operation Builder::Send(std::string stream, const Operand& tensor) {
  const std::string title = absl::StrCat("Send ", Quoted(stream));
  const internal::OpCall call(title, {&tensor, 1}, tensor.where(), state_);
  return internal::EmitOperation(prim::Send{std::move(stream)},
                                 {internal::AsTensor(tensor)});
}

}  // namespace sluice
