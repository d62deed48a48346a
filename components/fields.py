"""An option of `RunSpec` as a field on the page."""

from typing import Any

import gradio as gr

from pipelines.plan import options
from pipelines.spec import OPTIONS


def field(name: str, **overrides: Any) -> Any:
    option, default, choices = OPTIONS[name], options.default(name), options.choices(name)
    settings: dict[str, Any] = {"label": option.label, "info": f"{option.help[0].upper()}{option.help[1:]}."}
    kind: Any = gr.Textbox
    if choices:
        is_list = isinstance(default, tuple)
        kind = gr.CheckboxGroup if is_list else gr.Radio
        settings["choices"] = [(title, value) for value, title in choices.items()]
        settings["value"] = list(default) if is_list else default
    elif "choices" in overrides:
        kind = gr.Dropdown
    elif isinstance(default, bool):
        kind = gr.Checkbox
    elif isinstance(default, int | float) and "|" not in option.placeholder:
        kind = gr.Number
        settings |= {"value": default, "step": 1 if isinstance(default, int) else default / 4}
    else:
        example = option.example and f"such as {option.example}"
        settings |= {"value": options.default_text(name), "placeholder": example, "max_lines": 1}
    return kind(**settings | overrides)
