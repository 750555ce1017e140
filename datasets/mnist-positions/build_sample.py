"""Build the MNIST sample that the package embeds: `python datasets/mnist-positions/build_sample.py`."""

import numpy as np

from oodbench.data import mnist
from oodbench.protocol.hashing import shuffled

PER_CATEGORY = 1000


def main() -> None:
    digits, labels, numbers = mnist.read_original()
    order = np.array(shuffled(map(str, numbers.tolist()), "sample"))
    chosen = np.concatenate(
        [np.sort(order[labels[order] == label][:PER_CATEGORY]) for label in range(len(mnist.CATEGORIES))]
    )
    np.savez_compressed(mnist.SAMPLE, digits=digits[chosen], labels=labels[chosen], numbers=numbers[chosen])


if __name__ == "__main__":
    main()
