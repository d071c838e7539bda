from outrider_core.settings import Section


class AlertSettings(Section):
    pass
