//! Everything that can be wrong with a pipeline, short of contacting anything. `millrace check`, admission and
//! each role's start all ask here.

use millrace_crds::{
    validation::{At, Checked, Platform, Problem, require},
    *,
};
use millrace_event::{FieldPath, limits};
use millrace_sinks::naming;
use millrace_sources::file::glob::{self, PathGlob};
use millrace_transform::{
    Condition, Processor,
    pattern::Pattern,
    template::{Piece, Template},
};
use millrace_transport::net;
use std::path::Path;

/// All problems, with at most one for each source, transform and sink.
pub fn problems(pipeline: &LogPipeline, place: Platform) -> Vec<Problem> {
    let spec = &pipeline.spec;
    let mut checks = vec![
        pipeline_name(pipeline.name(), place).at("metadata.name"),
        names(spec.sources.iter().map(|source| &source.name), "spec.sources"),
        names(spec.sinks.iter().map(|sink| &sink.name), "spec.sinks"),
        selector(spec, place).at("spec.selector"),
        workloads(spec).at("spec"),
    ];
    for (at, it) in spec.sources.iter().enumerate() {
        checks.push(source(it, &spec.sources[..at], place).at(format_args!("spec.sources[{at}]")));
    }
    checks.extend(Processor::problems(&spec.transforms).map(Err));
    checks.extend(spec.sinks.iter().enumerate().map(|(at, it)| sink(it, place).at(format_args!("spec.sinks[{at}]"))));
    checks.extend(spec.clone().credentials_mut().into_iter().map(|(field, it)| credential(it, place).at(field)));
    checks.into_iter().filter_map(Result::err).collect()
}

/// What is allowed, but probably not meant.
pub fn warnings(pipeline: &LogPipeline, place: Platform) -> Vec<Problem> {
    let mut found = Vec::new();
    for (at, sink) in pipeline.spec.sinks.iter().enumerate() {
        let has_id = |key: Template| key.pieces().any(|piece| matches!(piece, Piece::Field(path) if path.is_id()));
        if sink.hbase.as_ref().is_some_and(|hbase| !Template::new(&hbase.row_key).is_ok_and(has_id)) {
            let message =
                "has no ${millrace.id}, so two events can get the same key, and then the later hides the earlier";
            found.push(Problem::new(format!("spec.sinks[{at}].hbase.rowKey"), message));
        }
        if sink.file.is_some() && place == Platform::Cluster {
            found.push(Problem::new(
                format!("spec.sinks[{at}].file"),
                "in a cluster these files go when their pod does",
            ));
        }
    }
    found
}

fn pipeline_name(name: &str, place: Platform) -> Checked {
    let is_label = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_label = is_label && name.len() <= 40 && !name.starts_with('-') && !name.ends_with('-');
    let message = "must be 1 to 40 lower-case letters, digits and dashes, as it becomes part of a Service's name";
    if place == Platform::Cluster {
        require(is_label && !name.is_empty(), "", message)
    } else {
        require(is_name(name), "", NAME_RULE)
    }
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

fn selector(spec: &LogPipelineSpec, place: Platform) -> Checked {
    let Some(selector) = &spec.selector else {
        let is_needed = place == Platform::Cluster && spec.sources.iter().any(Source::runs_on_sidecar);
        return require(!is_needed, "", "is needed to say which pods get a sidecar; {} selects all in the namespace");
    };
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

fn credential(credential: &Credential, place: Platform) -> Checked {
    match (credential.kind(), place) {
        (None, _) => Err(format!("needs exactly one of: {}", Credential::KINDS.join(", ")).into()),
        (Some(CredentialKind::Secret(_)), Platform::Host) => {
            Err("secretKeyRef works in a cluster only; on a host use file or env".into())
        }
        (Some(CredentialKind::File(_) | CredentialKind::Env(_)), Platform::Cluster) => {
            Err("in a cluster, use secretKeyRef".into())
        }
        _ => Ok(()),
    }
}

/// `earlier` are the sources before it in the list.
pub fn source(source: &Source, earlier: &[Source], place: Platform) -> Checked {
    let kind = source.kind().ok_or_else(|| format!("needs exactly one of: {}", Source::KINDS.join(", ")))?;
    match kind {
        SourceKind::File(file) => file_source(file, place),
        SourceKind::Stdout(stdout) => multiline(&stdout.multiline),
        SourceKind::Exec(_) if place == Platform::Cluster => {
            Err("runs on plain hosts only; in a cluster, use stdout".into())
        }
        SourceKind::Exec(exec) => {
            require(exec.command.first().is_some_and(|program| !program.is_empty()), "command", "needs a program")?;
            multiline(&exec.multiline)
        }
        SourceKind::Forward(forward) => {
            require(forward.users.is_empty() || forward.shared_key.is_some(), "users", "needs sharedKey")
        }
        SourceKind::Avro(_) | SourceKind::Http(_) | SourceKind::Netcat(_) => Ok(()),
    }
    .and_then(|()| source.listener().map_or(Ok(()), |it| listener(it, earlier, place)))
    .at(kind.name())
}

fn listener(listener: Listener, earlier: &[Source], place: Platform) -> Checked {
    require(listener.port > 0, "port", "must be between 1 and 65535")?;
    if place == Platform::Cluster {
        require(listener.bind.is_none(), "bind", "is for plain hosts; in a cluster, listenOn decides")?;
        require(![HOP_PORT, ADMIN_PORT].contains(&listener.port), "port", "is Millrace's own")?;
        require(listener.port >= 1024, "port", "must be 1024 or more, as Millrace does not run as root")?;
    }
    let clashes = |other: Listener| {
        (other.port, other.listen_on, other.bind) == (listener.port, listener.listen_on, listener.bind)
    };
    match earlier.iter().find(|other| other.listener().is_some_and(clashes)) {
        Some(other) => Err(Problem::new("port", format!("is also used by the source {}", other.name))),
        None => Ok(()),
    }
}

fn file_source(file: &FileSource, place: Platform) -> Checked {
    require((1..=64).contains(&file.paths.len()), "paths", "needs between 1 and 64 globs")?;
    for (at, path) in file.paths.iter().enumerate() {
        file_path(path, place).at(format_args!("paths[{at}]"))?;
    }
    for (at, path) in file.exclude.iter().enumerate() {
        glob::matcher(path).at(format_args!("exclude[{at}]"))?;
    }
    millrace_sources::file::encoding(&file.encoding).at("encoding")?;
    let is_spool = file.when_done != WhenDone::Keep;
    require(
        !is_spool || place != Platform::Cluster,
        "whenDone",
        "is for plain hosts; a sidecar may only read its pod's files",
    )?;
    require(
        !is_spool || file.start == Start::Beginning,
        "whenDone",
        "with start: end would take out files that were never read",
    )?;
    multiline(&file.multiline)
}

fn file_path(path: &str, place: Platform) -> Checked {
    require(!path.is_empty() && path.trim() == path, "", "is empty, or has a space at one end")?;
    require(!path.starts_with('~'), "", "begins with ~, which only a shell expands; write the whole path")?;
    let glob = PathGlob::new(path, Path::new("."))?;
    if place == Platform::Cluster {
        require(
            path.starts_with('/') && !path.split('/').any(|part| part == ".."),
            "",
            "must be an absolute path without ..",
        )?;
        require(
            !millrace_crds::mounts::is_protected(&glob.base),
            "",
            format!("{} cannot be shared with a sidecar; name a folder that holds only logs", glob.base.display()),
        )?;
    }
    Ok(())
}

fn multiline(multiline: &Multiline) -> Checked {
    require(multiline.mode.is_none() || multiline.start.is_none(), "multiline", "takes mode or start, not both")?;
    multiline.start.as_deref().map(Pattern::new).transpose().at("multiline.start").map(drop)
}

fn sink(sink: &Sink, place: Platform) -> Checked {
    let kind = sink.kind().ok_or_else(|| format!("needs exactly one of: {}", Sink::KINDS.join(", ")))?;
    sink.when.as_ref().map(Condition::new).transpose().at("when")?;
    match kind {
        SinkKind::Elasticsearch(store) => elasticsearch(store),
        SinkKind::Hbase(sink) => hbase(sink),
        SinkKind::Avro(avro) => avro_sink(avro),
        SinkKind::File(file) => {
            let base = naming::fixed_folder(&Template::new(&file.path).at("file.path")?);
            let is_usable =
                base.starts_with('/') && !base.contains("..") && !millrace_crds::mounts::is_protected(Path::new(&base));
            require(
                is_usable || place != Platform::Cluster,
                "path",
                "in a cluster, must be in a folder of its own, such as /out",
            )
            .and(files(&file.files()))
        }
        SinkKind::Hdfs(hdfs) => {
            let message = "must be a path from the root, like /user/logs; the namenodes go in urls";
            urls(&hdfs.urls, "urls").and(require(hdfs.path.starts_with('/'), "path", message)).and(files(&hdfs.files()))
        }
        SinkKind::Console(_) => Ok(()),
    }
    .at(kind.name())
}

fn urls(urls: &[String], list: &str) -> Checked {
    require((1..=64).contains(&urls.len()), list, "needs between 1 and 64 URLs")?;
    urls.iter().enumerate().try_for_each(|(at, url)| {
        let field = format!("{list}[{at}]");
        require(!url.contains('@'), &field, "must not hold a user or a password; those have fields of their own")?;
        let parsed =
            url::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
        require(parsed.is_some(), &field, format!("{url:?} is not a URL like http://host:9200"))
    })
}

fn elasticsearch(store: &ElasticsearchSink) -> Checked {
    urls(&store.hosts, "hosts")?;
    require(store.username.is_some() == store.password.is_some(), "password", "username and password go together")?;
    require(store.password.is_none() || store.api_key.is_none(), "apiKey", "takes password or apiKey, not both")?;
    let example = Template::new(store.index()).at("index")?.example("x");
    let mut legal = example.clone().into_bytes();
    naming::sanitize_index(&mut legal);
    let message = format!(
        "gives {example:?}, but an index's name is lower case, at most 255 bytes, without spaces or any of \\/*?\"<>|,#: and begins with none of _-+."
    );
    require(legal == example.as_bytes(), "index", message)
}

fn hbase(sink: &HbaseSink) -> Checked {
    require((1..=64).contains(&sink.zookeeper.len()), "zookeeper", "needs between 1 and 64 servers")?;
    for (at, server) in sink.zookeeper_servers().iter().enumerate() {
        net::split_address(server).at(format_args!("zookeeper[{at}]"))?;
    }
    require(sink.znode.starts_with('/'), "znode", "must begin with /")?;
    let (namespace, table) = sink.table_name();
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with(['.', '-'])
            && part.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it))
    };
    require(
        is_part(namespace) && is_part(table),
        "table",
        "must be NAME or NAMESPACE:NAME, of letters, digits and _-.",
    )?;
    let family = &sink.column_family;
    let is_family = (1..=127).contains(&family.len())
        && !family.starts_with('.')
        && !family.contains(|it: char| it.is_control() || ":/\\".contains(it));
    require(is_family, "columnFamily", "must be 1 to 127 bytes without any of :/\\ and not begin with a dot")?;
    require(!Template::new(&sink.row_key).at("rowKey")?.example("x").is_empty(), "rowKey", "is empty")?;
    for (qualifier, field) in &sink.columns {
        FieldPath::new(field).at(format_args!("columns.{qualifier}"))?;
    }
    require(
        sink.counter.as_ref().is_none_or(|counter| (1..=32_767).contains(&counter.row.len())),
        "counter.row",
        "must be 1 to 32767 bytes",
    )
}

fn avro_sink(sink: &AvroSink) -> Checked {
    require((1..=64).contains(&sink.hosts.len()), "hosts", "needs between 1 and 64 hosts")?;
    require(sink.max_backoff.0.as_millis() >= 100, "maxBackoff", "must be at least 100ms")?;
    sink.hosts.iter().enumerate().try_for_each(|(at, host)| {
        net::split_address(&host.address).at(format_args!("hosts[{at}].address"))?;
        require(
            host.weight > 0,
            &format!("hosts[{at}].weight"),
            "must be at least 1; for a standby, use a lower priority",
        )
    })
}

fn files(RollingFiles { path, file_prefix: prefix, .. }: &RollingFiles) -> Checked {
    let template = Template::new(path).at("path")?;
    let folder = template.example("x");
    let base = naming::fixed_folder(&template);
    require(
        !base.trim_matches('/').is_empty(),
        "path",
        "must begin with a folder that has no field or time in its name",
    )?;
    require(
        !folder[base.len()..].split('/').any(|part| part == ".."),
        "path",
        "must not go up with .. after a field or a time",
    )?;
    require(
        !folder.is_empty() && !folder.starts_with('~') && !folder.contains('\0'),
        "path",
        "must be a folder's whole path",
    )?;
    let name = Template::new(prefix).at("filePrefix")?.example("x");
    let is_plain =
        !name.is_empty() && name.len() <= 128 && !name.contains(['/', ':', '\0']) && !name.starts_with(['.', '_']);
    require(
        is_plain,
        "filePrefix",
        "must be 1 to 128 bytes without / or :, and not begin with . or _, which hide a file",
    )
}
