"""Where an op came from: noted while `forward` runs, and read from its node afterwards."""

import re
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from kerf.errors import Origin

# The traced module holds the user's under this name.
PREFIX = "module."

_TORCH, _KERF = (f"{Path(file).parent}/" for file in (torch.__file__, __file__))
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def note_origin() -> None:
    """Gives the next ops the innermost line that is not PyTorch's, or else its innermost forward.

    PyTorch would keep only the frames of `forward`s, and take a fifth of the trace's time for it.
    """
    found = None
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        file, is_forward = frame.f_code.co_filename, frame.f_code.co_name == "forward"
        if file.startswith(_KERF):
            if is_forward:
                break
        elif not file.startswith(_TORCH):
            found = file, line
            break
        elif is_forward:
            found = found or (file, line)
    torch.fx.traceback.set_stack_trace([f'File "{found[0]}", line {found[1]}'] if found else [])


def origin_of(node: Any) -> Origin:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    module = paths[-1].removeprefix(PREFIX) if paths and paths[-1].startswith(PREFIX) else ""
    file, line = (_FRAME.findall(node.meta.get("stack_trace") or "") or [("", 0)])[-1]
    return Origin(module, file, int(line))
