#include "runtime/api/kerf.h"

#include "runtime/api/Guest.h"
#include "runtime/api/Session.h"

using namespace kerf;
using namespace kerf::runtime;

struct KerfModel {
  std::unique_ptr<Session> session;
  int threads = 0;
  /// After a failure the other ranks may be anywhere, and cannot be waited for.
  std::string failure;
  std::vector<const char *> inputs;
  std::vector<WholeOutput> outputs;
  std::vector<KerfTensor> outputViews;
};

static thread_local std::string lastError;

static KerfStatus attempt(const std::function<void()> &work) {
  try {
    work();
    return KerfOk;
  } catch (const InputError &error) {
    lastError = error.what();
    return KerfBadInput;
  } catch (const NotFinite &error) {
    lastError = error.what();
    return KerfNotFinite;
  } catch (const std::bad_alloc &) {
    lastError = "the host is out of memory";
  } catch (const std::exception &error) {
    lastError = error.what();
  }
  return KerfFailed;
}

static void require(const void *pointer, const std::string &name) {
  if (!pointer)
    throw InputError(name + " is null");
}

static KerfStatus attempt(KerfModel *model,
                          const std::function<void(Session &)> &work) {
  KerfStatus status = attempt([&] {
    require(model, "the model");
    if (!model->failure.empty())
      throw Failure(model->failure);
    OwnThreads threads(model->threads);
    work(*model->session);
  });
  if (status == KerfFailed && model &&
      rankCount(model->session->manifest()) > 1)
    model->failure = lastError;
  return status;
}

static format::TensorView viewOf(const KerfTensor &tensor) {
  static const std::map<std::string, int64_t> kWidths = {
      {"F64", 8}, {"F32", 4}, {"BF16", 2}, {"F16", 2}, {"I64", 8},
      {"I32", 4}, {"I16", 2}, {"I8", 1},   {"U8", 1},  {"BOOL", 1}};
  std::string name = "the batch: '" + std::string(tensor.name) + "'";
  require(tensor.type, name + ": its type");
  auto width = kWidths.find(tensor.type);
  if (width == kWidths.end())
    throw InputError(
        name + " has type " + tensor.type +
        ", but needs F32, BF16, F16, F64, I64, I32, I16, I8, U8 or BOOL");
  if (tensor.dimensions > 0)
    require(tensor.shape, name + ": its shape");
  format::Shape shape(tensor.shape, tensor.shape + tensor.dimensions);
  int64_t bytes = width->second;
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      throw InputError(name + " cannot have the shape " +
                       format::toString(shape));
  if (bytes > 0)
    require(tensor.data, name + ": its data");
  return {tensor.type,
          shape,
          {static_cast<const std::byte *>(tensor.data),
           static_cast<size_t>(bytes)}};
}

static format::TensorViews viewsOf(const KerfTensor *inputs, size_t count) {
  if (count > 0)
    require(inputs, "the batch");
  format::TensorViews views;
  for (const KerfTensor &tensor : std::span(inputs, count)) {
    require(tensor.name, "a tensor's name");
    if (!views.emplace(tensor.name, viewOf(tensor)).second)
      throw InputError("the batch has '" + std::string(tensor.name) +
                       "' twice");
  }
  return views;
}

const char *kerfLastError() { return lastError.c_str(); }

KerfStatus kerfLoad(const char *executable, const KerfLoadOptions *options,
                    KerfModel **model) {
  return attempt([&] {
    require(static_cast<const void *>(model), "the place for the model");
    *model = nullptr;
    require(executable, "the executable's path");
    KerfLoadOptions given = options ? *options : KerfLoadOptions{};
    RunOptions run;
    run.executable = executable;
    run.weights = given.weights ? given.weights : "";
    run.resume = given.resume ? given.resume : "";
    run.threads = given.threads;
    if (given.seed)
      run.seed = *given.seed;
    auto made = std::make_unique<KerfModel>();
    OwnThreads threads(made->threads);
    made->session = std::make_unique<Session>(run);
    for (const format::Input &input : made->session->manifest().inputs)
      if (!input.defaultInput && !input.defaultValue)
        made->inputs.push_back(input.name.c_str());
    *model = made.release();
  });
}

void kerfClose(KerfModel *model) {
  if (model && model->failure.empty())
    delete model;
}

KerfState kerfState(const KerfModel *model) {
  if (!model)
    return {};
  const Session &session = *model->session;
  const format::Manifest &manifest = session.manifest();
  StepSettings next = session.defaults();
  return {.rank = session.rank(),
          .ranks = rankCount(manifest),
          .batchRows = batchRows(manifest),
          .inputs = model->inputs.data(),
          .inputCount = model->inputs.size(),
          .stepsTaken = session.stepsTaken(),
          .trains = manifest.mode == format::Mode::Train,
          .defaults = {next.learningRate, next.weightDecay, next.clip,
                       next.decaysVectors}};
}

KerfStatus kerfStep(KerfModel *model, const KerfTensor *inputs, size_t count,
                    const KerfSettings *settings, KerfStepResult *result) {
  return attempt(model, [&](Session &session) {
    KerfSettings chosen = settings ? *settings : kerfState(model).defaults;
    StepResult step = session.step([&] { return viewsOf(inputs, count); },
                                   {.learningRate = chosen.learningRate,
                                    .weightDecay = chosen.weightDecay,
                                    .decaysVectors = chosen.decaysVectors,
                                    .clip = chosen.clip});
    if (result)
      *result = {step.loss.value_or(0), step.gradientNorm.value_or(0)};
  });
}

KerfStatus kerfEvaluate(KerfModel *model, const KerfTensor *inputs,
                        size_t count, double *loss) {
  return attempt(model, [&](Session &session) {
    float value = session.evaluate([&] {
      require(loss, "the place for the loss");
      return viewsOf(inputs, count);
    });
    *loss = value;
  });
}

KerfStatus kerfForward(KerfModel *model, const KerfTensor *inputs, size_t count,
                       const KerfTensor **outputs, size_t *outputCount) {
  return attempt(model, [&](Session &session) {
    model->outputs = session.forward([&] {
      require(static_cast<const void *>(outputs), "the place for the outputs");
      require(outputCount, "the place for their number");
      return viewsOf(inputs, count);
    });
    model->outputViews.clear();
    for (const WholeOutput &output : model->outputs)
      model->outputViews.push_back({output.name.c_str(), output.dtype.c_str(),
                                    output.shape.size(), output.shape.data(),
                                    output.bytes.data()});
    *outputs = model->outputViews.data();
    *outputCount = model->outputViews.size();
  });
}

KerfStatus kerfSave(KerfModel *model, const char *folder) {
  return attempt(model, [&](Session &session) {
    require(folder, "the folder");
    session.save(folder);
  });
}
