//! The place in files on PersistentVolumeClaims, which outlive the pod and its journal.
//!
//! The sidecar leaves it with the aggregators, now and then and as it ends. The next pod's sidecar asks for it before it
//! looks at those files.

use futures::future::join_all;
use millrace_event::{batch::StreamKey, time};
use millrace_transport::{
    balancer::Balancer,
    hop::{Checkpoint, LARGEST_CHECKPOINT},
};
use serde::{Deserialize, Serialize};
use std::{
    path::Path,
    time::{Duration, Instant},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fingerprint::FileId,
    journal::{FileCheckpoint, PendingRange, State, TailerCheckpoint},
    origin::Origin,
};

/// Nothing can be sent meanwhile in any case, but files that are deleted are not held.
const TIME_TO_ASK: Duration = Duration::from_secs(60);
/// For the other aggregators, once one has been reached.
const TIME_FOR_OTHERS: Duration = Duration::from_millis(500);
/// After a pod's sudden end, about this much is sent again.
const LEAVE_EVERY: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub checkpoint: TailerCheckpoint,
    /// The pod had ended and all was sent, so its files have no lines that nobody saw.
    pub is_final: bool,
}

/// What the aggregators say of an earlier pod.
pub enum Predecessor {
    None,
    /// No aggregator has answered.
    Unknown,
    /// There is no place, but until this time the pipeline had sidecars of release 0.1.0, which leave none.
    Version1 {
        until: i64,
    },
    Left(Place),
}

pub struct Claims {
    key: u64,
    balancer: Balancer,
    asking: Option<AbortOnDropHandle<Option<Predecessor>>>,
    /// When the place was last left with the aggregators, and how many events were settled then.
    left: (Instant, u64),
}

/// `None` without claims. Pods that mount different folders of one claim have different keys.
pub fn key(origin: &Origin) -> Option<u64> {
    let mut parts = Vec::new();
    for folder in origin.shared_folders.iter().flatten() {
        let Some(claim) = &folder.claim else { continue };
        let id = std::fs::metadata(&folder.path).map(|metadata| FileId::of(&metadata)).unwrap_or_default();
        parts.push(format!("{claim} {} {:?} {}", id.inode, id.birth, folder.path.display()));
    }
    let StreamKey(hash) = StreamKey::of(&parts.iter().map(String::as_bytes).collect::<Vec<_>>());
    hash.first_chunk().copied().map(u64::from_le_bytes).filter(|_| !parts.is_empty())
}

/// The files on claims, each as far as it is settled. `None` if that is not known, as in a long outage.
pub fn settled_place(mut checkpoint: TailerCheckpoint, state: &State, origin: &Origin) -> Option<TailerCheckpoint> {
    if !state.spilled.is_empty() {
        return None;
    }
    let is_passed_on = |file: &FileCheckpoint| origin.is_on_claim(Path::new(&file.name)) && file.parked_at.is_none();
    checkpoint.files.retain(|_, file| is_passed_on(file));
    for range in state.pending.values().flat_map(PendingRange::file_ranges) {
        let Some(file) = checkpoint.files.get_mut(&range.file) else { continue };
        if let Some(position) = file.positions.get_mut(range.stream).filter(|it| it.offset > range.from.offset) {
            position.clone_from(&range.from);
        }
        file.is_complete = false;
        file.pending_ranges = 0;
    }
    Some(checkpoint)
}

async fn ask(balancer: Balancer, key: u64) -> Predecessor {
    let mut changes = balancer.changes();
    while balancer.links().is_empty() && changes.changed().await.is_ok() {}
    let all_tried = async { while !balancer.untried_hosts().is_empty() && changes.changed().await.is_ok() {} };
    let _ = tokio::time::timeout(TIME_FOR_OTHERS, all_tried).await;
    let links = balancer.links();
    let answers = join_all(links.iter().map(|link| Checkpoint::find_at(link, key))).await;
    if answers.iter().all(Result::is_err) {
        return Predecessor::Unknown;
    }
    match answers.into_iter().flatten().flatten().max_by_key(|checkpoint| checkpoint.time) {
        Some(latest) => serde_json::from_slice(&latest.content).map_or(Predecessor::Unknown, Predecessor::Left),
        None => {
            let times = join_all(links.iter().map(Checkpoint::version_1_until)).await;
            times.into_iter().flatten().max().map_or(Predecessor::None, |until| Predecessor::Version1 { until })
        }
    }
}

impl Claims {
    pub fn new(key: u64, balancer: Balancer) -> Self {
        Self { key, balancer, asking: None, left: (Instant::now(), 0) }
    }

    pub fn begin_asking(&mut self) {
        let asking = tokio::time::timeout(TIME_TO_ASK, ask(self.balancer.clone(), self.key));
        self.asking = Some(AbortOnDropHandle::new(tokio::spawn(async { asking.await.ok() })));
    }

    /// Returns once, and only after [`Self::begin_asking`]. It is safe to cancel.
    pub async fn answer(&mut self) -> Predecessor {
        let Some(asking) = &mut self.asking else { return std::future::pending().await };
        let answer = asking.await.ok().flatten().unwrap_or(Predecessor::Unknown);
        self.asking = None;
        answer
    }

    pub fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    /// When to leave the place again, if it has moved.
    pub fn due(&self, settled: u64) -> Option<Instant> {
        let (at, settled_then) = self.left;
        (settled != settled_then && !self.is_asking()).then_some(at + LEAVE_EVERY)
    }

    pub fn leave(&mut self, place: Option<Place>, settled: u64) -> impl Future<Output = ()> + use<> {
        self.left = (Instant::now(), settled);
        let content = place.map(|place| serde_json::to_vec(&place).expect("plain data"));
        let checkpoint =
            content.map(|content| Checkpoint { key: self.key, time: time::now(), content: content.into() });
        let links = self.balancer.links();
        async move {
            match checkpoint {
                Some(checkpoint) if checkpoint.content.len() <= LARGEST_CHECKPOINT => {
                    checkpoint.leave_with(&links).await
                }
                Some(_) => {
                    tracing::warn!("the volume has too many files for the next pod to go on where this one ends")
                }
                None => {}
            }
        }
    }
}
