"""Telling who is who from frame to frame. In doubt, a track ends and another begins."""

import math
from itertools import combinations

import numpy as np

from gaitzoo.video.boxes import Cutout, areas, match, shared_areas
from gaitzoo.video.footage import Frame
from gaitzoo.video.person import Look, Person
from gaitzoo.video.track import Track

#: Seconds. Somebody who is hidden for longer than the first comes back as another track.
PATIENCE, LONGEST_TRACK, _CONFIRMATION = 2.0, 30.0, 0.15
#: Colours further apart than the first are two people's. The second tells two tracks apart.
_OTHER_COLOURS, _DISTINCT_COLOURS = 14.0, 4.0


class Tracker:
    """Follows people by where they are heading and by the colours of their clothes."""

    def __init__(self, last_id: int = 0) -> None:
        self.people: list[Person] = []
        self.last_id = last_id
        self._ended: list[Track] = []
        self._size = self._working_size = (0, 0)

    def in_view(self) -> list[Track]:
        """Return the tracks that are going on, as they are so far."""
        return [self._track(person) for person in self.people if person.id and person.sightings]

    def update(self, frame: Frame, cutouts: list[Cutout]) -> list[Track]:
        """Take a frame's masks, and return the tracks that have ended."""
        for person in list(self.people):
            leaves = person.missed and (person.at_edge or not person.established)
            # A glimpse may have been nobody, and is not waited for long.
            patience = min(PATIENCE, 3 * (person.seen - person.since) + 0.3)
            absent = frame.time - max(person.seen, person.in_group)
            if leaves or absent > patience or frame.size != self._size:
                self._forget(person)
            elif frame.time - person.seen > patience:
                self._end_track(person)
            elif person.sightings and frame.time - person.sightings[0].time > LONGEST_TRACK:
                self._ended.append(self._track(person))
                person.sightings = []
        self._size, self._working_size = frame.size, frame.image.shape[:2]
        self._assign(frame, cutouts)
        ended, self._ended = self._ended, []
        return ended

    def _assign(self, frame: Frame, cutouts: list[Cutout]) -> None:
        looks, people = [Look.of(cutout, frame.image) for cutout in cutouts], list(self.people)
        boxes = np.array([cutout.box for cutout in cutouts]).reshape(-1, 4)
        # Somebody hidden may have walked on, or may have stayed with whoever hides them.
        ahead = [person.expected(frame.time) for person in people]
        expected = [person.sheltered(look) for person, look in zip(people, ahead, strict=True)]
        places = np.array([look.box for look in expected]).reshape(-1, 4)
        inside = shared_areas(places, boxes) / areas(places)[:, None]
        inside *= np.array([person.established for person in people])[:, None]
        merged, costs = (inside > 0.5).sum(0) > 1, np.zeros(inside.shape)
        for row, column in np.ndindex(costs.shape):
            seen, gap = looks[column], frame.time - people[row].seen
            cost = min(_cost(each[row], seen, gap, merged[column]) for each in (ahead, expected))
            costs[row, column] = cost + 0.1 * (not people[row].established)
        owners = {column: people[row] for row, column in match(costs, 1.0)}
        hidden = [row for row, person in enumerate(people) if person not in owners.values()]
        for row in hidden:
            people[row].miss(boxes[inside[row].argmax()] if (inside[row] > 0.3).any() else None)

        # Were they forgotten, a pair who walk on side by side would pass for one person.
        for column in np.flatnonzero(merged):
            group = np.flatnonzero(inside[:, column] > 0.5)
            if looks[column].bulk > 1.15 * max(expected[row].bulk for row in group):
                for row in group:
                    people[row].in_group = frame.time

        for column in set(range(len(cutouts))) - owners.keys():
            self._undo_merger(people, column, boxes, looks)
        for column, (cutout, look) in enumerate(zip(cutouts, looks, strict=True)):
            covered = [r for r in hidden if inside[r, column] > 0.2 and people[r].established]
            if column not in owners:
                cut = any(look.height < 0.8 * expected[row].height for row in covered)
                if merged[column] or cut or _is_part(column, cutouts):
                    continue
                self.people.append(owners.setdefault(column, Person(look, frame.time)))
            alone = not covered and not _is_behind(column, cutouts, looks)
            owners[column].see(frame, cutout, look, alone)
        for person in _confusable(people, expected):
            self._end_track(person)
        for person in self.people:
            lasted = person.sightings and frame.time - person.sightings[0].time >= _CONFIRMATION
            if lasted and not person.id:
                self.last_id += 1
                person.id, person.established = self.last_id, True

    def _undo_merger(
        self, people: list[Person], newcomer: int, boxes: np.ndarray, looks: list[Look]
    ) -> None:
        """If a newcomer has split off from somebody's mask, that mask held two people."""
        heights, bulks = np.array([(look.height, look.bulk) for look in looks]).T
        for person in (person for person in people if person.sightings):
            last = person.sightings[-1].cutout
            within = shared_areas(last.box[None], boxes)[0] > 0.7 * areas(boxes)
            parts = within & (heights > 0.6 * len(last.pixels))
            if (
                parts[newcomer]
                and parts.sum() > 1
                and bulks[parts].max() < 0.75 * last.pixels.sum()
            ):
                person.doubt(1.15 * bulks[parts].max(), 1.15 * (bulks / heights**2)[parts].max())
                self._end_track(person)
                person.established = False

    def _end_track(self, person: Person) -> None:
        if person.id and person.sightings:
            self._ended.append(self._track(person))
        person.id, person.sightings = 0, []

    def _forget(self, person: Person) -> None:
        self._end_track(person)
        self.people.remove(person)

    def _track(self, person: Person) -> Track:
        return Track(person.id, self._size, tuple(person.sightings), self._working_size)


def _cost(expected: Look, seen: Look, gap: float, merged: bool) -> float:
    """Under 1 if this could be the person, ``gap`` seconds after they were last seen."""
    across = abs(seen.centre - expected.centre) / (expected.height * (0.2 + 0.25 * gap))
    # Either the head or the feet may be hidden.
    down = min(abs(seen.box - expected.box)[1::2]) / (expected.height * (0.1 + 0.08 * gap))
    size = abs(math.log(seen.height / expected.height)) / 0.5
    colour = expected.colour_distance(seen) / _OTHER_COLOURS
    if max(across, down, size, colour) > 1 or (merged and seen.bulk > 1.3 * expected.bulk):
        return math.inf
    return 0.3 * across + 0.15 * down + 0.15 * size + 0.4 * colour


def _confusable(people: list[Person], expected: list[Look]) -> set[Person]:
    """Find those who look alike and hide one another, after which nobody could say who is who."""
    found = set()
    for (one, this), (other, that) in combinations(zip(people, expected, strict=True), 2):
        near = abs(this.centre - that.centre) < (this.width + that.width) * (
            0.5 if one.missed or other.missed else 0.1
        )
        alike = abs(this.box - that.box)[1::2].max() < 0.08 * this.height
        alike &= this.colour_distance(that) < _DISTINCT_COLOURS
        if near and alike and one.established and other.established:
            found |= {one, other}
    return found


def _is_part(index: int, cutouts: list[Cutout]) -> bool:
    """Say whether a mask is mostly a second outline of a larger one."""
    own = np.count_nonzero(cutouts[index].pixels)
    return any(
        cutouts[index].shared(other) > own / 2
        and (np.count_nonzero(other.pixels), i) > (own, index)
        for i, other in enumerate(cutouts)
    )


def _is_behind(index: int, cutouts: list[Cutout], looks: list[Look]) -> bool:
    """Say whether a mask touches another whose feet are not clearly further away."""
    own = looks[index]
    return any(
        i != index
        and look.feet > own.feet - 0.05 * own.height
        and cutouts[index].shared(other, margin=max(int(0.02 * own.height), 1)) > 0
        for i, (other, look) in enumerate(zip(cutouts, looks, strict=True))
    )
