// The C API for Python, call for call. kerf/model.py is what users see.

#include <kerf.h>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <span>
#include <vector>

namespace nb = nanobind;

namespace {

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Arrays = std::map<std::string, Array>;
using Code = nb::dlpack::dtype_code;

/// Runs a call while other Python threads go on, and raises what its status
/// stands for.
void call(auto &&function) {
  KerfStatus status = [&] {
    nb::gil_scoped_release release;
    return function();
  }();
  if (status == KerfOk)
    return;
  const char *kind = status == KerfBadInput    ? "InputError"
                     : status == KerfNotFinite ? "NotFiniteError"
                                               : "FailedError";
  nb::object error = nb::module_::import_("kerf.errors").attr(kind);
  PyErr_Format(error.ptr(), "%s", kerfLastError());
  throw nb::python_error();
}

std::string nameOf(nb::dlpack::dtype type) {
  static const std::map<Code, std::string> kLetters = {{Code::Int, "I"},
                                                       {Code::UInt, "U"},
                                                       {Code::Float, "F"},
                                                       {Code::Bfloat, "BF"},
                                                       {Code::Complex, "C"}};
  auto code = static_cast<Code>(type.code);
  if (code == Code::Bool)
    return "BOOL";
  return (kLetters.contains(code) ? kLetters.at(code) : "F") +
         std::to_string(type.bits);
}

/// It must not outlive the arrays.
struct Batch {
  explicit Batch(const Arrays &arrays) {
    types.reserve(arrays.size());
    for (const auto &[name, array] : arrays)
      tensors.push_back({name.c_str(),
                         types.emplace_back(nameOf(array.dtype())).c_str(),
                         array.ndim(), array.shape_ptr(), array.data()});
  }

  std::vector<std::string> types;
  std::vector<KerfTensor> tensors;
};

nb::object copyToNumpy(const KerfTensor &tensor) {
  std::string_view type = tensor.type;
  std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.dimensions);
  return nb::ndarray<nb::numpy>(const_cast<void *>(tensor.data), shape.size(),
                                shape.data(), {}, nullptr,
                                type == "F32"   ? nb::dtype<float>()
                                : type == "I32" ? nb::dtype<int32_t>()
                                                : nb::dtype<bool>())
      .cast(nb::rv_policy::copy);
}

class Model {
public:
  Model(const std::string &executable, const std::string &weights,
        const std::string &resume, std::optional<uint64_t> seed,
        int64_t threads) {
    KerfLoadOptions options{weights.c_str(), resume.c_str(),
                            seed ? &*seed : nullptr, threads};
    KerfModel *loaded = nullptr;
    call([&] { return kerfLoad(executable.c_str(), &options, &loaded); });
    model.reset(loaded);
  }

  KerfState state() const { return kerfState(model.get()); }

  KerfStepResult step(const Arrays &arrays, const KerfSettings &settings) {
    Batch batch(arrays);
    KerfStepResult result{};
    call([&] {
      return kerfStep(model.get(), batch.tensors.data(), arrays.size(),
                      &settings, &result);
    });
    return result;
  }

  double evaluate(const Arrays &arrays) {
    Batch batch(arrays);
    double loss = 0;
    call([&] {
      return kerfEvaluate(model.get(), batch.tensors.data(), arrays.size(),
                          &loss);
    });
    return loss;
  }

  nb::dict forward(const Arrays &arrays) {
    Batch batch(arrays);
    const KerfTensor *outputs = nullptr;
    size_t count = 0;
    call([&] {
      return kerfForward(model.get(), batch.tensors.data(), arrays.size(),
                         &outputs, &count);
    });
    nb::dict result;
    for (const KerfTensor &output : std::span(outputs, count))
      result[output.name] = copyToNumpy(output);
    return result;
  }

  void save(const std::string &folder) {
    call([&] { return kerfSave(model.get(), folder.c_str()); });
  }

private:
  std::unique_ptr<KerfModel, decltype(&kerfClose)> model{nullptr, kerfClose};
};

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_kerf, module) {
  // A model that is still open at exit is no leak.
  nb::set_leak_warnings(false);
  nb::class_<KerfSettings>(module, "Settings")
      .def_rw("lr", &KerfSettings::learningRate)
      .def_rw("weight_decay", &KerfSettings::weightDecay)
      .def_rw("clip", &KerfSettings::clip)
      .def_rw("decays_vectors", &KerfSettings::decaysVectors);
  nb::class_<KerfState>(module, "State")
      .def_ro("rank", &KerfState::rank)
      .def_ro("ranks", &KerfState::ranks)
      .def_ro("batch_rows", &KerfState::batchRows)
      .def_prop_ro("inputs",
                   [](const KerfState &state) {
                     return std::vector<std::string>(
                         state.inputs, state.inputs + state.inputCount);
                   })
      .def_ro("steps_taken", &KerfState::stepsTaken)
      .def_rw("defaults", &KerfState::defaults);
  nb::class_<KerfStepResult>(module, "StepResult")
      .def_ro("loss", &KerfStepResult::loss)
      .def_ro("gradient_norm", &KerfStepResult::gradientNorm);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::string &, const std::string &,
                    const std::string &, std::optional<uint64_t>, int64_t>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("state", &Model::state)
      .def("step", &Model::step)
      .def("evaluate", &Model::evaluate)
      .def("forward", &Model::forward)
      .def("save", &Model::save);
}
