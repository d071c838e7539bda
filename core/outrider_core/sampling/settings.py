"""The figures of sampling."""

from typing import Annotated

from pydantic import ByteSize, Field, NonNegativeFloat

from outrider_core.settings import Section

Percent = Annotated[float, Field(ge=0, le=100)]


class SamplingSettings(Section):
    enabled: bool = False
    new_agent_days: NonNegativeFloat = 14
    new_version_hours: NonNegativeFloat = 48
    costliest_percent: Percent = 5
    rest_percent: Percent = 15
    max_spool_size: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(4 * 10**9)
