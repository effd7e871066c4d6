"""What `--cuda-as` costs a training step, and what `crossload profile` costs a loop."""

import statistics
import subprocess
import sys
import time

import torch

import crossload

TURNS_OF_STEPS, TURNS_OF_LOOPS = 100, 5


def seconds_a_step(model, optimizer, batch, device):
    times = []
    for _ in range(7):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def of_cuda_as():
    """In one process, turn by turn, so that the machine's own changes of pace cancel out."""
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    parts = model, torch.optim.AdamW(model.parameters()), torch.randn(8, 32, 64)
    ratios = []
    for _ in range(TURNS_OF_STEPS):
        stock = seconds_a_step(*parts, "cpu")
        crossload.install(cuda_as="cpu")
        ratios.append(seconds_a_step(*parts, "cuda") / stock)
        crossload.uninstall()
    print(f"--cuda-as cpu: {statistics.median(ratios) - 1:+.1%} on a step of {stock * 1e3:.0f} ms")


def loop(workers):
    """Its step is a sleep of 10 ms."""
    rows = torch.utils.data.TensorDataset(torch.randn(300 * 32, 64))
    batches = iter(torch.utils.data.DataLoader(rows, 32, num_workers=workers))
    next(batches)
    began = time.perf_counter()
    for _ in batches:
        time.sleep(0.01)
    print(time.perf_counter() - began)


def of_profile(workers):
    def seconds(command):
        words = [sys.executable, "-m", "crossload", command, __file__, str(workers)]
        return float(subprocess.run(words, capture_output=True, check=True).stdout)

    ratios = [seconds("profile") / seconds("run") for _ in range(TURNS_OF_LOOPS)]
    print(f"profile, {workers} workers: {statistics.median(ratios) - 1:+.1%} on a step of 10 ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        loop(int(sys.argv[1]))
    else:
        of_cuda_as()
        of_profile(0)
        of_profile(2)
