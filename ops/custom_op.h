// Ops of your own, made of Sluice's.
//
// A program holds such an op whole: its name, its attributes, and the subgraphs
// of its body, gradient and kernel. So it loads and runs without your code.

#ifndef SLUICE_OPS_CUSTOM_OP_H_
#define SLUICE_OPS_CUSTOM_OP_H_

#include <functional>
#include <string>
#include <vector>

#include "sluice/ir/attribute.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/gradients.h"
#include "sluice/ops/tensor.h"

namespace sluice {

struct CustomOp {
  // From the operands to the outputs. It runs as the body of a subgraph.
  using Body =
      std::function<std::vector<Tensor>(Builder&, const std::vector<Tensor>&)>;

  // Such as "acme.Softsign". Names that start with "sluice." are reserved.
  std::string name;
  std::vector<Attribute> attributes = {};
  // What it computes.
  Body body;
  // As for WithGradient. By default, the gradient is that of the body.
  std::function<std::vector<Tensor>(const GradientContext&)> gradient = {};
  // The same as `body`, with launches of your kernels. It runs instead in a
  // session that has them all for its device.
  Body kernel = {};
};

// A Call of the op's composite. Over named axes, it is a plain Call of the body
// and its gradient.
CallSite Apply(const CustomOp& op, const Operands& operands,
               Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_OPS_CUSTOM_OP_H_
