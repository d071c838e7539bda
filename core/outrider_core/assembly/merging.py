"""The summary of a trace whose spans went to more than one replica."""

from outrider_core.assembly.run import Marks, Run
from outrider_core.assembly.summary import Summary
from outrider_core.settings import CoreSettings
from outrider_core.step import Step
from outrider_core.words import ACTIVE, Anomaly, Status

# The anomalies that the steps alone cannot show.
_JUDGED = {Anomaly.SLOW, Anomaly.COSTLY, Anomaly.SESSION_TOKENS}


def merge_summaries(stored: Summary, mine: Summary, steps: list[Step], settings: CoreSettings) -> Summary:
    judged = ",".join(_JUDGED.intersection((*stored.anomaly_list, *mine.anomaly_list)))
    marks = Marks(0, grade=stored.grade, anomalies=judged, absorbed=stored.absorbed or mine.absorbed)
    run = Run(mine.id, marks, steps=steps)
    ending = run.trajectory.ending()
    # One replica may lack the root and wait for it, when the other has seen the end.
    seen_end = mine.status not in ACTIVE or (stored.status not in ACTIVE and ending is not Status.ABANDONED)
    marks.status = ending if seen_end else mine.status
    return run.summarize(settings)
