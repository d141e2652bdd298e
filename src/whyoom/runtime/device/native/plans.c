/* The plans of cuBLASLt and cuDNN. Every problem has one, and Python says how much workspace it wants. */
#include "library.h"

#include <sys/mman.h>

API int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                       int wanted, void *results, int *found) {
  memset(results, 0, 96), *found = 1;
  return 0;
}
API int cublasGetPointerMode_v2(void *handle, int *mode) { *mode = 0; return 0; }
API int cublasGetMathMode(void *handle, int *mode) { *mode = 0; return 0; }

/* These tell the host that their arguments were sound, through one of them. */
#define SOUND(name, at) API int cublas##name##Batched(WORDS(PARAMETER)) { return *(int *)word##at = 0; }
#define SOLVERS(type) SOUND(type##geqrf, 6) SOUND(type##gels, 9) SOUND(type##getrs, 9)
SOLVERS(S) SOLVERS(D) SOLVERS(C) SOLVERS(Z)

/* ---- cuDNN's graph interface: descriptors that remember only whether they lead to the plan without a workspace ---- */

enum attribute { HEURISTICS_RESULTS = 202, PLAN_ENGINE_CONFIG = 401, PLAN_WORKSPACE_SIZE = 402, CONFIG_ENGINE = 300,
                 CONFIG_WORKSPACE_SIZE = 303, CONFIG_SHARED_MEMORY = 304, ENGINE_GLOBAL_INDEX = 1301, GRAPH_ENGINE_COUNT = 802 };
struct descriptor { int is_lean; int64_t workspace; };

API int cudnnBackendCreateDescriptor(int type, struct descriptor **out) {
  *out = calloc(1, sizeof **out), (*out)->workspace = -1;
  return 0;
}
API int cudnnBackendDestroyDescriptor(struct descriptor *descriptor) { free(descriptor); return 0; }

API int cudnnBackendSetAttribute(struct descriptor *descriptor, int name, int type, int64_t count, struct descriptor **given) {
  if (name == PLAN_ENGINE_CONFIG) descriptor->is_lean = (*given)->is_lean;
  return 0;
}

API int cudnnBackendGetAttribute(struct descriptor *descriptor, int name, int type, int64_t wanted, int64_t *count, void *out) {
  int64_t found = 1, number = 0;
  if (name == CONFIG_SHARED_MEMORY) return *(int32_t *)out = 0;
  if (name == HEURISTICS_RESULTS) {
    ask_python("cudnn-plan", 0);
    found += state.optional && state.workspace && wanted != 1;
    if (out && wanted > 1 && found > 1) ((struct descriptor **)out)[1]->is_lean = 1;
  } else if (name == PLAN_WORKSPACE_SIZE || name == CONFIG_WORKSPACE_SIZE) {
    if (descriptor->workspace < 0) descriptor->workspace = descriptor->is_lean ? 0 : state.workspace;
    number = descriptor->workspace;
  } else if (name == GRAPH_ENGINE_COUNT) {
    number = 1;
  } else if (name != CONFIG_ENGINE && name != ENGINE_GLOBAL_INDEX) {
    found = 0; /* no notes, knobs or text */
  }
  if (out && found && name != HEURISTICS_RESULTS && name != CONFIG_ENGINE) *(int64_t *)out = number;
  if (count) *count = found;
  return 0;
}

/* cuSOLVER works out its buffers' sizes on the host, so the user's own copy is left to answer. It wants only a handle
 * whose fields are not null. Some are the card's limits, so both halves of its address have to be above zero. */
API int cusolverDnCreate(void ***out) {
  static void **fields;
  if (!fields) fields = mmap((void *)0x700000010000, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fields == MAP_FAILED) return OUT_OF_MEMORY;
  for (size_t i = 0; i < (1 << 16) / sizeof *fields; i++) fields[i] = fields;
  open_context(), *out = fields;
  return 0;
}
