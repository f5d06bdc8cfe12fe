"""Real text and photographs for the quantizers' benchmark. They come with Python and scikit-image."""

from pydoc_data.topics import topics

import numpy as np

_PHOTOGRAPHS = "astronaut coffee chelsea rocket hubble_deep_field immunohistochemistry retina camera"


def paragraphs():
    """The paragraphs of Python's language reference that are prose, shuffled in a fixed order."""
    blocks = {" ".join(block.split()) for topic in topics.values() for block in topic.split("\n\n")}
    prose = sorted(
        block for block in blocks if len(block) in range(121, 700) and block[0].isupper() and block[-1] == "."
    )
    return np.random.default_rng(0).permutation(prose).tolist()


def squares(numbers):
    """A random square from each numbered photograph, at least half as high as it is, with values from 0 to 1."""
    import skimage.data

    random, names = np.random.default_rng(0), _PHOTOGRAPHS.split()
    photographs = [getattr(skimage.data, name)() / 255.0 for name in names]
    for number in numbers:
        image = photographs[number % len(names)]
        height, width = image.shape[:2]
        side = int(random.uniform(0.5, 1) * min(height, width))
        top, left = random.integers(height - side + 1), random.integers(width - side + 1)
        yield np.broadcast_to(np.atleast_3d(image[top:, left:][:side, :side]), (side, side, 3))


def save_items(folder, items):
    folder.mkdir(exist_ok=True)
    for number, item in enumerate(items):
        np.savez(folder / f"{number:02}.npz", **{name: np.asarray(array) for name, array in item.items()})
