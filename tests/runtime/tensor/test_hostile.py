"""Values that lie, change or re-enter. These run in a child, since a fault could crash it."""

import sys

import numpy as np
import pytest

import tfc
from tests.support import run


class Sly:
    """A number that runs `action` whenever it is read."""

    def __init__(self, action):
        self.action = action

    def __index__(self):
        self.action()
        return 1


class SlyFloat(np.float32):
    def __float__(self):
        self.action()
        return 1.0


def sly_float(action):
    number = SlyFloat(1)
    number.action = action
    return number


class Liar:
    def __init__(self, length, items):
        self.length, self.items = length, items

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.items[index]


def lists_that_change_size():
    for sly in (Sly, sly_float):
        for change in (list.clear, list.pop, lambda items: items.extend([0] * 1000)):
            for changed in (0, 1):
                lists = [[], [float(number) for number in range(100)]]
                lists[0] += [lists[1], list(lists[1])]
                lists[1][1] = sly(lambda: change(lists[changed]))  # noqa: B023
                with pytest.raises(ValueError, match="changed size"):
                    tfc.Tensor(lists[0], "float32")


def lists_whose_items_are_replaced():
    def replace():
        items[:] = [float(2000 + number) for number in range(3)]

    items = [1000.0, Sly(replace), 1002.0]
    assert tfc.Tensor(items, "float32").tolist() == [1000, 1, 2002]


def methods_that_raise():
    for sly in (Sly, sly_float):
        with pytest.raises(ZeroDivisionError):
            tfc.Tensor([1.0, sly(lambda: 1 / 0)])


def methods_that_encode():
    inner = []
    assert tfc.Tensor([0, Sly(lambda: inner.append(tfc.Tensor("x" * 50)))]).tolist() == [0, 1]
    assert inner[-1].item() == b"x" * 50


def methods_that_encode_for_ever_in_deep_values():
    for first in ([], [1]):
        value = [*first, Sly(lambda: tfc.Tensor(value))]  # noqa: B023
        for _ in range(250):
            value = [value]
        with pytest.raises(RecursionError):
            tfc.Tensor(value)


def methods_that_close_another_item():
    tensor = tfc.Tensor([1])
    with pytest.raises(ValueError, match="closed"):
        tfc.Tensor([tensor, [Sly(tensor.close)], tensor])


def lengths_that_lie():
    for length in (1, 2, 4, 1000):
        with pytest.raises(ValueError, match=f"gave its length as {length}"):
            tfc.Tensor(Liar(length, [1, 2, 3]))
    with pytest.raises(ValueError, match="gave its length as 0"):
        tfc.Tensor(Liar(0, [1]))
    for length, error in [(-1, ValueError), (2**50, MemoryError), (2**62, ValueError)]:
        with pytest.raises(error):
            tfc.Tensor(Liar(length, [1]))


def lists_that_contain_themselves():
    first, later = [], [[1]]
    first.append(first)
    later.append(later)
    with pytest.raises(ValueError, match="contains itself"):
        tfc.Tensor(first)
    with pytest.raises(ValueError, match="ragged"):
        tfc.Tensor(later)


def vast_values_made_by_repetition():
    assert tfc.Tensor([[[[]] * 10**5] * 10**5] * 10**5).shape == (10**5, 10**5, 10**5, 0)
    with pytest.raises(MemoryError):
        tfc.Tensor([[[0] * 10**5] * 10**5] * 10**5)
    value = 0
    for _ in range(70):
        value = [value, value]
    with pytest.raises(ValueError, match="too large"):
        tfc.Tensor(value)


def huge_integers():
    for dtype in (None, "int64", "uint64", "float64", "bfloat16", "complex64"):
        for value in (1 << 10**6, -1 << 10**6):
            with pytest.raises(OverflowError, match="an integer of 1000001 bits"):
                tfc.Tensor([0, value], dtype)


def text_that_is_not_unicode():
    for text in ("\ud800", "a" * 100 + "\udfff"):
        with pytest.raises(UnicodeEncodeError, match=r"in value\[1\]"):
            tfc.Tensor(["x" * 50, text])
    for point in (0xD800, 0x110000, 2**32 - 1):
        for order in "<>":
            with pytest.raises(ValueError, match=r"value\[1\] is not valid Unicode"):
                tfc.Tensor(np.array([65, point], f"{order}u4").view(f"{order}U1"))


def text_that_another_process_rewrites():
    import mmap
    import os

    points = np.frombuffer(mmap.mmap(-1, 4 * 5000), np.uint32)
    points[:] = ord("a")
    if (child := os.fork()) == 0:
        for turn in range(100_000):
            points[:] = ord("a😀"[turn % 2])
        os._exit(0)
    while os.waitpid(child, os.WNOHANG) == (0, 0):
        assert 5000 <= len(tfc.Tensor(points.view("U5000")).item()) <= 20000


CASES = [
    lists_that_change_size,
    lists_whose_items_are_replaced,
    methods_that_raise,
    methods_that_encode,
    methods_that_encode_for_ever_in_deep_values,
    methods_that_close_another_item,
    lengths_that_lie,
    lists_that_contain_themselves,
    vast_values_made_by_repetition,
    huge_integers,
    text_that_is_not_unicode,
    text_that_another_process_rewrites,
]


@pytest.fixture(scope="module")
def child():
    return run(
        sys.executable, "-X", "dev", "-u", "-m", "tests.runtime.tensor.test_hostile", check=False
    )


@pytest.mark.parametrize("case", CASES)
def test_the_encoder_withstands(case, child):
    assert case.__name__ in child.stdout.split(), child.stderr


if __name__ == "__main__":
    for case in CASES:
        case()
        print(case.__name__)
