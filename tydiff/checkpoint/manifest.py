"""The JSON text that makes a file of tensors a tydiff checkpoint. docs/checkpoints.md specifies it.

Every release reads every earlier format. A change that an older reader would misread takes a new number.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from .entries import RESERVED
from .extra import Json
from .problems import Problem, damaged

FORMAT = 1
#: The start of the names of the optimizer's tensors.
OPTIMIZER = f"{RESERVED}.optimizer."
#: In bytes. Escaped, the text must fit a .safetensors header beside the tensors' names.
LONGEST = 32 << 20


class Manifest(NamedTuple):
    """A file that another program wrote has the defaults."""

    optimizer: object = None
    extra: Json = None


def encode(manifest: Manifest) -> str:
    try:
        text = json.dumps({"format": FORMAT, **manifest._asdict()}, separators=(",", ":"))
    except ValueError as error:
        raise Problem(f"extra can't be written as JSON: {error}") from None
    if len(text) > LONGEST:
        raise Problem(f"extra takes {len(text):,} bytes, over the limit of {LONGEST:,}; keep bulk data in an nn.Buffer")
    return text


def decode(text: str | None) -> Manifest:
    if text is None:
        return Manifest()
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise damaged("its manifest is not JSON") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise damaged("its manifest has no format number")
    if version > FORMAT:
        raise Problem(f"it has the newer format {version}, and this release reads up to {FORMAT}; upgrade tydiff")
    return Manifest(fields.get("optimizer"), fields.get("extra"))
