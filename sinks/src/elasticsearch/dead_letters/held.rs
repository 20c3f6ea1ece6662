//! Held events in the dead-letter index, a document for each, which any aggregator of the pipeline can release.
//!
//! | Field | Holds |
//! |---|---|
//! | `message` | The event, as a dead letter |
//! | `millrace.source`, `.file`, `.host` | Whose it is, by each of its [`Owners`]; where it is to go; who set it aside |
//! | `millrace.offset` | The length of `message`, by which pages are kept small |
//!
//! These are the fields of any event, so a template that covers the index allows them. The names are hashes,
//! which are found the same as keywords and as text.

use elasticsearch::{CountParts, SearchParts};
use millrace_common::lock;
use millrace_event::time;
use serde_json::{Value, json};
use std::{
    collections::{BTreeSet, HashSet},
    sync::Mutex,
    time::Duration,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    SUFFIX,
    places::{Owners, Places, PlacesFile},
};
use crate::{
    contract::{ErrorKind, RequestError, SinkEnvironment},
    dead_letters::DeadLetter,
    driver::{Sender, summary},
    elasticsearch::{
        Elasticsearch,
        bulk::{Action, IN_FAILURE_STORE},
        client::{error_of, error_type},
    },
    held::{Destinations, HeldStore, Reply, Tally},
    http::{self, Method, StatusCode, Url},
};

const BULK_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE: usize = 8;
const LARGEST_PAGE: usize = 2000;

pub struct HeldDocuments {
    /// Where events can be set aside, in order of preference.
    indices: Vec<String>,
    owners: Owners,
    places: PlacesFile,
    /// Whoever else can write to the dead-letter index must not have this sink write outside its own indices.
    index_prefix: String,
    /// One in which a document was seen to be written, found and deleted.
    usable: tokio::sync::Mutex<Option<String>>,
    last_page: Mutex<Option<Page>>,
}

struct Page {
    index: String,
    /// The longest come first, so no event that is left in the index is longer than this.
    shortest: usize,
    hits: Vec<Hit>,
}

struct Hit {
    /// A data stream's documents are deleted from the index that backs it.
    index: String,
    id: String,
    event_id: String,
}

fn token(text: &str) -> String {
    format!("h{:016x}", xxh3_64(text.as_bytes()))
}

fn matching(field: &str, text: &str) -> Value {
    json!({"match": {format!("millrace.{field}"): token(text)}})
}

fn of_any<'a>(owners: impl Iterator<Item = &'a String>) -> Value {
    json!({"bool": {"should": owners.map(|owner| matching("source", owner)).collect::<Value>()}})
}

impl HeldDocuments {
    pub fn new(environment: &SinkEnvironment, index: &str, index_prefix: &str, indices: &[String]) -> Self {
        Self {
            indices: indices.into(),
            owners: Owners::new(environment, index, index_prefix),
            places: PlacesFile::new(environment),
            index_prefix: index_prefix.into(),
            usable: Default::default(),
            last_page: Mutex::default(),
        }
    }

    async fn usable_index(&self, sender: &Sender<Elasticsearch>, keeper: u64) -> Result<String, RequestError> {
        let mut usable = self.usable.lock().await;
        if let Some(index) = usable.clone() {
            return Ok(index);
        }
        let mut causes = Vec::new();
        for index in &self.indices {
            match try_out(sender, index, keeper).await {
                Ok(()) => return Ok(usable.insert(index.clone()).clone()),
                Err(error) if error.kind != ErrorKind::Failed => return Err(error),
                Err(error) => causes.push(format!("{index}: {}", summary(&error.cause))),
            }
        }
        let needs =
            "to set them aside, the sink's user must be able to write, read and delete in its dead-letter index";
        Err(ErrorKind::Failed.because(format_args!("{needs} ({})", causes.join(", "))))
    }

    async fn add(
        &self,
        sender: &Sender<Elasticsearch>,
        keeper: u64,
        letters: &[DeadLetter],
    ) -> Result<(), RequestError> {
        let index = self.usable_index(sender, keeper).await?;
        self.places.update(|places| {
            places.indices.insert(index.clone());
            places.owners.extend(self.owners.all().cloned());
        })?;
        let action = Action::for_index(index.as_bytes());
        let owners: Vec<_> = self.owners.all().map(|owner| token(owner)).collect();
        let keeper = keeper.to_string();
        let mut lines = Vec::new();
        for (at, letter) in letters.iter().enumerate() {
            let names = [letter.destination.as_deref().unwrap_or_default(), &keeper];
            write_document(&action, &letter.id, &letter.to_json(), &owners, names, &mut lines);
            if (lines.len() >= PAGE_BYTES || at + 1 == letters.len())
                && let Err(error) = bulk(sender, std::mem::take(&mut lines)).await
            {
                // The next trial shows whether this lasts.
                *self.usable.lock().await = None;
                let kind = if error.kind == ErrorKind::TooLarge { ErrorKind::Failed } else { ErrorKind::Unavailable };
                return Err(kind.because(format_args!("cannot set them aside in {index}: {error}")));
            }
        }
        Ok(())
    }

    /// The dead-letter indices of any prefix that have this sink's events. Other people's indices are searched too,
    /// so what cannot be read is passed over.
    async fn discover(&self, sender: &Sender<Elasticsearch>) -> Vec<String> {
        let Some(owner) = &self.owners.by_uid else { return Vec::new() };
        let by_index = json!({"indices": {"terms": {"field": "_index"}}});
        let body = &json!({"size": 0, "query": matching("source", owner), "aggs": by_index});
        let pattern = format!("*{SUFFIX}");
        let path = &SearchParts::Index(&[&pattern]).url();
        let attempt =
            |host| async move { sender.sink.client.call(Method::POST, http::url(&host, path, &[]), Some(body)).await };
        let answer = sender.call_quietly(attempt).await.map(|response| response.json()).unwrap_or_default();
        let buckets = answer["aggregations"]["indices"]["buckets"].as_array().into_iter().flatten();
        // A data stream's documents are in `.ds-NAME-GENERATION`.
        let stems = buckets.filter_map(|bucket| bucket["key"].as_str()?.trim_start_matches(".ds-").rsplit_once(SUFFIX));
        stems.map(|(stem, _)| format!("{stem}{SUFFIX}")).collect()
    }

    async fn tally(&self, sender: &Sender<Elasticsearch>, keeper: u64) -> Result<Option<Tally>, RequestError> {
        let known = self.places.get();
        let mut candidates = known.indices.clone();
        candidates.extend(self.indices.iter().cloned().chain(self.discover(sender).await));
        let owners: BTreeSet<_> = self.owners.all().chain(&known.owners).cloned().collect();
        let of_sink = of_any(owners.iter());
        let of_keeper = json!({"bool": {"filter": [of_sink, matching("host", &keeper.to_string())]}});

        let mut tally = None;
        let mut in_use = BTreeSet::new();
        for index in candidates {
            let is_known = known.indices.contains(&index);
            match count(sender, &index, of_sink.clone()).await? {
                Count::Found(0) if is_known => tally = tally.or(Some(Tally::default())),
                Count::Found(all @ 1..) => {
                    let tally: &mut Tally = tally.get_or_insert_default();
                    tally.all += all;
                    if let Count::Found(own) = count(sender, &index, of_keeper.clone()).await? {
                        tally.own += own;
                    }
                    in_use.insert(index);
                }
                Count::Unreadable if is_known => {
                    return Err(ErrorKind::Failed.because(format_args!("the sink's user may not read {index}")));
                }
                // A user whose permissions end at the sink's prefix can never read the others.
                Count::Found(0) | Count::NoIndex | Count::Unreadable => {}
            }
        }
        // Another sink may take over an earlier name or index, so those are not claimed for longer than they must be.
        let now = if in_use.is_empty() { Places::default() } else { Places { indices: in_use, owners } };
        self.places.update(|places| *places = now)?;
        Ok(tally)
    }

    async fn read_page(
        &self,
        sender: &Sender<Elasticsearch>,
        blocked: &Destinations,
    ) -> Result<Vec<DeadLetter>, RequestError> {
        let Places { indices, owners } = self.places.get();
        let blocked: Vec<_> = blocked.iter().map(|index| token(index.as_deref().unwrap_or_default())).collect();
        let is_blocked = json!({"terms": {"millrace.file": blocked}});
        let query = json!({"bool": {"filter": of_any(owners.iter()), "must_not": is_blocked}});
        let last = lock(&self.last_page).take();
        for index in indices.into_iter().filter(|index| last.as_ref().is_none_or(|last| *index >= last.index)) {
            let longest = last.as_ref().filter(|last| last.index == index).map(|last| last.shortest);
            let size = longest.map_or(FIRST_PAGE, |longest| (PAGE_BYTES / longest.max(1)).clamp(1, LARGEST_PAGE));
            let found = search(sender, &index, query.clone(), size).await?;
            let read = found.iter().filter_map(|hit| Some((hit, self.letter_of(hit)?)));
            let (hits, letters): (Vec<_>, Vec<_>) =
                read.map(|(hit, letter)| (Hit::new(hit, letter.id.clone()), letter)).unzip();
            if !letters.is_empty() {
                let shortest =
                    found.last().and_then(|hit| hit["_source"]["message"].as_str()).map_or(PAGE_BYTES, str::len);
                *lock(&self.last_page) = Some(Page { index, shortest, hits });
                return Ok(letters);
            }
        }
        Ok(Vec::new())
    }

    fn letter_of(&self, hit: &Value) -> Option<DeadLetter> {
        let letter: DeadLetter = serde_json::from_str(hit["_source"]["message"].as_str()?).ok()?;
        let is_ours = letter.destination.as_ref().is_some_and(|index| index.starts_with(&self.index_prefix));
        Some(if is_ours { letter } else { DeadLetter { sink_digest: None, ..letter } })
    }
}

/// Null if the index is not there, and `None` if it may not be read.
async fn ask(sender: &Sender<Elasticsearch>, path: &str, body: &Value) -> Result<Option<Value>, RequestError> {
    let attempt = |host| async move {
        let response = sender.sink.client.call(Method::POST, http::url(&host, path, &[]), Some(body)).await?;
        match response.status {
            status if status.is_success() => Ok(Some(response.json())),
            StatusCode::NOT_FOUND => Ok(Some(Value::Null)),
            StatusCode::FORBIDDEN => Ok(None),
            _ => Err(error_of(&response)),
        }
    };
    let Some(answer) = sender.call_quietly(attempt).await? else { return Ok(None) };
    if answer["_shards"]["failed"].as_u64() > Some(0) {
        return Err(ErrorKind::Unavailable.because(format_args!("{path}: not all shards have answered")));
    }
    Ok(Some(answer))
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    Found(u64),
    NoIndex,
    Unreadable,
}

async fn count(sender: &Sender<Elasticsearch>, index: &str, query: Value) -> Result<Count, RequestError> {
    Ok(match ask(sender, &CountParts::Index(&[index]).url(), &json!({"query": query})).await? {
        Some(Value::Null) => Count::NoIndex,
        answer => answer.and_then(|answer| answer["count"].as_u64()).map_or(Count::Unreadable, Count::Found),
    })
}

async fn search(
    sender: &Sender<Elasticsearch>,
    index: &str,
    query: Value,
    size: usize,
) -> Result<Vec<Value>, RequestError> {
    let longest_first = json!({"millrace.offset": {"order": "desc", "unmapped_type": "long"}});
    let body = json!({"size": size, "query": query, "sort": [longest_first], "track_total_hits": false});
    let mut page = ask(sender, &SearchParts::Index(&[index]).url(), &body).await?.unwrap_or_default();
    Ok(page.pointer_mut("/hits/hits").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default())
}

/// Returns once searches show what it did.
async fn bulk(sender: &Sender<Elasticsearch>, lines: Vec<u8>) -> Result<(), RequestError> {
    let lines = bytes::Bytes::from(lines);
    let attempt = |mut host: Url| {
        host.set_query(Some("refresh=true"));
        let lines = lines.clone();
        async move { sender.sink.client.bulk(&host, lines, BULK_TIMEOUT).await }
    };
    let response = sender.call_quietly(attempt).await?;
    if !response.status.is_success() {
        return Err(error_of(&response));
    }
    let answer = response.json();
    let items = answer["items"].as_array().ok_or_else(|| ErrorKind::Failed.because("the answer has no items"))?;
    // A document that is there already, or gone already, is as it should be.
    let items = items.iter().map(|item| item.get("create").unwrap_or(&item["delete"]));
    let mut failed =
        items.filter(|item| item["status"] != 409 && !item["error"].is_null() || item["failure_store"] == "used");
    match failed.next().map(|item| (error_type(&item["error"]), item["status"].as_u64().unwrap_or_default())) {
        Some((_, 200..=299)) => Err(ErrorKind::Failed.because(IN_FAILURE_STORE)),
        Some((kind, 429 | 500..)) => Err(ErrorKind::Overloaded.because(kind)),
        Some((kind, _)) => Err(ErrorKind::Failed.because(kind)),
        None => Ok(()),
    }
}

async fn delete(sender: &Sender<Elasticsearch>, hits: impl Iterator<Item = Hit>) -> Result<(), RequestError> {
    let lines: String =
        hits.map(|hit| format!("{}\n", json!({"delete": {"_index": hit.index, "_id": hit.id}}))).collect();
    if lines.is_empty() { Ok(()) } else { bulk(sender, lines.into()).await }
}

impl Hit {
    fn new(hit: &Value, event_id: String) -> Self {
        let text = |key: &str| hit[key].as_str().unwrap_or_default().to_owned();
        Self { index: text("_index"), id: text("_id"), event_id }
    }
}

/// `owners` are tokens, of which there is at least one. `names` are where it is to go, and who sets it aside.
fn write_document(action: &Action, id: &str, message: &str, owners: &[String], names: [&str; 2], out: &mut Vec<u8>) {
    let [file, host] = names.map(token);
    let id = format!("{}.{id}", owners[0]);
    let millrace = json!({"source": owners, "file": file, "host": host, "offset": message.len()});
    let document =
        json!({"@timestamp": time::timestamp(time::now()).to_string(), "message": message, "millrace": millrace});
    action.write(id.as_bytes(), out, |out| out.extend(document.to_string().bytes()));
}

/// Permissions or a template can keep documents from being found or deleted, and then they would never be released.
async fn try_out(sender: &Sender<Elasticsearch>, index: &str, keeper: u64) -> Result<(), RequestError> {
    // Always the same document, so that an aggregator whose trials cannot delete it leaves no more than one.
    let name = format!("trial by {keeper}");
    let query = json!({"bool": {"filter": (["source", "file", "host"].map(|field| matching(field, &name)))}});
    if count(sender, index, query.clone()).await? == Count::Unreadable {
        return Err(ErrorKind::Failed.because("it cannot be read"));
    }
    let mut lines = Vec::new();
    write_document(&Action::for_index(index.as_bytes()), "trial", "", &[token(&name)], [&name, &name], &mut lines);
    bulk(sender, lines).await?;
    match &search(sender, index, query, 1).await?[..] {
        [] => Err(ErrorKind::Failed.because("what is written there is not found")),
        hits => delete(sender, hits.iter().map(|hit| Hit::new(hit, String::new()))).await,
    }
}

impl HeldStore<Elasticsearch> for HeldDocuments {
    fn hold<'a>(&'a self, sender: &'a Sender<Elasticsearch>, keeper: u64, letters: &'a [DeadLetter]) -> Reply<'a, ()> {
        Box::pin(self.add(sender, keeper, letters))
    }

    fn count<'a>(&'a self, sender: &'a Sender<Elasticsearch>, keeper: u64) -> Reply<'a, Option<Tally>> {
        Box::pin(self.tally(sender, keeper))
    }

    fn rewind(&self) {
        *lock(&self.last_page) = None;
    }

    fn next<'a>(&'a self, sender: &'a Sender<Elasticsearch>, blocked: &'a Destinations) -> Reply<'a, Vec<DeadLetter>> {
        Box::pin(self.read_page(sender, blocked))
    }

    fn remove_all_but<'a>(&'a self, sender: &'a Sender<Elasticsearch>, kept: Vec<DeadLetter>) -> Reply<'a, ()> {
        let kept: HashSet<_> = kept.into_iter().map(|letter| letter.id).collect();
        let mut released =
            lock(&self.last_page).as_mut().map(|page| std::mem::take(&mut page.hits)).unwrap_or_default();
        released.retain(|hit| !kept.contains(&hit.event_id));
        Box::pin(delete(sender, released.into_iter()))
    }
}
