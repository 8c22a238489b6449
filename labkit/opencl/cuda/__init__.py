"""From one kernel in CUDA C to OpenCL C, with the line that each part came from.

Most of it is renaming. The rest is what OpenCL C lacks: a pointer must say which memory it leads
to, and there are no templates, references or constant variables. Host code is never looked at.
"""

import re
from functools import lru_cache

from labkit.opencl.cuda import names, syntax
from labkit.opencl.cuda.translator import Translator
from labkit.opencl.preprocess import expand
from labkit.opencl.source import Source


@lru_cache(maxsize=256)
def is_cuda(source: Source) -> bool:
    text = expand(source, (), {}).text if "__global__" in source.text else ""
    return "__global__" in re.findall(r"\w+", text)


def translate(source: Source, function: str | None) -> tuple[Source, str]:
    """The source with its translation, and the kernel's name in that."""
    templates = syntax.template_names(source.text)
    macros = tuple(pair for pair in source.macros if pair[0] not in templates)
    text, skipped = expand(source._replace(macros=macros), names.MACROS, names.DROPPED)
    for line, directive in skipped:
        if not directive.startswith(("#include", "#pragma")):
            raise source.error(line, directive)
    function, lines = Translator(source, syntax.tree(text), skipped).kernel(function)
    return Source(source.name, source.text, translation=tuple(lines)), function
