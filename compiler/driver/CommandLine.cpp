#include "compiler/driver/CommandLine.h"

#include "compiler/driver/Calibration.h"
#include "compiler/driver/Collective.h"
#include "compiler/driver/Commands.h"
#include "compiler/driver/Compilation.h"
#include "compiler/driver/Console.h"
#include "compiler/driver/Export.h"
#include "compiler/export/Targets.h"
#include "passes/planner/input/Quantity.h"
#include "passes/planner/input/Words.h"
#include "runtime/Launcher.h"
#include "runtime/format/Error.h"
#include "runtime/measure/Measure.h"

#include <CLI/CLI.hpp>

namespace kerf::driver {

static CLI::Validator oneOf(const Words &choices) {
  return {[choices](const std::string &value) {
            bool isKnown = std::ranges::count(choices, value) > 0;
            return isKnown ? ""
                           : "unknown value '" + value + "'; " +
                                 suggest(value, choices);
          },
          ""};
}

/// In decimal: CLI11 alone would read `010` as 8.
static CLI::Validator wholeNumber(int64_t least, int64_t most) {
  return {[=](std::string &value) -> std::string {
            std::optional<int64_t> number = parseInteger(value);
            if (!number || *number < least || *number > most)
              return "'" + value + "' is not a whole number from " +
                     std::to_string(least) + " to " + std::to_string(most);
            value = std::to_string(*number);
            return "";
          },
          ""};
}

template <typename Value>
static void addChoice(CLI::App &command, const std::string &name, Value &value,
                      const Words &choices, const std::string &help) {
  command.add_option(name, value, help)
      ->check(oneOf(choices))
      ->type_name(joinWords(choices, "|"));
}

static CLI::Option *addClusterOptions(CLI::App &command, Flags &flags) {
  CLI::Option *cluster =
      command
          .add_option("--cluster", flags.cluster,
                      "PRESET:COUNT (h100:64, a100-80gb:512, cpu:4), local, or "
                      "a JSON file")
          ->type_name("CLUSTER");
  command
      .add_option("--network", flags.network,
                  "A node's network cards, as in 8x200Gb/s")
      ->type_name("CARDS")
      ->needs(cluster);
  return cluster;
}

static void addJsonFlag(CLI::App &command, Flags &flags) {
  command.add_flag("--json", flags.json,
                   "Print one JSON object and nothing else");
}

static void addWorkloadOptions(CLI::App &command, Flags &flags) {
  command
      .add_option("--batch", flags.batch,
                  "The global batch, in sequences or rows")
      ->transform(wholeNumber(1, kMostBatchOrSequence))
      ->type_name("N");
  command
      .add_option("--seq", flags.sequence,
                  "Tokens in a sequence (default: the model's context, up to " +
                      std::to_string(kLongestDefaultSequence) + ")")
      ->transform(wholeNumber(1, kMostBatchOrSequence))
      ->type_name("N");
  addChoice(command, "--mode", flags.mode, kModes, "(default: train)");
  addChoice(command, "--dtype", flags.dtype, kDtypes,
            "(default: f32 on CPU, bf16 on GPU)");
  addChoice(command, "--optimizer", flags.optimizer, kOptimizers,
            "(default: adamw)");
  command.add_flag("--padded", flags.padded,
                   "Allow an attention_mask that has zeros");
  command
      .add_option("--capacity", flags.capacity,
                  "Size the experts' buffers for F times an even share of the "
                  "tokens (default: the worst case)")
      ->type_name("F");
  addChoice(command, "--dropout", flags.dropout, kDropouts,
            "config trains with the model's dropout (default: off)");
}

static CLI::App *addModelCommand(CLI::App &app, Flags &flags,
                                 const std::string &name,
                                 const std::string &summary,
                                 const Words &examples) {
  CLI::App *command = app.add_subcommand(name, summary);
  command->footer((examples.size() > 1 ? "Examples:\n  " : "Example:\n  ") +
                  joinWords(examples, "\n  "));
  command
      ->add_option(
          "MODEL", flags.model,
          "A Hugging Face folder or config.json, a .mlir file, or one of " +
              joinWords(import::builtInModels(), ", "))
      ->type_name("")
      ->required();
  CLI::Option *cluster = addClusterOptions(*command, flags);
  command
      ->add_option("--memory", flags.memory,
                   "Lowers what a device may use, as in 40GiB")
      ->type_name("SIZE")
      ->needs(cluster);
  addWorkloadOptions(*command, flags);
  command
      ->add_option("--layout", flags.layout,
                   "The choices to pin, as in dp=4,tp=8,micro=1")
      ->type_name("PINS");
  command
      ->add_option(
          "--framework", flags.framework,
          "Whose runtime to predict: kerf, megatron, nanotron, fsdp, "
          "torchtitan, deepspeed, dtensor or a JSON file; settings may follow, "
          "as in megatron,attention=plain,overlap=off,grads=bf16")
      ->type_name("NAME");
  if (name != "estimate") {
    command
        ->add_option("--top", flags.top,
                     "The number of plans to keep (default: 5)")
        ->transform(wholeNumber(1, 1000))
        ->type_name("K");
    command
        ->add_option("--time-limit", flags.timeLimit,
                     "Stop searching after this long, as in 0.5s")
        ->type_name("TIME");
  }
  if (name == "compile" || name == "verify")
    command
        ->add_option("--cpu", flags.cpu,
                     "The processor to generate code for, by LLVM's name, as "
                     "in znver4 or x86-64-v3 (default: this one)")
        ->type_name("NAME");
  if (name == "plan")
    command->add_flag(
        "--front", flags.front,
        "Follow the front of time against memory down to the smallest plan");
  addJsonFlag(*command, flags);
  return command;
}

static void addQuestions(CLI::App &command, Flags &flags) {
  command
      .add_option("-o,--output", flags.output,
                  "Write the plan, for `kerf compile --plan` or `kerf export`")
      ->type_name("FILE");
  command
      .add_option("--report", flags.report,
                  "Write a web page that shows the plan and its rivals")
      ->type_name("FILE");
  command
      .add_option("--trace", flags.trace,
                  "Write the predicted timeline, for Perfetto")
      ->type_name("FILE");
  command
      .add_option("--against", flags.against,
                  "Compare with this layout, priced as `kerf estimate` would")
      ->type_name("LAYOUT");
  CLI::Option *tokens =
      command
          .add_option("--tokens", flags.tokens,
                      "Say how long so many tokens take, as in 2T or 300B")
          ->type_name("COUNT");
  command
      .add_option("--price", flags.price,
                  "Of one device for an hour, to say what those tokens cost")
      ->type_name("AMOUNT")
      ->needs(tokens);
  for (const char *name :
       {"--output", "--report", "--trace", "--against", "--tokens", "--price"})
    command.get_option(name)->check(runtime::refuseEmpty);
}

static void addCommands(CLI::App &app, Flags &flags, runtime::RunOptions &run) {
  CLI::App *plan = addModelCommand(
      app, flags, "plan", "Find the fastest layout that fits",
      {"kerf plan llama3-70b --cluster h100:64 --batch 128 --seq 4096 --report "
       "page.html",
       "kerf plan llama3-8b --cluster h100:8 --batch 32 --against dp=8,zero=3",
       "kerf plan llama3-8b --cluster h100:2..32 --batch 32 --tokens 100B "
       "--price 2.50"});
  CLI::Option *cluster = plan->get_option("--cluster");
  cluster->description(cluster->get_description() +
                       "; h100:8..512 compares sizes");
  addQuestions(*plan, flags);
  addQuestions(
      *addModelCommand(
          app, flags, "estimate", "Price one layout, whether or not it fits",
          {"kerf estimate llama3-8b --cluster h100:8 --batch 8 --layout tp=8"}),
      flags);

  CLI::App *compile =
      addModelCommand(app, flags, "compile", "Turn a plan into an executable",
                      {"kerf compile gpt2/ --plan plan.json -o gpt2.kerf"});
  compile
      ->add_option("--plan", flags.plan,
                   "What `kerf plan -o` wrote, in place of its flags")
      ->type_name("FILE");
  compile->add_option("-o,--output", flags.output, "The executable to write")
      ->type_name("FILE");
  compile
      ->add_option("--stop-after", flags.stopAfter,
                   "Print the IR after " + either(kPhaseNames))
      ->check(oneOf(kPhaseNames))
      ->type_name("PHASE");

  CLI::App *launch =
      app.add_subcommand("run", "Run an executable on this machine");
  launch->footer("Example:\n  kerf run gpt2.kerf --weights gpt2/ --inputs "
                 "batch.safetensors "
                 "--steps 10");
  runtime::addRunOptions(*launch, run);

  CLI::App *verify = addModelCommand(
      app, flags, "verify",
      "Compare the cut model's loss and gradients with the whole model's",
      {"kerf verify tiny-llama --cluster cpu:4 --batch 4 --layout tp=2,pp=2"});
  verify
      ->add_option("--weights", flags.weights,
                   "Weights to use (default: drawn)")
      ->type_name("PATH");
  verify->add_option("--inputs", flags.inputs, "Inputs to use (default: drawn)")
      ->type_name("FILE");
  verify
      ->add_option("--seed", flags.seed,
                   "The seed of what is drawn (default: 0)")
      ->transform(wholeNumber(0, INT64_MAX))
      ->type_name("N");
}

static void addExportCommand(CLI::App &app, Flags &flags) {
  CLI::App *command = app.add_subcommand(
      "export", "Print a plan as another framework's settings");
  command->footer("Example:\n  kerf export plan.json --to megatron");
  command->add_option("PLAN", flags.plan, "What `kerf plan -o` wrote")
      ->type_name("")
      ->required();
  addChoice(*command, "--to", flags.target, exporter::targetNames(),
            "The framework");
  command->get_option("--to")->required();
  addJsonFlag(*command, flags);
}

static void addCollectiveCommand(CLI::App &app, Flags &flags) {
  CLI::App *command = app.add_subcommand(
      "collective", "Predict the time of a collective or a message");
  command->footer("Example:\n  kerf collective all-reduce 1MiB 1GiB --cluster "
                  "h100:64 --ranks 8 --stride 8");
  command->add_option("KIND", flags.collective, either(kCollectiveNames))
      ->check(oneOf(kCollectiveNames))
      ->type_name("")
      ->required();
  command->add_option("SIZE", flags.sizes, "Of the larger buffer, as in 16MiB")
      ->type_name("")
      ->required();
  addClusterOptions(*command, flags)->required();
  command
      ->add_option("--ranks", flags.ranks,
                   "In a group (default: as many as fit, or 2 for send)")
      ->transform(wholeNumber(2, planner::kMostDevices))
      ->type_name("N");
  command
      ->add_option("--stride", flags.stride,
                   "From one rank of a group to the next (default: 1)")
      ->transform(wholeNumber(1, planner::kMostDevices))
      ->type_name("N");
  addJsonFlag(*command, flags);
}

static void addCalibrateCommand(CLI::App &app, Flags &flags) {
  CLI::App *command = app.add_subcommand(
      "calibrate", "Measure the machines at hand, and write a cluster file");
  command->footer(
      "Examples:\n  kerf calibrate -o cluster.json\n  srun -N 2 "
      "--ntasks-per-node 8 kerf-run --measure cuda -o timings.json\n  kerf "
      "calibrate --timings timings.json --cluster h100:1 -o cluster.json");
  command->add_option("-o,--output", flags.output, "The cluster file to write")
      ->type_name("FILE")
      ->required();
  addClusterOptions(*command, flags)
      ->description(
          "The kind of device, and whatever cannot be timed (default: local)");
  CLI::Option *timings =
      command
          ->add_option(
              "--timings", flags.timings,
              "Fit to what `kerf-run --measure` wrote, and time nothing here")
          ->type_name("FILE");
  command
      ->add_option("--ranks", flags.ranks,
                   "To start on this host (default: one for each GPU, or core)")
      ->transform(wholeNumber(1, runtime::kMaxLocalRanks))
      ->type_name("N")
      ->excludes(timings);
  command
      ->add_option(
          "--threads", flags.threads,
          "For each CPU rank, as in kerf run (default: a share of the cores)")
      ->transform(wholeNumber(1, runtime::kMaxThreads))
      ->type_name("N")
      ->excludes(timings);
  command
      ->add_option("--time-limit", flags.timeLimit,
                   "Take samples for about this long (default: " +
                       formatSeconds(runtime::kDefaultMeasureSeconds) + ")")
      ->type_name("TIME")
      ->excludes(timings);
  addJsonFlag(*command, flags);
}

static Words commandNames(const CLI::App &app) {
  Words names;
  for (const CLI::App *command : app.get_subcommands({}))
    names.push_back(command->get_name());
  return names;
}

/// What is wrong with the first argument that nothing took.
static std::string explainExtra(const CLI::App &app,
                                const std::string &argument) {
  std::vector<CLI::App *> chosen = app.get_subcommands();
  if (chosen.empty())
    return "unknown command '" + argument + "'; " +
           suggest(argument, commandNames(app));
  const CLI::App &command = *chosen.front();
  if (!argument.starts_with('-'))
    return "unexpected argument '" + argument + "'; see kerf " +
           command.get_name() + " --help";
  Words known;
  for (const CLI::Option *option : command.get_options())
    for (const std::string &name : option->get_lnames())
      known.push_back("--" + name);
  std::string flag = split(argument, '=').front();
  return "kerf " + command.get_name() + " has no flag " + flag + "; " +
         suggest(flag, known);
}

static int dispatch(int argc, const char *const *argv) {
  CLI::App app("Kerf finds the fastest way to cut a model across a cluster, "
               "compiles that "
               "cut, and runs it.",
               "kerf");
  app.set_version_flag("--version", "kerf " KERF_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("`kerf COMMAND --help` has a command's flags and an example.");
  app.require_subcommand(0, 1)->allow_extras();
  Flags flags;
  runtime::RunOptions run;
  addCommands(app, flags, run);
  addExportCommand(app, flags);
  addCalibrateCommand(app, flags);
  addCollectiveCommand(app, flags);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &help) {
    return app.exit(help);
  } catch (const CLI::ParseError &error) {
    throw InputError(error.what());
  }
  Words extras = app.remaining(/*recurse=*/true);
  std::erase(extras, "--");
  if (!extras.empty())
    throw InputError(explainExtra(app, extras.front()));

  if (app.got_subcommand("run"))
    return runtime::launch(run);
  for (auto [name, command] : {std::pair{"plan", &planCommand},
                               {"estimate", &estimateCommand},
                               {"compile", &compileCommand},
                               {"verify", &verifyCommand},
                               {"export", &exportCommand},
                               {"calibrate", &calibrateCommand},
                               {"collective", &collectiveCommand}})
    if (app.got_subcommand(name))
      return command(flags);
  throw InputError("give a command: " + either(commandNames(app)) +
                   "; see kerf --help");
}

int runCommandLine(int argc, const char *const *argv) {
  try {
    return dispatch(argc, argv);
  } catch (const InputError &error) {
    printError(error.what());
    return InputError::kExitStatus;
  } catch (const std::bad_alloc &) {
    printError("the host is out of memory");
  } catch (const std::exception &error) {
    printError(error.what());
  }
  return Failure::kExitStatus;
}

} // namespace kerf::driver
