"""What the `model` command's workers build from a config, and what they find in it."""

import json
import math
from itertools import count
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from harness.comparison import gemm_time, trial  # noqa: E402
from harness.comparison.building import build  # noqa: E402
from harness.comparison.configs import read_config  # noqa: E402
from harness.comparison.request import Request  # noqa: E402
from harness.comparison.workload import Workload  # noqa: E402
from harness.spec.errors import InputError, MachineError  # noqa: E402

CONFIGS = sorted(Path(__file__).parents[2].glob("benchmarks/architectures/*.json"))


def built(settings, free_bytes=math.inf, **options):
    return build(Request("it", json.dumps(settings), tiny=True, **options), free_bytes)


@pytest.mark.parametrize("train", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_each_architecture_runs_and_is_checked(path, train):
    request = Request(*read_config(str(path)), train=train, tiny=True)
    rows = [trial.measure(request, index, 1) for index in range(len(trial.titles(request)))]
    assert rows
    for row in rows:
        assert row["status"] == "ok"
        assert list(row["error"]) == ["outputs", "gradients"][: 1 + train]
        assert 1e-3 < row["error"]["outputs"]["before"] < 0.05
        assert sum(missed["share"] for missed in row["reach"]["missed"]) == pytest.approx(1)


def test_a_model_that_does_not_fit_is_cut_and_says_what_it_lost():
    settings = {"model_type": "qwen3_moe", "num_hidden_layers": 6, "mlp_only_layers": [0, 1, 2]}
    two = built(settings, layers=2).model.num_parameters()
    cut = built(settings, free_bytes=10 * two, layers=6)
    assert cut.title == "it, 2 layers" and cut.model.num_parameters() == two
    assert "2 of its 6 layers" in cut.notes[0] and "Qwen3MoeExperts" in cut.notes[1]
    assert built(settings, layers=9).notes == []
    with pytest.raises(MachineError, match="free the GPU"):
        built(settings, free_bytes=1000)


def test_a_quantised_model_of_several_parts_is_measured_by_its_decoder_in_bf16():
    text = {"num_hidden_layers": 3, "layer_types": ["sliding_attention"] * 3}
    text |= {"attn_implementation": "somebody/kernel"}
    settings = {"text_config": text, "quantization_config": {"quant_method": "awq"}}
    found = built({"model_type": "gemma3"} | settings)
    assert type(found.model).__name__ == "Gemma3ForCausalLM"
    assert found.model.config._attn_implementation == "sdpa"
    assert "language model" in found.notes[0] and "awq quantisation" in found.notes[1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "wav2vec2"}, "no inputs are known"),
        ({"model_type": "clip"}, "no inputs are known"),
        ({"model_type": "llama", "hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        built(settings)


def test_the_share_reached_is_by_time(launches, monkeypatch):
    class Own(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T

    seconds = count(1)
    monkeypatch.setattr(gemm_time, "_on_cpu", lambda call: (call(), next(seconds).__float__))
    layers = [kind(64, 64, dtype=torch.bfloat16) for kind in (Own, torch.nn.Linear, Own, Own)]
    model = torch.nn.ModuleDict({"blocks": torch.nn.ModuleList(layers)})

    @torch.no_grad()
    def step():
        return [layer(torch.ones(8, 64, dtype=torch.bfloat16)) for layer in layers[:3]], []

    found = gemm_time.reach(Workload("", model, step))
    (missed,) = found["missed"]
    assert found["reached"] == pytest.approx(2 / 6) and len(launches) == 1
    assert (missed["layers"], missed["count"]) == ("blocks.*", 2)
    assert missed["share"] == pytest.approx(4 / 6) and "`forward` of its own" in missed["reason"]


def test_a_mixture_on_our_kernels_is_reached_and_is_as_close_as_pytorchs(launches):
    (path,) = (path for path in CONFIGS if "Mixtral" in path.name)
    request = Request(*read_config(str(path)), tokens=64, tiny=True)
    for index in range(2):
        row = trial.measure(request, index, 1)
        assert row["status"] == "ok" and row["reach"]["reached"] > 0
        assert not [missed for missed in row["reach"]["missed"] if "experts" in missed["layers"]]


def test_a_model_with_no_product_says_so():
    config = json.dumps({"model_type": "resnet", "hidden_sizes": [8, 8], "depths": [3, 3]})
    row = trial.measure(Request("it", config, layers=1, tiny=True), 0, 1)
    assert row["reach"] is None
    assert "--layers does not apply" in row["notes"][0] and "no matrix product" in row["notes"][1]
