"""Makes random ops repeat themselves in each new session, so that trials can be compared."""

from tfc._optimize.ir import Body


def pin_seeds(body: Body) -> None:
    body.rewrite_functions(pin_seeds)
    for name, node in body.nodes.items():
        if node.is_random and not node.is_seeded:
            body.nodes[name] = node.with_attrs(seed=1, seed2=1)
