"""Writes the chart's Grafana dashboards into the folder given, with Grafana's own SDK."""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
# A panel's title, its unit, and each query by its legend.
Panel = tuple[str, str, dict[str, str]]


def rate(metric: str, by: str, where: str = "") -> str:
    return f"sum by ({by}) (rate(millrace_{metric}{{{where}}}[$__rate_interval]))"


def gauge(metric: str, by: str, where: str = "", how: str = "sum") -> str:
    return f"{how} by ({by}) (millrace_{metric}{{{where}}})"


def p99(metric: str, by: str, where: str = "") -> str:
    return f"histogram_quantile(0.99, {rate(metric + '_bucket', f'le, {by}', where)})"


def queue_share(by: str, where: str = "") -> str:
    return f"max by ({by}) (millrace_queue_bytes{{{where}}} / millrace_queue_capacity_bytes{{{where}}})"


def fleet() -> dict[str, list[Panel]]:
    each, name = "namespace, pipeline", "{{namespace}}/{{pipeline}}"
    return {
        "Pipelines": [
            ("Delivered", "cps", {name: rate("sink_delivered_events_total", each)}),
            ("Oldest pending event", "s", {name: gauge("sink_backlog_age_seconds", each, how="max")}),
            ("Fullest queue", "percentunit", {name: queue_share(each)}),
            ("Lost from queues", "cps", {name: rate("sink_lost_events_total", each)}),
            ("Failing parts", "short", {name: gauge("fault", each)}),
            ("Pods by sidecar", "short", {"{{sidecar}}": gauge("pipeline_pods", "sidecar")}),
        ],
        "Operator": [
            ("Ready", "short", {"ready": "sum(millrace_pipeline_ready)", "all": "count(millrace_pipeline_ready)"}),
            ("Reconciles", "ops", {"{{result}}": rate("operator_reconciles_total", "result")}),
            ("Webhook time, p99", "s", {"{{webhook}}": p99("operator_admission_seconds", "webhook")}),
        ],
    }


def pipeline() -> dict[str, list[Panel]]:
    own = 'namespace="$namespace", pipeline="$pipeline"'

    def by_sink(*counters: str) -> dict[str, str]:
        return {"{{sink}} " + it.replace("_", " "): rate(f"sink_{it}_events_total", "sink", own) for it in counters}

    return {
        "Sources": [
            ("Read", "cps", {it: rate(f"sidecar_{it}_events_total", "pipeline", own) for it in ("read", "resent")}),
            ("Unread", "bytes", {"{{source}}": gauge("source_unread_bytes", "source", own)}),
            ("Taken by listeners", "cps", {"{{source}}": rate("listener_events_total", "source", own)}),
        ],
        "Hop and queue": [
            ("Waiting in sidecars", "short", {"events": gauge("sidecar_pending_events", "pipeline", own)}),
            ("Connected sidecars", "short", {"{{pod}}": gauge("aggregator_connections", "pod", own)}),
            ("Queue", "percentunit", {"{{pod}}": queue_share("pod", own)}),
        ],
        "Sinks": [
            ("What became of events", "cps", by_sink("delivered", "filtered", "dead_lettered", "lost")),
            ("Backlog", "short", {"{{sink}}": gauge("sink_pending_events", "sink", own)}),
            ("End-to-end delay, p99", "s", {"{{sink}}": p99("sink_delay_seconds", "sink", own)}),
            ("Not parsed, or stored raw", "cps", by_sink("flagged", "reshaped")),
            ("Retries", "ops", {"{{sink}}": rate("sink_retries_total", "sink", own)}),
            ("Failing parts", "short", {"{{part}}": gauge("fault", "part", own)}),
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
