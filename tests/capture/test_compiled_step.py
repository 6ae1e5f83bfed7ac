"""torch.compile does not trace the probe's own frames, on any supported torch."""

import pytest
import warm
from programs import calls, program

COMPILED_STEP = """
    from torch._dynamo.testing import CompileCounterWithBackend
    counter, model = CompileCounterWithBackend("aot_eager"), nn.Linear(16, 4)
    optimizer = torch.optim.AdamW(model.parameters())

    @torch.compile(backend=counter)
    def run_step(inputs):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    for _ in range(2):
        run_step(batch())
    show(model)
    print(counter.frame_count, counter.op_count)
"""


@pytest.mark.slow
def test_a_compiled_training_step_keeps_its_graphs_and_step_boundaries(tmp_path):
    script = program(tmp_path, COMPILED_STEP)
    assert warm.dump(tmp_path / "dump", script, steps="0,1,2") == warm.run(script)
    assert [len(calls(step, "aten.addmm")) for step in warm.steps(tmp_path / "dump")] == [1, 1]
