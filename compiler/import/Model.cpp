#include "compiler/import/Model.h"

#include "compiler/import/Families.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <filesystem>

namespace fs = std::filesystem;

namespace kerf::import {

static const Json &builtIn() {
  static const Json kConfigs = Json::parse(
#include "BuiltIn.json.inc"
  );
  return kConfigs;
}

Words builtInModels() { return JsonObject(builtIn(), "").keys(); }

/// An entry is a config, or the differences from the entry that it is `like`.
static Json builtInConfig(const std::string &name) {
  Json entry = builtIn().at(name);
  if (!entry.contains("like"))
    return entry;
  Json config = builtInConfig(entry["like"].get<std::string>());
  entry.erase("like");
  config.merge_patch(entry);
  return config;
}

/// Saved weights are f32, and `from_pretrained` converts them to the type that
/// the config names. It must not look for scales or for code beside them.
static std::string savedConfig(Json config) {
  config.erase("quantization_config");
  config.erase("auto_map");
  config["dtype"] = "float32";
  if (config.contains("torch_dtype"))
    config["torch_dtype"] = "float32";
  return config.dump(2) + "\n";
}

static const Family &findFamily(Config &config) {
  Words types;
  for (const Family &family : kFamilies)
    types.emplace_back(family.modelType);
  if (!config.has("model_type"))
    throw InputError(config.source() +
                     ": \"model_type\" is missing; it needs " + either(types) +
                     kExportAdvice);
  const auto *found = std::ranges::find(kFamilies, config.text("model_type"),
                                        &Family::modelType);
  if (found == kFamilies.end())
    config.refuse("model_type", ", but from a config Kerf builds only " +
                                    either(types) + kExportAdvice);
  return *found;
}

static Model fromConfig(const std::string &name, const JsonObject &fields) {
  Config config(fields);
  Decoder decoder = findFamily(config).describe(config);
  bool isQuantised =
      config.has("quantization_config") && !config.isOff("quantization_config");
  config.refuseUnreadStructure();
  return {name,           config.source(),
          decoder,        {{"config.json", savedConfig(fields.json())}},
          config.dropout, isQuantised};
}

static Model fromFile(const std::string &name, const fs::path &path) {
  if (path.extension() == ".mlir")
    return {name, path, std::nullopt, {}, {}};
  if (path.extension() == ".safetensors" || path.extension() == ".kerf")
    throw InputError(
        name + ": is not a model's description; give a folder, a config.json "
               "or a .mlir file");
  return fromConfig(name, JsonObject::readFile(path, kMostSettingsMib));
}

Model findModel(const std::string &name) {
  std::error_code error;
  if (fs::is_directory(name, error)) {
    for (const char *file : {"model.mlir", "config.json"})
      if (fs::exists(fs::path(name) / file, error))
        return fromFile(name, fs::path(name) / file);
    if (!builtIn().contains(name))
      throw InputError(name + ": holds neither config.json nor model.mlir");
  } else if (fs::exists(name, error)) {
    return fromFile(name, name);
  }

  if (builtIn().contains(lowercase(name)))
    return fromConfig(name, JsonObject(builtInConfig(lowercase(name)), name));
  if (name.find('/') != std::string::npos || name.ends_with(".json") ||
      name.ends_with(".mlir"))
    throw InputError(name +
                     ": no such file or folder; a model from a hub must be "
                     "downloaded first");
  throw InputError("'" + name +
                   "' is not a file, a folder or a built-in model; " +
                   suggest(name, builtInModels()));
}

} // namespace kerf::import
