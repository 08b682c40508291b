"""Seeded graphs, written in each format, read restored and then mutated."""

import math
import random

import pytest
from graph_files import mutate_text

from benchmarks.graph_writers import WRITERS, number_tasks
from envs.common.errors import InputError
from envs.model.application import Application, Item, Task
from envs.readers import (
    from_networkx,
    load_applications,
    read_application,
    to_networkx,
    write_application,
)
from envs.readers.units import UnitSettings

UNSCALED = UnitSettings(scale="none", reference_cpu_hz=1, cycles_per_byte=1)
MUTATION_COUNT = 150
UNTERMINATED_FORMATS = {"native_yaml", "pegasus_yaml", "alibaba"}  # a prefix can be a valid file
SPECIAL_NAMES = ["no", "1e9", "007", "12", "null", "café", "a b", "$x$", "<&>", "{#}", "温度"]


def generate_application(rng, count):
    """An item per edge, which every format can hold; any task order; often disconnected."""
    names = (rng.sample(SPECIAL_NAMES, 3) + [f"t{index}" for index in range(count)])[:count]
    tasks, items = [], []
    for index, name in enumerate(names):
        after = tuple(names[n] for n in rng.sample(range(index), min(index, rng.randrange(4))))
        tasks.append(Task(name, float(rng.choice([0, rng.randrange(10**10)])), after))
        items += [Item(f"{a}->{name}", float(rng.randrange(10**7)), a, (name,)) for a in after]
    rng.shuffle(tasks)
    return Application("graph", tuple(tasks), tuple(items))


def assert_same_graph(loaded, original):
    application, names = loaded.application, {task.name: task.name for task in original.tasks}
    if loaded.format in ("stg", "alibaba"):  # these index their tasks
        numbers = number_tasks(original)
        by_number = {str(index): name for name, index in numbers.items()}
        names = {t.name: by_number.get(t.name.lstrip("M").split("_")[0]) for t in application.tasks}
    actual_tasks = {(names[task.name], task.cycles) for task in application.tasks}
    assert actual_tasks - {(None, 0)} == {(task.name, task.cycles) for task in original.tasks}
    assert {(names[a], names[b]) for a, b in application.dependencies} == set(original.dependencies)
    assert loaded.dependencies == len(original.dependencies)
    if loaded.format == "mrlco":
        outputs = [item.size_bytes for item in application.items if item.producer is not None]
        assert outputs == [7] * len(original.tasks)
    elif loaded.format != "alibaba":
        assert {
            (names[item.producer], *map(names.get, item.consumers), item.size_bytes)
            for item in application.items
        } == {(item.producer, *item.consumers, item.size_bytes) for item in original.items}


@pytest.mark.parametrize("format_name", WRITERS)
def test_read_application_round_trips_each_format(tmp_path, format_name):
    path = tmp_path / "graph"
    for seed in range(12):
        rng = random.Random(seed)
        original = generate_application(rng, rng.randint(1, 25))
        encoding, newline = ("utf-8", "utf-8-sig")[seed % 2], ("\n", "\r\n", "\r")[seed % 3]
        path.write_text(WRITERS[format_name](original), encoding=encoding, newline=newline)
        assert_same_graph(read_application(path, UNSCALED), original)


@pytest.mark.parametrize("seed", range(5))
def test_write_application_and_to_networkx_round_trip(tmp_path, seed):
    base = generate_application(random.Random(seed), 12)
    pinned = Task("pinned", 1.5e-7, allowed_on=("local", "edge-1"))
    extra = (Item("table", 3, None, ("t0", "t1")), Item("both", 1e22, "t0", ("pinned",), True))
    original = Application("1e3", (*base.tasks, pinned), base.items + extra)
    for name in ("graph.json", "graph.yaml"):
        write_application(original, tmp_path / name)
        assert read_application(tmp_path / name).application == original
    restored = from_networkx(to_networkx(original))
    assert (restored.name, restored.items, restored.tasks[-1].allowed_on) == (
        "1e3",
        original.items,
        pinned.allowed_on,
    )
    assert [task.cycles for task in restored.tasks] == [task.cycles for task in original.tasks]
    assert set(restored.dependencies) == set(original.dependencies)


@pytest.mark.parametrize("format_name", WRITERS)
def test_mutated_file_is_rejected_in_one_line_or_valid(tmp_path, capfd, format_name):
    path, rejected_count = tmp_path / "graph", 0
    texts = [WRITERS[format_name](generate_application(random.Random(i), 5)) for i in range(4)]
    for seed in range(MUTATION_COUNT):
        path.write_text(mutate_text(random.Random(seed), texts[seed % 4]), encoding="utf-8")
        try:
            applications = load_applications([path]).applications
        except InputError as error:
            assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
            rejected_count += 1
            continue
        for application in applications:
            assert all(0 <= task.cycles < math.inf for task in application.tasks)
            assert all(0 <= item.size_bytes < math.inf for item in application.items)
    assert rejected_count > MUTATION_COUNT / 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("format_name", sorted(WRITERS.keys() - UNTERMINATED_FORMATS))
def test_truncated_file_is_rejected(tmp_path, format_name):
    text = WRITERS[format_name](generate_application(random.Random(0), 4))
    for length in range(0, len(text), 11):
        (tmp_path / "graph").write_text(text[:length], encoding="utf-8")
        with pytest.raises(InputError):
            read_application(tmp_path / "graph")


@pytest.mark.parametrize("format_name", ["native_json", "dax", "dot"])
def test_read_application_reads_ten_thousand_tasks(tmp_path, format_name):
    original = generate_application(random.Random(1), 10_000)
    (tmp_path / "graph").write_text(WRITERS[format_name](original), encoding="utf-8")
    assert_same_graph(read_application(tmp_path / "graph", UNSCALED), original)
