"""Finds what a docstring says about each parameter, in Google's, NumPy's or Sphinx's style."""

import re

# Most docstrings list no parameters, and those tools are made without importing the parser.
LISTS_PARAMETERS = re.compile(
    r"^\s*((Args|Arguments|Parameters|Params):?\s*$|:(param|arg|key))", re.MULTILINE
)


def parameter_descriptions(docstring: str) -> dict[str, str]:
    if not LISTS_PARAMETERS.search(docstring):
        return {}

    from docstring_parser import ParseError, parse

    try:
        # The parser sets the first line apart when it takes off indentation, which would hide a list there.
        parameters = parse(f"\n{docstring}").params
    except (ParseError, IndexError):
        # The model still reads the whole docstring.
        return {}

    return {
        name.strip(): parameter.description
        for parameter in parameters
        for name in parameter.arg_name.split(",")
        if parameter.description
    }
