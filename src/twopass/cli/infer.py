"""`twopass infer`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from twopass.cli.terminal import AsJson, print_table
from twopass.core.checks import unknown
from twopass.core.errors import InputError
from twopass.core.files import DEFAULT_ENCODING
from twopass.network import Network


def infer(
    model: Annotated[Path, typer.Argument(help="A UAI model file, plain or .gz.")],
    evidence: Annotated[
        list[str] | None,
        typer.Option("--evidence", "-e", metavar="VARIABLE=VALUE", help="Observe a value; may be repeated."),
    ] = None,
    evidence_file: Annotated[Path | None, typer.Option(help="A UAI evidence file.")] = None,
    marginals: Annotated[bool, typer.Option(help="Report each variable's probabilities.")] = True,
    best: Annotated[bool, typer.Option(help="Report the most probable assignment.")] = True,
    samples: Annotated[int, typer.Option(min=0, help="Draw this many exact samples.")] = 0,
    seed: Annotated[int | None, typer.Option(min=0, help="Make the samples repeatable.")] = None,
    as_json: AsJson = False,
    encoding: Annotated[str, typer.Option(help="Text encoding of both files.")] = DEFAULT_ENCODING,
) -> None:
    """Compute a network's log partition function, marginals, best assignment and samples."""
    network = Network.read(model, encoding)
    observed = network.read_evidence(evidence_file, encoding) if evidence_file else {}
    for text in evidence or ():
        name, value = _observation(network, text)
        if observed.setdefault(name, value) != value:
            raise InputError(f"variable {name!r} is observed as both {observed[name]!r} and {value!r}")
    distribution = network.distribution(evidence=observed)
    report: dict[str, Any] = {"log_partition": distribution.log_partition()}
    if best or report["log_partition"] == -math.inf:
        report["best"] = distribution.best()._asdict()
    if marginals:
        report["marginals"] = {name: row.tolist() for name, row in distribution.marginals().items()}
    if samples:
        report["samples"] = [list(sample.values()) for sample in distribution.sample(samples, seed)]
    if as_json:
        print(json.dumps(report))
    else:
        _print_report(report, [variable.name for variable in network], len(observed))


def _observation(network: Network, text: str) -> tuple[Any, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"evidence must look like VARIABLE=VALUE, not {text!r}")
    variables = {str(variable.name): variable for variable in network}
    if name not in variables:
        raise unknown("variable", name, variables)
    values = {str(option): option for option in variables[name].domain}
    if value not in values:
        raise InputError(f"variable {name}: {unknown('value', value, values)}")
    return variables[name].name, values[value]


def _print_report(report: dict[str, Any], names: list[Any], observed: int) -> None:
    log_total = report["log_partition"]
    totals = {"variables": f"{len(names)}", "observed": f"{observed}"}
    totals |= {"log Z": f"{log_total:.10g}", "log10 Z": f"{log_total / math.log(10):.10g}"}
    columns = {"variable": list(map(str, names))}
    if "best" in report:
        totals["best score"] = f"{report['best']['score']:.10g}"
        columns["best"] = list(map(str, report["best"]["value"].values()))
    if "marginals" in report:
        columns["marginals"] = ["  ".join(f"{share:<8.6g}" for share in row) for row in report["marginals"].values()]
    print_table("Totals", list(totals), [list(totals.values())])
    if len(columns) > 1:
        print_table("Variables", list(columns), zip(*columns.values(), strict=True))
    if "samples" in report:
        print("Samples, one a line, in the order of the variables")
        print("\n".join(" ".join(map(str, sample)) for sample in report["samples"]))
