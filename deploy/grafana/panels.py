"""The kinds of panel that the dashboards are made of, on Grafana's Foundation SDK."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

Panel = stat.Panel | timeseries.Panel
Kind = TypeVar("Kind", stat.Panel, timeseries.Panel)
Queries = Mapping[str, str]
"""From a legend to its PromQL."""

# Provisioning fills in no `${DS_...}`, so the uid is that of provisioning/datasources.
_SOURCE = options.DataSourceRef(type_val="prometheus", uid="mullzero")
_GRID_WIDTH = 24


def board(name: str, title: str, rows: Sequence[Sequence[Panel]]) -> dashboard.Dashboard:
    """The panels of a row share its width."""
    others = dashboard.DashboardLink("").type(models.DashboardLinkType.DASHBOARDS)
    others.build().placement = None  # the SDK's default hides the links in a menu
    built = (
        dashboard.Dashboard(title)
        .uid(f"mullzero-{name}")
        .tags(["mullzero"])
        .links([others.tags(["mullzero"]).keep_time(True)])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
    )
    panels = [panel.span(_GRID_WIDTH // len(row)) for row in rows for panel in row]
    for number, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(number))
    return built


def graph(title: str, queries: Queries, unit: str = "short", *, hint: str = "") -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    panel = _asking(timeseries.Panel(), title, queries, hint).height(8).unit(unit)
    panel.legend(legend.display_mode(options.LegendDisplayMode.LIST))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    return panel.axis_soft_min(0).fill_opacity(10).show_points(options.VisibilityMode.NEVER)


def figure(title: str, query: str, unit: str = "short", *, hint: str = "") -> stat.Panel:
    """The last value in the time range, so that it outlasts the service that reported it."""
    return _stat(title, {title: query}, hint).unit(unit).graph_mode(options.BigValueGraphMode.AREA)


def state(title: str, query: str, names: Mapping[int, str]) -> stat.Panel:
    """The name of the last value."""
    texts = {str(value): models.ValueMappingResult(text=name) for value, name in names.items()}
    return _stat(title, {title: query}).mappings([models.ValueMap(options=texts)])


def verdict(title: str, query: str, by_role: Mapping[str, str], otherwise: str) -> stat.Panel:
    """A sentence that is chosen by the role of the series that exists now."""
    panel = _stat(title, {"{{role}}": query}, instant=True).no_value(otherwise)
    for role, sentence in by_role.items():
        panel.override_by_name(role, [models.DynamicConfigValue("displayName", sentence)])
    return panel.unit("percentunit").decimals(0).text_mode(options.BigValueTextMode.VALUE_AND_NAME)


def counts(title: str, query: str) -> stat.Panel:
    """A number for each role, as of now."""
    panel = _stat(title, {"{{role}}": query}, instant=True)
    return panel.text_mode(options.BigValueTextMode.VALUE_AND_NAME)


def _stat(title: str, queries: Queries, hint: str = "", *, instant: bool = False) -> stat.Panel:
    panel = _asking(stat.Panel(), title, queries, hint, instant=instant).height(4)
    # The default colours turn red above 80, whatever the figure means.
    blue = dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("blue")
    panel.color_scheme(blue).graph_mode(options.BigValueGraphMode.NONE)
    return panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))


def _asking(panel: Kind, title: str, queries: Queries, hint: str, *, instant: bool = False) -> Kind:
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if instant else query.range())
    return panel.title(title).description(hint).datasource(_SOURCE)
