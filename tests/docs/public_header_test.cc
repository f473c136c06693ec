// Compiles only while sluice.h reaches no header of a backend's libraries.

#include "sluice/sluice.h"  // IWYU pragma: keep

#if defined(HWY_MAJOR) || defined(__TBB_detail__config_H) || \
    defined(CUDA_VERSION) || defined(CUDART_VERSION) ||      \
    defined(GOOGLE_PROTOBUF_VERSION) || defined(DLPACK_MAJOR_VERSION)
#error "sluice.h must not expose Highway, oneTBB, CUDA, protobuf or DLPack"
#endif
