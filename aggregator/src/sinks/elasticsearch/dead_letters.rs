//! Events that the store refused in both shapes. They are kept where they outlive the aggregator: in files on a
//! host's disk, and otherwise in an index of their own, as text that no mapping refuses.

use elasticsearch::http::Method;
use millrace_common::disk::{self, IoContext};
use millrace_crds::ElasticsearchSink;
use millrace_event::time;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use super::{
    bulk::{Buffers, Bulk, Documents, Failure},
    client::Client,
    index::Indexer,
};
use crate::SinkError;

/// A letter may have been refused for its size, so an index gets it in parts.
const PART_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub version: u32,
    pub index: String,
    pub id: String,
    pub reason: String,
    /// As the transforms left it.
    pub document: Box<RawValue>,
}

pub struct DeadLetters {
    /// The sink's own folder, if that lasts.
    folder: Option<PathBuf>,
    /// A user whose rights end at the sink's prefix can write to the first. A strict template may cover it, though.
    indices: Vec<String>,
    /// `pipeline/sink`, as several may share an index.
    owner: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Replayed {
    pub delivered: usize,
    /// Each letter that is still refused: its id and why.
    pub refused: Vec<(String, String)>,
}

impl DeadLetters {
    pub fn new(pipeline: &str, sink: &str, indexer: &Indexer, folder: Option<PathBuf>) -> Self {
        let prefix = indexer.prefix().trim_end_matches(['-', '_', '.']);
        let mut indices: Vec<_> = [prefix, "millrace"]
            .iter()
            .filter(|it| !it.is_empty())
            .map(|it| format!("{it:.200}-dead-letters"))
            .collect();
        indices.dedup();
        Self { folder: folder.map(|folder| folder.join("dead-letters")), indices, owner: format!("{pipeline}/{sink}") }
    }

    /// Says where they are, or why they could not be kept.
    pub async fn keep(&self, letters: &[Letter], bulk: &Bulk) -> Result<String, String> {
        if let Some(folder) = &self.folder {
            let path = folder.join(format!("{}-{:016x}.jsonl", time::now(), millrace_common::random_id()));
            let written = disk::make_private_folder(folder).and_then(|()| disk::replace(&path, &as_lines(letters)));
            return written.map(|_| folder.display().to_string()).map_err(|error| error.to_string());
        }
        let mut cause = String::new();
        for index in &self.indices {
            let mut documents = Buffers::default().documents();
            let mut action = Vec::new();
            Documents::action(index.as_bytes(), &mut action);
            for letter in letters {
                let at = time::timestamp(time::now()).to_string();
                for (id, text) in in_parts(letter) {
                    let document = json!({"@timestamp": at, "message": text, "millrace": {"source": self.owner}});
                    documents.add(&action, id.as_bytes(), |out| out.extend(document.to_string().bytes()));
                }
            }
            match bulk.send(documents, |cause| Err(cause.to_owned())).await?.pop() {
                None => return Ok(format!("the index {index}")),
                Some((_, Failure::Retry(why) | Failure::Hold(why) | Failure::Refused(why))) => {
                    cause = format!("{index}: {why}")
                }
            }
        }
        Err(cause)
    }

    async fn replay_files(&self, bulk: &Bulk, replayed: &mut Replayed) -> Result<(), SinkError> {
        let Some(folder) = self.folder.as_ref().filter(|folder| folder.is_dir()) else { return Ok(()) };
        for path in disk::names(folder)?.iter().filter(|name| name.ends_with(".jsonl")).map(|name| folder.join(name)) {
            let text = std::fs::read_to_string(&path).io_context("read", &path)?;
            let letters = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
                .into_iter()
                .collect::<Result<Vec<Letter>, _>>();
            match &resend(letters.io_context("understand", &path)?, bulk, replayed).await?[..] {
                [] => std::fs::remove_file(&path).io_context("delete", &path)?,
                left => drop(disk::replace(&path, &as_lines(left))?),
            }
        }
        Ok(())
    }

    async fn replay_index(&self, index: &str, bulk: &Bulk, replayed: &mut Replayed) -> Result<(), SinkError> {
        let index: String = url::form_urlencoded::byte_serialize(index.as_bytes()).collect();
        let call = async |method, path: &str, query: &[(&str, &str)], body: Option<&serde_json::Value>| {
            let reply =
                bulk.client.call(method, path, query, body).await.map_err(|silence| SinkError::Setup(silence.cause))?;
            if reply.status.is_success() || reply.status == 404 {
                Ok(reply.json())
            } else {
                Err(SinkError::Setup(reply.describe()))
            }
        };
        // Without the right to refresh, the newest letters wait for the next replay.
        let _ = call(Method::Post, &format!("{index}/_refresh"), &[], None).await;
        let mut page = call(
            Method::Post,
            &format!("{index}/_search"),
            &[("scroll", "2m")],
            Some(&json!({"size": 100, "sort": ["_doc"]})),
        )
        .await?;
        let mut parts = Parts::default();
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            let own = hits.iter().filter(|hit| hit["_source"]["millrace"]["source"] == *self.owner);
            let whole = own.filter_map(|hit| parts.add(hit["_id"].as_str()?, hit["_source"]["message"].as_str()?));
            let (letters, ids): (Vec<_>, Vec<_>) = whole.unzip();
            let mut done: Vec<_> = letters.iter().map(|letter| letter.id.clone()).zip(ids).collect();
            let left = resend(letters, bulk, replayed).await?;
            done.retain(|(id, _)| left.iter().all(|letter| letter.id != *id));
            let done: Vec<_> = done.into_iter().flat_map(|(_, parts)| parts).collect();
            call(
                Method::Post,
                &format!("{index}/_delete_by_query"),
                &[],
                Some(&json!({"query": {"ids": {"values": done}}})),
            )
            .await?;
            page = call(
                Method::Post,
                "_search/scroll",
                &[],
                Some(&json!({"scroll": "2m", "scroll_id": page["_scroll_id"]})),
            )
            .await?;
        }
        Ok(())
    }
}

/// Each part's id is `NAME:NUMBER`. The name differs with the text, so the parts of two tries never mix.
fn in_parts(letter: &Letter) -> Vec<(String, String)> {
    let text = serde_json::to_string(letter).expect("plain data");
    let mut parts = Vec::new();
    let hash = xxhash_rust::xxh3::xxh3_64(text.as_bytes());
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
        parts.push((format!("{}.{hash:x}:{}", letter.id, parts.len()), part.into()));
    }
    parts
}

/// The parts that have been found so far: by name and number, each one's id and text.
#[derive(Default)]
struct Parts(HashMap<String, BTreeMap<usize, (String, String)>>);

impl Parts {
    /// Returns the letter and the ids of its parts, once this one has made it whole.
    fn add(&mut self, id: &str, text: &str) -> Option<(Letter, Vec<String>)> {
        let (name, number) = id.rsplit_once(':')?;
        let parts = self.0.entry(name.into()).or_default();
        parts.insert(number.parse().ok()?, (id.into(), text.into()));
        let has_no_gap = parts.last_key_value().is_some_and(|(&last, _)| last == parts.len() - 1);
        let text: String = has_no_gap.then(|| parts.values().map(|(_, text)| text.as_str()).collect())?;
        let letter = serde_json::from_str(&text).ok()?;
        Some((letter, self.0.remove(name)?.into_values().map(|(id, _)| id).collect()))
    }
}

fn as_lines(letters: &[Letter]) -> Vec<u8> {
    letters.iter().flat_map(|letter| (serde_json::to_string(letter).expect("plain data") + "\n").into_bytes()).collect()
}

/// Returns the letters that were not stored. They may have been edited by hand, so nothing in them is trusted.
async fn resend(letters: Vec<Letter>, bulk: &Bulk, replayed: &mut Replayed) -> Result<Vec<Letter>, SinkError> {
    let mut documents = Buffers::default().documents();
    let mut action = Vec::new();
    let mut id = Vec::new();
    for letter in &letters {
        Documents::action(letter.index.as_bytes(), &mut action);
        id.clear();
        millrace_event::json::escape(&mut id, letter.id.as_bytes());
        documents.add(&action, &id, |out| millrace_event::json::on_one_line(out, letter.document.get().as_bytes()));
    }
    let tries = std::sync::atomic::AtomicU32::new(0);
    let give_up = |cause: &str| {
        if tries.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 5 {
            Ok(())
        } else {
            Err(SinkError::Setup(cause.into()))
        }
    };
    let mut failed = bulk.send(documents, give_up).await?.into_iter().peekable();
    replayed.delivered += letters.len() - failed.len();
    let left = letters.into_iter().enumerate().filter_map(|(at, letter)| {
        let (_, Failure::Retry(reason) | Failure::Hold(reason) | Failure::Refused(reason)) =
            failed.next_if(|(place, _)| *place == at)?;
        replayed.refused.push((letter.id.clone(), reason.clone()));
        Some(Letter { reason, ..letter })
    });
    Ok(left.collect())
}

/// Sends a sink's dead letters again, from the aggregator's `folder` and from the store, and deletes those that
/// are taken. The aggregator may be running.
pub async fn replay(
    pipeline: &str,
    sink: &str,
    spec: &ElasticsearchSink,
    folder: &Path,
) -> Result<Replayed, SinkError> {
    let letters = DeadLetters::new(pipeline, sink, &Indexer::new(spec.index()), Some(folder.join("sinks").join(sink)));
    let bulk = Bulk::new(Client::new(spec)?);
    let mut replayed = Replayed::default();
    letters.replay_files(&bulk, &mut replayed).await?;
    for index in &letters.indices {
        match letters.replay_index(index, &bulk, &mut replayed).await {
            // An index that this user may not read is not one that the sink wrote to.
            Err(SinkError::Setup(cause)) if cause.starts_with("403") => tracing::warn!("cannot read {index}: {cause}"),
            result => result?,
        }
    }
    Ok(replayed)
}
