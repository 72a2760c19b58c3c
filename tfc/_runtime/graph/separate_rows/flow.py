"""Rules for assertions, for tensor lists, and for the counter of a loop over the rows."""

from tfc._formats import protos
from tfc._runtime.graph.separate_rows.rules import (
    has_mixed,
    mixed,
    rule,
    rule_for_roles,
    rule_when,
    unreachable,
)
from tfc._runtime.graph.separate_rows.steps import Step
from tfc._runtime.graph.separate_rows.values import (
    ROWS,
    Count,
    Fact,
    Mixed,
    Role,
    UnprovenError,
    Value,
    either,
    holding,
    leave_alone,
    require,
    same,
    shaped,
)


def _always(inputs: object) -> bool:
    return True


@rule_when(
    """
    DisableCopyOnRead Enter Exit Identity IdentityN LoopCond NextIteration PlaceholderWithDefault
    PreventGradient RefEnter RefIdentity Snapshot StopGradient
    """,
    _always,
)
def _pass_on(step: Step, *inputs: Fact) -> Fact | tuple[Fact, ...]:
    return inputs[0] if len(inputs) == 1 else inputs


@rule_when("Assert", _always)
def _assert(step: Step, condition: Fact, *message: Fact) -> Fact:
    """A joint run that fails is run again in parts, so it need only fail if any part would."""
    match condition:
        case Mixed("Switch", [Value(role=Role.ALL) as tested, choice]) if tested is choice:
            return unreachable(step)
        case Value() if condition.is_only(False):
            return unreachable(step)
        case Value() if condition.is_shared or condition.role is Role.ALL:
            return Value()
    return mixed(step, [condition])


@rule_for_roles("LogicalAnd All")
def _both(step: Step, first: Value, second: Value) -> Value:
    if step.op == "All":
        require(first.role is Role.ALL and second.is_shared)
    elif first.role is Role.HAS_TURN:
        require(second.role is Role.HAS_TURN and same(first.into, second.into))
        return first
    else:
        require(Role.ALL in (first.role, second.role))
        require(all(x.role is Role.ALL or x.is_shared for x in (first, second)))
    return Value(role=Role.ALL)


@rule_when("Greater GreaterEqual Less LessEqual", has_mixed)
def _bound(step: Step, first: Fact, second: Fact) -> Fact:
    """The greatest element is below a bound, or the least above one, only if all of them are."""
    match (first, second) if step.op.startswith("Less") else (second, first):
        case (Mixed("Max", [Value(role=Role.PLAIN), _]), Value(()) as bound) | (
            Value(()) as bound,
            Mixed("Min", [Value(role=Role.PLAIN), _]),
        ) if bound.is_shared:
            return Value(role=Role.ALL)
    raise UnprovenError


@rule_when("Switch RefSwitch", _always)
def _switch(step: Step, x: Fact, choice: Fact) -> list[Fact]:
    if isinstance(choice, Value) and choice.role is Role.ALL:
        # If it is true, it is so for every part. The other branch must be sure to fail.
        return [mixed(step, [x, choice]), holding(True) if x is choice else x]
    require(isinstance(choice, Value) and choice.is_shared)
    return [
        unreachable(step) if isinstance(choice, Value) and choice.is_only(not taken) else x
        for taken in (False, True)
    ]


@rule("TensorListReserve", sizes=[0, 1])
def _reserve(step: Step, element_shape: Value, length: Value) -> Value:
    _check_open(element_shape)
    return Value(tuple(length.listed()), Role.UNSET)


@rule("TensorListFromTensor TensorListStack", sizes=[1])
def _restack(step: Step, x: Value, element_shape: Value) -> Value:
    _check_open(element_shape, x)
    require(x.axis != 0 or step["num_elements"].i <= 0)
    return Value(x.shape)


@rule_for_roles("TensorListStack")
def _stack_turns(step: Step, elements: Value, element_shape: Value) -> Value:
    """Elements of different shapes make the joint run fail."""
    require(elements.role is Role.OWN_LIST and element_shape.is_shared)
    require(step["num_elements"].i < 0 and same(elements.into, ROWS))
    if element_shape.sizes:
        return shaped([elements.into, *(None if n == -1 else n for n in element_shape.listed())])
    recorded = protos.shape_of(step["_output_shapes"].list.shape[0])
    return shaped([elements.into, *[None] * (len(Value(recorded).sizes) - 1)])


@rule_for_roles("TensorListGetItem")
def _get_item(step: Step, elements: Value, index: Value, element_shape: Value) -> Value:
    require(elements.role is Role.PLAIN)
    if index.role is Role.TURN:
        require(same(elements.sizes[0], index.into) and element_shape.is_shared)
        return Value(role=Role.OWN)
    require(index.is_shared)
    leave_alone(elements.sizes[0])
    _check_open(element_shape, elements)
    return shaped(elements.sizes[1:])


@rule_for_roles("TensorListSetItem")
def _set_item(step: Step, elements: Value, index: Value, item: Value) -> Value:
    if index.role is Role.TURN:
        require(elements.role is Role.UNSET and same(elements.sizes[0], index.into))
        require(item.role is Role.OWN or item.is_shared)
        return Value(role=Role.OWN_LIST, into=index.into)
    require(index.is_shared and item.role is Role.PLAIN)
    require(elements.role in (Role.PLAIN, Role.UNSET))
    leave_alone(elements.sizes[0])
    return either(elements, shaped([elements.sizes[0], *item.sizes]))


def _check_open(element_shape: Value, elements: Value | None = None) -> None:
    """Require that a list's declared shape suits any number of rows."""
    if element_shape.is_only(-1):
        return
    sizes = element_shape.listed()
    require(not any(isinstance(size, Mixed) for size in sizes))
    for size, declared in zip(elements.sizes[1:], sizes, strict=True) if elements else ():
        if isinstance(size, Count) or isinstance(declared, Count):
            require(declared == -1 or same(size, declared))


@rule_for_roles("Less")
def _has_turn(step: Step, counter: Value, limit: Value) -> Value:
    (count,) = limit.listed()
    require(counter.role is Role.TURN and isinstance(count, Count) and not count.extra)
    return Value((), Role.HAS_TURN, count)


@rule_for_roles("Add AddV2")
def _next_turn(step: Step, counter: Value, increment: Value) -> Value:
    require(counter.role is Role.TURN and increment.is_only(1))
    return Value((), Role.NEXT_TURN)
