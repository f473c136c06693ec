// Host streams and stopping, in a graph and on a stream.

#include <cstdint>

#include "gtest/gtest.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/stream_checks.h"

namespace sluice::cuda {
namespace {

class HostStreams : public CudaTest,
                    public testing::WithParamInterface<CudaOptions::Mode> {
 protected:
  Session Make(const Program& program) const {
    return Create(program, {.cuda = {.mode = GetParam()}}).value();
  }
};

TEST_P(HostStreams, Hold) {
  for (const auto& [name, run] : StreamChecks()) {
    SCOPED_TRACE(name);
    run([&](const Program& program) { return Make(program); });
  }
}

TEST_P(HostStreams, RandomProgramsTransferAsTheInterpreterDoes) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    CheckRandomStreams(
        seed, [&](const Program& program, const reference::Host& host) {
          return AsMachine(Make(program), host);
        });
  }
}

INSTANTIATE_TEST_SUITE_P(Modes, HostStreams,
                         testing::Values(CudaOptions::Mode::kGraph,
                                         CudaOptions::Mode::kStream));

}  // namespace
}  // namespace sluice::cuda
