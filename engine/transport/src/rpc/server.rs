use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use millrace_event::avro::{Reader, put_bytes};
use std::time::Duration;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::{
    EXACT_EVENTS, Error, Meta, Protocol,
    client::REFUSAL,
    frame::{self, Frame},
    handshake::{self, Match, REQUEST, RESPONSE, Response},
};
use crate::net::{MemoryBudget, Reservation, Stream, with_timeout};

/// An encoded result, or an error's text.
pub type Answer = BoxFuture<'static, Result<Vec<u8>, String>>;

pub struct Call<'a> {
    pub message: &'a str,
    pub parameters: Bytes,
    /// To be kept for as long as the parameters are.
    pub reservation: Option<Reservation>,
    /// Cancelled once the client can send no more, which often means that it has given up.
    pub hung_up: &'a CancellationToken,
}

/// One connection's messages.
pub trait Service: Send {
    fn protocol(&self) -> &'static Protocol;

    /// Answers a client's handshake, or says why it is turned away.
    fn handshake(&mut self, _client: &Meta) -> Result<Meta, String> {
        Ok(Meta::new())
    }

    /// Calls come in the order sent. An error ends the connection.
    fn call(&mut self, call: Call) -> Result<Answer, Error>;
}

#[derive(Clone)]
pub struct Limits {
    pub budget: MemoryBudget,
    /// For each part of a frame that has begun, and for the client to take an answer.
    pub timeout: Duration,
    /// Calls in hand. No more is read until one is answered.
    pub calls: usize,
}

/// Serves a connection until it ends or `stop` is cancelled, and then answers the calls in hand.
pub async fn serve(
    stream: Stream,
    mut service: impl Service,
    limits: &Limits,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (from, mut to) = tokio::io::split(stream);
    let frames = stream::unfold(BufReader::with_capacity(4096, from), |mut from| async move {
        frame::read(&mut from, Some(limits.budget.reserve()), limits.timeout)
            .await
            .transpose()
            .map(|frame| (frame, from))
    });
    let mut frames = std::pin::pin!(frames.take_until(stop.cancelled()));
    let hung_up = CancellationToken::new();
    let _hang_up_on_error = hung_up.drop_guard_ref();
    let mut answers = FuturesUnordered::new();
    let mut out = Vec::new();
    let mut has_shaken_hands = false;
    let mut outcome = Ok(());
    loop {
        tokio::select! {
            biased;
            Some(first) = answers.next() => {
                out = first;
                while let Some(Some(more)) = answers.next().now_or_never() {
                    Vec::extend(&mut out, more);
                }
            }
            frame = frames.next(), if !hung_up.is_cancelled() && answers.len() < limits.calls => {
                match frame.map(|frame| begin(frame?, &mut service, &mut has_shaken_hands, &hung_up)) {
                    Some(Ok(answer)) => answers.push(answer),
                    ended => {
                        outcome = ended.transpose().map(drop);
                        hung_up.cancel();
                    }
                }
            }
            else => return outcome,
        }
        if !out.is_empty() {
            let write = async { to.write_all(&std::mem::take(&mut out)).await.and(to.flush().await) };
            outcome = outcome.and(with_timeout(limits.timeout, write).await.map_err(Error::from));
            if outcome.is_err() && !hung_up.is_cancelled() {
                return outcome;
            }
        }
    }
}

/// Starts a frame's call, and gives the frame that answers it.
fn begin(
    Frame { serial, body, reservation }: Frame,
    service: &mut impl Service,
    has_shaken_hands: &mut bool,
    hung_up: &CancellationToken,
) -> Result<BoxFuture<'static, Vec<u8>>, Error> {
    let mut reader = Reader(&body);
    let mut reply = Vec::new();
    if !*has_shaken_hands {
        let response = handshake(&mut reader, service)?;
        *has_shaken_hands = response.r#match != Match::None;
        RESPONSE.write(&mut reply, &response);
    }
    reader.items(|entry| entry.bytes().and_then(|_| entry.bytes()).map(drop))?;
    let message = reader.string()?;
    let is_call = *has_shaken_hands && !message.is_empty();
    let answer = is_call
        .then(|| service.call(Call { message, parameters: body.slice_ref(reader.0), reservation, hung_up }))
        .transpose()?;
    Ok(Box::pin(async move {
        if let Some(answer) = answer {
            match answer.await {
                Ok(result) => reply.extend([0, 0].into_iter().chain(result)),
                Err(reason) => {
                    reply.extend([0, 1, 0]);
                    put_bytes(&mut reply, reason.as_bytes());
                }
            }
        }
        let mut out = Vec::with_capacity(12 + reply.len());
        frame::put_head(&mut out, serial, reply.len());
        out.append(&mut reply);
        out
    }))
}

fn handshake(reader: &mut Reader, service: &mut impl Service) -> Result<Response, Error> {
    let request = REQUEST.read(reader)?;
    let protocol = service.protocol();
    let verdict = protocol.judge(&request);
    let mut client = handshake::from_wire(request.meta);
    let (verdict, meta) = match service.handshake(&client) {
        Ok(meta) => (verdict, meta.into_iter().chain(client.remove_entry(EXACT_EVENTS)).collect()),
        Err(reason) => (Match::None, Meta::from([(REFUSAL.into(), reason)])),
    };
    let must_describe = verdict != Match::Both;
    Ok(Response {
        r#match: verdict,
        server_protocol: must_describe.then(|| protocol.text.clone()),
        server_hash: must_describe.then_some(protocol.hash),
        meta: handshake::to_wire(&meta),
    })
}
