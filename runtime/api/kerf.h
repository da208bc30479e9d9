// Kerf's runtime for a training loop of one's own, in C or through any language
// that can call C. Link `Kerf::Runtime`, which is libkerf.so.
//
// A process is one rank. An executable for several needs that many processes,
// started by mpirun, srun or, for CUDA, torchrun. They make the same calls in
// the same order, each with the whole batch, and get the same results. A model
// is used by the thread that loaded it.

#ifndef KERF_RUNTIME_API_KERF_H
#define KERF_RUNTIME_API_KERF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTNEXTLINE(performance-enum-size)
typedef enum KerfStatus {
  KerfOk = 0,
  /// The work could not be done. With several ranks, end the process.
  KerfFailed = 1,
  /// A file or an argument is wrong, and nothing has changed.
  KerfBadInput = 2,
  /// The loss or a gradient is not finite, and nothing has changed.
  KerfNotFinite = 3,
} KerfStatus;

/// What went wrong in this thread's last call that did not return `KerfOk`.
const char *kerfLastError(void);

typedef struct KerfModel KerfModel;

/// Dense and row-major, in the host's memory.
typedef struct KerfTensor {
  const char *name;
  /// As safetensors spells it: F32, BF16, F16, F64, I64, I32, I16, I8, U8 or
  /// BOOL.
  const char *type;
  size_t dimensions;
  const int64_t *shape;
  const void *data;
} KerfTensor;

/// These are the flags of `kerf run`. Zero stands for a flag's default.
typedef struct KerfLoadOptions {
  const char *weights, *resume;
  const uint64_t *seed;
  int64_t threads;
} KerfLoadOptions;

/// `options` may be null.
KerfStatus kerfLoad(const char *executable, const KerfLoadOptions *options,
                    KerfModel **model);
/// `model` may be null.
void kerfClose(KerfModel *model);

/// They mean what they do in `torch.optim` and `clip_grad_norm_`.
typedef struct KerfSettings {
  double learningRate, weightDecay;
  /// Infinity clips nothing.
  double clip;
  /// Whether weights of fewer than two dimensions decay: norms and biases.
  bool decaysVectors;
} KerfSettings;

typedef struct KerfState {
  int64_t rank, ranks;
  int64_t batchRows;
  /// The names of the inputs that have no default, in the model's order.
  const char *const *inputs;
  size_t inputCount;
  /// Since the start of training.
  int64_t stepsTaken;
  /// False for `--mode forward`.
  bool trains;
  /// What `kerf run` would use for the next step.
  KerfSettings defaults;
} KerfState;

/// All zeros for a null model.
KerfState kerfState(const KerfModel *model);

/// From before the update, and before clipping.
typedef struct KerfStepResult {
  double loss, gradientNorm;
} KerfStepResult;

// A batch may have fewer rows than `batchRows` in forward mode, and in training
// if the loss ignores some labels, as a language model's does.

/// Trains on one batch. `settings` and `result` may be null.
KerfStatus kerfStep(KerfModel *model, const KerfTensor *inputs, size_t count,
                    const KerfSettings *settings, KerfStepResult *result);

/// The loss of a model that trains, without dropout or an update.
KerfStatus kerfEvaluate(KerfModel *model, const KerfTensor *inputs,
                        size_t count, double *loss);

/// The whole results of a model in forward mode, as F32, I32 or BOOL. They last
/// until it runs again or is closed.
KerfStatus kerfForward(KerfModel *model, const KerfTensor *inputs, size_t count,
                       const KerfTensor **outputs, size_t *outputCount);

/// Writes what `kerf run --save` does.
KerfStatus kerfSave(KerfModel *model, const char *folder);

#ifdef __cplusplus
}
#endif

#endif // KERF_RUNTIME_API_KERF_H
