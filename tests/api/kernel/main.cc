// The part of the API that needs the Bazel macro: users' kernels. Never edited.

#include "sluice/sluice.h"
#include "tests/api/check.h"
#include "tests/api/kernels.h"

int main() {
  using namespace api;  // NOLINT(google-build-using-namespace)
  const Kernel survey = SurveyKernel();
  Require(survey.name() == "api::Survey" && survey == SurveyKernel());

  Trial t;
  const Tensor x = t.Given({2, 2}, {2, 3, 4, 5}, kI32);
  const Tensor turned = t.b.Zeros({kF16, {2, 2}});
  const Tensor facts = Copy(t.Given({5}, {0, 9, 0, 1, 0}, kI32));
  const LaunchOptions options = {.max_blocks = 1, .block_size = 32};
  Require(Launch(survey, x.shape(), {0.5, x, turned, facts}, options).ok());
  t.Expect(turned, {1, 2, 1.5, 2.5});
  t.Expect(facts, {14, 2, 5, 120, 2});
  t.Run({.kernels = {survey}});
  Require(!Session::Create(t.b.Build().value()).ok());
  return ExitCode();
}
