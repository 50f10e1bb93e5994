"""The large states that sessions hold. Each is code for a kernel, which defines the same names:

- `peek()` reads a little of `data`, and `total()` reads all of it;
- `change(n)` writes the nth 10 MB, which for the first shows in both;
- `rewrite()` writes all that can be written.
"""

from dataclasses import dataclass

ARRAY = """
import numpy as np
data = np.random.default_rng(1).random(size // 8)
def peek(): return float(data[:1000].sum() + data[-1000:].sum())
def total(): return float(data.sum())
def change(n): data[n * 1_250_000 % len(data):][:1_250_000] += 1
def rewrite(): np.add(data, 1, out=data)
"""

# A row is 200 bytes. Distinct texts are Arrow's, as from pandas 3 on; repeated ones are objects.
FRAME = """
import numpy as np, pandas as pd, pyarrow as pa
rows, rng, numbers = size // 200, np.random.default_rng(1), [f"x{n}" for n in range(12)]
def texts(width):
    letters = rng.integers(0, 2**64, rows * width // 8, np.uint64)
    letters &= 0x0F0F0F0F0F0F0F0F
    letters |= 0x6060606060606060
    buffers = map(pa.py_buffer, (np.arange(rows + 1) * width, letters))
    return pd.arrays.ArrowStringArray(pa.LargeStringArray.from_buffers(rows, *buffers))
cities = np.array([f"city {n}" for n in range(100)], object)
data = pd.DataFrame(
    {name: rng.random(rows) for name in numbers}
    | {"city": cities[rng.integers(0, 100, rows)], "code": texts(16), "note": texts(64)},
    copy=False,
)
def peek(): return float(data["x0"].iloc[:1000].sum()), data["note"].iloc[-1]
def total():
    sums = [float(data[name].sum()) for name in numbers]
    return sum(sums), int(data["city"].eq("city 7").sum()), data["code"].max(), data["note"].max()
def change(n): data.iloc[:1_250_000, n % 12] += 1
def rewrite():
    for name in numbers: data[name] += 1
"""

OBJECTS = """
data = [f"the text of item {n:010}" for n in range(size // 400)]
def peek(): return data[0], data[-1]
def total(): return sum(map(len, data))
def change(n):
    first = n * 125_000 % len(data)
    data[first:first + 125_000] = [text + "." for text in data[first:first + 125_000]]
def rewrite():
    for n, text in enumerate(data): data[n] = text.swapcase()
"""

NOTHING = """
data = 0
def peek(): return data
def change(n):
    global data
    data += 1
"""


@dataclass(frozen=True)
class DataSet:
    name: str
    code: str
    has_targets: bool = True

    def target(self, figure: float) -> float | None:
        return figure if self.has_targets else None


EMPTY = DataSet("an empty session", NOTHING)
DATA_SETS = {
    "array": DataSet("2 GB array", ARRAY),
    "frame": DataSet("2 GB frame", FRAME),
    # Reading an object writes its reference count, so no page of these stays shared.
    "objects": DataSet("5 million objects", OBJECTS, has_targets=False),
}
