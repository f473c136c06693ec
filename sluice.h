// Sluice: build a tensor program, order it for the least memory, and run it on
// the CPU or as one CUDA Graph.
//
// This header is the public API, apart from the namespaces named `internal`.

#ifndef SLUICE_SLUICE_H_
#define SLUICE_SLUICE_H_

// IWYU pragma: begin_exports
#include "sluice/backends/byte_text.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/backends/replicas.h"
#include "sluice/backends/runtime.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/program.h"
#include "sluice/ir/program_family.h"
#include "sluice/ir/streams.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/proto/onnx/description.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/transforms/compose/embed.h"
#include "sluice/transforms/narrow/narrow_weights.h"
#include "sluice/transforms/rewriter.h"
// IWYU pragma: end_exports

#endif  // SLUICE_SLUICE_H_
