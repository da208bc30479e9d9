// Preloaded by test_checkpoints.py. Prints each fsync and rename on standard
// error, and is killed just before the one whose number is KILL_AT_CALL.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void count(void) {
  static long calls;
  const char *last = getenv("KILL_AT_CALL");
  if (last && ++calls == strtol(last, NULL, 10))
    raise(SIGKILL);
}

int fsync(int file) {
  count();
  char link[64], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) < 0)
    abort();
  fprintf(stderr, "fsync %s\n", path);
  return (int)syscall(SYS_fsync, file);
}

int rename(const char *from, const char *to) {
  count();
  fprintf(stderr, "rename %s %s\n", from, to);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
