// The simulated cuDNN's fused attention.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_ATTENTION_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_ATTENTION_H_

#include <cudnn_graph.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sluice/tests/backends/cuda/simulator/cudnn_descriptions.h"

namespace sluice::cuda::simulation::dnn {

// An operation graph that starts with a matrix product, decoded. It is computed
// op by op, from its descriptors alone.
class AttentionProblem {
 public:
  static bool Describes(const Description& graph);

  explicit AttentionProblem(const Description& graph);

  // The rules whose breach is the caller's fault.
  cudnnStatus_t Check() const;
  // Whether the fused engines recognise it, and take its types and widths.
  bool HasEngines() const;

  // Those that the caller must give addresses for.
  std::vector<Tensor*> Arguments();
  // The host's memory may change once the call returns.
  void ReadScalars();
  bool Compute() const;

 private:
  struct Operation {
    std::string name;
    std::vector<int64_t> inputs;  // By id.
    int64_t output = 0;
    int64_t axis = 0;
  };
  using Contents = std::map<int64_t, std::vector<double>>;  // Row-major, by id.

  void Add(const Description& operation);
  double Element(const Operation& operation, const Values& at,
                 const Contents& contents) const;

  std::map<int64_t, Tensor> tensors_;
  std::vector<Operation> operations_;
  Contents scalars_;
  bool computes_in_f32_ = true;
};

}  // namespace sluice::cuda::simulation::dnn

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_ATTENTION_H_
