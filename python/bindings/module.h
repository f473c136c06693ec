// The parts of the module sluice._core, each in the file of its name.

#ifndef SLUICE_PYTHON_BINDINGS_MODULE_H_
#define SLUICE_PYTHON_BINDINGS_MODULE_H_

#include <utility>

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
void DefineReplicas(nb::module_& m);

// A family's function may refer to a session of that family. So each object
// holds what it needs in an attribute, where Python's collector sees the cycle.
inline constexpr char kRetained[] = "_retained";

inline void Retain(nb::handle owner, nb::handle needed) {
  owner.attr(kRetained) = needed;
}

template <typename T>
nb::typed<nb::object, T> Retaining(T value, nb::handle needed) {
  nb::object owner = nb::cast(std::move(value));
  Retain(owner, needed);
  return owner;
}

// For __eq__, which must take an object of any class.
template <typename T>
bool Equals(const T& self, nb::handle other) {
  return nb::isinstance<T>(other) && self == nb::cast<T>(other);
}

// What a body returned: None, a tensor, or a sequence of tensors and Nones.
Tensors ReturnedTensors(nb::handle result);

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_MODULE_H_
