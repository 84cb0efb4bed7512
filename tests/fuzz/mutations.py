"""Changes to bytes and lists, for the fuzzers of readers."""

EDGES = sorted(
    {sign * 2**bits + near for bits in (0, 1, 3, 7, 8, 15, 16, 20, 31, 32, 40, 62, 63, 64)
     for sign in (1, -1) for near in (-1, 0, 1)}
)  # fmt: skip


def number(random, near=0):
    return random.choice([random.choice(EDGES), near + random.randint(-4, 4), random.randint(0, 9)])


def rearranged(random, items):
    """A list or bytes, with a run deleted, doubled, moved or cut off."""
    start = random.randint(0, len(items))
    end = start + random.choice([1, 1, 1, 2, 4, 16])
    run, rest = items[start:end], items[:start] + items[end:]
    place = random.randint(0, len(rest))
    doubled, moved = items[:place] + run + items[place:], rest[:place] + run + rest[place:]
    return random.choice([rest, rest, doubled, doubled, moved, moved, items[:start]])


def damaged(random, data):
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at, choice = random.randint(0, max(len(data) - 1, 0)), random.random()
        if choice < 0.3 or not data:
            data = rearranged(random, data)
            continue
        if choice < 0.6:
            patch = bytes([data[at] ^ 1 << random.randrange(8)])
        elif choice < 0.7:
            patch = random.randbytes(random.randint(1, 8))
        else:
            width = random.choice([1, 2, 4, 8])
            patch = (number(random) % 256**width).to_bytes(width, random.choice(["little", "big"]))
        data = data[:at] + patch + data[at + len(patch) :]
    return data
