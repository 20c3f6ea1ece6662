//! Whether one of Millrace's own pods runs, and why not.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodCondition, PodStatus};

use crate::conditions::ConditionStatus;

/// The kubelet gives at most this much of the end of a container's output, so its first line may be part of one.
const OUTPUT_TAIL_BYTES: usize = 2048;

/// What a container prints beside Millrace's own messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// No line of it can be taken for one of those.
    Distinct,
    /// Events as plain text, which may look like anything.
    AnyText,
}

/// Keeps only what is looked at.
pub fn trim(status: PodStatus) -> PodStatus {
    let mut conditions = status.conditions.unwrap_or_default();
    conditions.retain(|condition| is_ready_condition(condition) || is_unscheduled(condition));
    let mut containers = status.container_statuses.unwrap_or_default();
    containers.retain(|container| container.state.as_ref().is_some_and(|state| state.waiting.is_some()));
    conditions.shrink_to_fit();
    containers.shrink_to_fit();
    PodStatus {
        conditions: Some(conditions),
        container_statuses: Some(containers),
        pod_ip: status.pod_ip,
        phase: status.phase,
        ..PodStatus::default()
    }
}

fn is_ready_condition(condition: &PodCondition) -> bool {
    condition.type_ == "Ready" && condition.status == ConditionStatus::True.name()
}

fn is_unscheduled(condition: &PodCondition) -> bool {
    condition.type_ == "PodScheduled" && condition.status == ConditionStatus::False.name()
}

pub fn is_ready(status: &PodStatus) -> bool {
    status.conditions.iter().flatten().any(is_ready_condition)
}

pub fn has_finished(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"))
}

pub fn waiting_reason(status: &PodStatus, output: Output) -> Option<String> {
    let unscheduled = status.conditions.iter().flatten().find(|condition| is_unscheduled(condition));
    let of_scheduler = unscheduled.and_then(|condition| condition.message.clone());
    of_scheduler.or_else(|| status.container_statuses.iter().flatten().find_map(|it| container_reason(it, output)))
}

fn container_reason(container: &ContainerStatus, output: Output) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let detail = match container.last_state.as_ref().and_then(|state| state.terminated.as_ref()) {
        None => waiting.message.clone().unwrap_or("see its events".into()),
        Some(run) => match own_error(run, output) {
            Some(line) => line.into(),
            None => {
                let reason = run.reason.as_deref().unwrap_or("Error");
                format!("{reason}, exit code {}; see kubectl logs --previous", run.exit_code)
            }
        },
    };
    Some(format!("{}: {detail}", waiting.reason.as_deref()?))
}

/// The line with which Millrace gave up. Any other may be an event, which readers of a status must not see.
fn own_error(run: &ContainerStateTerminated, output: Output) -> Option<&str> {
    let tail = run.message.as_deref().filter(|_| run.exit_code == 1 && output == Output::Distinct)?;
    let cut_lines = usize::from(tail.len() >= OUTPUT_TAIL_BYTES);
    tail.lines().skip(cut_lines).last().filter(|line| line.starts_with("error: "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reason(tail: &str, exit_code: i32, output: Output) -> String {
        let container = json!({
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": exit_code, "message": tail}},
        });
        let status = serde_json::from_value(json!({"containerStatuses": [container]})).unwrap();
        waiting_reason(&trim(status), output).unwrap()
    }

    #[test]
    fn of_a_crashed_pods_output_only_its_own_last_error_is_shown() {
        let own = "{\"message\":\"card 4111\"}\nerror: the disk is full\n";
        assert_eq!(reason(own, 1, Output::Distinct), "CrashLoopBackOff: error: the disk is full");
        let cut = format!("error: card 4111{}", " ".repeat(OUTPUT_TAIL_BYTES));
        for (tail, exit_code, output) in [
            ("{\"message\":\"card 4111\"}\n", 137, Output::Distinct),
            ("error: the disk is full\n{\"message\":\"card 4111\"}\n", 1, Output::Distinct),
            ("error: card 4111\n", 137, Output::Distinct),
            ("error: card 4111\n", 1, Output::AnyText),
            (&cut, 1, Output::Distinct),
        ] {
            let expected = format!("CrashLoopBackOff: Error, exit code {exit_code}; see kubectl logs --previous");
            assert_eq!(reason(tail, exit_code, output), expected);
        }
    }
}
