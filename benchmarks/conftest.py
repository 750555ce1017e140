import pytest


@pytest.fixture
def report(benchmark, capsys, request):
    """Prints a benchmark's figures, and keeps them for --benchmark-json."""

    def show(figures):
        benchmark.extra_info.update(figures)
        with capsys.disabled():
            print(
                f"\n{request.node.name}",
                *(f"  {name}: {value:.2f}" for name, value in figures.items()),
                sep="\n",
            )

    return show


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    return request.param
