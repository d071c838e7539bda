"""How long the samples take."""

import random
import time

# How long a run waits for a person to resume or stop it. `speed` leaves it alone: people get no faster.
PATIENCE_SECONDS = 180

speed = 1.0


def pause(seconds: float) -> None:
    time.sleep(seconds * random.uniform(0.7, 1.3) / speed)
