#include "sluice/proto/onnx/ops/counted_loop.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "sluice/ops/ops.h"

namespace sluice::onnx {

Pass CountedLoop(
    Context& n, std::string name, int64_t count, const Tensors& initial,
    absl::FunctionRef<Pass(Scope&, const Tensor&, const Tensors&)> body) {
  const Tensor zero = n.Scalar(0, kI64);
  const Scope::Nested loop = n.scope().Nest(std::move(name), [&](Scope& inner) {
    const Tensor index = inner.Carry(zero);
    Tensors carried;
    for (const Tensor& tensor : initial) carried.push_back(inner.Carry(tensor));
    Pass pass = body(inner, index, carried);
    CheckSameTypes(n, carried, pass.carried, "between passes");
    for (const Tensor& tensor : pass.stacked) {
      TensorType all = tensor.type();
      // The update must fit even if it never runs.
      all.shape.insert(all.shape.begin(), std::max<int64_t>(count, 1));
      DynamicUpdateInPlace(inner.Buffer(all), ExpandDims(tensor, 0), 0, index);
    }
    pass.carried.insert(pass.carried.begin(), index + 1);
    return pass.carried;
  });
  const Tensors outputs = Repeat(count, loop.invocation).outputs();
  if (!n.ok()) return {};
  Pass result = {Tensors(outputs.begin() + 1, outputs.end()), loop.buffers};
  for (Tensor& tensor : result.stacked) {
    if (count == 0) tensor = Slice(tensor, 0, {0, 0});
  }
  return result;
}

void CheckSameTypes(Context& n, const Tensors& a, const Tensors& b,
                    const char* what) {
  if (a.size() != b.size()) {
    n.Invalid("the number of tensors differs ", what);
    return;
  }
  for (int i = 0; i < a.size(); ++i) {
    if (a[i].type() == b[i].type()) continue;
    n.Refuse("shapes cannot depend on data, but tensor ", i, " differs ", what,
             ": ", a[i], " and ", b[i]);
  }
}

}  // namespace sluice::onnx
