//! Everything that can be wrong with a pipeline, short of contacting anything. `millrace check`, admission and
//! each role's start all ask here.

mod cluster;
mod pod_fields;

use millrace_crds::{
    Autoscaling, CLUSTER_PREFIX, Credential, CredentialKind, HasCredentials, LabelOperator, Listener, LogPipeline,
    LogPipelineSpec, Resources, Selector, Source,
    validation::{At, Checked, Platform, Problem, require},
};
use millrace_event::limits;
use millrace_transform::Processor;

/// A line that is held longer may outlast its file.
const LONGEST_MAX_DELAY: std::time::Duration = std::time::Duration::from_secs(60);
/// It leaves room for what Kubernetes adds to a StatefulSet's name.
const MAX_NAME_IN_CLUSTER: usize = 40;

/// All problems, with at most one for each source, transform and sink.
pub fn problems(pipeline: &LogPipeline, platform: Platform) -> Vec<Problem> {
    let spec = &pipeline.spec;
    let mut checks = vec![
        pipeline_name(pipeline, platform).at("metadata.name"),
        names(spec.sources.iter().map(|source| &source.name), "spec.sources"),
        names(spec.sinks.iter().map(|sink| &sink.name), "spec.sinks"),
        metric_names(spec),
        selector(spec, platform).at("spec.selector"),
        workloads(spec).at("spec"),
        require(spec.max_delay.duration() <= LONGEST_MAX_DELAY, "spec.maxDelay", "must be at most 1m"),
    ];
    for (at, it) in spec.sources.iter().enumerate() {
        checks.push(source(it, &spec.sources[..at], platform).at(format_args!("spec.sources[{at}]")));
    }
    checks.extend(cluster::checks(spec));
    checks.extend(Processor::problems(&spec.transforms).map(Err));
    checks.extend(
        spec.sinks
            .iter()
            .enumerate()
            .map(|(at, it)| millrace_sinks::validate(it, platform).at(format_args!("spec.sinks[{at}]"))),
    );
    checks.extend(spec.credentials().into_iter().map(|(field, it)| credential(&it, platform).at(field)));
    checks.into_iter().filter_map(Result::err).collect()
}

/// For a pipeline that is being applied. These also have what a stored one goes on running with.
pub fn problems_at_admission(pipeline: &LogPipeline, platform: Platform) -> Vec<Problem> {
    let mut found = problems(pipeline, platform);
    if platform == Platform::Cluster {
        found.extend(pod_fields::check(&pipeline.spec).err());
    }
    found
}

/// What is allowed, but probably not meant.
pub fn warnings(pipeline: &LogPipeline, platform: Platform) -> Vec<Problem> {
    let of_sink = |(at, sink)| {
        let warnings = millrace_sinks::warnings(sink, platform).into_iter();
        warnings.map(move |warning| warning.inside(format_args!("spec.sinks[{at}]")))
    };
    pipeline.spec.sinks.iter().enumerate().flat_map(of_sink).collect()
}

fn pipeline_name(pipeline: &LogPipeline, platform: Platform) -> Checked {
    let name = pipeline.resource_name();
    if platform != Platform::Cluster {
        return require(is_name(name), "", NAME_RULE);
    }
    let longest = MAX_NAME_IN_CLUSTER - (pipeline.name().len() - name.len());
    let is_label = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_label = is_label && (1..=longest).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-');
    let message =
        format!("must be 1 to {longest} lower-case letters, digits and dashes, as it becomes part of a Service's name");
    require(is_label, "", message)?;
    let message = format!("must not begin with {CLUSTER_PREFIX}, which is kept for the objects of ClusterLogPipelines");
    require(!name.starts_with(CLUSTER_PREFIX), "", message)
}

const NAME_RULE: &str =
    "must be up to 63 of a-z, A-Z, 0-9, dots, dashes and underscores, with a letter or digit at each end";

fn is_name(name: &str) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    let is_inner = |character| is_edge(character) || "_.-".contains(character);
    name.len() <= 63 && name.starts_with(is_edge) && name.ends_with(is_edge) && name.chars().all(is_inner)
}

fn names<'a>(names: impl Iterator<Item = &'a String>, list: &str) -> Checked {
    let names: Vec<_> = names.collect();
    require((1..=64).contains(&names.len()), list, "needs between 1 and 64 entries")?;
    names.iter().enumerate().try_for_each(|(at, name)| {
        let field = format!("{list}[{at}].name");
        require(is_name(name), &field, NAME_RULE)?;
        require(!names[..at].contains(name), &field, format!("{name:?} is used twice"))
    })
}

/// All sinks' metrics are served together.
fn metric_names(spec: &LogPipelineSpec) -> Checked {
    let mut names = std::collections::HashSet::new();
    for (at, sink) in spec.sinks.iter().enumerate() {
        for metric in sink.metrics.iter().flat_map(|metrics| metrics.counters.iter().chain(&metrics.histograms)) {
            let message = format!("the name {:?} is used twice", metric.name);
            require(names.insert(&metric.name), &format!("spec.sinks[{at}].metrics"), message)?;
        }
    }
    Ok(())
}

fn selector(spec: &LogPipelineSpec, platform: Platform) -> Checked {
    let Some(selector) = &spec.selector else {
        let reads_pods = spec.sources.iter().any(Source::runs_on_sidecar);
        let is_needed = platform == Platform::Cluster && spec.cluster.is_none() && reads_pods;
        return require(!is_needed, "", "is needed to say which pods are collected; {} selects all in the namespace");
    };
    selector_terms(selector)
}

fn selector_terms(selector: &Selector) -> Checked {
    selector.match_expressions.iter().enumerate().try_for_each(|(at, term)| {
        let takes_values = matches!(term.operator, LabelOperator::In | LabelOperator::NotIn);
        let message = "In and NotIn need values; Exists and DoesNotExist take none";
        require(takes_values != term.values.is_empty(), &format!("matchExpressions[{at}].values"), message)
    })
}

fn workloads(spec: &LogPipelineSpec) -> Checked {
    require((1..=1000).contains(&spec.aggregator.replicas), "aggregator.replicas", "must be between 1 and 1000")?;
    require(spec.aggregator.queue_size.0 >= limits::QUEUE_MIN_BYTES, "aggregator.queueSize", "must be at least 1Mi")?;
    if let Some(Autoscaling { min_replicas, max_replicas, target_cpu }) = &spec.aggregator.autoscaling {
        require(
            (1..=*max_replicas).contains(min_replicas),
            "aggregator.autoscaling.minReplicas",
            "must be between 1 and maxReplicas",
        )?;
        require(target_cpu.value() > 0.0, "aggregator.autoscaling.targetCpu", "must be more than 0")?;
    }
    let has_room =
        spec.aggregator.storage.as_ref().is_none_or(|storage| storage.size.0 >= spec.aggregator.queue_size.0);
    require(
        has_room,
        "aggregator.storage.size",
        format!("must be at least queueSize, which is {}", spec.aggregator.queue_size),
    )?;
    require(
        spec.aggregator.service_account_name.is_none() || spec.sources.iter().all(|source| source.events.is_none()),
        "aggregator.serviceAccountName",
        "cannot go with an events source, whose aggregators have an account of their own; give the identity to that",
    )?;
    require(spec.transforms.len() <= 128, "transforms", "may have up to 128 entries")?;
    for (tier, resources) in [("aggregator", &spec.aggregator.resources), ("sidecar", &spec.sidecar.resources)] {
        let Some(Resources { requests, limits }) = resources else { continue };
        for (list, name, amount) in [("requests", requests), ("limits", limits)]
            .iter()
            .flat_map(|(list, all)| all.iter().map(move |(name, amount)| (list, name, amount)))
        {
            let field = format!("{tier}.resources.{list}.{name}");
            require(
                ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str()),
                &field,
                "must be cpu, memory or ephemeral-storage",
            )?;
            require(
                limits.get(name).is_none_or(|limit| amount.value() <= limit.value()),
                &field,
                "is above its limit",
            )?;
            let is_too_small = *list == "limits" && name == "memory" && amount.value() < f64::from(16 << 20);
            require(!is_too_small, &field, "must be at least 16Mi")?;
            if tier == "sidecar" {
                fits_any_pod(name, amount.value()).at(&field)?;
            }
        }
    }
    Ok(())
}

/// A sidecar's resources become the pod's, so a slip here would keep applications from being scheduled, or evict them.
fn fits_any_pod(resource: &str, amount: f64) -> Checked {
    match resource {
        "cpu" => require(amount <= 2.0, "", "must be at most 2 cores, as a sidecar has one thread; a tenth is 100m"),
        "memory" => require(amount <= f64::from(1 << 30), "", "must be at most 1Gi"),
        _ => Err("would count the application's own logs and emptyDirs; set it on the application".into()),
    }
}

fn credential(credential: &Credential, platform: Platform) -> Checked {
    match (credential.kind()?, platform) {
        (CredentialKind::Secret(_), Platform::Host) => {
            Err("secretKeyRef works in a cluster only; on a host use file or env".into())
        }
        (CredentialKind::File(_) | CredentialKind::Env(_), Platform::Cluster) => {
            Err("in a cluster, use secretKeyRef".into())
        }
        _ => Ok(()),
    }
}

/// `earlier` are the sources before it in the list.
fn source(source: &Source, earlier: &[Source], platform: Platform) -> Checked {
    millrace_sources::validate(source, platform)?;
    if let Some((own, first)) = source.stdout.as_ref().zip(earlier.iter().find_map(|other| other.stdout.as_ref())) {
        require(own.collector == first.collector, "stdout.collector", "must be the same in all stdout sources")?;
    }
    let is_second = source.events.is_some() && earlier.iter().any(|other| other.events.is_some());
    require(!is_second, "events", "would read each event twice, as an earlier source does too")?;
    let Some(own) = source.listener() else { return Ok(()) };
    let clashes = |other: Listener| (other.port, other.listen_on, other.bind) == (own.port, own.listen_on, own.bind);
    let shares_transport = |other: &Source| other.transports().iter().any(|it| source.transports().contains(it));
    match earlier.iter().find(|other| other.listener().is_some_and(clashes) && shares_transport(other)) {
        Some(other) => {
            Err(Problem::new("port", format!("is also used by the source {}", other.name))).at(source.kind()?.name())
        }
        None => Ok(()),
    }
}
