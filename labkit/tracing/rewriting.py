"""Rewrites a Python function so that it reports its steps to a `PythonHistory`, or its values."""

import ast
import copy
import linecache
from collections.abc import Callable
from functools import cache
from types import CodeType

from labkit.learner.functions import codes

#: The global name under which the rewritten code finds its PythonHistory.
HISTORY = "__history__"
#: The global name of the function that gets each value, and returns it.
OBSERVER = "__observer__"


def _hidden_name(position: int, target: ast.expr) -> str:
    """Name the variable that holds one value of `x, y = a, b`. No source can use such a name."""
    return f"<{position}>{target.id if isinstance(target, ast.Name) else 'temporary'}"


def is_hidden(variable: str) -> bool:
    return variable.startswith("<")


def name_in_source(variable: str) -> str:
    """Return the name that a hidden variable stands for. Any other name stays as it is."""
    return variable.rpartition(">")[2]


@cache
def reporting(code: CodeType) -> CodeType:
    """Return code with the same lines that reports each step, or `code` if it has no source."""

    def rewrite(tree: ast.Module) -> ast.Module:
        names = {name for x in codes(code) for name in (*x.co_varnames, *x.co_cellvars)}
        # An outer function gives it the same free variables as it had.
        module = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
        outer = module.body[0]
        assert isinstance(outer, ast.FunctionDef)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first_line = min([node.lineno, *(x.lineno for x in node.decorator_list)])
                if first_line == code.co_firstlineno:
                    outer.body = [_Reporter(names).visit(node)]
                    break
        return module

    return _recompiled(code, rewrite)


@cache
def observed(code: CodeType) -> CodeType:
    """Return code with the same lines that shows each value to OBSERVER, or else `code`."""
    return _recompiled(code, _Observer().visit)


def _recompiled(code: CodeType, rewrite: Callable[[ast.Module], ast.Module]) -> CodeType:
    """Rewrite the file of `code`, and return the function that takes its place, or else `code`."""
    try:
        tree = rewrite(ast.parse("".join(linecache.getlines(code.co_filename))))
        module = compile(ast.fix_missing_locations(tree), code.co_filename, "exec")
    except SyntaxError:  # the file has changed since it was loaded
        return code

    def identity(x: CodeType) -> tuple[object, ...]:
        return x.co_name, x.co_firstlineno, x.co_varnames[: x.co_argcount], x.co_freevars

    same = [x for x in codes(module) if identity(x) == identity(code)]
    return same[0] if len(same) == 1 else code


class _Observer(ast.NodeTransformer):
    """A literal is not shown, since in `x * 0.5` it takes the type of x. The product is shown."""

    def visit_Call(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return node
        return ast.copy_location(ast.Call(_name(OBSERVER), [node], []), node)

    visit_BinOp = visit_Name = visit_Subscript = visit_Call

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = [self.visit(x) for x in node.body]  # a pattern may not contain a call
        return node


def _report(method: str, at: ast.AST, *arguments: ast.expr | str | int) -> ast.expr:
    given = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    call = ast.Call(ast.Attribute(_name(HISTORY), method, ast.Load()), given, [])
    # All on one line, since Python puts a method's call on the line of the method's name.
    for node in (call, call.func):
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return call


def _statement(method: str, at: ast.AST, *arguments: ast.expr | str | int) -> ast.stmt:
    return ast.copy_location(ast.Expr(_report(method, at, *arguments)), at)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _sets(target: ast.expr, at: ast.AST) -> list[ast.stmt]:
    """Return statements that report the variables which an assignment to `target` changes."""
    if isinstance(target, ast.Tuple | ast.List):
        return [x for part in target.elts for x in _sets(part, at)]
    if isinstance(target, ast.Name):
        return [_statement("set", at, target.id, _name(target.id))]
    while isinstance(target, ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name):
        return [_statement("change", at, target.id, _name(target.id))]
    return []


class _Reporter(ast.NodeTransformer):
    def __init__(self, variables: set[str]) -> None:
        self.variables, self.in_index = variables, False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in ast.walk(node)):
            return node
        block = ast.Module(node.body, [])
        self.generic_visit(block)
        names = [x.arg for x in (*node.args.posonlyargs, *node.args.args)]
        listed = ast.Tuple([ast.Constant(x) for x in names], ast.Load())
        enter = _statement("enter", node, listed, *map(_name, names))
        node.body = [enter, ast.Try(block.body, [], [], [_statement("leave", node)])]
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load) or node.id not in self.variables:
            return node
        return _report("index" if self.in_index else "get", node, node.id, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        outer, self.in_index = self.in_index, True
        node.slice, self.in_index = self.visit(node.slice), outer
        is_single = isinstance(node.ctx, ast.Load) and not isinstance(
            node.slice, ast.Tuple | ast.Slice
        )
        if is_single and isinstance(node.value, ast.Name) and not self.in_index:
            return _report("item", node, node.value.id, node.value, node.slice)
        node.value = self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        for position, x in enumerate(node.args):
            if not isinstance(x, ast.Starred):
                node.args[position] = _report("argument", node, position, _report("mark", node), x)
        return node

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        target, value = node.targets[0], node.value
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and not node.targets[1:]:
            starred = any(isinstance(x, ast.Starred) for x in (*target.elts, *value.elts))
            if len(target.elts) == len(value.elts) and not starred:
                return self._in_pairs(node, target.elts, value.elts)
        sets = [x for target in node.targets for x in _sets(target, node)]
        return [*self.visit_Expr(node), *sets]

    def _in_pairs(
        self, node: ast.Assign, targets: list[ast.expr], values: list[ast.expr]
    ) -> list[ast.stmt]:
        """Split `x, y = a, b` into single assignments, so that x does not seem to come from b.

        The values first go into hidden variables, since `b` may use the old x.
        """
        parts = [_hidden_name(at, x) for at, x in enumerate(targets)]
        self.variables.update(parts)
        lefts = [*(ast.Name(x, ast.Store()) for x in parts), *targets]
        pairs = zip(lefts, [*values, *map(_name, parts)], strict=True)
        assignments = (ast.copy_location(ast.Assign([x], y, lineno=0), node) for x, y in pairs)
        return [x for y in assignments for x in self.visit_Assign(ast.fix_missing_locations(y))]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        sets, old = _sets(node.target, node), copy.copy(node.target)
        begin, statement = self.visit_Expr(node)
        if not isinstance(old, ast.Name):
            return [begin, statement, *sets]
        return [begin, _statement("get", node, old.id, _name(old.id)), statement, *sets]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return [*self.visit_Expr(node), *(_sets(node.target, node) if node.value else ())]

    def visit_Expr(self, node: ast.stmt) -> list[ast.stmt]:
        self.generic_visit(node)
        return [_statement("begin", node), node]

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        statements = self.visit_Expr(node)
        if node.value:
            node.value = _report("result", node, node.value)
        return statements

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        sets, (begin, _) = _sets(node.target, node), self.visit_Expr(node)
        node.iter, node.body = _report("each", node, node.iter), [*sets, *node.body]
        return [begin, node]

    def visit_If(self, node: ast.If | ast.While | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = _report("test", node.test, _report("mark", node.test), node.test)
        return node

    visit_While = visit_IfExp = visit_If
