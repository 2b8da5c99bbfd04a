"""Made-up texts, photos and series whose right answers are known."""

import io
import random
import zipfile

import numpy as np
from PIL import Image, ImageDraw

TOPICS = {
    "billing": ["invoice", "refund", "payment", "receipt", "charge", "subscription"],
    "delivery": ["parcel", "courier", "shipment", "package", "tracking number", "driver"],
    "account": ["password", "login", "username", "profile", "security code", "sign-in link"],
}
_OPENINGS = ["Hello,", "Hi there,", "Good morning,", "Please help:", "Urgent:", "Sorry, but"]
_TROUBLES = [
    "there is a problem with my {}",
    "I have a question about the {}",
    "something is wrong with my {}",
    "can you look into the {} for me",
    "I am still waiting to hear about my {}",
]
_ENDINGS = ["Thanks.", "It has been a week.", "This is my second message.", "Regards", ""]


def messages(rows=240, seed=0):
    draw = random.Random(seed)
    topics = [list(TOPICS)[row % len(TOPICS)] for row in range(rows)]
    troubles = [draw.choice(_TROUBLES).format(draw.choice(TOPICS[topic])) for topic in topics]
    texts = [
        f"{draw.choice(_OPENINGS)} {each}. {draw.choice(_ENDINGS)}".strip() for each in troubles
    ]
    return {"message": texts, "topic": topics}


def saved(image, form="JPEG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def drawing(shape, seed=0, size=(64, 48)):
    """A dark circle or triangle, somewhere on a pale ground."""
    draw = random.Random(seed)
    image = Image.new("RGB", size, tuple(draw.randrange(190, 256) for _ in range(3)))
    x, y = (side * draw.uniform(0.42, 0.58) for side in size)
    place, colour = (
        (x, y, min(size) * draw.uniform(0.3, 0.4)),
        tuple(draw.randrange(110) for _ in range(3)),
    )
    ImageDraw.Draw(image).regular_polygon(place, {"circle": 48, "triangle": 3}[shape], fill=colour)
    return image


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def drawings(count=12, folder="", first=0):
    """That many of each shape, by file name."""
    return {
        f"{folder}{shape}/{seed}.jpg": saved(drawing(shape, 2 * seed + (shape == "circle")))
        for shape in ("circle", "triangle")
        for seed in range(first, first + count)
    }


def months(count, first="2015-01"):
    return [f"{np.datetime64(first) + step}-01" for step in range(count)]


def sales(count=96, seed=0, level=100.0):
    """A trend and a season of 12 steps, with a little noise."""
    steps = np.arange(count)
    noise = np.random.default_rng(seed).normal(0, 0.01, count)
    return (level * (1 + steps / 100) * (1 + 0.2 * np.sin(steps * np.pi / 6 + seed) + noise)).round(
        1
    )


def shops(count=4, steps=96):
    return {
        "shop": [f"shop {number}" for number in range(count) for _ in range(steps)],
        "month": months(steps) * count,
        "sales": np.concatenate([sales(steps, n, 100 * (n + 1)) for n in range(count)]),
    }
