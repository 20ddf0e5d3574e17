// Preloaded into a daemon, this moves its wall clock and nobody else's. Time namespaces cannot move that clock.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void find_real(void) { real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime"); }

// The offset is a file's modification time, which changes atomically and is read without a descriptor.
int clock_gettime(clockid_t clock, struct timespec *time) {
  struct stat offset;
  int result = real_clock_gettime(clock, time);
  if (clock == CLOCK_REALTIME && stat(getenv("CLOCK_OFFSET"), &offset) == 0) time->tv_sec += offset.st_mtime;
  return result;
}
