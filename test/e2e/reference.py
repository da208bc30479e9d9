"""What transformers and torch.optim compute, and how Kerf is held to it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from graphs import assert_tensors_close
from harness import kerf, losses_of, run_as_planned

STEPS = 3
OPTIMIZERS = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}

torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def save_random_model(folder, config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**config, initializer_range=0.1)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Biases of zero and gains of one would hide a cut that applies them twice.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def random_ids(vocabulary, rows, length):
    ids = torch.randint(vocabulary, (rows, length), generator=torch.Generator().manual_seed(1))
    # The last word lies beside the padding of a vocabulary that does not divide.
    ids[:, length // 2] = vocabulary - 1
    return ids


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    assert not report["mismatched_keys"]
    return model.eval()


def snapshot(model):
    return {name: parameter.detach().clone() for name, parameter in model.named_parameters()}


@dataclass
class Tolerances:
    loss: float = 1e-4
    tensor: float = 1e-4
    # Of the norm of a parameter's change over all the steps.
    update: float = 1e-2


def is_rounding_noise(gradient, share):
    """Adam divides a gradient by its own size, so where that is zero in exact arithmetic, as a
    key bias's is, rounding errors move the element at random, in PyTorch too."""
    size = gradient.abs()
    return (size > 0) & (size < share * size.max())


def loss_in_f64(logits, labels):
    """PyTorch's f32 softmax over 50,000 words puts errors of 1e-3 into the gradients."""
    return torch.nn.functional.cross_entropy(
        logits[:, :-1].flatten(0, 1).double(), labels[:, 1:].flatten()
    )


class Reference:
    """Three steps in PyTorch, each on the next rows of `inputs`, which wrap around.

    `noise` is the rounding error of a gradient, as a share of its largest element.
    """

    def __init__(self, folder, scratch, inputs, batch, optimizer="adamw", noise=1e-6, **settings):
        self.folder = shlex.quote(str(folder))
        self.inputs = Path(scratch) / "inputs.safetensors"
        save_file(inputs, self.inputs)
        self.files = f"--weights {self.folder} --inputs {shlex.quote(str(self.inputs))}"
        rows, length = inputs["input_ids"].shape
        self.mask = inputs.get("attention_mask", torch.ones(rows, length))[:batch].bool()
        self.flags = f"--batch {batch} --seq {length} --optimizer {optimizer}"
        self.flags += " --padded" if "attention_mask" in inputs else ""
        self.settings = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in settings.items())

        model = load(folder)
        start, self.losses = snapshot(model), []
        self.noisy = {name: torch.zeros_like(start[name], dtype=torch.bool) for name in start}
        updater = OPTIMIZERS[optimizer](model.parameters(), **settings)
        for step in range(STEPS):
            taken = (torch.arange(batch) + step * batch) % rows
            given = {name: tensor[taken] for name, tensor in inputs.items()}
            given.setdefault("labels", given["input_ids"])
            result = model(**given)
            loss = loss_in_f64(result.logits, given["labels"])
            assert loss.item() == pytest.approx(result.loss.item(), rel=1e-4)
            loss.backward()
            self.losses.append(result.loss.item())
            self.last_gradients = {name: p.grad for name, p in model.named_parameters()}
            if step == 0:
                self.logits, self.gradients = result.logits.detach(), self.last_gradients
            for name, parameter in model.named_parameters():
                if optimizer == "adamw":
                    self.noisy[name] |= is_rounding_noise(parameter.grad, noise)
            updater.step()
            updater.zero_grad()
        self.end = snapshot(model)
        self.update_norms = {name: self.distance(name, start[name]) for name in start}

    def distance(self, name, weight):
        return (weight.detach() - self.end[name]).masked_fill_(self.noisy[name], 0).norm()

    def run(self, flags):
        return losses_of(f"model.kerf {self.files} {flags}")

    def check_logits(self, flags, tolerances=None):
        tolerances = tolerances or Tolerances()
        kerf(f"compile {self.folder} {self.flags} {flags} --mode forward -o model.kerf")
        losses = self.run("--outputs outputs.safetensors")
        assert losses == pytest.approx(self.losses[:1], rel=tolerances.loss)
        logits = load_file("outputs.safetensors")["logits"]
        assert_tensors_close(
            {"logits": logits[self.mask]}, {"logits": self.logits[self.mask]}, tolerances.tensor
        )

    def check_steps(self, flags, tolerances=None, run_flags=""):
        """Each step's loss, and the weights that transformers loads afterwards."""
        tolerances = tolerances or Tolerances()
        kerf(f"plan {self.folder} {self.flags} {flags} --top 1 -o plan.json")
        kerf(f"compile {self.folder} --plan plan.json -o model.kerf")
        run_flags += f" --steps {STEPS} --save saved {self.settings}"
        losses = run_as_planned(f"{self.files} {run_flags}")
        assert losses == pytest.approx(self.losses, rel=tolerances.loss)
        for name, saved in load("saved").named_parameters():
            assert self.distance(name, saved) / self.update_norms[name] <= tolerances.update, name
        # A real model's is large, and pytest keeps its last folders.
        Path("saved/model.safetensors").unlink()

    def check_training(self, flags, tolerances=None):
        """The steps, and every gradient of the last."""
        tolerances = tolerances or Tolerances()
        self.check_steps(flags, tolerances, "--gradients gradients.safetensors")
        gradients = load_file("gradients.safetensors")
        assert_tensors_close(gradients, self.last_gradients, tolerances.tensor)
