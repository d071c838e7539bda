"""The figures of sampling."""

from typing import Annotated

from pydantic import ByteSize, Field, NonNegativeFloat

from outrider_core.settings import Section

Percent = Annotated[float, Field(ge=0, le=100)]


class SamplingSettings(Section):
    enabled: bool = False
    """While it is off, every span is forwarded."""
    new_agent_days: NonNegativeFloat = 14
    """All trajectories of a new agent are kept for this long."""
    new_version_hours: NonNegativeFloat = 48
    """All trajectories of a new version are kept for this long."""
    costliest_percent: Percent = 5
    """The share of each agent's trajectories that is kept for its cost."""
    rest_percent: Percent = 15
    """The share of sessions that is kept for no other reason."""
    max_spool_size: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(4 * 10**9)
    """The disk for spans that await a decision. Past it, the oldest traces are forwarded."""
