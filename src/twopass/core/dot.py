"""Writing Graphviz DOT in which names stay text."""

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\r": "", "\0": ""})


def label(*lines: object) -> str:
    """A `label` attribute that shows each of `lines` as it is."""
    return 'label="' + "\n".join(map(str, lines)).translate(_ESCAPES) + '"'


def digraph(statements: list[str]) -> str:
    return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"
