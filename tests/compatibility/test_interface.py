"""A program that was written for any release still finds its names, arguments and flags."""

import argparse

import pytest

import tfc
from tests.compatibility import interface
from tests.compatibility.interface import describe
from tests.compatibility.record import recorded

RECORDS = {folder.name: record for folder, record in recorded("interface").items()}
FIRST = RECORDS["3a14a81"]
ANNOUNCED = ("tfc.Signature.batches: arguments was",)
"""The breaks that the changelog gives an upgrade step for."""


def breaks(recorded, current):
    return [line for line in interface.breaks(recorded, current) if not line.startswith(ANNOUNCED)]


@pytest.mark.parametrize("release", RECORDS)
def test_the_interface_is_kept(release):
    assert breaks(RECORDS[release], describe()) == []


def test_a_lost_name_is_noticed(monkeypatch):
    monkeypatch.setattr(tfc, "__all__", [name for name in tfc.__all__ if name != "example"])
    monkeypatch.delattr(tfc.Tensor, "reshape")
    assert sorted(breaks(FIRST, describe())) == [
        "tfc.Tensor.reshape is gone",
        "tfc.example is gone",
    ]


@pytest.mark.parametrize(
    ("method", "is_kept"),
    [
        (lambda self, max_entries, style="v2": None, True),
        (lambda self, max_entries=3, style="v2", width=80, *, color=False: None, True),
        (lambda self, max_entries: None, False),
        (lambda self, count, style="v2": None, False),
        (lambda self, max_entries, style="v1": None, False),
        (lambda self, max_entries, style: None, False),
        (lambda self, max_entries, *, style="v2": None, False),
        (lambda self, max_entries, /, style="v2": None, False),
        (lambda self, max_entries, width=80, style="v2": None, False),
        (lambda self, max_entries, style="v2", *, width: None, False),
        (property(), False),
    ],
)
def test_a_change_of_arguments_is_noticed_if_it_breaks_a_call(monkeypatch, method, is_kept):
    monkeypatch.setattr(tfc.Tensor, "summarize", method)
    assert (breaks(FIRST, describe()) == []) is is_kept


@pytest.mark.parametrize(
    ("change", "first_break"),
    [
        (lambda options: None, "$ tfc run --inline is gone"),
        (lambda options: {}, "$ tfc run --inline: values was 0"),
        (lambda options: {**options, "default": True}, "$ tfc run --inline: default was False"),
        (lambda options: {**options, "required": True}, "$ tfc run: required was"),
    ],
)
def test_a_lost_or_changed_flag_is_noticed(monkeypatch, change, first_break):
    parser = argparse.ArgumentParser
    add_argument = parser.add_argument

    def add_changed(self, *flags, **options):
        if flags != ("--inline",) or (options := change(options)) is not None:
            add_argument(self, *flags, **options)

    monkeypatch.setattr(parser, "add_argument", add_changed)
    assert breaks(FIRST, describe())[0].startswith(first_break)
