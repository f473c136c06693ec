#include "python/bindings/module.h"

NB_MODULE(_core, m) {
  using namespace sluice::python;  // NOLINT(google-build-using-namespace)
  // A daemon thread or a cycle may hold objects until the process ends.
  nb::set_leak_warnings(false);
  DefineTensors(m);
  DefinePrograms(m);
  DefineSessions(m);
  DefineControlFlow(m);
  DefineBuilder(m);
  DefineOps(m);
  DefineLayers(m);
  DefineTraining(m);
  DefineReplicas(m);
}
