// Preloaded by test_faults.py. Rank 1 runs the shell command FAULT_IN_START
// before its main, and FAULT_IN_SAVE when it first syncs a file.

#define _GNU_SOURCE
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void runFault(const char *variable) {
  const char *rank = getenv("OMPI_COMM_WORLD_RANK");
  char *arguments[] = {"sh", "-c", getenv(variable), NULL};
  if (!rank || strcmp(rank, "1") != 0 || !arguments[2])
    return;
  unsetenv("LD_PRELOAD");
  pid_t shell = 0;
  if (posix_spawn(&shell, "/bin/sh", NULL, NULL, arguments, environ) != 0)
    abort();
  waitpid(shell, NULL, 0);
}

__attribute__((constructor)) static void start(void) {
  runFault("FAULT_IN_START");
}

int fsync(int file) {
  static int calls;
  if (calls++ == 0)
    runFault("FAULT_IN_SAVE");
  return (int)syscall(SYS_fsync, file);
}
