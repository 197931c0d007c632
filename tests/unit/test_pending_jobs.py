"""How each scheduler's job requests are converted to a ResourceRequest."""

import pytest

from schedulers.pending import ResourceRequest, Resources, count_tasks
from schedulers.sge import complexes
from schedulers.sge.complexes import Complex, ResourceConfig
from schedulers.slurm import pending

SITE = ResourceConfig(
    {
        "h_vmem": Complex("MEMORY", False, "YES", "0"),
        "mem_free": Complex("MEMORY", False, "NO", "0"),
        "gpu": Complex("INT", False, "JOB", "0"),
        "solver": Complex("INT", False, "YES", "0"),
        "exclusive": Complex("BOOL", True, "YES", "0"),
        "ssd": Complex("BOOL", False, "NO", "0"),
        "h_rt": Complex("TIME", False, "NO", "0:0:0"),
        "num_proc": Complex("INT", False, "NO", "0"),
    },
    {"solver": 2},
    {"smp": "$pe_slots", "mpi": "$fill_up", "mpi4": "4"},
)
PLAIN = pending.SqueueRequest(
    "all", "1", "1", "1", "0", *["N/A"] * 4, "cpu=1,node=1", "NO", "", *["(null)"] * 3
)
ONE = Resources(slots=1)


def test_task_ranges_are_counted_without_being_expanded():
    assert count_tasks("1,4-10:2,100-1000000000") == 5 + 10**9 - 99


@pytest.mark.parametrize(
    ("requests", "parallel", "need"),
    [
        ({"h_rt": "1:0:0"}, None, ResourceRequest(ONE)),
        ({"h_vmem": "2G", "gpu": "1"}, ("smp", 4), ResourceRequest(Resources(4, 8192, 1))),
        ({"mem_free": "1.5G"}, ("mpi", 9), ResourceRequest(ONE, 9, min_node_memory=1536)),
        (
            {"h_vmem": "1G"},
            ("mpi4", 8),
            ResourceRequest(Resources(4, 4096), 2, min_nodes=2, max_nodes=2),
        ),
        ({"solver": "1"}, ("smp", 2), ResourceRequest(Resources(2), licences=(("solver", 2),))),
        ({"exclusive": "TRUE"}, None, ResourceRequest(ONE, exclusive=True)),
        ({"ssd": "true"}, None, ResourceRequest(ONE, required_labels=(("feature ssd",),))),
    ],
)
def test_grid_engine_requests(requests, parallel, need):
    assert complexes.interpret(SITE, requests, (), parallel) == need


@pytest.mark.parametrize(
    ("requests", "parallel", "named"),
    [
        ({"num_proc": "8"}, None, "num_proc=8"),
        ({"new": "1"}, None, "new=1"),
        ({"h_vmem": "infinity"}, None, "h_vmem=infinity"),
        ({}, ("mpi*", 4), "mpi*"),
    ],
)
def test_an_unsupported_grid_engine_request_is_named(requests, parallel, named):
    reason = complexes.interpret(SITE, requests, (), parallel)

    assert reason.code == "not_understood"
    assert named in reason.text


@pytest.mark.parametrize(
    ("columns", "max_nodes", "need"),
    [
        # --mem=64G --gres=gpu:a100:2
        (
            {"MinMemory": "64G", "tres_per_node": "gres:gpu:a100:2"},
            None,
            ResourceRequest(Resources(1, 65536, 2)),
        ),
        # -n6 --mem-per-cpu=100
        (
            {"NumCPUs": "6", "NumTasks": "6", "MinMemory": "100M", "tres_alloc": "mem=600M,node=1"},
            None,
            ResourceRequest(Resources(1, 100), 6),
        ),
        # -N2 --ntasks-per-node=3
        (
            {"NumCPUs": "6", "NumTasks": "6", "MinCpus": "3", "tres_alloc": "node=2"},
            2,
            ResourceRequest(Resources(3), 2, min_nodes=2, max_nodes=2, exclusive=True),
        ),
        # -N1 -n2 --gpus-per-task=1 -L solver:2
        (
            {
                "NumCPUs": "2",
                "NumTasks": "2",
                "tres_per_task": "gres/gpu=1",
                "Licenses": "solver:2",
            },
            1,
            ResourceRequest(Resources(2, 0, 2), exclusive=True, licences=(("solver", 2),)),
        ),
    ],
)
def test_slurm_requests_where_memory_is_counted(columns, max_nodes, need):
    found = pending.interpret(PLAIN._replace(**columns), max_nodes, counts_memory=True)

    assert found == need._replace(required_labels=(("partition all",),))


def test_slurm_features_are_all_or_any():
    def wants(feature):
        return pending.interpret(PLAIN._replace(Feature=feature), None, False).required_labels[1:]

    assert wants("a&b") == (("feature a",), ("feature b",))
    assert wants("a|b") == (("feature a", "feature b"),)


@pytest.mark.parametrize("columns", [{"Feature": "[a*2&b]"}, {"tres_per_node": "gres:fpga:1"}])
def test_an_unsupported_slurm_request_is_named(columns):
    reason = pending.interpret(PLAIN._replace(**columns), None, False)

    assert reason.code == "not_understood"
    assert next(iter(columns.values())) in reason.text
