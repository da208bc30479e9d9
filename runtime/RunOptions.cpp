#include "runtime/RunOptions.h"

#include "runtime/NumberText.h"
#include "runtime/format/Npy.h"

#include <CLI/CLI.hpp>

namespace kerf::runtime {

/// CLI11 would read `010` as eight.
static std::string withoutLeadingZeros(std::string number) {
  if (!number.empty())
    number.erase(0, std::min(number.find_first_not_of('0'), number.size() - 1));
  return number;
}

std::string refuseEmpty(const std::string &value) {
  return value.empty() ? "its value is empty" : "";
}

void addRunOptions(CLI::App &app, RunOptions &options) {
  app.add_option("executable", options.executable,
                 "The .kerf file that `kerf compile` wrote")
      ->required();
  app.add_option("--weights", options.weights,
                 "A safetensors file or a Hugging Face folder; without it, "
                 "weights are drawn from --seed");
  app.add_option("--inputs", options.inputs,
                 "A safetensors file of the model's inputs; rows are taken in "
                 "order, and wrap around");
  app.add_option("--data", options.data,
                 "A flat file of token ids, in place of --inputs; its rows are "
                 "shuffled by --seed");
  std::vector<std::string> types;
  types.reserve(format::kIntegerTypes.size());
  for (const format::IntegerType &type : format::kIntegerTypes)
    types.emplace_back(type.name);
  app.add_option("--data-type", options.dataType,
                 "The type of the ids in a file that is not .npy")
      ->check(CLI::IsMember(types));
  app.add_option(
      "--eval-data", options.evalData,
      "Held-out token ids, whose loss is printed after the last step");
  app.add_option("--eval-every", options.evalEvery,
                 "Also evaluate every so many steps");
  app.add_option("--eval-batches", options.evalBatches,
                 "Evaluate on only the first so many batches");
  app.add_option(
      "--steps", options.steps,
      "The last step, counted from the start of training (default: 1)");
  app.add_option(
      "--save", options.save,
      "A folder for the final weights, and the state that --resume needs");
  app.add_option("--save-every", options.saveEvery,
                 "Also save every so many steps");
  app.add_option("--resume", options.resume,
                 "Continue from the folder of an earlier --save, under any "
                 "layout, with its settings");
  app.add_option("--outputs", options.outputs,
                 "A safetensors file for the results of forward mode");
  app.add_option("--gradients", options.gradients,
                 "A safetensors file for the last step's gradients");
  app.add_option("--lr", options.learningRate,
                 "The learning rate (default: that of torch.optim)");
  app.add_option("--warmup", options.warmup,
                 "The steps over which the learning rate rises");
  app.add_option("--schedule", options.schedule,
                 "The learning rate after that (default: constant)")
      ->check(CLI::IsMember({"constant", "cosine"}));
  app.add_option("--min-lr", options.minLearningRate,
                 "The rate that the cosine falls to (default: 0)");
  app.add_option("--decay-steps", options.decaySteps,
                 "The cosine's last step (default: --steps)");
  app.add_option("--weight-decay", options.weightDecay,
                 "The weight decay (default: that of torch.optim)");
  app.add_option("--weight-decay-on", options.decayOn,
                 "`matrices` leaves out norms and biases (default: all)")
      ->check(CLI::IsMember({"all", "matrices"}));
  app.add_option(
      "--clip", options.clip,
      "The most that the gradient's global norm may be (default: inf)");
  app.add_option("--seed", options.seed,
                 "The seed of dropout, of the data's order and of drawn "
                 "weights (default: 0)");
  app.add_option("--threads", options.threads,
                 "Threads for each CPU rank (default: a share of the cores)");
  app.add_option("--timeout", options.timeoutSeconds,
                 "End the run when a rank has given no sign of life for this "
                 "long: seconds, or as in 90s, 10min or 1h")
      ->transform(CLI::AsNumberWithUnit(std::map<std::string, double>{
          {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}}))
      ->capture_default_str();
  app.add_flag("--json", options.json, "Print one JSON object for each step");
  app.add_flag("--profile", options.profile,
               "Print the time of each kind of command on standard error");
  app.add_option("--trace", options.trace,
                 "A file for the last step's timeline, which Perfetto opens");
  for (CLI::Option *option : app.get_options()) {
    if (option->get_type_name().ends_with("INT"))
      option->transform(withoutLeadingZeros);
    if (option->get_expected_min() > 0)
      option->check(refuseEmpty);
  }
}

std::vector<std::string> toArguments(const RunOptions &options) {
  std::vector<std::string> arguments;
  auto addText = [&](const std::string &flag, const std::string &text) {
    if (!text.empty())
      arguments.push_back(flag + "=" + text);
  };
  auto addNumber = [&](const std::string &flag, auto number) {
    arguments.push_back(flag + "=" + toText(number));
  };
  auto addIfGiven = [&](const std::string &flag, auto number) {
    if (number)
      addNumber(flag, *number);
  };
  // A bare name could be read as a flag, or by mpirun as its separator, ":".
  arguments.push_back(
      (options.executable.starts_with('-') || options.executable == ":" ? "./"
                                                                        : "") +
      options.executable);
  addText("--weights", options.weights);
  addText("--inputs", options.inputs);
  addText("--save", options.save);
  addText("--outputs", options.outputs);
  addText("--gradients", options.gradients);
  addText("--trace", options.trace);
  addText("--resume", options.resume);
  addText("--data", options.data);
  addText("--eval-data", options.evalData);
  addText("--data-type", options.dataType);
  addText("--schedule", options.schedule);
  addText("--weight-decay-on", options.decayOn);
  addNumber("--save-every", options.saveEvery);
  addNumber("--eval-every", options.evalEvery);
  addNumber("--eval-batches", options.evalBatches);
  addNumber("--threads", options.threads);
  addNumber("--timeout", options.timeoutSeconds);
  addIfGiven("--steps", options.steps);
  addIfGiven("--seed", options.seed);
  addIfGiven("--lr", options.learningRate);
  addIfGiven("--warmup", options.warmup);
  addIfGiven("--min-lr", options.minLearningRate);
  addIfGiven("--decay-steps", options.decaySteps);
  addIfGiven("--weight-decay", options.weightDecay);
  addIfGiven("--clip", options.clip);
  if (options.json)
    arguments.emplace_back("--json");
  if (options.profile)
    arguments.emplace_back("--profile");
  return arguments;
}

} // namespace kerf::runtime
