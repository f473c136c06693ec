// What an op computes.
//
// A primitive is a plain struct, which Primitive holds behind one interface:
//
//   struct Transpose {
//     static constexpr std::string_view kName = "Transpose";
//     std::vector<int64_t> permutation;
//     static void Fields(auto& self, auto field) {
//       field("permutation", self.permutation);
//     }
//     absl::StatusOr<TensorType> Infer(const TensorType& x) const;
//   };
//
// Equality, printing and serialisation all derive from Fields. Infer is the
// type rule, and must refuse any attributes and operands that make no sense. It
// takes a fixed number of types, or a span of them; a primitive with any number
// of results takes (span, program) and returns a vector. A struct may also
// define Label, Callees and ByRefSlots, as described below.

#ifndef SLUICE_IR_PRIMITIVE_H_
#define SLUICE_IR_PRIMITIVE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/attribute.h"
#include "sluice/ir/id.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

struct Program;
namespace internal {
class CalleeDigests;
}  // namespace internal

using TypeSpan = absl::Span<const TensorType>;

class Primitive {
 public:
  template <typename T>
    requires requires { T::kName; }
  Primitive(T primitive)  // NOLINT(google-explicit-constructor)
      : self_(std::make_shared<const Model<T>>(std::move(primitive))) {}

  // The struct's name, as saved in files.
  std::string_view name() const { return self_->name(); }
  // The name that users know: "Add" for an Elementwise that adds.
  std::string_view label() const { return self_->label(); }
  std::vector<Attribute> attributes() const { return self_->attributes(); }
  // The graphs that it runs.
  std::vector<GraphId> callees() const { return self_->callees(); }

  // The types of its outputs. The callees must be graphs of `program`.
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const {
    return self_->Infer(operands, program);
  }

  // The operands that it may overwrite, ascending. Infer must have succeeded.
  std::vector<int32_t> ByRefSlots(const Program& program) const {
    return self_->ByRefSlots(program);
  }

  // The struct, or null if this is another primitive.
  template <typename T>
  const T* As() const {
    return name() == T::kName ? static_cast<const T*>(self_->get()) : nullptr;
  }

  bool operator==(const Primitive& other) const {
    return name() == other.name() && attributes() == other.attributes();
  }

 private:
  friend class internal::CalleeDigests;

  class Interface {
   public:
    virtual ~Interface() = default;
    virtual const void* get() const = 0;
    virtual std::string_view name() const = 0;
    virtual std::string_view label() const = 0;
    virtual std::vector<Attribute> attributes() const = 0;
    virtual std::vector<GraphId> callees() const = 0;
    virtual absl::StatusOr<std::vector<TensorType>> Infer(
        TypeSpan operands, const Program& program) const = 0;
    virtual std::vector<int32_t> ByRefSlots(const Program& program) const = 0;
  };

  template <typename T>
  class Model;

  static absl::Status WrongOperandCount(int expected, TypeSpan operands);
  static absl::StatusOr<std::vector<TensorType>> OneResult(
      absl::StatusOr<TensorType> type);

  std::shared_ptr<const Interface> self_;
  uint64_t callee_digest_ = 0;  // Of the graphs that it was made for, if known.
};

template <typename T>
class Primitive::Model final : public Interface {
 public:
  explicit Model(T primitive) : self_(std::move(primitive)) {}

  const void* get() const override { return &self_; }
  std::string_view name() const override { return T::kName; }

  std::string_view label() const override {
    if constexpr (requires { self_.Label(); }) return self_.Label();
    return T::kName;
  }

  std::vector<Attribute> attributes() const override {
    std::vector<Attribute> result;
    T::Fields(self_, [&](const char* name, const auto& field) {
      result.push_back({name, ToAttributeValue(field)});
    });
    return result;
  }

  std::vector<GraphId> callees() const override {
    if constexpr (requires { self_.Callees(); }) return self_.Callees();
    return {};
  }

  absl::StatusOr<std::vector<TensorType>> Infer(
      TypeSpan operands, const Program& program) const override {
    if constexpr (requires { self_.Infer(operands, program); }) {
      return self_.Infer(operands, program);
    } else if constexpr (requires { self_.Infer(operands); }) {
      return OneResult(self_.Infer(operands));
    } else {
      return InferFixed(&T::Infer, operands);
    }
  }

  std::vector<int32_t> ByRefSlots(const Program& program) const override {
    if constexpr (requires { self_.ByRefSlots(program); }) {
      return self_.ByRefSlots(program);
    }
    return {};
  }

 private:
  template <typename... Types>
  absl::StatusOr<std::vector<TensorType>> InferFixed(
      absl::StatusOr<TensorType> (T::*)(Types...) const,
      TypeSpan operands) const {
    if (operands.size() != sizeof...(Types)) {
      return WrongOperandCount(sizeof...(Types), operands);
    }
    return [&]<size_t... kSlot>(std::index_sequence<kSlot...>) {
      return OneResult(self_.Infer(operands[kSlot]...));
    }(std::index_sequence_for<Types...>());
  }

  T self_;
};

}  // namespace sluice

#endif  // SLUICE_IR_PRIMITIVE_H_
