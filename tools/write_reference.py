"""Write docs/commands.md and docs/python.md from the command's flags and the public docstrings."""

import inspect
from dataclasses import is_dataclass
from pathlib import Path

import docstring_parser

import pass_ray
from pass_ray.cli import app

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Made from the code by `make reference`. Edit the docstrings, not this page. -->"
TERMS = (
    "P is the number of donors in a stitched patch, and the [glossary](glossary.md) explains other "
    "terms."
)


def cell(text):
    return " ".join(text.split()).replace("|", r"\|")


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def shown_default(argument):
    default = argument.field_info.default
    if default in (None, (), inspect.Parameter.empty) or argument.is_flag():
        return ""
    return f"`{' '.join(map(str, default)) if isinstance(default, tuple) else default}`"


def argument_row(argument):
    choices = argument.get_choices() or ()
    listed = (
        f" Choices: {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
    )
    return f"`{argument.name}`", shown_default(argument), argument.parameter.help + listed


def commands_page():
    commands = {
        name: [
            argument
            for argument in app[name].assemble_argument_collection(parse_docstring=True)
            if argument.show
        ]
        for name in app
        if not name.startswith("-")
    }
    rows = {name: list(map(argument_row, arguments)) for name, arguments in commands.items()}
    jobs = [rows[name] for name in rows if name != "demo"]
    shared = [row for row in jobs[0] if all(row in job for job in jobs)]
    columns = ("Argument", "Default", "Meaning")
    parts = [
        "# Commands",
        NOTICE,
        f"`pass-ray COMMAND --help` prints the same. {app.help_epilogue} {TERMS}",
        "## Flags of every job",
        table(columns, shared),
    ]
    for name, arguments in commands.items():
        paths = [argument.name for argument in arguments if argument.is_positional_only()]
        parts += [
            f"## {name}",
            f"`pass-ray {name} {' '.join(paths)}`",
            inspect.getdoc(app[name].default_command),
            table(columns, [row for row in rows[name] if name == "demo" or row not in shared]),
        ]
    return "\n\n".join(parts) + "\n"


def shown_call(name, function):
    """The signature without types, and with default settings as a call to their class."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        text = str(parameter.replace(annotation=parameter.empty))
        if is_dataclass(parameter.default):
            text = f"{parameter.name}={type(parameter.default).__name__}()"
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        parameters.append(text)
    return f"`pass_ray.{name}({', '.join(parameters)})`"


def described(name, value):
    docstring = docstring_parser.google.parse(inspect.getdoc(value))
    parts = [f"### {name}", shown_call(name, value), docstring.description.strip()]
    if docstring.params:
        rows = [(f"`{each.arg_name}`", each.description) for each in docstring.params]
        parts.append(table(("Argument", "Meaning"), rows))
    if docstring.returns:
        parts.append(f"Returns: {cell(': '.join(returned_text(docstring.returns)))}")
    parts += [f"Raises `{each.type_name}`: {cell(each.description)}" for each in docstring.raises]
    return parts


def returned_text(returns):
    """The parser takes the words before a colon for a type."""
    return filter(None, (returns.type_name, returns.description))


def python_page():
    values = {name: getattr(pass_ray, name) for name in pass_ray.__all__}
    plain = {
        name: value
        for name, value in values.items()
        if name in pass_ray.settings.__all__ or name.endswith("Error")
    }
    functions = {name: value for name, value in values.items() if name not in plain}
    on_ray = {name for name in functions if ".pipelines." in functions[name].__module__}
    parts = ["# Python functions", NOTICE, f"Every name here is in `pass_ray`. {TERMS}"]
    for title, is_on_ray in (("Jobs, and steps for Ray Data", True), ("Without Ray", False)):
        parts.append(f"## {title}")
        for name in sorted(functions, key=str.lower):
            if (name in on_ray) == is_on_ray:
                parts += described(name, functions[name])
    parts += [
        "## Settings, options and errors",
        "A field has the name of [its flag](commands.md), so `--per-class` is `per_class`. "
        "Where a flag takes several values, give a tuple.",
        table(("Class", "Meaning"), [(f"`{name}`", inspect.getdoc(plain[name])) for name in plain]),
    ]
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "python.md": python_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (DOCS / file).write_text(page())
