from outrider_core.settings import Section


class GrafanaSettings(Section):
    pass
