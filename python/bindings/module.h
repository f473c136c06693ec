// The parts of the module sluice._core, each in the file of its name.

#ifndef SLUICE_PYTHON_BINDINGS_MODULE_H_
#define SLUICE_PYTHON_BINDINGS_MODULE_H_

#include "python/bindings/casters.h"  // IWYU pragma: export

namespace sluice::python {

void DefineTensors(nb::module_& m);
void DefinePrograms(nb::module_& m);
void DefineSessions(nb::module_& m);
void DefineControlFlow(nb::module_& m);
void DefineBuilder(nb::module_& m);
void DefineOps(nb::module_& m);
void DefineLayers(nb::module_& m);
void DefineTraining(nb::module_& m);

// What a body returned: None, a tensor, or a sequence of tensors and Nones.
Tensors ReturnedTensors(nb::handle result);

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_MODULE_H_
