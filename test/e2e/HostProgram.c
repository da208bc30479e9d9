// Calls the C API from a program that uses MPI itself, and with bad arguments.
// It takes an executable of tiny-llama for two stages and one row of four
// tokens.

#undef NDEBUG
#include <assert.h>
#include <kerf.h>
#include <mpi.h>
#include <string.h>

static bool refused(KerfStatus status, const char *words) {
  return status == KerfBadInput && strstr(kerfLastError(), words);
}

static void checkBadArguments(KerfModel *model, KerfTensor good) {
  KerfTensor twice[] = {good, good}, bad = good;
  assert(refused(kerfStep(NULL, &good, 1, NULL, NULL), "the model is null"));
  assert(refused(kerfStep(model, NULL, 1, NULL, NULL), "the batch is null"));
  assert(refused(kerfStep(model, twice, 2, NULL, NULL), "twice"));
  assert(refused(kerfEvaluate(model, &good, 1, NULL), "the loss is null"));
  assert(refused(kerfSave(model, NULL), "the folder is null"));
  bad.type = "int32";
  assert(refused(kerfStep(model, &bad, 1, NULL, NULL), "has type int32"));
  bad = good;
  bad.data = NULL;
  assert(refused(kerfStep(model, &bad, 1, NULL, NULL), "its data is null"));
  bad.shape = (int64_t[]){INT64_MAX, 4};
  assert(
      refused(kerfStep(model, &bad, 1, NULL, NULL), "cannot have the shape"));
  assert(kerfState(NULL).ranks == 0 && kerfState(model).stepsTaken == 0);
}

int main(int argc, char **argv) {
  int provided, rank, received = -1;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Request request;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
            &request);

  KerfModel *model;
  assert(refused(kerfLoad(NULL, NULL, &model), "path is null") && !model);
  assert(kerfLoad(argv[1], NULL, &model) == KerfOk);
  KerfTensor batch = {"input_ids", "I32", 2, (int64_t[]){1, 4},
                      (int32_t[]){1, 2, 3, 4}};
  checkBadArguments(model, batch);

  // One rank's mistake must not leave the other waiting.
  assert(refused(kerfStep(model, rank == 0 ? &batch : NULL, 1, NULL, NULL),
                 rank == 0 ? "another rank has refused" : "is null"));

  KerfStepResult step;
  double loss;
  assert(kerfStep(model, &batch, 1, NULL, &step) == KerfOk);
  assert(kerfEvaluate(model, &batch, 1, &loss) == KerfOk && loss < step.loss);
  kerfClose(model);

  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  assert(received == 1 - rank);
  return MPI_Finalize();
}
