"""Every array function and adapter, and its gradient, under JAX's guards, checks and export."""

import contextlib
import functools

import chex
import jax
import numpy as np
import pytest
from functions import FUNCTIONS
from jax.experimental import checkify

import jax_ctc
from jax_ctc._xla import extensions

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize(
        ("name", "backend"),
        [(name, "auto") for name in FUNCTIONS]
        + [(name, "jax") for name, function in FUNCTIONS.items() if function.plain_too],
    ),
]


@pytest.fixture
def case(name, backend):
    function = FUNCTIONS[name]
    if backend == "auto":
        return function
    return function._replace(call=functools.partial(function.call, backend=backend))


def with_gradient(function):
    """Also gives the gradient of the sum of the floats, if the first argument is floats."""

    def total(*arguments):
        results = function(*arguments)
        floats = [x.sum() for x in jax.tree.leaves(results) if x.dtype.kind == "f"]
        return sum(x.astype(np.float32) for x in floats), results

    def run(first, *rest):
        if getattr(first, "dtype", None) != np.float32:
            return function(first, *rest)
        return jax.grad(total, has_aux=True)(first, *rest)

    return jax.jit(run)


@contextlib.contextmanager
def guards(on):
    with (
        jax.numpy_dtype_promotion("strict" if on else "standard"),
        jax.numpy_rank_promotion("raise" if on else "allow"),
        jax.transfer_guard("disallow" if on else "allow"),
    ):
        yield


@functools.cache
def expected(name):
    """With none of these turned on, and from the kernels, whose own tests check their values."""
    case = FUNCTIONS[name]
    with guards(False):
        return jax.device_get(with_gradient(case.call)(*case.arguments))


def assert_expected(found, name):
    chex.assert_trees_all_close(jax.device_get(found), expected(name), rtol=1e-5, atol=1e-6)


def test_guards(name, case):
    """With 64-bit types on, indices are wider than the lengths that they are compared with."""
    with jax.enable_x64():
        arguments = jax.device_put(case.arguments)
        with guards(True):
            traced = with_gradient(case.call)(*arguments)
            case.call(*arguments)  # An eager call also checks the values, on the host.
    assert_expected(traced, name)


def test_valid_arguments_pass_every_check(name, case):
    checks = checkify.all_checks
    if case.batched_scatter:
        checks -= checkify.index_checks
    checked = checkify.checkify(with_gradient(case.call), checks)
    with jax_ctc.debug_checks():
        error, found = jax.jit(checked)(*case.arguments)
    error.throw()
    assert_expected(found, name)


@pytest.mark.jax_version
def test_export_with_symbolic_shapes(name, case):
    allowed = [
        jax.export.DisabledSafetyCheck.custom_call(extension.target(operation))
        for extension in extensions.by_platform.values()
        for operation in extension.module.handlers
    ]
    specs = jax.export.symbolic_args_specs(jax.device_put(case.arguments), case.shapes)
    exported = jax.export.export(with_gradient(case.call), disabled_checks=allowed)(*specs)
    assert_expected(jax.export.deserialize(exported.serialize()).call(*case.arguments), name)
