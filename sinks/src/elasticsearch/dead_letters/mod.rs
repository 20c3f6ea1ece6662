//! Dead letters in an index of their own, as text that no mapping refuses.

use elasticsearch::{DeleteByQueryParts, ScrollParts, SearchParts, indices::IndicesRefreshParts};
use millrace_event::time;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

mod held;
mod places;

use held::HeldDocuments;

use super::{
    Elasticsearch,
    bulk::Action,
    client::{describe, error_of},
};
use crate::{
    contract::{ErrorKind, RequestError, SinkEnvironment},
    dead_letters::DeadLetter,
    driver::{DeadLetterStore, Sender, summary},
    held::HeldStore,
    http::{self, Method, StatusCode},
};

/// A dead letter may have been refused for its size, so the index gets it in parts.
const PART_BYTES: usize = 64 << 10;
const SUFFIX: &str = "-dead-letters";
const SCROLL_TIME: &str = "2m";

pub struct DeadLetterIndex {
    /// A user whose permissions end at the sink's prefix can write to the first. A strict template may cover it, though.
    names: Vec<String>,
    /// `pipeline/sink`, as several may share an index.
    owner: String,
    held: Arc<HeldDocuments>,
}

#[derive(Default)]
pub struct Cursor {
    /// The place in `names` of the index that is being read.
    index: usize,
    scroll_id: Option<Value>,
    parts: Parts,
    /// For each dead letter that was last read, its id and those of its parts.
    last_read: Vec<(String, Vec<String>)>,
}

impl DeadLetterIndex {
    pub fn new(environment: &SinkEnvironment, index: &str, index_prefix: &str) -> Self {
        let prefixes = [index_prefix.trim_end_matches(['-', '_', '.']), "millrace"];
        let mut names: Vec<_> =
            prefixes.iter().filter(|it| !it.is_empty()).map(|prefix| format!("{prefix:.200}{SUFFIX}")).collect();
        names.dedup();
        let held = Arc::new(HeldDocuments::new(environment, index, index_prefix, &names));
        Self { names, owner: format!("{}/{}", environment.pipeline, environment.name), held }
    }
}

/// Null if the index is not there. One that this user may not use is not one that the sink wrote to.
async fn post(
    sender: &Sender<Elasticsearch>,
    path: &str,
    query: &[(&str, &str)],
    body: Option<&Value>,
    give_up_after: Duration,
) -> Result<Value, RequestError> {
    let attempt = |host| async move {
        let response = sender.sink.client.call(Method::POST, http::url(&host, path, query), body).await?;
        match response.status {
            status if status.is_success() => Ok(response.json()),
            StatusCode::NOT_FOUND => Ok(Value::Null),
            StatusCode::FORBIDDEN => {
                tracing::warn!("no permission for {path}: {}", describe(&response));
                Ok(Value::Null)
            }
            _ => Err(error_of(&response)),
        }
    };
    sender.call(give_up_after, attempt).await
}

impl DeadLetterStore<Elasticsearch> for DeadLetterIndex {
    type Cursor = Cursor;

    fn held_store(&self) -> Option<Arc<dyn HeldStore<Elasticsearch>>> {
        Some(self.held.clone())
    }

    async fn keep(&self, sender: &Sender<Elasticsearch>, letters: &[DeadLetter]) -> Result<String, RequestError> {
        let now = time::timestamp(time::now()).to_string();
        let mut cause = String::new();
        for index in &self.names {
            let action = Action::for_index(index.as_bytes());
            let mut batch = sender.batch(letters.len());
            for (id, text) in letters.iter().flat_map(in_parts) {
                let document = json!({"@timestamp": now, "message": text, "millrace": {"source": self.owner}});
                batch
                    .push(0, |_, out| action.write(id.as_bytes(), out, |out| out.extend(document.to_string().bytes())));
            }
            match sender.send(&batch.finish(), Duration::ZERO).await.map_err(|gave_up| gave_up.error)?.pop() {
                None => return Ok(format!("the index {index}")),
                Some((_, failure)) => cause = format!("{index}: {}", summary(failure.reason())),
            }
        }
        Err(ErrorKind::Failed.because(cause))
    }

    async fn read(
        &self,
        sender: &Sender<Elasticsearch>,
        cursor: &mut Cursor,
        give_up_after: Duration,
    ) -> Result<Option<Vec<DeadLetter>>, RequestError> {
        while let Some(index) = self.names.get(cursor.index) {
            let index = [index.as_str()];
            let mut page = match cursor.scroll_id.take() {
                Some(id) => {
                    let next = json!({"scroll": SCROLL_TIME, "scroll_id": id});
                    post(sender, &ScrollParts::None.url(), &[], Some(&next), give_up_after).await?
                }
                None => {
                    // Without the permission to refresh, the newest dead letters wait for the next replay.
                    let _ = post(sender, &IndicesRefreshParts::Index(&index).url(), &[], None, Duration::ZERO).await;
                    let search = json!({"size": 100, "sort": ["_doc"]});
                    let path = SearchParts::Index(&index).url();
                    post(sender, &path, &[("scroll", SCROLL_TIME)], Some(&search), give_up_after).await?
                }
            };
            let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) else {
                *cursor = Cursor { index: cursor.index + 1, ..Cursor::default() };
                continue;
            };
            let own = hits.iter().filter(|hit| hit["_source"]["millrace"]["source"] == *self.owner);
            let whole =
                own.filter_map(|hit| cursor.parts.add(hit["_id"].as_str()?, hit["_source"]["message"].as_str()?));
            let (letters, part_ids): (Vec<_>, Vec<_>) = whole.unzip();
            cursor.last_read = letters.iter().map(|letter| letter.id.clone()).zip(part_ids).collect();
            cursor.scroll_id = Some(page["_scroll_id"].take());
            return Ok(Some(letters));
        }
        Ok(None)
    }

    async fn delete_all_but(
        &self,
        sender: &Sender<Elasticsearch>,
        cursor: &mut Cursor,
        kept: &[DeadLetter],
        give_up_after: Duration,
    ) -> Result<(), RequestError> {
        let delivered = cursor.last_read.drain(..).filter(|(id, _)| kept.iter().all(|letter| letter.id != *id));
        let ids: Vec<_> = delivered.flat_map(|(_, parts)| parts).collect();
        if !ids.is_empty() {
            let path = DeleteByQueryParts::Index(&[self.names[cursor.index].as_str()]).url();
            post(sender, &path, &[], Some(&json!({"query": {"ids": {"values": ids}}})), give_up_after).await?;
        }
        Ok(())
    }
}

/// Each part's id is `ID.HASH:NUMBER`. The hash is that of the whole text, so the parts of two tries never mix.
fn in_parts(letter: &DeadLetter) -> Vec<(String, String)> {
    let text = letter.to_json();
    let name = name_of(&letter.id, xxh3_64(text.as_bytes()));
    let mut parts = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (part, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
        parts.push((format!("{name}:{}", parts.len()), part.into()));
        rest = after;
    }
    parts
}

fn name_of(id: &str, hash: u64) -> String {
    format!("{id}.{hash:x}")
}

/// The dead letters of which only some parts have been found, by name.
#[derive(Default)]
struct Parts(HashMap<String, Partial>);

#[derive(Default)]
struct Partial {
    /// The parts before the first that is missing: how many, their text, and its hash.
    joined: usize,
    text: String,
    hash: Xxh3,
    /// The later ones, by number.
    ahead: BTreeMap<usize, String>,
}

impl Parts {
    /// Returns the dead letter and the ids of its parts, once this one has made it whole.
    fn add(&mut self, id: &str, text: &str) -> Option<(DeadLetter, Vec<String>)> {
        let (name, number) = id.rsplit_once(':')?;
        let partial = self.0.entry(name.into()).or_default();
        partial.ahead.insert(number.parse().ok()?, text.into());
        while let Some(next) = partial.ahead.remove(&partial.joined) {
            partial.joined += 1;
            partial.text += &next;
            partial.hash.update(next.as_bytes());
        }
        // The hash tells when it is whole. One that was edited by hand can be told only by its short last part.
        let is_intact = name.ends_with(&name_of("", partial.hash.digest()));
        let has_short_part = partial.text.len() + 4 * partial.joined <= partial.joined * PART_BYTES;
        if !partial.ahead.is_empty() || !(is_intact || has_short_part) {
            return None;
        }
        let letter = serde_json::from_str(&partial.text).ok()?;
        Some((letter, (0..self.0.remove(name)?.joined).map(|number| format!("{name}:{number}")).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(40))]

        #[test]
        fn parts_make_a_dead_letter_whole_in_any_order(
            unit in "[}éa]",
            parts in 1..5usize,
            slack in 0..8usize,
            order in Just((0..6).collect::<Vec<usize>>()).prop_shuffle(),
        ) {
            let with_text = |text: &str| DeadLetter {
                version: 1,
                destination: None,
                sink_digest: None,
                id: "id".into(),
                reason: String::new(),
                document: serde_json::value::to_raw_value(text).unwrap(),
            };
            // The last part is about as long as the others, or very short.
            let length = parts * PART_BYTES + 4 - slack - with_text("").to_json().len();
            let letter = with_text(&unit.repeat(length / unit.len()));
            let all = in_parts(&letter);
            let mut found = Parts::default();
            let arriving = order.iter().filter_map(|&at| all.get(at));
            let mut results: Vec<_> = arriving.map(|(id, text)| found.add(id, text)).collect();
            let (whole, ids) = results.pop().flatten().expect("the last part makes it whole");
            prop_assert!(results.iter().all(Option::is_none));
            prop_assert!(whole.to_json() == letter.to_json());
            prop_assert_eq!(ids, all.into_iter().map(|(id, _)| id).collect::<Vec<_>>());
        }
    }
}
