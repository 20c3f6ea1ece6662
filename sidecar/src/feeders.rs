//! The sources that run as tasks of their own: listeners and commands, which feed the spool, and the pod log API.

use millrace_crds::{ExecSource, Source, mounts};
use millrace_engine::{
    alarm::Alarm,
    listen::{self, Answers, Inlet, Running},
    queue::Queue,
};
use std::path::Path;

use crate::{Settings, exec::Exec, log_api::LogApi, metrics};

pub fn needs_spool(source: &Source, settings: &Settings) -> bool {
    // A listener has no end for `once` to wait for.
    source.exec.is_some() || source.listener().is_some() && !settings.once
}

pub fn is_feeder(source: &Source, settings: &Settings) -> bool {
    needs_spool(source, settings) || source.stdout.is_some() && settings.home.log_api.is_some()
}

pub fn start(source: &Source, spool: Option<&Queue>, settings: &Settings) -> Result<Running, listen::StartError> {
    let Settings { pipeline, home, folder, once, .. } = settings;
    let alarm = || Alarm::new(pipeline, &format!("source {}", source.name));
    if let (Some(stdout), Some(server), Some(pod)) = (&source.stdout, &home.log_api, &home.pod) {
        let is_wanted = |name: &&String| stdout.containers.is_empty() || stdout.containers.contains(name);
        let containers = server.containers.iter().filter(is_wanted).cloned().collect();
        let api = LogApi {
            server: server.clone(),
            path: format!("/api/v1/namespaces/{}/pods/{}/log", pod.namespace_name, pod.pod_name),
            identity: Path::new(mounts::IDENTITY).join(pipeline),
            folder: home.output_folder(folder, &source.name).unwrap_or_default(),
            alarm: alarm(),
            gaps: metrics::GAPS.with_label_values(&[pipeline, &source.name]),
        };
        return Ok(Running::spawn(|stop| api.run(containers, stop)));
    }
    if let Some(listener) = source.listener().filter(|listener| home.ports.contains(&listener.port.into())) {
        return Err(listen::StartError::ApplicationsPort(listener.port));
    }
    let (spool, envelope) =
        (spool.expect("the spool is opened for the sources that need it").clone(), home.envelope(&source.name));
    let Some(spec) = &source.exec else {
        return listen::start(source, Inlet::new(spool, Answers::OnStored, pipeline, envelope));
    };
    let spec = ExecSource { restart: spec.restart && !once, ..spec.clone() };
    let exec = Exec { spec, envelope: envelope.encode(), spool, alarm: alarm() };
    Ok(Running::spawn(|stop| exec.run(stop)))
}
