// The list of all primitives, for code that must handle every one.

#ifndef SLUICE_OPS_PRIMITIVES_CATALOG_H_
#define SLUICE_OPS_PRIMITIVES_CATALOG_H_

#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/attribute.h"
#include "sluice/ir/collectives.h"   // IWYU pragma: export
#include "sluice/ir/control_flow.h"  // IWYU pragma: export
#include "sluice/ir/primitive.h"
#include "sluice/ir/streams.h"                 // IWYU pragma: export
#include "sluice/ops/primitives/primitives.h"  // IWYU pragma: export

namespace sluice::prim {

// std::visit over it fails to compile while a primitive has no overload.
using Any = std::variant<
    const Elementwise*, const Cast*, const Assign*, const Iota*,
    const Broadcast*, const Reshape*, const Transpose*, const Slice*,
    const Pad*, const Concat*, const DynamicSlice*, const DynamicUpdate*,
    const Gather*, const Scatter*, const Reduce*, const Scan*, const ArgSort*,
    const Dequantize*, const MatMul*, const Conv*, const Pool*, const Launch*,
    const Call*, const If*, const Switch*, const Repeat*, const While*,
    const Receive*, const Send*, const Collective*, const ReplicaIndex*>;

// Refuses a primitive that is none of the above.
absl::Status CheckKnown(const Primitive& primitive);

// The struct inside `primitive`, which must be one of the above.
Any Unwrap(const Primitive& primitive);

std::vector<std::string_view> AllNames();

// The inverse of Primitive::name() and attributes(). An unknown name and an
// unknown, missing or ill-typed attribute are refused.
absl::StatusOr<Primitive> Make(std::string_view name,
                               absl::Span<const Attribute> attributes);

}  // namespace sluice::prim

#endif  // SLUICE_OPS_PRIMITIVES_CATALOG_H_
