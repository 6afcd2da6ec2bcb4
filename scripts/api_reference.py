"""Write docs/api.md from the docstrings. A test checks that the page is current."""

import inspect
import re
from pathlib import Path
from typing import Any

import fastmlp
from fastmlp import plot

PAGE_PATH = Path(__file__).parent.parent / "docs" / "api.md"
HEADER = "# API reference\n\nGenerated from the docstrings by `python scripts/api_reference.py`."


def format_signature(function: Any) -> str:
    """Return the signature without annotations, because the docstrings give the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def to_markdown(docstring: str) -> str:
    """Convert NumPy-style sections to lists, and examples to code blocks."""
    introduction, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", docstring)
    parts = [introduction]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title not in ("Examples", "Notes"):
            body = re.sub(r"(?m)^([*\w][\w*, ]*?) : (.*)$", r"`\1` (\2)", body)
            body = re.sub(r"(?m)^(\*\*?\w+)$", r"`\1`", body)
            body = re.sub(r"(?m)^(?=\S)", "- ", body)
            body = re.sub(r"(?m)^(- .*)\n +", r"\1: ", body).replace("\n    ", "\n  ")
        parts += [f"**{title}**", body]
    return re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", "\n\n".join(parts))


def is_fastmlp_class(owner: type) -> bool:
    return owner.__module__.startswith("fastmlp")


def render_entry(name: str, entity: Any, level: int) -> list[str]:
    parts = [f"{'#' * level} `{name}`"]
    is_error = isinstance(entity, type) and issubclass(entity, Exception)
    if callable(entity) and not is_error and name != "Snapshot":
        parts.append(f"`{name}{format_signature(entity)}`")
    parts.append(to_markdown(inspect.getdoc(entity) or ""))
    if isinstance(entity, type):
        members = [
            member for base in entity.__mro__ if is_fastmlp_class(base) for member in vars(base)
        ]
        for member in dict.fromkeys(members):
            value = getattr(entity, member, None)
            is_documented = (callable(value) or isinstance(value, property)) and value.__doc__
            if is_documented and not member.startswith(
                ("_", "set_fit", "set_partial", "set_score")
            ):
                parts += render_entry(f"{name}.{member}", value, level + 1)
    return parts


def render_page() -> str:
    top_level = [
        name for name in fastmlp.__all__ if name not in ("kernels", "sizing", "__version__")
    ]
    top_level.sort(key=lambda name: name != "Network")
    sections = {
        "fastmlp": (fastmlp, [*top_level, "MLPClassifier", "MLPRegressor"]),
        "fastmlp.sizing": (fastmlp.sizing, fastmlp.sizing.__all__),
        "fastmlp.kernels": (fastmlp.kernels, fastmlp.kernels.__all__),
        "fastmlp.plot": (plot, plot.__all__),
    }
    parts = [HEADER]
    for title, (module, names) in sections.items():
        parts.append(f"## {title}")
        for name in names:
            parts += render_entry(name, getattr(module, name), 3)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
