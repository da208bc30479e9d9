#include "runtime/api/Guest.h"

#ifdef KERF_HAS_CPU
#include "runtime/cpu/Mpi.h"

#include <cstdlib>
#include <omp.h>
#include <unistd.h>
#endif

namespace kerf::runtime {

#ifdef KERF_HAS_CPU

void keepMpiRunning() {
  int isRunning = 0, provided = 0;
  cpu::checkMpi(MPI_Initialized(&isRunning));
  if (isRunning)
    return;
  cpu::checkMpi(
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
  // Finalising waits for the other ranks, which a rank that fails must not do:
  // its exit is what makes the launcher end them. A data loader's forks are no
  // ranks.
  static const pid_t kRank = getpid();
  on_exit(
      [](int status, void *) {
        int isOver = 0;
        MPI_Finalized(&isOver);
        if (status == 0 && !isOver && getpid() == kRank)
          MPI_Finalize();
      },
      nullptr);
}

static int exchangeThreads(int threads) {
  int before = omp_get_max_threads();
  if (threads > 0)
    omp_set_num_threads(threads);
  return before;
}

#else

void keepMpiRunning() {}
static int exchangeThreads(int threads) { return threads; }

#endif

OwnThreads::OwnThreads(int &threads)
    : own(threads), outside(exchangeThreads(threads)) {}
OwnThreads::~OwnThreads() { own = exchangeThreads(outside); }

} // namespace kerf::runtime
