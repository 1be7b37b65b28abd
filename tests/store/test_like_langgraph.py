"""Random operations give what LangGraph's InMemoryStore gives."""

import random

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

LABELS = ["a", "A", "ab", "a b", "a-", "a_", "a%", "%", "*", "é", "\1", "\uffff", "🎉", "\\"]
KEYS = ["k", "K", "", "a/b", "k.1", "'; --"]
FIELDS = ["a", "0", "a__b", "contains", "a.b", 'q"{,}', "%s", "", "\0", "NULL"]
NUMBERS = [0, 1, 1.0, -1, 2.5, -0.0, 0.1, 1e-7, 1e22, 2**70, True, False, "10", "2.5", "-1e1"]
TEXTS = ["", "x", "X", "true", "null", "\0", "\1\1", "\ufffd", "\ud800", "\ud7ff\2", "%s", "{}"]
SCALARS = [*NUMBERS, *TEXTS, None, 10**22, 10**22 + 1]
ORDERS = ["$gt", "$gte", "$lt", "$lte"]


class Dice(random.Random):
    def namespace(self, least=1):
        labels = LABELS if self.random() < 0.5 else LABELS[:3]
        return tuple(self.choices(labels, k=self.randint(least, 3)))

    def json(self, depth=2):
        kind = self.random() if depth else 1
        if kind < 0.2:
            return [self.json(depth - 1) for _ in range(self.randint(0, 2))]
        return self.object(depth - 1) if kind < 0.4 else self.choice(SCALARS)

    def object(self, depth):
        return {name: self.json(depth) for name in self.sample(FIELDS, self.randint(0, 3))}

    def value(self):
        # InMemoryStore raises when it orders anything but a number, so only "n" is ordered.
        return self.object(2) | {"n": self.choice(NUMBERS)}

    def pattern(self, like):
        """A filter that the value `like` has a fair chance to pass."""
        kind = self.random()
        if kind < 0.15:
            return self.json()
        if kind < 0.35:
            return {self.choice(["$eq", "$ne"]): self.choice([like, self.json()])}
        if isinstance(like, dict):
            return {name: self.pattern(x) for name, x in like.items() if self.random() < 0.7}
        return [self.pattern(x) for x in like] if isinstance(like, list) else like

    def filter(self, like):
        names = self.sample([*like, self.choice(FIELDS)], self.randint(0, 2))
        filter = {name: self.pattern(like.get(name)) for name in names}
        if self.random() < 0.3:
            orders = self.sample(ORDERS, self.randint(1, 2))
            filter["n"] = {order: self.choice(NUMBERS) for order in orders}
        return filter

    def listing(self):
        conditions = []
        for kind in self.sample(["prefix", "suffix"], self.randint(0, 2)):
            path = [self.choice([label, label, "*"]) for label in self.namespace()[:2]]
            conditions.append(MatchCondition(kind, tuple(path)))
        depth, limit = self.choice([None, 0, 1, 2, 5]), self.choice([0, 3, 100])
        return ListNamespacesOp(tuple(conditions), depth, limit, self.choice([0, 0, 2]))


def contents(items):
    # A repr tells 1 from 1.0 and from True, and shows the order of keys.
    return sorted((item.namespace, item.key, repr(item.value)) for item in items if item)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_operations_agree_with_the_in_memory_store(store, seed):
    dice, model, names, values, hits = Dice(seed), InMemoryStore(), [], [], 0
    for _ in range(4):
        names += [(dice.namespace(), dice.choice(KEYS)) for _ in range(20)]
        values += [dice.value() for _ in range(20)]
        writes = [PutOp(*dice.choice(names), dice.choice([*values, *[None] * 8])) for _ in values]
        gets = [GetOp(*name) for name in dice.sample(names, 10)]
        batch = dice.sample(writes + gets, len(writes + gets))
        for ours, theirs in zip(store.batch(batch), model.batch(batch), strict=True):
            assert contents([ours]) == contents([theirs])

        prefixes = [dice.namespace(0)[: dice.choice([0, 0, 1, 3])] for _ in range(80)]
        searches = [SearchOp(x, dice.filter(dice.choice(values)), 1000) for x in prefixes]
        for op, ours in zip(searches, store.batch(searches), strict=True):
            assert contents(ours) == contents(model.batch([op])[0]), op
            hits += bool(op.filter and ours)

        # InMemoryStore goes on listing a namespace that was emptied, or merely read.
        tidy = InMemoryStore()
        tidy.batch([PutOp(x.namespace, x.key, x.value) for x in model.search((), limit=1000)])
        listings = [dice.listing() for _ in range(30)]
        for op, ours in zip(listings, store.batch(listings), strict=True):
            assert ours == tidy.batch([op])[0], op
    assert hits > 50


def test_long_listings_agree_with_the_in_memory_store(store):
    model = InMemoryStore()
    puts = [PutOp((f"u{n % 2}", f"v{n % 7}", str(n)), "k", {}) for n in range(1200)]
    ending = (MatchCondition("suffix", ("v3", "*")),)
    listings = [
        ListNamespacesOp(conditions, depth, 2000, offset)
        for conditions in (None, ending)
        for depth in (None, 0, 1, 2, 3)
        for offset in (0, 700)
    ]

    store.batch(puts)
    model.batch(puts)

    assert store.batch(listings) == model.batch(listings)
