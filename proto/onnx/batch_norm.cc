#include "sluice/proto/onnx/batch_norm.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/status_macros.h"

namespace sluice::onnx {
namespace {

// Nothing, unless the node is in plain inference mode.
std::optional<float> EpsilonOf(const Node& norm) {
  float epsilon = 1e-5f;
  for (const auto& [name, value] : norm.attributes) {
    if (name == "epsilon" && std::holds_alternative<float>(value)) {
      epsilon = std::get<float>(value);
    } else if (name != "momentum" && (name != "training_mode" ||
                                      !std::holds_alternative<int64_t>(value) ||
                                      std::get<int64_t>(value) != 0)) {
      return std::nullopt;
    }
  }
  return epsilon;
}

// One factor for each entry of the first axis of some f32 weights.
struct ChannelFactors {
  // Scales the bytes of the weights from `offset` on.
  void Apply(int64_t offset, absl::Span<std::byte> bytes) const {
    auto* weight = reinterpret_cast<float*>(bytes.data());
    int64_t i = offset / ByteSize(kF32);
    const int64_t end = i + std::ssize(bytes) / ByteSize(kF32);
    while (i < end) {
      const int64_t channel = i / channel_length;
      const double factor = factors[channel];
      const int64_t channel_end = std::min(end, (channel + 1) * channel_length);
      for (; i < channel_end; ++i, ++weight) {
        *weight = static_cast<float>(*weight * factor);
      }
    }
  }

  std::vector<double> factors;
  int64_t channel_length;
};

class ScaledParts final : public internal::PartReader {
 public:
  ScaledParts(std::unique_ptr<const PartReader> weights,
              std::shared_ptr<const ChannelFactors> scaling)
      : weights_(std::move(weights)), scaling_(std::move(scaling)) {}

  const std::string& path() const override { return weights_->path(); }
  absl::Status Read(int64_t offset,
                    absl::Span<std::byte> target) const override {
    SLUICE_RETURN_IF_ERROR(weights_->Read(offset, target));
    scaling_->Apply(offset, target);
    return absl::OkStatus();
  }
  void ReadAhead(int64_t offset, int64_t bytes) const override {
    weights_->ReadAhead(offset, bytes);
  }
  absl::Status CheckUnchanged() const override {
    return weights_->CheckUnchanged();
  }

 private:
  std::unique_ptr<const PartReader> weights_;
  std::shared_ptr<const ChannelFactors> scaling_;
};

// Nothing is read yet.
Array Scaled(const Array& weights, std::vector<double> factors) {
  using internal::Deferred;
  std::string origin(Deferred::Origin(weights));
  if (!origin.empty()) {
    absl::StrAppend(
        &origin, " times ",
        absl::StrJoin(factors, ",", [](std::string* text, double factor) {
          absl::StrAppend(text, std::bit_cast<uint64_t>(factor));
        }));
  }
  const int64_t channel_length =
      ElementCount({weights.shape().begin() + 1, weights.shape().end()});
  const auto scaling = std::make_shared<const ChannelFactors>(
      ChannelFactors{std::move(factors), channel_length});
  const auto read = [weights, scaling](absl::Span<std::byte> target) {
    SLUICE_RETURN_IF_ERROR(Deferred::Read(weights, target));
    scaling->Apply(0, target);
    return absl::OkStatus();
  };
  Deferred::Opener open;
  if (Deferred::HasParts(weights)) {
    open = [weights, scaling]() -> Deferred::Parts {
      SLUICE_ASSIGN_OR_RETURN(auto parts, Deferred::OpenParts(weights));
      return std::make_unique<ScaledParts>(std::move(parts), scaling);
    };
  }
  return Deferred::Make(weights.type(), read, nullptr, std::move(origin),
                        std::move(open));
}

class Folder {
 public:
  explicit Folder(NodeGraph& graph) {
    for (auto& [name, array] : graph.initializers) {
      if (array.dtype() == kF32) arrays_[name] = &array;
    }
    for (const std::string& name : graph.outputs) ++readers_[name];
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.inputs) ++readers_[name];
      for (const auto& [key, value] : node.attributes) {
        if (!std::holds_alternative<Body>(value)) continue;
        for (const std::string& name : OuterNames(*std::get<Body>(value))) {
          ++readers_[name];
        }
      }
    }
  }

  // Scales the weights, and makes the norm's shift the convolution's bias. If
  // other nodes compute the bias, `bias_nodes` gets those that scale and shift
  // it.
  bool Fold(Node& conv, const Node& norm, std::vector<Node>& bias_nodes) {
    const std::optional<float> epsilon = EpsilonOf(norm);
    if (!epsilon || conv.inputs.size() < 2 || conv.inputs.size() > 3) {
      return false;
    }
    for (const std::string& name :
         {norm.inputs[0], conv.inputs[1], norm.inputs[2]}) {
      if (readers_[name] != 1) return false;
    }
    Array* weights = arrays_[conv.inputs[1]];
    if (weights == nullptr || weights->shape().size() < 3) return false;
    const int64_t channels = weights->shape().front();

    std::vector<std::string> names(norm.inputs.begin() + 1, norm.inputs.end());
    const bool has_bias = conv.inputs.size() == 3 && !conv.inputs[2].empty();
    const bool is_stored = has_bias && arrays_[conv.inputs[2]] != nullptr;
    if (is_stored) names.push_back(conv.inputs[2]);
    enum { kScale, kShift, kMean, kVariance, kBias };
    std::vector<Array> parameters;
    for (const std::string& name : names) {
      const Array* array = arrays_[name];
      if (array == nullptr || array->shape() != Shape{channels}) return false;
      parameters.push_back(*array);
    }

    std::vector<double> factors(channels);
    const absl::Span<float> bias =
        arrays_[names[kShift]]->mutable_values<float>();
    for (int64_t c = 0; c < channels; ++c) {
      auto at = [&](int i) -> double {
        return parameters[i].values<float>()[c];
      };
      factors[c] = at(kScale) / std::sqrt(at(kVariance) + *epsilon);
      bias[c] = static_cast<float>(
          ((is_stored ? at(kBias) : 0) - at(kMean)) * factors[c] + at(kShift));
    }
    std::string bias_name = names[kShift];
    if (has_bias && !is_stored) {
      // The convolution's result has no other reader, so its name is free.
      bias_name = norm.inputs[0];
      const std::string scaled = UnusedName(bias_name);
      const std::string scale = UnusedName(bias_name);
      added_.push_back(
          {scale,
           Array::FromValues<double>({channels}, factors)->Cast(kF32).value()});
      bias_nodes = {{conv.name, "Mul", {conv.inputs[2], scale}, {scaled}},
                    {conv.name, "Add", {scaled, names[kShift]}, {bias_name}}};
    }
    *weights = Scaled(*weights, std::move(factors));
    conv.inputs = {conv.inputs[0], conv.inputs[1], bias_name};
    conv.outputs = norm.outputs;
    return true;
  }

  // The initializers that the new nodes read.
  const std::vector<Initializer>& added() const { return added_; }

 private:
  std::string UnusedName(std::string name) {
    while (!readers_.try_emplace(name, 1).second) name += "'";
    return name;
  }

  std::vector<Initializer> added_;
  absl::flat_hash_map<std::string, Array*> arrays_;
  absl::flat_hash_map<std::string, int> readers_;
};

}  // namespace

void FoldBatchNorms(NodeGraph& graph) {
  Folder folder(graph);
  std::vector<Node> kept;
  absl::flat_hash_map<std::string, size_t> convolutions;  // By their result.
  for (Node& node : graph.nodes) {
    if (node.op == "BatchNormalization" && node.inputs.size() == 5 &&
        node.outputs.size() == 1) {
      const auto conv = convolutions.find(node.inputs[0]);
      std::vector<Node> bias_nodes;
      if (conv != convolutions.end() &&
          folder.Fold(kept[conv->second], node, bias_nodes)) {
        if (bias_nodes.empty()) continue;
        // The convolution moves behind the two nodes.
        kept.push_back(std::move(bias_nodes[1]));
        kept.push_back(
            std::exchange(kept[conv->second], std::move(bias_nodes[0])));
        convolutions.erase(conv);
        continue;
      }
    }
    if (node.op == "Conv" && node.outputs.size() == 1) {
      convolutions[node.outputs[0]] = kept.size();
    }
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
  graph.initializers.insert(graph.initializers.end(), folder.added().begin(),
                            folder.added().end());
}

}  // namespace sluice::onnx
