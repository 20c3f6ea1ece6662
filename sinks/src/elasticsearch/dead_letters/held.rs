//! Held events in the dead-letter index, a document for each, which any aggregator of the pipeline can release.
//!
//! | Field | Holds |
//! |---|---|
//! | `message` | The event, as a dead letter |
//! | `millrace.source`, `.file`, `.host` | Whose it is, where it is to go, and who set it aside |
//! | `millrace.offset` | The length of `message`, by which pages are kept small |
//!
//! These are the fields of any event, so a template that covers the index allows them. The three names are hashes,
//! which are found the same as keywords and as text.

use elasticsearch::{CountParts, SearchParts};
use millrace_common::disk;
use millrace_event::time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::HashSet, path::PathBuf, sync::OnceLock, time::Duration};
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::DeadLetterIndex;
use crate::{
    contract::{ErrorKind, RequestError, SinkEnvironment},
    dead_letters::DeadLetter,
    driver::{Sender, summary},
    elasticsearch::{Elasticsearch, bulk::Action, client::error_of},
    held::{Destinations, HeldStore, Tally},
    http::{self, Method, StatusCode, Url},
};

const BULK_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE: usize = 8;
const LARGEST_PAGE: usize = 2000;

/// An index, and the name under which the sink's events are in it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Place {
    index: String,
    owner: String,
}

pub struct HeldDocuments {
    /// Where events can be set aside, in order of preference.
    places: Vec<Place>,
    /// Where this aggregator set them aside before an edit changed the sink's `index` or its name.
    earlier_places: OnceLock<Vec<Place>>,
    /// Lists each place that has been used.
    path: PathBuf,
    /// Whoever else can write to the dead-letter index must not have this sink write outside its own indices.
    index_prefix: String,
    /// One in which a document was seen to be written, found and deleted.
    usable: Mutex<Option<Place>>,
}

#[derive(Default)]
pub struct Pass {
    /// How many places have been read to their end.
    finished: usize,
    /// The longest come first, so no event that is left is longer than this.
    longest: Option<usize>,
    last_read: Vec<Hit>,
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

impl HeldDocuments {
    pub fn new(environment: &SinkEnvironment, index_prefix: &str, indices: &[String]) -> Self {
        let SinkEnvironment { namespace, pipeline, name, .. } = environment;
        // Pipelines on hosts have no namespace, and those of one name can share the last of the indices.
        let owner = format!("{}/{pipeline}/{name}/{index_prefix}", namespace.as_deref().unwrap_or_default());
        let places: Vec<_> = indices.iter().map(|index| Place { index: index.clone(), owner: owner.clone() }).collect();
        let path = environment.folder.join("held.places");
        Self {
            places,
            earlier_places: OnceLock::new(),
            path,
            index_prefix: index_prefix.into(),
            usable: Mutex::default(),
        }
    }

    /// The file is not read before the sink's predecessor has stopped.
    fn all_places(&self) -> impl Iterator<Item = &Place> + Send {
        let read = || {
            let used =
                std::fs::read(&self.path).ok().and_then(|bytes| serde_json::from_slice::<Vec<Place>>(&bytes).ok());
            used.into_iter().flatten().filter(|place| !self.places.contains(place)).collect()
        };
        self.places.iter().chain(self.earlier_places.get_or_init(read))
    }

    async fn usable_place(&self, sender: &Sender<Elasticsearch>, keeper: u64) -> Result<Place, RequestError> {
        let mut usable = self.usable.lock().await;
        if let Some(place) = usable.clone() {
            return Ok(place);
        }
        let mut causes = Vec::new();
        for place in &self.places {
            match try_out(sender, place, keeper).await {
                Ok(()) => {
                    self.path.parent().map(disk::make_private_folder).transpose()?;
                    disk::replace(&self.path, json!(self.all_places().collect::<Vec<_>>()).to_string().as_bytes())?;
                    return Ok(usable.insert(place.clone()).clone());
                }
                Err(error) if error.kind != ErrorKind::Failed => return Err(error),
                Err(error) => causes.push(format!("{}: {}", place.index, summary(&error.cause))),
            }
        }
        let needs =
            "to set them aside, the sink's user must be able to write, read and delete in its dead-letter index";
        Err(ErrorKind::Failed.because(format_args!("{needs} ({})", causes.join(", "))))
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
    let mut errors =
        items.iter().map(|item| item.get("create").unwrap_or(&item["delete"])).filter(|item| item["status"] != 409);
    match errors.find_map(|item| item["error"]["type"].as_str().zip(item["status"].as_u64())) {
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

/// `names` are whose it is, where it is to go, and who sets it aside.
fn write_document(action: &Action, id: &str, message: &str, names: [&str; 3], out: &mut Vec<u8>) {
    let [source, file, host] = names.map(token);
    let id = format!("{source}.{id}");
    let millrace = json!({"source": source, "file": file, "host": host, "offset": message.len()});
    let document =
        json!({"@timestamp": time::timestamp(time::now()).to_string(), "message": message, "millrace": millrace});
    action.write(id.as_bytes(), out, |out| out.extend(document.to_string().bytes()));
}

/// Permissions or a template can keep documents from being found or deleted, and then they would never be released.
async fn try_out(
    sender: &Sender<Elasticsearch>,
    Place { index, owner }: &Place,
    keeper: u64,
) -> Result<(), RequestError> {
    // Always the same document, so that an aggregator whose trials cannot delete it leaves no more than one.
    let name = format!("trial of {owner} by {keeper}");
    let query = json!({"bool": {"filter": (["source", "file", "host"].map(|field| matching(field, &name)))}});
    if count(sender, index, query.clone()).await? == Count::Unreadable {
        return Err(ErrorKind::Failed.because("it cannot be read"));
    }
    let mut lines = Vec::new();
    write_document(&Action::for_index(index.as_bytes()), "trial", "", [&name; 3].map(String::as_str), &mut lines);
    bulk(sender, lines).await?;
    match &search(sender, index, query, 1).await?[..] {
        [] => Err(ErrorKind::Failed.because("what is written there is not found")),
        hits => delete(sender, hits.iter().map(|hit| Hit::new(hit, String::new()))).await,
    }
}

impl HeldStore<Elasticsearch> for DeadLetterIndex {
    type Pass = Pass;

    async fn hold(
        &self,
        sender: &Sender<Elasticsearch>,
        keeper: u64,
        letters: &[DeadLetter],
    ) -> Result<(), RequestError> {
        let Place { index, owner } = self.held.usable_place(sender, keeper).await?;
        let action = Action::for_index(index.as_bytes());
        let keeper = keeper.to_string();
        let mut lines = Vec::new();
        for (at, letter) in letters.iter().enumerate() {
            let names = [&owner, letter.destination.as_deref().unwrap_or_default(), &keeper];
            write_document(&action, &letter.id, &letter.to_json(), names, &mut lines);
            if (lines.len() >= PAGE_BYTES || at + 1 == letters.len())
                && let Err(error) = bulk(sender, std::mem::take(&mut lines)).await
            {
                // The next trial shows whether this lasts.
                *self.held.usable.lock().await = None;
                let kind = if error.kind == ErrorKind::TooLarge { ErrorKind::Failed } else { ErrorKind::Unavailable };
                return Err(kind.because(format_args!("cannot set them aside in {index}: {error}")));
            }
        }
        Ok(())
    }

    async fn count(&self, sender: &Sender<Elasticsearch>, keeper: u64) -> Result<Option<Tally>, RequestError> {
        let mut tally = None;
        let mut unreadable = Vec::new();
        for Place { index, owner } in self.held.all_places() {
            let of_owner = matching("source", owner);
            match count(sender, index, of_owner.clone()).await? {
                Count::Found(all) => {
                    let tally: &mut Tally = tally.get_or_insert_default();
                    tally.all += all;
                    let query = json!({"bool": {"filter": [of_owner, matching("host", &keeper.to_string())]}});
                    if all > 0
                        && let Count::Found(own) = count(sender, index, query).await?
                    {
                        tally.own += own;
                    }
                }
                Count::NoIndex => {}
                Count::Unreadable => unreadable.push(index.as_str()),
            }
        }
        // A user whose permissions end at the sink's prefix can never read the others.
        let expected = self.held.usable.lock().await.clone().unwrap_or_else(|| self.held.places[0].clone());
        if unreadable.contains(&expected.index.as_str()) && tally.is_none_or(|tally| tally.all == 0) {
            return Err(ErrorKind::Failed.because(format_args!("the sink's user may not read {}", expected.index)));
        }
        Ok(tally)
    }

    async fn next(
        &self,
        sender: &Sender<Elasticsearch>,
        pass: &mut Pass,
        blocked: &Destinations,
    ) -> Result<Vec<DeadLetter>, RequestError> {
        let blocked: Vec<_> = blocked.iter().map(|index| token(index.as_deref().unwrap_or_default())).collect();
        let is_blocked = json!({"terms": {"millrace.file": blocked}});
        for Place { index, owner } in self.held.all_places().skip(pass.finished) {
            let query = json!({"bool": {"filter": matching("source", owner), "must_not": is_blocked}});
            let size = pass.longest.map_or(FIRST_PAGE, |longest| (PAGE_BYTES / longest.max(1)).clamp(1, LARGEST_PAGE));
            let hits = search(sender, index, query, size).await?;
            let read = hits.iter().filter_map(|hit| Some((hit, self.held.letter_of(hit)?)));
            let (last_read, letters): (Vec<_>, Vec<_>) =
                read.map(|(hit, letter)| (Hit::new(hit, letter.id.clone()), letter)).unzip();
            if letters.is_empty() {
                *pass = Pass { finished: pass.finished + 1, ..Pass::default() };
                continue;
            }
            pass.longest = hits.last().and_then(|hit| Some(hit["_source"]["message"].as_str()?.len()));
            pass.last_read = last_read;
            return Ok(letters);
        }
        Ok(Vec::new())
    }

    async fn remove_all_but(
        &self,
        sender: &Sender<Elasticsearch>,
        pass: &mut Pass,
        kept: Vec<DeadLetter>,
    ) -> Result<(), RequestError> {
        let kept: HashSet<_> = kept.into_iter().map(|letter| letter.id).collect();
        let released: Vec<_> = pass.last_read.drain(..).filter(|hit| !kept.contains(&hit.event_id)).collect();
        delete(sender, released.into_iter()).await
    }
}
