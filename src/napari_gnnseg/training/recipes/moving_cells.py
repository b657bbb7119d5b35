"""Simulating cells that move, push one another, grow, divide and die. Lengths are in cell radii."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numba
import numpy as np

_CELL = np.dtype(
    [
        ("id", int),
        ("mother", int),
        ("place", float, 3),
        ("axis", float, 3),
        ("velocity", float, 3),
        ("recoil", float, 3),
        ("volume", float),
        ("aspect", float),
        ("agility", float),
        ("phase", float),
        ("age", float),
        ("brightness", float),
    ]
)
_MOST_CELLS = 400


@dataclass(frozen=True)
class Culture:
    """How the cells of one movie behave. Rates and speeds are per frame."""

    kind: str
    ndim: int
    count: int
    packing: float
    """The share of the space that the cells fill."""
    aspect: float
    variety: float
    """How much the cells differ in size."""
    speed: float
    persistence: float
    restlessness: float
    """How much the speed differs between cells, and between frames."""
    flow: float
    wavelength: float
    drift: float
    turning: float
    division_rate: float
    synchrony: float
    """The spread of the cells' phases in their cycle."""
    death_rate: float
    growth: float
    """The doublings of volume in one cycle."""
    recoil: float
    """How far each daughter moves from her mother's place."""
    asymmetry: float

    @property
    def spacing(self) -> float:
        """The side of the square or cube that each cell has to itself."""
        return ({2: np.pi, 3: 4.2}[self.ndim] / self.packing) ** (1 / self.ndim)

    @property
    def side(self) -> float:
        """The side of the square or cube in which the cells start."""
        return self.spacing * self.count ** (1 / self.ndim)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_culture(rng: np.random.Generator) -> Culture:
    """Draw a sheet, migrating cells, a colony of rods, an embryo, or a field of a few cells."""
    kind = str(rng.choice(["sheet", "migration", "colony", "embryo", "few"], p=[0.22, 0.2, 0.15, 0.18, 0.25]))
    ndim = 3 if rng.random() < {"embryo": 0.9, "colony": 0}.get(kind, 0.15) else 2
    count = {"few": float(rng.integers(1, 7)), "colony": log_uniform(rng, 2, 50), "embryo": log_uniform(rng, 8, 120)}
    packing = {"sheet": (0.7, 1.5), "colony": (0.6, 0.9), "embryo": (0.35, 0.7), "few": (0.015, 0.4)}
    division_rate = {"colony": (0.03, 0.6), "embryo": (0.012, 0.2), "sheet": (0.01, 0.25)}.get(kind, (0.006, 0.12))
    rate = log_uniform(rng, *division_rate) * (kind in ("colony", "embryo") or rng.random() < 0.9)
    renewing = kind == "sheet" and (rate > 0.06 or rng.random() < 0.3)
    filled = log_uniform(rng, *packing.get(kind, (0.04, 0.6)))
    # Crowded cells are followed at steps that are short next to their distances, or nobody could follow them.
    pace = min(filled ** (-1 / ndim), 4.0)
    culture = Culture(
        kind=kind,
        ndim=ndim,
        count=int(count.get(kind, log_uniform(rng, 20, 130))),
        packing=filled,
        aspect=rng.uniform(1.6, 4.5) if kind == "colony" else 1 + log_uniform(rng, 0.03, 1.2),
        variety=log_uniform(rng, 0.03, 0.45),
        speed=pace * log_uniform(rng, 0.02, 0.25 if kind == "colony" else 0.45),
        persistence=rng.uniform(0, 0.97) if rng.random() < 0.7 else 0,
        restlessness=rng.uniform(0, 0.6),
        flow=pace * log_uniform(rng, 0.03, 0.7) * (rng.random() < (0.2 if kind == "colony" else 0.65)),
        wavelength=pace * log_uniform(rng, 10, 60),
        drift=pace * log_uniform(rng, 0.03, 0.8) * (rng.random() < 0.4),
        turning=log_uniform(rng, 0.01, 0.15) if kind == "colony" else log_uniform(rng, 0.03, 1.0),
        division_rate=rate,
        synchrony=log_uniform(rng, 0.05, 1.0) if kind in ("embryo", "colony", "few") else 1.0,
        death_rate=rate * rng.uniform(0.7, 1.2) if renewing else 0.01 * rng.random() ** 6,
        growth=rng.uniform(0.85, 1.1)
        if kind == "colony"
        else 0.0
        if kind == "embryo"
        else rng.uniform(0.0 if kind == "few" else 0.4, 1.0),
        recoil=rng.uniform(0.55, 1.2) if kind in ("sheet", "embryo") else log_uniform(rng, 0.5, 2.4),
        asymmetry=log_uniform(rng, 0.015, 0.12),
    )
    if kind in ("few", "migration") and rng.random() < 0.25:
        # Things that glide in straight lines can be followed at any speed, from none to several diameters.
        speed, persistence = pace * log_uniform(rng, 0.01, 0.9), 1 - log_uniform(rng, 1e-4, 0.03)
        variety = culture.variety * rng.random() ** 2
        return replace(culture, speed=speed, persistence=persistence, flow=0.0, drift=0.0, variety=variety)
    return culture


def capsules(culture: Culture, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's radius, and half the length of the straight part between its round ends."""
    if culture.kind == "colony":
        radii = (cells["aspect"] / culture.aspect) ** -0.3 / culture.aspect**0.5
        return radii, np.maximum(cells["volume"] / radii - radii, 0)
    radii = (cells["volume"] / cells["aspect"]) ** (1 / culture.ndim)
    return radii, radii * (cells["aspect"] - 1)


def live(culture: Culture, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the cells of each frame without end, as records. Places are Z, Y and X, around 0."""
    free = np.array([culture.ndim == 3, 1, 1], float)
    cells = _seed(culture, free, rng)
    next_id = len(cells) + 1
    waves = rng.normal(size=(4, 3)) * free * 2 * np.pi / culture.wavelength / culture.ndim**0.5
    currents, phases = rng.normal(size=(4, 3)) * free, rng.uniform(0, 2 * np.pi, 4)
    # Most of the flow is swirl, which does not pile cells up.
    currents -= 0.8 * waves * ((currents * waves).sum(1) / (waves**2).sum(1))[:, None]
    drift, unsteadiness = culture.drift * rng.normal(size=3) * free, log_uniform(rng, 0.05, 2)
    shaking, shift = rng.random() < 0.4, np.zeros(3)
    substeps = 1 + int(culture.division_rate / 0.12) * (culture.kind == "colony")
    while True:
        shown = cells.copy()
        shown["place"] += shift
        yield shown
        shift = shift + (culture.drift * rng.normal(size=3) * free / 2 if shaking else drift)
        phases += unsteadiness * rng.normal(size=4)
        noise = rng.normal(size=(len(cells), 3)) * free * (1 - culture.persistence**2) ** 0.5
        noise *= np.exp(culture.restlessness * rng.normal(size=(len(cells), 1)))
        cells["velocity"] = culture.persistence * cells["velocity"] + noise
        cells["place"] += culture.speed * cells["agility"][:, None] * cells["velocity"] + cells["recoil"]
        cells["place"] += culture.flow * np.sin(cells["place"] @ waves.T + phases) @ currents / 1.4
        cells["recoil"] *= 0.4
        cells["axis"] = _unit(cells["axis"] + culture.turning * rng.normal(size=(len(cells), 3)) * free)
        cells["age"] += 1
        frailty = cells["volume"] ** -2.0  # It is the small cells that are squeezed out.
        cells = cells[rng.random(len(cells)) * frailty.sum() >= culture.death_rate * frailty * len(cells)]
        for _ in range(substeps):
            _grow(culture, cells, culture.division_rate / substeps * (len(cells) < _MOST_CELLS), rng)
            cells, next_id = _divide(culture, cells, next_id, free, rng)
            _settle(culture, cells, {"colony": 10, "sheet": 4}.get(culture.kind, 2))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)


def _seed(culture: Culture, free: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the first cells, pushed apart."""
    count = culture.count
    cells = np.zeros(count, _CELL)
    cells["id"], cells["age"] = np.arange(1, count + 1), 9
    cells["place"] = rng.uniform(-0.5, 0.5, (count, 3)) * free * culture.side
    cells["axis"] = rng.normal(size=(count, 3)) * free
    if culture.kind in ("colony", "embryo"):
        depth = rng.random((count, 1)) ** (1 / culture.ndim)
        cells["place"] = _unit(cells["axis"][::-1] + rng.normal(size=(count, 3)) * free) * depth * 0.58 * culture.side
    if culture.kind == "colony":
        cells["axis"] += rng.uniform(0, 4) * rng.normal(size=3) * free
    cells["axis"] = _unit(cells["axis"])
    cells["velocity"] = rng.normal(size=(count, 3)) * free
    cells["agility"] = np.exp(culture.restlessness * rng.normal(size=count))
    wave = 1 - rng.uniform(0, 6) * culture.division_rate
    cells["phase"] = (wave - culture.synchrony * rng.random(count)) % 1
    cells["volume"] = np.exp(culture.variety * rng.normal(size=count) / 2) * 2 ** (
        culture.growth * (cells["phase"] - 0.5)
    )
    cells["aspect"] = 1 + (culture.aspect - 1) * np.exp(
        rng.normal(size=count) * (0.15 if culture.kind == "colony" else 0.5)
    )
    cells["brightness"] = rng.normal(size=count)
    # Rods are let out to their length bit by bit, or they would lie across one another.
    for stretch in np.linspace(0.1, 1, 7) if culture.kind == "colony" else [1]:
        _settle(culture, cells, 6, stretch)
    return cells


def _grow(culture: Culture, cells: np.ndarray, rate: float, rng: np.random.Generator) -> None:
    """Advance each cell in its cycle. A colony spreads at once by as much as it grows."""
    progress = rate * np.exp(0.15 * rng.normal(size=len(cells)))
    cells["phase"] += progress
    cells["volume"] *= 2 ** (culture.growth * progress)
    if culture.kind == "colony" and len(cells) > 8:
        cells["place"] += (cells["place"] - cells["place"].mean(0)) * (2 ** (0.2 * rate) - 1)


def _divide(
    culture: Culture, cells: np.ndarray, next_id: int, free: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Replace each cell that has finished its cycle by two daughters. Also return the next unused id."""
    ripe = cells["phase"] >= 1
    if not ripe.any():
        return cells, next_id
    daughters = cells[ripe].repeat(2)
    count = len(daughters)
    sides = np.tile([1.0, -1.0], count // 2)
    shares = 0.5 + sides * np.clip(culture.asymmetry * rng.normal(size=count // 2), -0.3, 0.3).repeat(2)
    radii, halves = capsules(culture, daughters)
    if culture.kind == "colony":
        steps = daughters["axis"] * (2 * (1 - shares) * (radii + halves) / 2 * sides)[:, None]
    else:
        directions = _unit(rng.uniform(0, 2) * cells["axis"][ripe] + rng.normal(size=(count // 2, 3)) * free)
        distances = culture.recoil * np.exp(0.2 * rng.normal(size=count // 2)).repeat(2)
        steps = directions.repeat(2, 0) * (distances * sides * daughters["volume"] ** (1 / culture.ndim))[:, None]
        daughters["recoil"] = rng.uniform(0, 0.5) * steps
        daughters["velocity"] *= rng.random()
        daughters["axis"] = _unit(rng.normal(size=(count, 3)) * free)
    daughters["place"] += steps
    daughters["volume"] *= shares
    daughters["phase"] += 0.08 * rng.normal(size=count) - 1
    daughters["brightness"] += 0.2 * rng.normal(size=count)
    # A cell that was born since the last frame has never been seen, so her own mother stands in.
    daughters["mother"] = np.where(daughters["age"] > 0, daughters["id"], daughters["mother"])
    daughters["id"], daughters["age"] = next_id + np.arange(count), 0
    return np.concatenate([cells[~ripe], daughters]), next_id + count


def _settle(culture: Culture, cells: np.ndarray, sweeps: int, stretch: float = 1.0) -> None:
    """Let the cells push one another apart, and keep an embryo in its shell and a sheet within its walls."""
    places, axes = cells["place"].copy(), cells["axis"].copy()
    radii, halves = capsules(culture, cells)
    wall = 0.5 * culture.side if culture.kind == "sheet" else np.inf
    for _ in range(sweeps):
        _push_apart(places, axes, radii, stretch * halves)
        places += (places.clip(-wall, wall) - places) / 2
    if culture.kind == "embryo":
        places /= np.maximum(np.linalg.norm(places, axis=1, keepdims=True) / (0.6 * culture.side), 1)
    cells["place"], cells["axis"] = places, axes


@numba.njit(cache=True, nogil=True)
def _push_apart(places: np.ndarray, axes: np.ndarray, radii: np.ndarray, halves: np.ndarray) -> None:
    """Move and turn each two capsules that overlap, from their closest points."""
    gap = np.zeros(3)
    for a in range(len(places)):
        for b in range(a):
            squared = along_a = along_b = cosine = 0.0
            for i in range(3):
                squared += (places[b, i] - places[a, i]) ** 2
            if squared > (radii[a] + radii[b] + halves[a] + halves[b]) ** 2:
                continue
            for i in range(3):
                along_a += (places[b, i] - places[a, i]) * axes[a, i]
                along_b += (places[a, i] - places[b, i]) * axes[b, i]
                cosine += axes[a, i] * axes[b, i]
            on_a, on_b = 0.0, min(max(along_b / 2, -halves[b]), halves[b])
            for _ in range(3):
                on_a = min(max(along_a + on_b * cosine, -halves[a]), halves[a])
                on_b = min(max(along_b + on_a * cosine, -halves[b]), halves[b])
            for i in range(3):
                gap[i] = places[b, i] + on_b * axes[b, i] - places[a, i] - on_a * axes[a, i]
            distance = math.sqrt(gap[0] ** 2 + gap[1] ** 2 + gap[2] ** 2) + 1e-9
            overlap = radii[a] + radii[b] - distance
            if overlap <= 0:
                continue
            if overlap > 3 * distance:  # They cross, so only their centres say which way is out.
                for i in range(3):
                    gap[i] = places[b, i] - places[a, i]
                distance = math.sqrt(squared) + 1e-9
            push = 0.35 * overlap / distance
            for cell, lever, force in ((a, on_a, -push), (b, on_b, push)):
                for i in range(3):
                    places[cell, i] += force * gap[i]
                    axes[cell, i] += 2 * force * gap[i] * lever / (halves[cell] + radii[cell]) ** 2
                length = math.sqrt(axes[cell, 0] ** 2 + axes[cell, 1] ** 2 + axes[cell, 2] ** 2)
                for i in range(3):
                    axes[cell, i] /= length
