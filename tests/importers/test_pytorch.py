"""Importing PyTorch modules and programs, against PyTorch on each sequence alone."""

import io
import json
import zipfile

import numpy as np
import pytest
from typer import Typer
from typer.testing import CliRunner

from highbeam import SpatialDim, batch_dim
from highbeam.cli.commands.import_ import import_
from highbeam.data.vocabulary import Words
from highbeam.errors import HighbeamError
from highbeam.model_directory import ModelDirectory

torch = pytest.importorskip("torch")

from hypothesis import given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402

from highbeam.importers.pytorch import import_pytorch  # noqa: E402
from highbeam.importers.pytorch.operators import CONVERTERS  # noqa: E402
from highbeam.importers.pytorch.operators.arithmetic import activation  # noqa: E402
from tests.importers.pytorch_modules import MODULES, Lambda, randomized  # noqa: E402

QUICK = ("packed", "sizes")
TIME = SpatialDim("time")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def example():
    return torch.randn(2, 11, 4), torch.tensor([11, 8])


def load(directory):
    config = directory.config(overrides={"debug_print_layer_output_template": False})
    model = config.make_model(compiled=False)
    model.load_weights(directory.weights())
    return model


def assert_as_alone(directory, run, sequences):
    """`run` gives PyTorch's outputs for one sequence."""
    model = load(directory)
    names = [name for name in directory.config()["network"] if name.startswith("output")]
    found = model.forward({"data": [x.numpy() for x in sequences]}, names)
    for row, x in enumerate(sequences):
        with torch.no_grad():
            expected = torch.utils._pytree.tree_leaves(run(x))
        for name, theirs in zip(names, expected, strict=True):
            np.testing.assert_allclose(found[name][row].squeeze(), theirs.squeeze(), rtol=1e-3, atol=1e-4, err_msg=name)


def with_lengths(module):
    return lambda x: module(x[None], torch.tensor([len(x)]))


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in MODULES])
def test_each_sequence_gets_what_pytorch_gives_it_alone(name, tmp_path):
    module = randomized(MODULES[name]())
    directory = import_pytorch(module, tmp_path / "model", example())
    assert_as_alone(directory, with_lengths(module), [torch.randn(length, 4) for length in (19, 6, 30)])


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(st.tuples(*(st.integers(least, 3) for least in (1, 1, 0))), min_size=1, max_size=3))
def test_any_stack_of_convolutions_has_the_derived_lengths(tmp_path_factory, windows):
    module = nn.Sequential(*(nn.Conv1d(2, 2, size, stride, padding) for size, stride, padding in windows))
    directory = import_pytorch(module, tmp_path_factory.mktemp("model"), torch.randn(1, 2, 150), axes={"input": "BFT"})
    found = load(directory).forward({"data": [np.ones((length, 2)) for length in range(60, 68)]})["output"]
    assert [x.shape for x in found] == [module(torch.ones(2, length)).shape for length in range(60, 68)]


def test_sizes_as_values_keep_their_dims(tmp_path):
    def run(m, x, lengths):
        full = torch.full((x.size(0),), x.size(1))
        return full, torch.arange(torch.max(full)), torch.arange(torch.max(lengths)), torch.arange(lengths.max() // 2)

    directory = import_pytorch(Lambda(run), tmp_path / "model", example())
    layers = load(directory).network.templates("forward").layers
    assert layers["output"].output.dims == (batch_dim,)
    assert [layers[f"output_{number}"].output.dims for number in (1, 2, 3)] == [(TIME,), (TIME,), (TIME // 2,)]
    assert "11" not in directory.config_file.read_text()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.out = nn.Embedding(7, 4), nn.Embedding(12, 4), nn.Linear(4, 7)
        self.norm, self.drop = nn.LayerNorm(4).requires_grad_(False), nn.Dropout(0.2)
        self.out.weight = self.words.weight

    def forward(self, labels):
        return self.out(self.drop(self.norm(self.words(labels) + self.places(torch.arange(labels.size(1))))))


def test_names_ties_freezing_and_dropout_carry_over(tmp_path):
    module = Tied()
    directory = import_pytorch(module, tmp_path / "model", torch.randint(7, (2, 5)))
    assert module.training
    model = load(directory)
    trainable = {path: variable.trainable for path, variable in model.parameters.items()}
    assert trainable == {"words/W": True, "words/b": True, "places/W": True, "norm/scale": False, "norm/bias": False}
    assert directory.config()["network"]["drop"]["dropout"] == 0.2
    with pytest.raises(HighbeamError, match="label 7 is not one of the 7"):
        model.forward({"data": [[7]]})
    with pytest.raises(HighbeamError, match=r"outside the 12 entries.*Sequences: 1"):
        model.forward({"data": [[1] * 12, [1] * 13]})


@pytest.mark.slow
def test_inputs_have_times_of_their_own(tmp_path):
    class Cross(nn.Module):
        def forward(self, queries, memory, counts):
            energies = queries @ memory.permute(1, 2, 0)
            return energies.softmax(-1) / counts[:, None, None]

    given = {"queries": torch.randn(1, 5, 3), "memory": torch.randn(5, 1, 3), "counts": torch.tensor([5])}
    directory = import_pytorch(Cross(), tmp_path / "m", given, axes={"memory": "TBF"}, lengths={"counts": "memory"})
    found = load(directory).forward({"data": [np.ones((2, 3)), np.ones((7, 3))], "memory": [np.ones((4, 3))] * 2})
    np.testing.assert_allclose(found["output"][1], np.full((7, 4), 1 / 16))


# Refusals


def test_all_unsupported_operators_are_named_in_one_message(tmp_path):
    def run(m, x, lengths):
        return m.inner(x.topk(2).values, lengths), m.lstm(x)[0]

    inner = Lambda(lambda m, x, lengths: torch.special.erfinv(x))
    with pytest.raises(HighbeamError) as error:
        import_pytorch(
            Lambda(run, inner=inner, lstm=nn.LSTM(4, 3, proj_size=2, batch_first=True)), tmp_path / "m", example()
        )
    lines = str(error.value).splitlines()[1:]
    assert len(lines) == 3
    assert "topk, in the top module" in lines[0]
    assert "erfinv" in lines[1] and "in 'inner' (Lambda)" in lines[1]
    assert "proj_size, in 'lstm' (LSTM)" in lines[2]
    assert not (tmp_path / "m").exists()


def test_a_mismatch_names_the_first_layer_that_differs(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "tanh", lambda b, x: activation(b, "softsign", x))
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    with pytest.raises(HighbeamError, match=r"first layer that differs is '1', from tanh in '1' \(Tanh\)"):
        import_pytorch(module, tmp_path / "model", torch.randn(1, 5, 4))
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "run, cause",
    [
        (lambda m, x, lengths: x * 2 if x.size(1) % 2 else x, "kept a number or a branch"),
        (lambda m, x, lengths: x * 2 if x.size(1) > 3 else x, "length 3.*kept a number or a branch"),
        (lambda m, x, lengths: x * 2 if x[:, ::2].size(1) > 2 else x, "length [24].*kept a number or a branch"),
        (lambda m, x, lengths: x / len(x[0]), "only if axis 1 of 'x' has the example's size 11"),
        (lambda m, x, lengths: x - x.mean(0), "depends on the rest of its batch"),
        (lambda m, x, lengths: x if x.sum() > 0 else -x, r"cannot trace the module at .*test_pytorch.py:\d+"),
    ],
)
def test_what_holds_only_for_the_example_is_refused(run, cause, tmp_path):
    with pytest.raises(HighbeamError, match=cause):
        import_pytorch(Lambda(run), tmp_path / "model", example())


@pytest.mark.parametrize("step", [1, 2])
def test_a_length_beyond_the_traced_branch_is_refused_when_it_comes(step, tmp_path):
    module = Lambda(lambda m, x, _: x * 2 if x[:, ::step].size(1) <= 20 // step else x)
    directory = import_pytorch(module, tmp_path / "model", example())
    with pytest.raises(HighbeamError, match=r"at most 20 frames.*Sequences: 1"):
        load(directory).forward({"data": [np.ones((20, 4)), np.ones((21, 4))]})


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"axes": {"y": "BTF"}}, "'y', which is no input"),
        ({"axes": {"x": "BT"}}, "do not describe"),
        ({"lengths": {"x": "lengths"}}, "not a vector of lengths"),
        ({"vocabulary": Words(["<unk>", "a"])}, "2 labels, but the model gives 4"),
        ({"vocabulary": Words(["<unk>", "a", "b", "c"])}, "which output is CTC's blank"),
        ({"vocabulary": Words(["<unk>", "a", "b"]), "blank_label": 0}, "else the last output"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause, tmp_path):
    with pytest.raises(HighbeamError, match=cause):
        import_pytorch(Lambda(lambda m, x, _: x.relu()), tmp_path / "model", example(), **options)


# Files


def command(*arguments):
    app = Typer()
    app.command()(import_)
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return ModelDirectory(arguments[1])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def run(m, x, lengths):
        y = m.conv(x.transpose(1, 2)).transpose(1, 2)
        return m.out(y.reshape(-1, 3)).view(x.size(0), y.size(1), 2) * torch.full((x.size(0), 1, 1), x.size(1))

    module, path = (
        Lambda(run, conv=nn.Conv1d(4, 3, 3, 2), out=nn.Linear(3, 2)),
        tmp_path_factory.mktemp("pt2") / "m.pt2",
    )
    shapes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.AUTO}
    torch.export.save(torch.export.export(module, example(), dynamic_shapes=shapes), path)
    return module, path


def test_the_command_imports_a_pt2_file(saved, tmp_path):
    module, path = saved
    assert_as_alone(command(path, tmp_path / "model"), with_lengths(module), [torch.randn(n, 4) for n in (20, 7)])


@pytest.mark.slow
def test_a_program_for_one_sequence_of_a_fixed_length_is_imported(tmp_path):
    module = Lambda(
        lambda m, x, _: m.gru(m.lstm(x)[0])[0], lstm=nn.LSTM(4, 3, 1, True, True), gru=nn.GRU(3, 2, 1, True, True)
    )
    exported = torch.export.export(module, (torch.randn(1, 3, 4), None))
    assert_as_alone(import_pytorch(exported, tmp_path / "model"), with_lengths(module), [torch.randn(3, 4)] * 2)


@pytest.mark.slow
def test_a_program_traced_along_a_branch_on_a_size_is_refused(tmp_path):
    module = Lambda(lambda m, x, _: x * 2 if x.size(1) % 2 else x)
    exported = torch.export.export(module, (torch.randn(1, 5, 4), None), dynamic_shapes=({1: Dim.DYNAMIC}, None))
    with pytest.raises(HighbeamError, match="refuses a sequence of length 8"):
        import_pytorch(exported, tmp_path / "model")


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def pickled(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("place", ["sample_inputs/model.pt", "weight_0"])
def test_pickles_in_a_pt2_file_are_not_run(saved, place, tmp_path):
    with zipfile.ZipFile(saved[1]) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w") as target:
        for name in source.namelist():
            content = pickled(Marker(tmp_path / "ran")) if name.endswith(place) else source.read(name)
            if place == "weight_0" and name.endswith("weights_config.json"):
                index = json.loads(content)
                next(iter(index["config"].values()))["use_pickle"] = True
                content = json.dumps(index)
            target.writestr(name, content)
    with pytest.raises(HighbeamError, match="pickled Python objects"):
        command(tmp_path / "m.pt2", tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_a_damaged_pt2_file_is_refused(saved, tmp_path):
    (tmp_path / "m.pt2").write_bytes(saved[1].read_bytes()[:-100])
    with pytest.raises(HighbeamError, match=r"m\.pt2: not a readable file"):
        command(tmp_path / "m.pt2", tmp_path / "model")


SOURCE = """
import torch

def make():
    return torch.nn.Conv1d(4, 2, 1), torch.randn(1, 4, 9)
"""


def test_the_command_imports_a_module_with_its_checkpoint(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    trained, arguments = nn.Conv1d(4, 2, 1), [f"{tmp_path}/net.py:make", tmp_path / "model", "--axes", "input=BFT"]
    torch.save({"model": Marker(tmp_path / "ran")}, tmp_path / "weights.pt")
    with pytest.raises(HighbeamError, match="pickled Python objects"):
        command(*arguments, "--checkpoint", tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()

    torch.save({"model": trained.state_dict(), "epoch": 3}, tmp_path / "weights.pt")
    directory = command(*arguments, "--checkpoint", tmp_path / "weights.pt")
    assert_as_alone(directory, lambda x: trained(x.T), [torch.randn(5, 4)])


def test_the_job_imports_and_is_hashed_by_content(tmp_path, monkeypatch):
    from highbeam_jobs.importing import ImportPyTorchJob

    monkeypatch.chdir(tmp_path)
    for name, text in {"a.py": SOURCE, "b.py": SOURCE, "c.py": SOURCE.replace("9", "8")}.items():
        (tmp_path / name).write_text(text)
    jobs = [ImportPyTorchJob(tmp_path / name, "make", axes={"input": "BFT"}) for name in ("a.py", "b.py", "c.py")]
    assert jobs[0].job_id() == jobs[1].job_id() != jobs[2].job_id()
    jobs[0].run()
    assert ModelDirectory(jobs[0].out_model.get_path()).weights()["conv/W"].shape == (1, 4, 2)
