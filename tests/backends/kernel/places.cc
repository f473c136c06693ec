#include "sluice/tests/backends/kernel/places.h"

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/backends/kernel/loops.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/status_macros.h"
#include "tests/backends/kernel/bodies.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

// A kernel, and what stands in for its fatbin: the very loop that nvcc
// compiled, compiled for the host.
struct Sample {
  Kernel kernel;
  cuda::FatbinKernel stand_in;
};

template <auto kBody>
Sample SampleOf(const Kernel& kernel) {
  using Loops = internal::BodyLoops<kBody>;
  return {kernel, {sizeof(typename Loops::Words), Loops::RunThread}};
}

std::vector<Sample> Samples() {
  using namespace samples;  // NOLINT(google-build-using-namespace)
  return {SampleOf<Axpy>(AxpyKernel()),
          SampleOf<Contend>(ContendKernel()),
          SampleOf<Count>(CountKernel()),
          SampleOf<CountCube>(CountCubeKernel()),
          SampleOf<CountFirst>(CountFirstKernel()),
          SampleOf<CountResidues>(CountResiduesKernel()),
          SampleOf<Furthest>(FurthestKernel()),
          SampleOf<Halves>(HalvesKernel()),
          SampleOf<Mirror>(MirrorKernel()),
          SampleOf<Residues>(ResiduesKernel()),
          SampleOf<Stamp>(StampKernel())};
}

}  // namespace

std::vector<Kernel> SampleKernels() {
  std::vector<Kernel> kernels;
  for (const Sample& sample : Samples()) kernels.push_back(sample.kernel);
  return kernels;
}

void PlaceTest::SetUp() {
  if (GetParam().starts_with("Gpu")) {
    const absl::Status status = cuda::ProbeGpus().status();
    if (!status.ok()) GTEST_SKIP() << status.message();
  } else if (GetParam().starts_with("Simulated")) {
    simulator_ = std::make_unique<cuda::Simulator>();
    for (const auto& [kernel, stand_in] : Samples()) {
      simulator_->machine().fatbin_kernels[kernel.code().cuda_entry] = stand_in;
    }
  }
}

void PlaceTest::TearDown() {
  if (simulator_ == nullptr) return;
  EXPECT_THAT(simulator_->TakeViolations(), ::testing::IsEmpty());
  EXPECT_THAT(simulator_->Leaks(), ::testing::IsEmpty());
}

absl::StatusOr<Session> PlaceTest::Create(const Program& program,
                                          std::vector<Kernel> kernels) {
  return CreateWith(program, {.kernels = std::move(kernels)});
}

absl::StatusOr<Session> PlaceTest::CreateWith(const Program& program,
                                              SessionOptions options) {
  options.threads = GetParam() == "OneThread" ? 1 : 0;
  options.cuda.cache_directory = "";
  if (GetParam().starts_with("Gpu")) options.device = Device::Cuda();
  if (simulator_ == nullptr) return Session::Create(program, options);

  options.device = Device::Cuda();
  if (GetParam() == "SimulatedStream")
    options.cuda.mode = CudaOptions::Mode::kStream;
  SLUICE_ASSIGN_OR_RETURN(
      auto backend,
      cuda::OpenCudaBackend(0, options.cuda, simulator_->toolkit()));
  return SessionFactory::Create(program, options, std::move(backend));
}

Session PlaceTest::SessionOf(const Builder& builder) {
  return Create(builder.Build().value()).value();
}

std::string PlaceName(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace sluice
