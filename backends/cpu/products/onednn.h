// oneDNN's primitives as kernels, with their threads from oneTBB.
//
// This is oneDNN's C interface, as the C++ one reports errors by throwing.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "oneapi/dnnl/dnnl.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/view.h"

namespace sluice::cpu::onednn {

template <auto kDestroy>
struct Deleter {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Null if oneDNN would not make it.
using Layout =
    std::unique_ptr<dnnl_memory_desc, Deleter<dnnl_memory_desc_destroy>>;
using Descriptor =
    std::unique_ptr<dnnl_primitive_desc, Deleter<dnnl_primitive_desc_destroy>>;
using Attributes =
    std::unique_ptr<dnnl_primitive_attr, Deleter<dnnl_primitive_attr_destroy>>;

dnnl_engine_t Engine();

// With the scratchpad left to the caller, and the given post-ops.
Attributes MakeAttributes(bool adds_to_output, bool relu);

// While it lives, what this thread describes and creates is for this many
// threads.
class ThreadCountScope {
 public:
  explicit ThreadCountScope(int threads);
  ThreadCountScope(const ThreadCountScope&) = delete;
  ThreadCountScope& operator=(const ThreadCountScope&) = delete;
  ~ThreadCountScope();

 private:
  int before_ = 0;
};

struct Argument {
  int role = 0;  // DNNL_ARG_SRC and so on.
  lowering::Address address;
};

// `descriptor` must have been made for cost.threads.
absl::StatusOr<KernelPtr> Compile(const Descriptor& descriptor,
                                  std::vector<Argument> arguments, Cost cost,
                                  Compilation& compilation);

}  // namespace sluice::cpu::onednn

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_H_
