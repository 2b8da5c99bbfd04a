"""Shapley values, as a linear map from a function's values on coalitions of its players."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Coalitions(NamedTuple):
    # A mask shaped (coalitions, players). The first coalition is empty, and the last is full.
    members: np.ndarray
    # The same shape: a player's Shapley value is the sum of the coalitions' values with these
    # weights.
    weights: np.ndarray


@lru_cache(maxsize=16)
def coalitions(players: int, budget: int) -> Coalitions:
    """Every coalition if `budget` allows, which is exact, or else those of sampled permutations."""
    return (
        _all_coalitions(players)
        if 2**players <= budget
        else _permutation_coalitions(players, budget)
    )


def _all_coalitions(players: int) -> Coalitions:
    members = (np.arange(2**players)[:, None] >> np.arange(players)) % 2 == 1
    # The share of all orders in which a player comes straight after a given set of that size.
    shares = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    others = members.sum(axis=1, keepdims=True) - members
    return Coalitions(members, np.where(members, 1, -1) * shares[others])


def _permutation_coalitions(players: int, budget: int) -> Coalitions:
    """The coalitions that form as players join in random orders.

    Each order is also reversed, which is exact for effects of single players and of pairs. For any
    orders, the Shapley values sum to the total effect, and a player with no effect gets exactly 0.
    """
    random, pairs = np.random.default_rng(0), max(1, budget // (2 * players))
    forwards = random.permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    places = np.concatenate([forwards, players - 1 - forwards])
    last = 1 + len(places) * (players - 1)
    members, weights = np.zeros((last + 1, players), bool), np.zeros((last + 1, players))
    for number, place in enumerate(places):
        path = np.r_[0, 1 + number * (players - 1) + np.arange(players - 1), last]
        members[path] = place < np.arange(players + 1)[:, None]
        weights[path[place + 1], np.arange(players)] += 1 / len(places)
        weights[path[place], np.arange(players)] -= 1 / len(places)
    return Coalitions(members, weights)
