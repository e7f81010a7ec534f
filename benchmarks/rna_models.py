"""RNA design as a feature network, for the benchmark and the tests.

Energies are from the supplement of Hammer, Wang, Will and Ponty (2019), in kcal/mol.
"""

import numpy as np

PAIRS = ("AU", "UA", "CG", "GC", "GU", "UG")
INNER = {"AU": -0.52309, "CG": -2.10208, "GU": -0.88474}
TERMINAL = {"AU": 1.26630, "CG": -0.09070, "GU": 0.78566}


def base_pairs(structure):
    pairs, open_at = [], {bracket: [] for bracket in "([{<"}
    for position, letter in enumerate(structure):
        if letter in open_at:
            open_at[letter].append(position)
        elif letter != ".":
            pairs.append((open_at["([{<"[")]}>".index(letter)]].pop(), position))
    return sorted(pairs)


def table_of(values, axes):
    table = np.zeros((4,) * axes)
    for bases, value in values.items():
        table[tuple(map("ACGU".index, bases))] = value
    return table


def design_network(structures, stack_energies=None):
    """Features gc, energy0, energy1, ...: pair energies, or those of `stack_energies[outer][inner]`."""
    import twopass as tp  # The peer's environment uses this module without twopass.

    net = tp.Network()
    x = net.variables("x", len(structures[0]), "ACGU")
    allowed, is_gc = table_of(dict.fromkeys(PAIRS, 1), 2), table_of({"G": 1, "C": 1}, 1)
    inner, terminal = (table_of(energies, 2) + table_of(energies, 2).T for energies in (INNER, TERMINAL))
    if stack_energies:
        stacks = table_of(
            {outer + pair: energy for outer, row in stack_energies.items() for pair, energy in row.items()}, 4
        )
    for variable in x:
        net.term("gc", [variable], is_gc)
    for number, structure in enumerate(structures):
        pairs = set(base_pairs(structure))
        for i, j in sorted(pairs):
            net.constrain([x[i], x[j]], allowed)
            if not stack_energies:
                net.term(f"energy{number}", [x[i], x[j]], inner if (i - 1, j + 1) in pairs else terminal)
            elif (i + 1, j - 1) in pairs:
                net.term(f"energy{number}", [x[i], x[j], x[i + 1], x[j - 1]], stacks)
    net.feature_weights = {feature: -0.3 if feature == "gc" else -1.0 for feature in net.feature_weights}
    return net
