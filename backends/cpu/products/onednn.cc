#include "sluice/backends/cpu/products/onednn.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl_debug.h"
#include "oneapi/dnnl/dnnl_threadpool.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"
#include "sluice/backends/cpu/workers.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu::onednn {
namespace {

using Memory = std::unique_ptr<dnnl_memory, Deleter<dnnl_memory_destroy>>;
using Stream = std::unique_ptr<dnnl_stream, Deleter<dnnl_stream_destroy>>;
using PostOps = std::unique_ptr<dnnl_post_ops, Deleter<dnnl_post_ops_destroy>>;
using Primitive =
    std::unique_ptr<dnnl_primitive, Deleter<dnnl_primitive_destroy>>;

absl::Status ToStatus(dnnl_status_t status, std::string_view action) {
  if (status == dnnl_success) return absl::OkStatus();
  return {
      status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                   : absl::StatusCode::kInternal,
      absl::StrCat("oneDNN could not ", action, ": ", dnnl_status2str(status))};
}

// Serves one execution at a time.
class ThreadPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit ThreadPool(int threads) : threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count,
                    const std::function<void(int, int)>& body) override {
    in_parallel_ = true;
    ParallelFor(count, threads_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(static_cast<int>(i), count);
    });
    in_parallel_ = false;
  }

 private:
  int threads_;
  bool in_parallel_ = false;
};

// Memory objects hold their addresses, so each session needs its own.
struct Handles : KernelState {
  explicit Handles(int threads) : pool(threads) {}

  ThreadPool pool;
  Stream stream;
  std::vector<Memory> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

class PrimitiveKernel final : public Kernel {
 public:
  PrimitiveKernel(Primitive primitive, std::vector<Argument> arguments,
                  Cost cost, Compilation& compilation)
      : primitive_(std::move(primitive)),
        arguments_(std::move(arguments)),
        state_(compilation.AddState([this] { return MakeHandles(); })) {
    cost_ = cost;
  }

  void Run(Context& context) const override {
    const auto& handles = static_cast<Handles&>(*context.states[state_]);
    for (int i = 0; i < arguments_.size(); ++i) {
      CHECK_EQ(dnnl_memory_set_data_handle(handles.memories[i].get(),
                                           context.At(arguments_[i].address)),
               dnnl_success);
    }
    const ThreadCountScope scope(cost_.threads);
    const dnnl_status_t status = dnnl_primitive_execute(
        primitive_.get(), handles.stream.get(),
        static_cast<int>(arguments_.size()), handles.arguments.data());
    if (status != dnnl_success) context.Fail(ToStatus(status, "run a step"));
  }

 private:
  absl::StatusOr<std::unique_ptr<KernelState>> MakeHandles() const {
    auto handles = std::make_unique<Handles>(cost_.threads);
    dnnl_stream_t stream = nullptr;
    SLUICE_RETURN_IF_ERROR(ToStatus(dnnl_threadpool_interop_stream_create(
                                        &stream, Engine(), &handles->pool),
                                    "create a stream"));
    handles->stream.reset(stream);
    const_dnnl_primitive_desc_t descriptor = nullptr;
    CHECK_EQ(dnnl_primitive_get_primitive_desc(primitive_.get(), &descriptor),
             dnnl_success);
    for (const Argument& argument : arguments_) {
      const auto* layout = dnnl_primitive_desc_query_md(
          descriptor, dnnl_query_exec_arg_md, argument.role);
      dnnl_memory_t memory = nullptr;
      SLUICE_RETURN_IF_ERROR(ToStatus(
          dnnl_memory_create(&memory, layout, Engine(), DNNL_MEMORY_NONE),
          "describe an operand"));
      handles->memories.emplace_back(memory);
      handles->arguments.push_back({argument.role, memory});
    }
    return handles;
  }

  Primitive primitive_;
  std::vector<Argument> arguments_;
  int state_;
};

}  // namespace

dnnl_engine_t Engine() {
  static dnnl_engine* const kEngine = [] {
    dnnl_engine_t engine = nullptr;
    CHECK_EQ(dnnl_engine_create(&engine, dnnl_cpu, 0), dnnl_success);
    return engine;
  }();
  return kEngine;
}

Attributes MakeAttributes(bool adds_to_output, bool relu) {
  const auto check = [](dnnl_status_t status) {
    CHECK_EQ(status, dnnl_success);
  };
  dnnl_post_ops_t post_ops = nullptr;
  check(dnnl_post_ops_create(&post_ops));
  const PostOps owner(post_ops);
  if (adds_to_output) {
    check(dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef));
  }
  if (relu)
    check(dnnl_post_ops_append_eltwise(post_ops, dnnl_eltwise_relu, 0, 0));

  dnnl_primitive_attr_t attributes = nullptr;
  check(dnnl_primitive_attr_create(&attributes));
  check(dnnl_primitive_attr_set_post_ops(attributes, post_ops));
  check(dnnl_primitive_attr_set_scratchpad_mode(attributes,
                                                dnnl_scratchpad_mode_user));
  // An environment variable could otherwise lower the precision.
  check(
      dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
  return Attributes(attributes);
}

ThreadCountScope::ThreadCountScope(int threads) {
  dnnl_threadpool_interop_get_max_concurrency(&before_);
  dnnl_threadpool_interop_set_max_concurrency(threads);
}

ThreadCountScope::~ThreadCountScope() {
  dnnl_threadpool_interop_set_max_concurrency(before_);
}

absl::StatusOr<KernelPtr> Compile(const Descriptor& descriptor,
                                  std::vector<Argument> arguments, Cost cost,
                                  Compilation& compilation) {
  const ThreadCountScope scope(cost.threads);
  dnnl_primitive_t primitive = nullptr;
  SLUICE_RETURN_IF_ERROR(ToStatus(
      dnnl_primitive_create(&primitive, descriptor.get()), "compile a step"));
  return std::make_unique<PrimitiveKernel>(
      Primitive(primitive), std::move(arguments), cost, compilation);
}

}  // namespace sluice::cpu::onednn
