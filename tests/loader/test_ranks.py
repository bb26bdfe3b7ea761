"""Finding the rank from a launcher's variables."""

import pytest
from support import Numbers

import mixfeed as mf

SRUN = {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "3", "SLURM_NTASKS": "6"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2"}


@pytest.fixture
def first_rows(monkeypatch):
    """The rows, of a global batch of 0 to 11, that a process with these variables gets."""

    def under(variables, **options):
        for name in SRUN | MPIRUN | TORCHRUN:
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        loader = mf.Loader(mf.Part(Numbers(24), shuffle=False), global_batch_size=12, num_workers=0, **options)
        return next(iter(loader))["number"].tolist()

    return under


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param(SRUN, range(8, 12), id="srun"),
        pytest.param(MPIRUN, range(9, 12), id="mpirun"),
        pytest.param(SRUN | {"PMI_RANK": "1", "PMI_SIZE": "6"}, range(2, 4), id="MPICH inside a Slurm step"),
        pytest.param({"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "6"}, range(2, 4), id="MVAPICH"),
        pytest.param(SRUN | MPIRUN, range(9, 12), id="mpirun inside a Slurm step"),
        pytest.param(SRUN | MPIRUN | TORCHRUN, range(6, 12), id="torchrun inside either"),
        pytest.param({"SLURM_PROCID": "0", "SLURM_NTASKS": "6"}, range(12), id="a batch script without srun"),
    ],
)
def test_the_innermost_launcher_gives_the_rank(first_rows, variables, expected):
    assert first_rows(variables) == list(expected)


def test_arguments_come_before_the_launcher(first_rows):
    assert first_rows(SRUN, rank=0, world_size=6) == [0, 1]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (SRUN | {"SLURM_PROCID": "two"}, "SLURM_PROCID and SLURM_STEP_NUM_TASKS must be numbers"),
        (MPIRUN | {"OMPI_COMM_WORLD_RANK": "4"}, "rank, with world_size 4, must be at most 3"),
    ],
)
def test_variables_that_make_no_sense_are_refused(first_rows, variables, words):
    with pytest.raises(mf.MixfeedError, match=words):
        first_rows(variables)


def test_a_world_size_with_no_rank_is_refused_unless_the_arguments_settle_it(first_rows):
    assert first_rows({"WORLD_SIZE": "5"}, world_size=1) == list(range(12))
    assert first_rows(SRUN | {"WORLD_SIZE": "3"}) == list(range(8, 12))
    with pytest.raises(mf.MixfeedError, match="WORLD_SIZE is 5, but nothing says which rank this is"):
        first_rows({"WORLD_SIZE": "5"})
    with pytest.raises(mf.MixfeedError, match="rank="):
        list(mf.EvalLoader(range(10), global_batch_size=5))
