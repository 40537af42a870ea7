"""TF1's dataflow control flow, rewritten as While and If nodes that have bodies.

A loop is a frame: each variable goes Enter → Merge → Switch → … → NextIteration → Merge, and
leaves by Switch → Exit. A branch lies between Switches on one predicate and the Merges that
rejoin them. So each tensor has a scope: the frames and the sides of branches that it is within.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from tensorkiln.frontends.tensorflow.graph import NEXT_ITERATION, Graph, Node, Output, schedule
from tensorkiln.ir import MAX_NESTING

# For a frame, its name and None. For a branch, its predicate and the side.
Scope = tuple[tuple[Hashable, int | None], ...]

_PRIMITIVES = ("Enter", "Exit", "Switch", "Merge", "NextIteration", "LoopCond")
_FORWARDING = ("Identity", "Switch", "Enter")


def structure_control_flow(nodes: list[Node]) -> None:
    """Edits the nodes in place. Afterwards none that an output needs is a primitive."""
    primitives = [node for node in nodes if node.op.removeprefix("Ref") in _PRIMITIVES]
    if not primitives:
        return
    by_reference = {node for node in primitives if node.op.startswith("Ref")}
    for node in primitives:
        node.op = node.op.removeprefix("Ref")
        if node.op != "Merge" and len(node.inputs) != (2 if node.op == "Switch" else 1):
            raise node.error(f"it has {len(node.inputs)} inputs")
    scopes = _Scopes(schedule(nodes))
    constructs = sorted([*_loops(scopes), *_branches(scopes)], key=lambda each: -each.depth)
    for node in primitives:
        if node.op == "Switch":  # Within its branch, it is its data.
            node.inputs = [node.inputs[0]] * 2
        if node.op != "Merge" or len(node.inputs) == 1:
            node.op = "RefIdentity" if node in by_reference else "IdentityN"
    for construct in constructs:
        construct.collapse()


class _Scopes:
    def __init__(self, order: list[Node]) -> None:
        self.order = order
        self.of_node: dict[Node, Scope] = {}  # Where it runs; for a Switch, on its true side.
        self.origins: dict[Node, Output] = {}  # What a forwarding node forwards, at first hand.
        for node in order:
            if node.op in _FORWARDING and node.inputs:
                self.origins[node] = self.origin(node.inputs[0])
            self.of_node[node] = self._derive(node)
            if len(self.of_node[node]) > MAX_NESTING:
                raise node.error(f"loops and branches nest deeper than {MAX_NESTING}")

    def origin(self, output: Output) -> Output:
        return self.origins.get(output[0], output)

    def of_output(self, output: Output) -> Scope:
        node, index = output
        scope = self.of_node.get(node, ())
        return (*scope[:-1], (scope[-1][0], index)) if _is_branch_switch(node) else scope

    def _derive(self, node: Node) -> Scope:
        scopes = [*map(self.of_output, node.inputs), *(self.of_node.get(x, ()) for x in node.after)]
        scope = max(scopes, key=len, default=())
        if node.op == "Enter":
            return (*scope, (str(node.get("frame_name")), None))
        if _is_branch_switch(node):
            return (*scope, (self.origin(node.inputs[1]), 1))
        if node.op == "Exit" or _is_branch_merge(node):
            if not scope or (scope[-1][1] is None) != (node.op == "Exit"):
                raise node.error("it does not end a loop or a branch that we can recognize")
            return scope[:-1]
        return scope

    def is_within(self, node: Node, depth: int) -> bool:
        return len(self.of_node.get(node, ())) > depth


def _is_branch_switch(node: Node) -> bool:
    return node.op == "Switch" and node.inputs[1][0].op != "LoopCond"


def _is_loop_merge(node: Node) -> bool:
    return node.op == "Merge" and any(source.op in NEXT_ITERATION for source, _ in node.inputs)


def _is_branch_merge(node: Node) -> bool:
    return node.op == "Merge" and len(node.inputs) > 1 and not _is_loop_merge(node)


class _Construct:
    """A loop or a branch, read off the graph before any of it is edited."""

    def __init__(self, op: str, name: str, depth: int) -> None:
        self.node, self.depth = Node(name, op), depth
        self.arguments: list[Node] = []
        self.bodies: list[list[Output]] = []  # The results of each.
        self.exits: list[tuple[Node, int]] = []  # The nodes that become its results.

    def find_outer_nodes(self, scopes: _Scopes) -> None:
        """Schedules the outer nodes that its bodies use before it."""
        stack = [node for results in self.bodies for node, _ in results]
        seen = set(stack)
        while stack:
            node = stack.pop()
            if scopes.is_within(node, self.depth):
                fresh = [source for source in dict.fromkeys(node.sources()) if source not in seen]
                seen.update(fresh)
                stack += fresh
            else:
                self.node.after.append(node)

    def collapse(self) -> None:
        outer = set(self.node.after)
        self.node.bodies = [Graph(self.arguments, results, (), outer) for results in self.bodies]
        for node, index in self.exits:
            self.node.position = node.position
            node.op, node.inputs, node.after = "Identity", [self.node.output(index)], []


def _loops(scopes: _Scopes) -> Iterable[_Construct]:
    frames: dict[Hashable, list[Node]] = defaultdict(list)
    for node in scopes.order:
        if node.op in ("Exit", "LoopCond") or _is_loop_merge(node):
            scope = scopes.of_output(node.inputs[0]) if node.op == "Exit" else scopes.of_node[node]
            if not scope or scope[-1][1] is not None:
                raise node.error("it is not within a loop")
            frames[scope[-1][0]].append(node)
    return [_loop(str(name), nodes, scopes) for name, nodes in frames.items()]


def _loop(name: str, nodes: list[Node], scopes: _Scopes) -> _Construct:
    merges = {node: place for place, node in enumerate(x for x in nodes if x.op == "Merge")}
    conditions = [node.output() for node in nodes if node.op == "LoopCond"]
    if len(conditions) != 1 or not merges:
        raise nodes[0].error("its loop needs one LoopCond and some variables")
    depth = min(len(scopes.of_node[merge]) for merge in merges) - 1
    loop = _Construct("While", name.removesuffix("/while_context"), depth)
    loop.arguments, loop.bodies = list(merges), [conditions, []]
    for merge in merges:
        by_op = {output[0].op: output for output in merge.inputs}
        if by_op.keys() != {"Enter", "NextIteration"}:
            raise merge.error("it does not merge an Enter and a NextIteration")
        loop.node.inputs.append(by_op["Enter"])
        loop.bodies[1].append(by_op["NextIteration"])
    for exit in (node for node in nodes if node.op == "Exit"):
        switch = exit.inputs[0][0]
        if switch.op != "Switch" or switch.inputs[0][0] not in merges:
            raise exit.error("it does not take a variable of its loop")
        loop.exits.append((exit, merges[switch.inputs[0][0]]))
    loop.find_outer_nodes(scopes)
    return loop


def _branches(scopes: _Scopes) -> Iterable[_Construct]:
    for merges in _merges_that_share_work(scopes):
        depth = len(scopes.of_node[merges[0]])
        branch = _Construct("If", merges[0].name.removesuffix("/Merge"), depth)
        branch.bodies = [[], []]
        for place, merge in enumerate(merges):
            inner = max(merge.inputs, key=lambda output: len(scopes.of_output(output)))
            predicate, side = scopes.of_output(inner)[-1]
            other = merge.inputs[merge.inputs[0] == inner]
            opposite = scopes.of_output(other)[depth:] in ((), ((predicate, not side),))
            if len(merge.inputs) != 2 or not opposite or not isinstance(predicate, tuple):
                raise merge.error("it does not merge the two sides of one condition")
            if branch.node.inputs not in ([], [predicate]):
                raise merge.error("it shares a branch with a Merge on another condition")
            branch.node.inputs = [predicate]
            for results, output in zip(branch.bodies, (inner, other) if side else (other, inner)):
                results.append(output)
            branch.exits.append((merge, place))
        branch.find_outer_nodes(scopes)
        yield branch


def _merges_that_share_work(scopes: _Scopes) -> Iterable[list[Node]]:
    """Groups the Merges, with one If for each group, so that no effect or cost occurs twice."""
    groups = {merge: [merge] for merge in scopes.order if _is_branch_merge(merge)}
    owners: dict[tuple[Node, int], Node] = {}
    for merge in groups:
        depth, stack, seen = len(scopes.of_node[merge]), merge.sources(), set()
        while stack:
            node = stack.pop()
            if node in seen or not scopes.is_within(node, depth):
                continue
            seen.add(node)
            is_free = node.op in ("Const", *_FORWARDING)
            owner = merge if is_free else owners.setdefault((node, depth), merge)
            if owner is merge:
                stack += node.sources()
            elif groups[owner] is not groups[merge]:
                smaller, larger = sorted((groups[merge], groups[owner]), key=len)
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    return {id(group): group for group in groups.values()}.values()
