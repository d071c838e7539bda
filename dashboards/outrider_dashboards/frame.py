"""What the dashboards share: variables, annotations, navigation and the layout in rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model

from outrider_core import catalogue
from outrider_dashboards import links
from outrider_dashboards.panels import PROMETHEUS
from outrider_dashboards.queries import STEP, TARGET, VARIABLE_OF_LABEL, choosable, chosen, increase
from outrider_dashboards.settings import GrafanaSettings

_TAG = "outrider"
Variable = Builder[model.VariableModel]


@dataclass(frozen=True)
class Site:
    """One installation. `public_url` is where a browser finds Outrider, with no slash at the end."""

    public_url: str = "http://127.0.0.1:4380"
    settings: GrafanaSettings = field(default_factory=GrafanaSettings)

    @property
    def pages(self) -> str:
        """Where links to the pages begin. Grafana puts its sub-path before one that begins with a slash."""
        return f"/a/{self.settings.plugin_id}" if self.settings.links == "plugin" else self.public_url


def everything() -> model.VariableOption:
    return model.VariableOption(text="All", value="$__all")


def _data_source(kind: str, uid: str) -> Variable:
    variable = build.DatasourceVariable(f"{kind}_datasource").label(f"{kind.title()} data source").type(kind)
    return variable.current(model.VariableOption(text=uid, value=uid))


def _values(name: str, label: str, selector: str) -> build.QueryVariable:
    variable = build.QueryVariable(name).label(name.title()).datasource(PROMETHEUS)
    variable.query(f"label_values({selector}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return variable.sort(model.VariableSort.ALPHABETICAL_CASE_INSENSITIVE_ASC)


def _any_of(variable: build.QueryVariable, all_value: str) -> Variable:
    return variable.multi(True).include_all(True).all_value(all_value).current(everything())


def agent_variables(site: Site, *, one_agent: bool = False) -> list[Variable]:
    """Tempo, scope, agent and model. Each list is narrowed by those before it."""
    variables = [_data_source("tempo", site.settings.tempo_uid)]
    # An agent that is still at its first run has calls but no invocation; one without a model has the reverse.
    matchers = [f'__name__=~"{catalogue.INVOCATIONS.name}|{catalogue.LLM_CALLS.name}"', *TARGET]
    for label, name in VARIABLE_OF_LABEL.items():
        variable = _values(name, label, f"{{{', '.join([*matchers, choosable(label)])}}}")
        # `.*` takes in the empty scope, whose labels Prometheus drops.
        variables.append(variable if one_agent and name == "agent" else _any_of(variable, ".*"))
        matchers.append(f"{label}=~{chosen(name)}")
    return variables


def marks(name: str, expression: str, colour: str, title: str, text: str) -> build.AnnotationQuery:
    annotation = build.AnnotationQuery().name(name).datasource(PROMETHEUS).enable(True).icon_color(colour)
    return annotation.expr(expression).step("1m").title_format(title).text_format(text)


def stop_marks() -> build.AnnotationQuery:
    stops = increase(catalogue.STOPS, STEP, "agent_id", "action", "result")
    return marks("Stops", f"{stops} > 0", "red", "Stop of {{agent_id}}", "By {{action}}: {{result}}")


def new_dashboard(site: Site, uid: str, title: str, description: str, variables: Sequence[Variable]) -> build.Dashboard:
    sidecars = catalogue.BUILD.name
    targets = [
        _data_source("prometheus", site.settings.prometheus_uid),
        _any_of(_values("job", "job", sidecars), ".+"),
        _any_of(_values("instance", "instance", f"{sidecars}{{{TARGET[0]}}}"), ".+"),
    ]
    siblings = build.DashboardLink("Outrider").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG]).keep_time(True)
    return (
        build.Dashboard(f"Outrider / {title}")
        .uid(uid)
        .description(description)
        .tags([_TAG])
        .readonly()
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([*targets, *variables])
        .links([siblings, links.page("Live trajectories", site.pages, "/trajectories").keep_time(True)])
    )


def add_row(dashboard: build.Dashboard, title: str, *panels: Builder[model.Panel]) -> build.Dashboard:
    dashboard.with_row(build.Row(title))
    for panel in panels:
        dashboard.with_panel(panel)
    return dashboard
