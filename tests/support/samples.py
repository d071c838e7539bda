"""Questions about a scrape."""

from collections import Counter


class Samples:
    def __init__(self, families):
        self.all = [sample for family in families for sample in family.samples]

    def matching(self, name, **labels):
        return [one for one in self.all if one.name == name and labels.items() <= one.labels.items()]

    def total(self, name, **labels):
        return sum(one.value for one in self.matching(name, **labels))

    def by(self, name, *keys, **labels):
        totals = Counter()
        for one in self.matching(name, **labels):
            totals[one.labels[keys[0]] if len(keys) == 1 else tuple(one.labels[key] for key in keys)] += one.value
        return dict(+totals)

    @property
    def calls(self):
        return self.total("agent_llm_calls_total")

    @property
    def cost(self):
        return self.total("agent_cost_usd_total")

    @property
    def tokens(self):
        return tuple(self.total("agent_tokens_consumed_sum", direction=side) for side in ("input", "output"))

    @property
    def outcomes(self):
        return self.by("agent_invocations_total", "agent_id", "outcome")

    @property
    def unpriced(self):
        return self.by("agent_unpriced_calls_total", "reason")
