// Lesson 2: Sluice chooses the order of the ops, unless you fix it.
//
//   tools/bazel run //examples/tutorial:2_ordering

#include <iostream>

#include "absl/log/check.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

namespace {

// Two tensors of 4,000 bytes, each summed into one of 4 bytes.
// [ops]
void AddTwoSums(Builder& b) {
  Tensor x = b.Input("x", {kF32, {1000}});
  Tensor squares = x * x;
  Tensor sizes = Abs(x);
  b.Output("sum of squares", Sum(squares));
  b.Output("sum of sizes", Sum(sizes));
}
// [/ops]

void Print(const Program& program, const Schedule& schedule) {
  for (OpId op : schedule.order) std::cout << program.main().OpName(op) << " ";
  std::cout << "needs " << schedule.peak_bytes << " bytes\n";
}

}  // namespace

int main() {
  // Left free, the scheduler sums one large tensor before it makes the other.
  // [free]
  Builder any_order;
  AddTwoSums(any_order);
  Schedule best = ScheduleGraph(any_order.program()).value();
  // [/free]
  Print(any_order.program(), best);
  CHECK_EQ(best.peak_bytes, 4000 + 4 + 4);
  CHECK(best.optimal);

  // Ops that are created while an InSequence lives run in the order written.
  // Here that keeps both large tensors in memory until the first sum is done.
  // [scope]
  Builder as_written;
  {
    InSequence in_order;
    AddTwoSums(as_written);
  }
  Schedule fixed = ScheduleGraph(as_written.program()).value();
  // [/scope]
  Print(as_written.program(), fixed);
  CHECK_EQ(fixed.peak_bytes, 4000 + 4000 + 4);

  // The results are the same in both orders.
  Array x = Array::Zeros({kF32, {1000}}).value();
  x.Fill(-3);
  for (const Builder& b : {any_order, as_written}) {
    Session session = Session::Create(b.program()).value();
    Outputs outputs = session.Run({{"x", x}}).value();
    CHECK_EQ(outputs[0], Array::Scalar(9000.0F));
    CHECK_EQ(outputs[1], Array::Scalar(3000.0F));
  }
}
