"""What is known of an operand, and of the annotations that a result will meet, from the statements around a call."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from mypy import nodes
from mypy.literals import literal_hash
from mypy.nodes import Expression, FuncDef, MypyFile, NameExpr, Var
from mypy.server.subexpr import get_subexpressions
from mypy.types import Instance, ProperType, TupleType, Type, get_proper_type

from .dims import DIM, SIZE, is_a, is_lenient
from .flow import Flow, Source
from .site import Site
from .tensors import TENSOR, UNKNOWN, as_tensor, dims_of, forgotten, is_spoiled, mentions, with_dims, with_shape


class Module:
    """What has been read of the module that mypy is checking."""

    def __init__(self, tree: MypyFile) -> None:
        self.tree = tree
        #: The plugin's type for an expression that is assigned to a rebound variable, which mypy isn't told.
        self.precise: dict[Expression, Type] = {}
        self._flows: dict[FuncDef | MypyFile, Flow] = {}
        self._visit: object = None

    def enter(self, scope: FuncDef | MypyFile, visit: object) -> Flow:
        """Reads a scope anew on each of mypy's visits, because dmypy gives it new variables between them."""
        if visit is not self._visit:
            self._visit = visit
            self._flows.pop(scope, None)
        return self.flow(scope)

    def flow(self, scope: FuncDef | MypyFile) -> Flow:
        if scope not in self._flows:
            self._flows[scope] = Flow(scope)
        return self._flows[scope]

    @cached_property
    def varied(self) -> set[str]:
        """The dims' classes that it makes at more than one size, or at a size that it computes."""
        sizes: defaultdict[str, set[object]] = defaultdict(set)
        for call in get_subexpressions(self.tree):
            if isinstance(call, nodes.CallExpr) and (info := made_dim(call)):
                size = call.args[0]
                sizes[info.fullname] |= {size, None} if isinstance(size, nodes.OpExpr) else {literal_hash(size) or size}
        return {name for name, found in sizes.items() if len(found) > 1}


def made_dim(call: nodes.CallExpr) -> nodes.TypeInfo | None:
    """The class, if this is a call such as `Batch(32)`."""
    node = call.callee.node if isinstance(call.callee, nodes.RefExpr) else None
    return node if isinstance(node, nodes.TypeInfo) and node.has_base(DIM) and call.args else None


class History:
    def __init__(self, site: Site, module: Module) -> None:
        self.site, self.module = site, module

    @cached_property
    def flow(self) -> Flow:
        return self.module.enter(self.site.scopes[0], self.site.visit)

    def definition(self, expression: Expression) -> Expression:
        """The expression that gave a variable its value, or else the expression itself."""
        if isinstance(expression, NameExpr) and (flow := self._home(expression)):
            assignment = flow.reaching(expression)
            if assignment and assignment.source and not assignment.source.path:
                return assignment.source.expression
        return expression

    def current(self, expression: Expression | None, seen: Type) -> ProperType:
        """The type of an operand, with only such computed dims as must still be true of its value.

        All of them pass for each other, so a list or a variable may hold a tensor of another size than it began with.
        """
        seen = get_proper_type(seen)
        if isinstance(expression, NameExpr) and isinstance(expression.node, Var):
            return self._variable(expression, seen)
        if isinstance(expression, nodes.TupleExpr) and isinstance(seen, TupleType):
            if len(seen.items) == len(expression.items):
                return seen.copy_modified(items=list(map(self.current, expression.items, seen.items)))
        elif self._is_fresh(expression):
            return seen
        return forgotten(seen)

    def _is_fresh(self, expression: Expression | None) -> bool:
        """Whether the plugin, or a function's signature, gave the expression its type."""
        if isinstance(expression, nodes.CallExpr):
            callee = expression.callee
            owner = self.site.type_of(callee.expr) if isinstance(callee, nodes.MemberExpr) else None
            return not (isinstance(owner, Instance) and owner.type.module_name in ("builtins", "collections"))
        if isinstance(expression, nodes.IndexExpr):
            base = self.site.type_of(expression.base)
            if isinstance(base, TupleType):
                return self.current(expression.base, base) == base
            return as_tensor(base) is not None
        if isinstance(expression, nodes.MemberExpr):
            owner = self.site.type_of(expression.expr)
            if owner and expression.name == "shape":
                return self.current(expression.expr, owner) == owner
            return expression.kind == nodes.GDEF
        return isinstance(expression, nodes.OpExpr | nodes.ComparisonExpr | nodes.UnaryExpr)

    def _home(self, name: NameExpr) -> Flow | None:
        flows = [self.flow, *map(self.module.flow, self.site.scopes[1:])]
        return next((flow for flow in flows if name.node in flow.assignments), None)

    def _variable(self, name: NameExpr, seen: ProperType) -> ProperType:
        flow = self._home(name)
        if flow is None:
            return seen if name.kind == nodes.GDEF else forgotten(seen)
        assignments = flow.assignments[name.node]
        if len(assignments) == 1:
            source = assignments[0].source
            if not mentions(seen, SIZE):
                return seen
            value = source and source.expression is not name and self._value(source)
            return value if value and _alike(value, seen) else forgotten(seen)
        if not is_a(seen, TENSOR):
            return forgotten(seen)
        reaching = flow.reaching(name) if flow is self.flow else None
        if reaching and reaching.source and is_a(value := self._value(reaching.source), TENSOR):
            return _refined(seen, value)
        result = forgotten(seen)
        for assignment in assignments:
            if assignment.source and is_a(value := self._recorded(assignment.source), TENSOR):
                assert isinstance(result, Instance)
                result = forgotten(_refined(result, value))
        return result

    def _recorded(self, source: Source) -> ProperType | None:
        value = get_proper_type(self.module.precise.get(source.expression)) or self.site.type_of(source.expression)
        for place in source.path:
            if not isinstance(value, TupleType) or place >= len(value.items):
                return None
            value = get_proper_type(value.items[place])
        return value

    def _value(self, source: Source) -> ProperType | None:
        value = self._recorded(source)
        return value and self.current(source.expression, value)


def _alike(a: ProperType, b: ProperType) -> bool:
    return forgotten(a) == forgotten(b)


def _refined(variable: Instance, value: Instance) -> Instance:
    """A variable's type, given that it holds `value`, which needn't fit it where either has a computed dim."""
    if is_spoiled(value):
        return value
    held, given = dims_of(variable), dims_of(value)
    if given is None:
        return variable if variable.args[0] == value.args[0] else with_shape(variable, UNKNOWN)
    if held is None or len(held) != len(given):
        return with_shape(variable, value.args[0])
    return with_dims(variable, [b if is_lenient(a) or is_lenient(b) else a for a, b in zip(held, given)])
