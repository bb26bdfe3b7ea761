import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mixfeed._base import retry
from mixfeed._base.host import anonymous_file, locked, locked_file


def may_pass(error):
    return isinstance(error, TimeoutError)


def giving(*outcomes):
    remaining = iter(outcomes)

    def call():
        outcome = next(remaining)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return call


def test_seven_tries_take_three_seconds_and_leave_the_global_generator_alone():
    waits, state = [], random.getstate()
    call = giving(*(TimeoutError(number) for number in range(2, 20)))
    with pytest.raises(TimeoutError, match=r"^7$"):
        retry.retrying(call, TimeoutError(1), may_pass=may_pass, sleep=waits.append)
    assert waits == pytest.approx([0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
    assert random.getstate() == state


def test_retrying_ends_with_a_result_or_a_lasting_error():
    waits = []
    assert retry.retrying(giving(TimeoutError(), 5), TimeoutError(), may_pass=may_pass, sleep=waits.append) == 5
    with pytest.raises(KeyError):
        retry.retrying(giving(5), KeyError(), may_pass=may_pass, sleep=waits.append)
    assert len(waits) == 2


def test_threads_of_several_processes_lose_no_update(tmp_path):
    memory = anonymous_file(0)

    def add_one(descriptor):
        count = int(os.pread(descriptor, 16, 0) or 0)
        time.sleep(0.0005)
        os.pwrite(descriptor, b"%d" % (count + 1), 0)

    def add(number):
        with locked(memory) if number % 2 else locked_file(tmp_path / "new/count") as descriptor:
            add_one(descriptor or memory)

    def work():
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add, range(100)))

    with locked(memory), locked_file(tmp_path / "new/count"):  # which the children must not inherit
        children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
        for child in children:
            child.start()
    for child in children:
        child.join()
    assert os.pread(memory, 16, 0) == (tmp_path / "new/count").read_bytes() == b"150"
