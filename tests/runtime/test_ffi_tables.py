"""Direct calls with tables. Their entries are a user's numbers, and may be anything."""

import jax
import numpy as np
import pytest

import ffi_calls
from ffi_calls import array

# Each call, the slots of an entry, and the tables that it reads and writes.
CALLS = {
    "program_forward": (1, ["starts0"], ["ends0"]),
    "program_backward": (1, ["starts0", "d_ends0"], ["d_starts0"]),
    "selective_forward": (3, ["starts"], ["ends"]),
    "selective_backward": (3, ["starts", "d_ends"], ["d_starts"]),
    "conv_forward": (1, ["starts"], []),
    "conv_backward": (1, ["starts"], ["d_starts"]),
}
EVERY_MARK = 2 | 4 | 8 | 16


def with_tables(name, entry):
    call, (slots, read, written) = getattr(ffi_calls, name)(), CALLS[name]
    shape = call.operands["flags"].shape
    call.operands["flags"] = np.full(shape, 2, np.uint8)
    call.operands["flags"][:, 1] = EVERY_MARK
    call.operands["entries"] = np.full(shape, entry, np.int32)
    call.operands |= {table: array((2, 5 * slots, 4)) for table in read}
    call.results |= {table: array((2, 5 * slots, 4)) for table in written}
    return call


@pytest.mark.sanitize
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("entry", [4, 5, -1, 2**31 - 1, -(2**31)])
def test_only_an_entry_of_the_tables_is_used(name, entry):
    slots, read, written = CALLS[name]
    call = with_tables(name, entry)
    for table in read:
        call.operands[table][:, : 4 * slots] = np.nan
    results = call.run()
    assert all(np.isfinite(x).all() for own, x in results.items() if own != "scratch")
    for table in written:
        used = np.asarray(results[table]).reshape(2, 5, -1).any(-1)
        assert used.tolist() == [[False] * 4 + [entry == 4]] * 2


def without(call, name):
    del call.operands[name]


def replaced(call, name, shape, dtype):
    call.operands[name] = array(shape, dtype)


FAULTS = {
    "no flags": (lambda call, _: without(call, "flags"), "`flags` is missing"),
    "no entries": (lambda call, _: without(call, "entries"), "is unexpected"),
    "wide entries": (lambda call, _: replaced(call, "entries", (2, 1, 4), "i4"), "must have shape"),
    "float entries": (
        lambda call, _: replaced(call, "entries", (2, 1, 1), "f4"),
        "must have dtype",
    ),
    "a narrow table": (lambda call, x: replaced(call, x, (2, 15, 3), "f4"), "must have shape"),
    "a flat table": (lambda call, x: replaced(call, x, (15,), "f4"), "must have shape"),
    "a table of bytes": (lambda call, x: replaced(call, x, (2, 15, 4), "u1"), "must have dtype"),
}


@pytest.mark.pairwise
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_table_is_refused(name, fault):
    call, (spoil, message) = with_tables(name, 0), FAULTS[fault]
    spoil(call, CALLS[name][1][0])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call.run()
