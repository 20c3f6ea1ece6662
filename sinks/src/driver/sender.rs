//! Turns a sink's single tries into sending that goes on until each event is accepted, held or refused.

use millrace_common::{alarm::Alarm, backoff::Backoff, lock, metrics::prometheus::IntCounter};
use millrace_transport::request_size::RequestSize;
use std::{
    fmt::Display,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::Semaphore, time::Instant};

use super::{concurrency::Concurrency, failover::Failover, metrics, oversize::Oversize};
use crate::contract::{
    BatchEncoder, BufferPool, EncodedBatch, Endpoint, ErrorKind, Failure, Limits, Request, RequestError, Response,
    Sink, SinkEnvironment,
};

/// The longest between two tries of a sink that is failing.
pub const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// For `give_up_after`.
pub const NEVER: Duration = Duration::MAX;
/// Events that are all turned away this often in a row step back, so that a part that is down holds up no other.
const ROUNDS_BEFORE_WAITING: usize = 6;
/// A waiting batch keeps about a kilobyte in memory. Past this many, the whole sink waits.
const MAX_WAITING: usize = 8192;
const ENDPOINT_POLL: Duration = Duration::from_millis(100);

pub struct Sender<S> {
    pub sink: S,
    pub(super) limits: Limits,
    pub(super) concurrency: Arc<Concurrency>,
    pub(super) alarm: Alarm,
    pub(super) room_to_wait: Semaphore,
    /// What the alarm says while no request is failing.
    standing_fault: Mutex<Option<String>>,
    oversize: Mutex<Oversize>,
    failover: Mutex<Failover>,
    request_size: Mutex<RequestSize>,
    buffers: BufferPool,
    retries: IntCounter,
}

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct GaveUp {
    /// The events that were accepted before that.
    pub accepted: usize,
    pub error: RequestError,
}

impl<S: Sink> Sender<S> {
    pub fn new(sink: S, environment: &SinkEnvironment) -> Self {
        let limits = sink.limits().within(environment.memory);
        Self {
            sink,
            concurrency: Concurrency::new(limits.concurrency, limits.max_concurrency),
            alarm: environment.alarm.clone(),
            room_to_wait: Semaphore::new(MAX_WAITING),
            standing_fault: Mutex::default(),
            oversize: Mutex::default(),
            failover: Mutex::new(Failover::new(limits.selection, limits.max_backoff)),
            request_size: Mutex::new(RequestSize::new(limits.request, limits.min_request_bytes)),
            buffers: BufferPool::default(),
            retries: metrics::RETRIES.with_label_values(&[&environment.pipeline, &environment.name]),
            limits,
        }
    }

    /// An empty batch, with room for `events`.
    pub fn batch(&self, events: usize) -> BatchEncoder<S::Encoder> {
        BatchEncoder::new(self.sink.encoder(), &self.buffers, events)
    }

    pub(super) fn waiting_batches(&self) -> usize {
        MAX_WAITING - self.room_to_wait.available_permits()
    }

    /// Does nothing while events wait in the queue.
    pub(super) fn clear_alarm(&self) {
        if self.waiting_batches() == 0 {
            match &*lock(&self.standing_fault) {
                Some(cause) => self.alarm.raise(cause),
                None => self.alarm.clear(),
            }
        }
    }

    pub(super) fn set_standing_fault(&self, cause: Option<String>) {
        let mut standing = lock(&self.standing_fault);
        match &cause {
            Some(cause) => self.alarm.raise(cause),
            None if standing.is_some() && *standing == self.alarm.cause() => self.alarm.clear(),
            None => {}
        }
        *standing = cause;
    }

    /// Reports a failure that will be tried again.
    pub(super) fn note_failure(&self, cause: impl Display) {
        self.retries.inc();
        self.alarm.raise(cause);
    }

    /// Returns the events that were not accepted, by their index, in order. It gives up at a failure that comes
    /// `give_up_after` the last success.
    pub async fn send(&self, batch: &EncodedBatch<S::Encoder>, give_up_after: Duration) -> Result<Response, GaveUp> {
        let mut progress = Progress { waiting: (0..batch.len()).collect(), ..Progress::default() };
        match self.send_waiting(batch, &mut progress, Retry::new(self, give_up_after)).await {
            Ok(()) => {
                progress.failed.sort_by_key(|(index, _)| *index);
                Ok(progress.failed)
            }
            Err(error) => Err(GaveUp { accepted: batch.len() - progress.waiting.len() - progress.failed.len(), error }),
        }
    }

    async fn send_waiting(
        &self,
        batch: &EncodedBatch<S::Encoder>,
        progress: &mut Progress,
        mut retry: Retry<'_, S>,
    ) -> Result<(), RequestError> {
        let mut timeout = self.limits.timeout;
        let mut overloads_of_one = 0;
        while !progress.waiting.is_empty() {
            let target = retry.next_target().await?;
            let limit = lock(&self.request_size).limit();
            let size = limit.fit(progress.waiting.iter().map(|&index| batch.event(index).bytes.len()));
            let request = Request { batch, indices: &progress.waiting[..size.events], timeout };
            let began = Instant::now();
            let sent = self.sink.send(target, request).await;
            let overload = sent.as_ref().err().filter(|error| error.kind == ErrorKind::Overloaded && size.events == 1);
            overloads_of_one = if overload.is_some() { overloads_of_one + 1 } else { 0 };
            // A caller that gives up in time is not held up for ever, and gets the error.
            if let Some(error) = overload.filter(|_| retry.give_up_after == NEVER)
                && let Some(failure) = lock(&self.oversize).judge(size.bytes, overloads_of_one, &error.cause, began)
            {
                progress.failed.push((progress.waiting.remove(0), failure));
                overloads_of_one = 0;
                continue;
            }
            match sent {
                Ok(response) => match progress.note_response(size.events, response) {
                    Some(cause) => {
                        self.concurrency.note_overload();
                        retry.after_failure(ErrorKind::Failed.because(cause)).await?;
                    }
                    None => {
                        self.concurrency.note_success(size.bytes, began.elapsed());
                        lock(&self.request_size).note_success();
                        lock(&self.oversize).note_accepted(size.bytes);
                        retry.note_success();
                    }
                },
                Err(error) if error.kind == ErrorKind::TooLarge && size.events == 1 => {
                    progress.note_response(1, vec![(0, Failure::Refused(error.cause))]);
                }
                Err(error) if error.kind == ErrorKind::TooLarge => lock(&self.request_size).note_too_large(size),
                Err(error) => {
                    if error.kind == ErrorKind::Overloaded {
                        self.concurrency.note_overload();
                        lock(&self.request_size).note_overload(size);
                    } else if error.kind == ErrorKind::TimedOut {
                        self.concurrency.note_overload();
                        timeout = (2 * timeout).min(4 * self.limits.timeout);
                    }
                    retry.after_failure(error).await?;
                }
            }
        }
        Ok(())
    }

    /// One try at each endpoint until one answers, for what is tried again anyway. It raises no alarm.
    pub async fn call_quietly<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        attempt: impl Fn(S::Target) -> F,
    ) -> Result<T, RequestError> {
        let mut retry = Retry::new(self, Duration::ZERO);
        loop {
            let result = attempt(retry.next_target().await?).await;
            retry.failures += 1;
            match &result {
                Err(error) if retry.fail_over_for(error) && retry.failures < self.sink.endpoints().len() => {}
                _ => return result,
            }
        }
    }

    /// Tries anything else that goes to an endpoint, with the same back-off and failover.
    pub async fn call<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        give_up_after: Duration,
        attempt: impl Fn(S::Target) -> F,
    ) -> Result<T, RequestError> {
        let mut retry = Retry::new(self, give_up_after);
        loop {
            match attempt(retry.next_target().await?).await {
                Ok(result) => {
                    retry.note_success();
                    return Ok(result);
                }
                Err(error) => retry.after_failure(error).await?,
            }
        }
    }
}

/// How far a batch has come. Events go by their index in it.
#[derive(Default)]
struct Progress {
    waiting: Vec<usize>,
    failed: Response,
    rounds_with_none_accepted: usize,
}

impl Progress {
    /// Takes in the answer to the first `count` that were waiting. If some still are, returns why.
    fn note_response(&mut self, count: usize, response: Response) -> Option<String> {
        self.rounds_with_none_accepted = if response.len() < count { 0 } else { self.rounds_with_none_accepted + 1 };
        let mut again = Vec::new();
        let mut cause = None;
        for (at, failure) in response {
            let index = self.waiting[at];
            match failure {
                Failure::Retry(reason) if self.rounds_with_none_accepted >= ROUNDS_BEFORE_WAITING => {
                    self.failed.push((index, Failure::Retry(reason)));
                }
                Failure::Retry(reason) => {
                    again.push(index);
                    cause = Some(reason);
                }
                failure => self.failed.push((index, failure)),
            }
        }
        self.waiting.splice(..count, again);
        cause
    }
}

/// The tries of one batch or call.
struct Retry<'a, S> {
    sender: &'a Sender<S>,
    give_up_after: Duration,
    backoff: Backoff,
    failures: usize,
    last_success: Instant,
    /// The endpoint of the latest try, and when that began.
    endpoint: u64,
    began: Instant,
}

impl<'a, S: Sink> Retry<'a, S> {
    fn new(sender: &'a Sender<S>, give_up_after: Duration) -> Self {
        let backoff = Backoff::up_to(MAX_RETRY_INTERVAL.min(sender.limits.max_backoff));
        let now = Instant::now();
        Self { sender, give_up_after, backoff, failures: 0, last_success: now, endpoint: 0, began: now }
    }

    fn is_out_of_time(&self) -> bool {
        self.last_success.elapsed() >= self.give_up_after
    }

    async fn next_target(&mut self) -> Result<S::Target, RequestError> {
        let mut poll = Backoff::up_to(ENDPOINT_POLL);
        loop {
            self.began = Instant::now();
            let chosen = lock(&self.sender.failover).choose(self.sender.sink.endpoints(), self.began);
            if let Some(Endpoint { id, target, .. }) = chosen {
                self.endpoint = id;
                return Ok(target);
            }
            if self.is_out_of_time() {
                return Err(ErrorKind::Unreachable.because(self.sender.alarm.cause().unwrap_or("no answer".into())));
            }
            poll.wait().await;
        }
    }

    fn note_success(&mut self) {
        // With several requests at a time, another may still be failing.
        if self.failures > 0 && self.sender.limits.keeps_order() {
            self.sender.clear_alarm();
        }
        self.last_success = Instant::now();
        self.failures = 0;
        self.backoff.reset();
        lock(&self.sender.failover).note_success(self.endpoint, self.last_success);
    }

    /// Returns when it is time for the next try.
    async fn after_failure(&mut self, error: RequestError) -> Result<(), RequestError> {
        self.failures += 1;
        if self.failures > self.sender.limits.quiet_retries || error.kind == ErrorKind::Fatal {
            self.sender.note_failure(&error);
        } else {
            self.sender.retries.inc();
        }
        let has_other_endpoint = self.fail_over_for(&error);
        if error.kind == ErrorKind::Fatal || self.is_out_of_time() {
            return Err(error);
        }
        if !has_other_endpoint || self.failures > self.sender.sink.endpoints().len() {
            tokio::join!(self.backoff.wait(), tokio::time::sleep(error.pause()));
        }
        Ok(())
    }

    /// Returns whether another endpoint is worth a try now.
    fn fail_over_for(&self, error: &RequestError) -> bool {
        match error.kind {
            // Finding out that an endpoint hangs is costly, so it is not tried again soon.
            ErrorKind::Unreachable | ErrorKind::TimedOut => self.fail_over(4 * self.began.elapsed()),
            ErrorKind::Unavailable | ErrorKind::Overloaded => self.fail_over(Duration::ZERO),
            ErrorKind::Failed | ErrorKind::TooLarge | ErrorKind::Fatal => false,
        }
    }

    /// Suspends the latest try's endpoint. Returns whether another is healthy.
    fn fail_over(&self, at_least: Duration) -> bool {
        let now = Instant::now();
        let mut failover = lock(&self.sender.failover);
        failover.suspend(self.endpoint, at_least, now);
        self.sender.sink.endpoints().iter().any(|endpoint| failover.is_healthy(endpoint.id, now))
    }
}
