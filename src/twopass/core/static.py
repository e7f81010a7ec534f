"""Python objects that kernels take as compile-time arguments.

A kernel is compiled once for each distinct `Static`. Inside it the object's attributes are constants,
and a call of one of its public methods is replaced by the instructions that the method emits.
"""

import dataclasses
import functools
import inspect
import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from twopass.core.lanes import FLOAT, INTEGER, Lanes, Memory, emitting_to


@dataclasses.dataclass(frozen=True)
class Static:
    """Base of compile-time arguments; subclasses are frozen dataclasses.

    A method gets numbers as `Lanes`, a vector as `Memory`, and a matrix as one `Memory` per row, of
    which there are `planes`. It returns `Lanes`, a tuple of them, or nothing. `parameter` is the one
    number that may change without compiling again.
    """

    parameter: Any = dataclasses.field(default=0.0, compare=False, repr=False, kw_only=True)

    @property
    def planes(self) -> int:
        return 1

    @property
    def _numba_type_(self) -> Any:
        return _static_type(self)

    def __init_subclass__(cls) -> None:
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                _register_method(name)


class StaticType(types.Type):
    def __init__(self, value: Static) -> None:
        self.value = value
        super().__init__(f"{type(value).__module__}.{value!r}")


class VectorType(types.Type):
    def __init__(self, llvm_type: Any) -> None:
        self.llvm_type = llvm_type
        super().__init__(str(llvm_type))


_static_type = functools.cache(StaticType)
typeof_impl.register(Static)(lambda value, _: _static_type(value))


@register_model(StaticType)
class _StaticModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: StaticType) -> None:
        super().__init__(manager, type_, FLOAT)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: VectorType) -> None:
        super().__init__(manager, type_, type_.llvm_type)


@unbox(StaticType)
def _unbox_static(type_: StaticType, value: Any, boxing: Any) -> Any:
    parameter = boxing.pyapi.object_getattr_string(value, "parameter")
    native = boxing.pyapi.float_as_double(parameter)
    boxing.pyapi.decref(parameter)
    return NativeValue(native)


def _wrap(context: Any, builder: Any, type_: Any, value: Any, planes: int) -> Any:
    """A Numba value as methods see it."""
    if isinstance(type_, StaticType):
        return dataclasses.replace(type_.value, parameter=Lanes(value))
    if isinstance(type_, types.BaseTuple):
        parts = [_wrap(context, builder, part, builder.extract_value(value, i), planes) for i, part in enumerate(type_)]
        return getattr(type_, "instance_class", lambda *fields: fields)(*parts)
    if isinstance(type_, types.Integer):
        return Lanes(value).converted(INTEGER, type_.signed)
    if not isinstance(type_, types.Array):
        return Lanes(value)
    assert type_.layout in "CF", "kernels take contiguous arrays"
    array = context.make_array(type_)(context, builder, value)
    element, signed = context.get_data_type(type_.dtype), getattr(type_.dtype, "signed", False)
    if type_.ndim == 1:
        return Memory(array.data, element, signed)
    # In Fortran order the planes of one entry are neighbours, which suits scattered access.
    stride, step = (builder.extract_value(array.shape, 1), 1) if type_.layout == "C" else (INTEGER(1), planes)
    starts = [builder.gep(array.data, [builder.mul(stride, INTEGER(plane))]) for plane in range(planes)]
    return [Memory(start, element, signed, step) for start in starts]


def _emit(name: str, context: Any, builder: Any, argument_types: Any, values: Any) -> Any:
    with emitting_to(builder):
        planes = max(type_.value.planes for type_ in argument_types if isinstance(type_, StaticType))
        pairs = zip(argument_types, values, strict=True)
        owner, *arguments = (_wrap(context, builder, type_, value, planes) for type_, value in pairs)
        return getattr(owner, name)(*arguments)


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.Tuple([_type_of(part) for part in result])
    if result.width > 1:
        return VectorType(result.ir.type)
    return {"double": types.float64, "i64": types.int64, "i1": types.boolean}[str(result.element)]


def _unwrap(context: Any, builder: Any, type_: Any, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        return context.make_tuple(
            builder, type_, [_unwrap(context, builder, *p) for p in zip(type_, result, strict=True)]
        )
    return result.ir


@functools.cache
def _return_type(name: str, argument_types: tuple[Any, ...]) -> Any:
    """Find a method's type by emitting it into a function that is thrown away."""
    context = cpu_target.target_context
    signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(type_) for type_ in argument_types])
    function = ir.Function(ir.Module(), signature, name)
    return _type_of(_emit(name, context, ir.IRBuilder(function.append_basic_block()), argument_types, function.args))


@functools.cache
def _register_method(name: str) -> Any:
    @lower_builtin((StaticType, name), StaticType, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _unwrap(context, builder, signature.return_type, _emit(name, context, builder, signature.args, values))

    class Method(templates.AbstractTemplate):
        key = (StaticType, name)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            return templates.signature(_return_type(name, (self.this, *arguments)), *arguments, recvr=self.this)

    return Method


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = StaticType

    def generic_resolve(self, type_: StaticType, name: str) -> Any:
        member = getattr(type_.value, name)
        if inspect.ismethod(member):
            return types.BoundFunction(_register_method(name), type_)
        return self.context.resolve_value_type(member)


@lower_getattr_generic(StaticType)
def _lower_attribute(context: Any, builder: Any, type_: StaticType, parameter: Any, name: str) -> Any:
    member = getattr(type_.value, name)
    if isinstance(member, Static):
        return parameter
    return context.get_constant(context.typing_context.resolve_value_type(member), member)


def _register_operator(operation: Any) -> None:
    @templates.infer_global(operation)
    class Operator(templates.AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if isinstance(arguments[0], VectorType) and arguments[1] in (arguments[0], types.float64):
                return templates.signature(arguments[0], *arguments)
            return None

    @lower_builtin(operation, VectorType, types.Any)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with emitting_to(builder):
            return operation(*map(Lanes, values)).ir


# In a kernel, a vector of plain floats adds, subtracts and divides like a float.
for _operation in (operator.add, operator.sub, operator.truediv):
    _register_operator(_operation)
