#include "runtime/RunOptions.h"

#include <CLI/CLI.hpp>

#include <charconv>

namespace kerf::runtime {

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
  app.add_option("--steps", options.steps, "The number of steps (default: 1)");
  app.add_option("--save", options.save, "A folder for the final weights");
  app.add_option("--outputs", options.outputs,
                 "A safetensors file for the results of forward mode");
  app.add_option("--gradients", options.gradients,
                 "A safetensors file for the last step's gradients");
  app.add_option("--lr", options.learningRate,
                 "The learning rate (default: that of torch.optim)");
  app.add_option("--weight-decay", options.weightDecay,
                 "The weight decay (default: that of torch.optim)");
  app.add_option("--seed", options.seed,
                 "The seed of dropout and of drawn weights (default: 0)");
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
}

std::vector<std::string> toArguments(const RunOptions &options) {
  std::vector<std::string> arguments;
  auto addPath = [&](const std::string &flag, const std::string &path) {
    if (!path.empty())
      arguments.push_back(flag + "=" + path);
  };
  auto addNumber = [&](const std::string &flag, auto number) {
    std::array<char, 32> text = {};
    std::to_chars(text.begin(), text.end(), number);
    arguments.push_back(flag + "=" + text.data());
  };
  // A bare name could be read as a flag, or by mpirun as its separator, ":".
  arguments.push_back(
      (options.executable.starts_with('-') || options.executable == ":" ? "./"
                                                                        : "") +
      options.executable);
  addPath("--weights", options.weights);
  addPath("--inputs", options.inputs);
  addPath("--save", options.save);
  addPath("--outputs", options.outputs);
  addPath("--gradients", options.gradients);
  addNumber("--steps", options.steps.value_or(1));
  addNumber("--seed", options.seed.value_or(0));
  addNumber("--threads", options.threads);
  addNumber("--timeout", options.timeoutSeconds);
  if (options.learningRate)
    addNumber("--lr", *options.learningRate);
  if (options.weightDecay)
    addNumber("--weight-decay", *options.weightDecay);
  if (options.json)
    arguments.emplace_back("--json");
  if (options.profile)
    arguments.emplace_back("--profile");
  return arguments;
}

} // namespace kerf::runtime
