/* The log of events, and the way back into Python. */
#include "library.h"

#include <execinfo.h>
#include <sys/mman.h>

#define MOST_EVENTS (1 << 25) /* between two readings; pages that are never reached cost nothing */

struct shared state;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock_after_fork(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

API int whyoom_start(void) {
  void *log = mmap(0, MOST_EVENTS * sizeof(struct event), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (log == MAP_FAILED) return 0;
  state.log = log;
  pthread_atfork(0, 0, unlock_after_fork);
  return MOST_EVENTS;
}

void log_event(enum kind kind, int on, int64_t a, int64_t b, int64_t c) {
  if (!state.log) return;
  pthread_mutex_lock(&lock);
  if (state.logged == MOST_EVENTS) abort();
  state.log[state.logged] = (struct event){kind, on, a, b, c};
  if (kind != FREED) state.notable = state.logged + 1;
  __atomic_store_n(&state.logged, state.logged + 1, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&lock);
}

/* Start the log again from its beginning, if it has been read to its end. */
API int whyoom_rewind(int64_t read) {
  pthread_mutex_lock(&lock);
  int is_read = state.logged == read;
  if (is_read) state.logged = state.notable = 0;
  pthread_mutex_unlock(&lock);
  return is_read;
}

int ask_python(const char *call, int64_t *arguments) {
  return state.ask_python ? state.ask_python(call, arguments) : NO_DEVICE;
}

/* Every real copy of the CUDA runtime asks for these undocumented tables first, and gives up without them. So all
 * calls that this library lacks end here. The last frame in the asking library is the one that was called. */
API int cuGetExportTable(void) {
  void *frames[64], *entry = CALLER;
  Dl_info asking, found;
  int count = backtrace(frames, 64);
  if (dladdr(CALLER, &asking))
    for (int i = 0; i < count; i++)
      if (dladdr(frames[i], &found) && found.dli_fbase == asking.dli_fbase) entry = frames[i];
  log_event(UNKNOWN, device, 0, (int64_t)entry, 0);
  return NOT_FOUND;
}

static int unknown_entry_point(void) {
  log_event(UNKNOWN, device, 0, (int64_t)CALLER, 0);
  return NOT_FOUND;
}

/* The newest form of a driver function, and only ever one of this library's. */
static int find(const char *name, void **out, int *status) {
  static void *self;
  Dl_info found;
  char newer[128];
  if (!self && dladdr(&state, &found)) self = dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  *out = strlen(name) < 120 ? dlsym(self, strcat(strcpy(newer, name), "_v2")) : 0;
  if (!*out) *out = dlsym(self, name);
  if (!*out) *out = unknown_entry_point;
  if (status) *status = 0;
  return 0;
}

API int cuGetProcAddress(const char *name, void **out) { return find(name, out, 0); }
API int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
  return find(name, out, status);
}
API int cudaGetDriverEntryPoint(const char *name, void **out, uint64_t flags, int *status) {
  return find(name, out, state.version < 12000 ? 0 : status);
}
API int cudaGetDriverEntryPointByVersion(const char *name, void **out, int version, uint64_t flags, int *status) {
  return find(name, out, status);
}
