"""Writes the chart's Grafana dashboards into the folder given, with Grafana's own SDK."""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
# A panel's title, its unit, and each query by its legend.
Panel = tuple[str, str, dict[str, str]]
# An agent's series are from the operator's namespace, and have the pipeline's in the label `pipeline`.
OF_AGENTS = 'pipeline=~".+/.+"'
OWN = 'namespace="$namespace", pipeline="$pipeline"'
OWN_IN_AGENTS = 'pipeline="$namespace/$pipeline"'


def rate(metric: str, by: str, where: str = "") -> str:
    return f"sum by ({by}) (rate(millrace_{metric}{{{where}}}[$__rate_interval]))"


def gauge(metric: str, by: str, where: str = "", how: str = "sum") -> str:
    return f"{how} by ({by}) (millrace_{metric}{{{where}}})"


def p99(metric: str, by: str, where: str = "") -> str:
    return f"histogram_quantile(0.99, {rate(metric + '_bucket', f'le, {by}', where)})"


def queue_share(by: str, where: str = "") -> str:
    return f"max by ({by}) (millrace_queue_bytes{{{where}}} / millrace_queue_capacity_bytes{{{where}}})"


def by_pipeline(metric: str) -> str:
    """A gauge of any role, with agents' series under their pipeline's own namespace and name."""
    namespaced = f'label_replace(millrace_{metric}, "namespace", "$1", "pipeline", "(.+)/.+")'
    return f'sum by (namespace, pipeline) (label_replace({namespaced}, "pipeline", "$1", "pipeline", ".+/(.+)"))'


def own_gauge(metric: str, by: str = "") -> str:
    """Of the chosen pipeline, agents included."""
    return f"sum by ({by}) (millrace_{metric}{{{OWN}}} or millrace_{metric}{{{OWN_IN_AGENTS}}})"


def own_rate(metric: str) -> str:
    return f"sum({rate(metric, 'pipeline', OWN)} or {rate(metric, 'pipeline', OWN_IN_AGENTS)})"


def or_zero(query: str) -> str:
    """No agent need be running."""
    return f"{query} or on () vector(0)"


def fleet() -> dict[str, list[Panel]]:
    each, name = "namespace, pipeline", "{{namespace}}/{{pipeline}}"
    up = 'up{container="agent", endpoint="millrace-admin"}'
    read = rate("sidecar_read_events_total", "pod", OF_AGENTS)
    unread = gauge("source_unread_bytes", "pod", OF_AGENTS)
    return {
        "Pipelines": [
            ("Delivered", "cps", {name: rate("sink_delivered_events_total", each)}),
            ("Oldest pending event", "s", {name: gauge("sink_backlog_age_seconds", each, how="max")}),
            ("Fullest queue", "percentunit", {name: queue_share(each)}),
            ("Lost from queues", "cps", {name: rate("sink_lost_events_total", each)}),
            ("Failing parts", "short", {name: by_pipeline("fault")}),
            ("Throttled pods", "short", {name: by_pipeline("sidecar_throttled_pods")}),
            ("Pods, by their collector's state", "short", {"{{sidecar}}": gauge("pipeline_pods", "sidecar")}),
        ],
        "Node agents": [
            ("Agents", "short", {"up": or_zero(f"sum({up})"), "all": or_zero(f"count({up})")}),
            ("Read, busiest agents", "cps", {"{{pod}}": or_zero(f"topk(10, {read})")}),
            ("Unread, furthest behind", "bytes", {"{{pod}}": or_zero(f"topk(10, {unread})")}),
        ],
        "Operator": [
            ("Ready", "short", {"ready": "sum(millrace_pipeline_ready)", "all": "count(millrace_pipeline_ready)"}),
            ("Reconciles", "ops", {"{{result}}": rate("operator_reconciles_total", "result")}),
            ("Webhook time, p99", "s", {"{{webhook}}": p99("operator_admission_seconds", "webhook")}),
        ],
    }


def pipeline() -> dict[str, list[Panel]]:
    def by_sink(*counters: str) -> dict[str, str]:
        return {"{{sink}} " + it.replace("_", " "): rate(f"sink_{it}_events_total", "sink", OWN) for it in counters}

    return {
        "Sources": [
            ("Read", "cps", {it: own_rate(f"sidecar_{it}_events_total") for it in ("read", "resent")}),
            ("Unread", "bytes", {"{{source}}": own_gauge("source_unread_bytes", "source")}),
            ("Taken by listeners", "cps", {"{{source}}": rate("listener_events_total", "source", OWN)}),
            ("Pods that agents read", "short", {"pods": or_zero(f"sum(millrace_agent_pods{{{OWN_IN_AGENTS}}})")}),
            ("Throttled pods", "short", {"pods": own_gauge("sidecar_throttled_pods")}),
        ],
        "Hop and queue": [
            ("Waiting in collectors", "short", {"events": own_gauge("sidecar_pending_events")}),
            ("Connected collectors", "short", {"{{pod}}": gauge("aggregator_connections", "pod", OWN)}),
            ("Queue", "percentunit", {"{{pod}}": queue_share("pod", OWN)}),
        ],
        "Sinks": [
            ("What became of events", "cps", by_sink("delivered", "filtered", "dead_lettered", "lost")),
            ("Backlog", "short", {"{{sink}}": gauge("sink_pending_events", "sink", OWN)}),
            ("End-to-end delay, p99", "s", {"{{sink}}": p99("sink_delay_seconds", "sink", OWN)}),
            ("Not parsed, or stored raw", "cps", by_sink("flagged", "reshaped")),
            ("Retries", "ops", {"{{sink}}": rate("sink_retries_total", "sink", OWN)}),
            ("Failing parts", "short", {"{{part}}": own_gauge("fault", "part")}),
        ],
    }


def build(name: str, rows: dict[str, list[Panel]], variables: dict[str, str]) -> str:
    board = dashboard.Dashboard(f"Millrace / {name.title()}").uid(f"millrace-{name}").tags(["millrace"])
    board.refresh("30s").time("now-3h", "now")
    board.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    for label, where in variables.items():
        values = f"label_values(millrace_queue_bytes{{{where}}}, {label})"
        variable = dashboard.QueryVariable(label).datasource(SOURCE).query(values)
        board.with_variable(variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    for heading, panels in rows.items():
        board.with_row(dashboard.Row(heading))
        for title, unit, queries in panels:
            panel = timeseries.Panel().title(title).unit(unit).datasource(SOURCE).min(0).span(8).height(8)
            for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
                panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
            board.with_panel(panel)
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "fleet.json").write_text(build("fleet", fleet(), {}))
    choices = {"namespace": "", "pipeline": 'namespace="$namespace"'}
    (folder / "pipeline.json").write_text(build("pipeline", pipeline(), choices))
