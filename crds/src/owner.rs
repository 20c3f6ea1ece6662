//! The workload that a pod belongs to, from the pod alone. So no collector needs permission to read its owners.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A CronJob's Jobs end in their scheduled time, in minutes since 1970. A date such as 20270101 is not in this range.
const SCHEDULED_MINUTES: std::ops::Range<u64> = 25_000_000..99_999_999;
/// The kinds that own ReplicaSets, each with the label whose value it adds to their names.
const REPLICA_SET_OWNERS: [(&str, &str); 2] =
    [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// The Deployment or CronJob, and not its ReplicaSet or Job. `None` for a pod without a controller.
    pub fn of(pod: &ObjectMeta) -> Option<Self> {
        let owner = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        let label = |name: &str| pod.labels.as_ref()?.get(name);
        let above = owner.name.rsplit_once('-').and_then(|(name, suffix)| {
            let kind = match owner.kind.as_str() {
                "ReplicaSet" => {
                    REPLICA_SET_OWNERS.iter().find(|(_, hash)| label(hash).is_some_and(|it| it == suffix))?.0
                }
                "Job" if SCHEDULED_MINUTES.contains(&suffix.parse().ok()?) => "CronJob",
                _ => return None,
            };
            Some((kind, name))
        });
        let (kind, name) = above.unwrap_or((&owner.kind, &owner.name));
        // A static pod's mirror belongs to its node, which is no workload.
        (kind != "Node").then(|| Self { kind: kind.into(), name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_pod_belongs_to_what_people_have_applied() {
        for (owner, expected) in [
            ("ReplicaSet cart-api-5d8f7c9b4", Some("Deployment cart-api")),
            ("ReplicaSet cart-api", Some("ReplicaSet cart-api")),
            ("Job nightly-report-29980800", Some("CronJob nightly-report")),
            ("Job migrate-20270101", Some("Job migrate-20270101")),
            ("StatefulSet db-29980800", Some("StatefulSet db-29980800")),
            ("Node node-1", None),
        ] {
            let (kind, name) = owner.split_once(' ').unwrap();
            let owners = json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": "u", "controller": true}]);
            let pod = json!({"ownerReferences": owners, "labels": {"pod-template-hash": "5d8f7c9b4"}});
            let found = Workload::of(&serde_json::from_value(pod).unwrap());
            assert_eq!(found.map(|it| format!("{} {}", it.kind, it.name)).as_deref(), expected);
        }
        assert_eq!(Workload::of(&ObjectMeta::default()), None);
    }
}
