//! `HELO`, `PING` and `PONG`: both sides show that they know the shared key.

use millrace_common::credential;
use millrace_crds::{Credential, ForwardSource};
use millrace_transport::net::with_timeout;
use rmp::encode::{write_array_len, write_bin, write_bool, write_map_len, write_str};
use sha2::{Digest, Sha512};
use std::io;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::listener::{
    READ_TIMEOUT, Rejection,
    message_reader::MessageReader,
    msgpack::{Token, Tokens},
};

/// Fluentd refuses a server that has its own host name, as one in the same pod would.
const SERVER_NAME: &str = "millrace";

fn digest(parts: &[&[u8]]) -> String {
    let hash = parts.iter().fold(Sha512::new(), |hash, part| hash.chain_update(part)).finalize();
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Comparing hashes of the two tells nothing of how much was right.
fn is_equal(given: &[u8], expected: &str) -> bool {
    Sha512::digest(given) == Sha512::digest(expected)
}

fn secret(credential: &Credential) -> io::Result<Vec<u8>> {
    credential::read(credential).map(String::into_bytes).map_err(io::Error::other)
}

/// Returns `false` if the client leaves first.
pub(super) async fn admit(
    message_reader: &mut MessageReader<'_>,
    to: &mut (impl AsyncWrite + Unpin),
    spec: &ForwardSource,
) -> Result<bool, Rejection> {
    let fresh = || [millrace_common::random_id(), millrace_common::random_id()].map(u64::to_le_bytes).concat();
    let nonce = fresh();
    let auth = fresh();
    let said_hello = to.write_all(&helo(&nonce, &auth)?).await.and(to.flush().await).is_ok();
    if !said_hello || !with_timeout(READ_TIMEOUT, message_reader.fill()).await? {
        return Ok(false);
    }
    let verdict = check_ping(message_reader.first(), &nonce, &auth, spec);
    message_reader.consume(1);
    let mut pong = Vec::new();
    write_array_len(&mut pong, 5).map_err(io::Error::from)?;
    write_str(&mut pong, "PONG").map_err(io::Error::from)?;
    write_bool(&mut pong, verdict.is_ok())?;
    let rest = match &verdict {
        Ok(proof) => ["", SERVER_NAME, proof],
        Err(Rejection::Unauthorized(reason)) => [reason, "", ""],
        Err(_) => ["the server cannot check the key", "", ""],
    };
    rest.iter().try_for_each(|text| write_str(&mut pong, text)).map_err(io::Error::from)?;
    to.write_all(&pong).await.and(to.flush().await)?;
    verdict.map(|_| true)
}

fn helo(nonce: &[u8], auth: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    write_array_len(&mut out, 2)?;
    write_str(&mut out, "HELO")?;
    write_map_len(&mut out, 3)?;
    for (key, value) in [("nonce", nonce), ("auth", auth)] {
        write_str(&mut out, key)?;
        write_bin(&mut out, value)?;
    }
    write_str(&mut out, "keepalive")?;
    write_bool(&mut out, true)?;
    Ok(out)
}

/// Returns our own proof.
pub(crate) fn check_ping(ping: &[u8], nonce: &[u8], auth: &[u8], spec: &ForwardSource) -> Result<String, Rejection> {
    let mut tokens = Tokens(ping);
    let is_array = matches!(tokens.next(), Ok(Token::Array(6)));
    let parts = [(); 6].map(|()| match tokens.next() {
        Ok(Token::Bytes(bytes)) if is_array => bytes,
        _ => &[],
    });
    let [b"PING", host, salt, key_proof, username, password_proof] = parts else {
        return Err(Rejection::Unauthorized("a shared key is needed, and the client sent no PING"));
    };
    let key = spec.shared_key.as_ref().map(secret).transpose()?.unwrap_or_default();
    if !is_equal(key_proof, &digest(&[salt, host, nonce, &key])) {
        return Err(Rejection::Unauthorized("shared_key mismatch"));
    }
    let mut is_user = spec.users.is_empty();
    for user in spec.users.iter().filter(|user| user.username.as_bytes() == username) {
        is_user |= is_equal(password_proof, &digest(&[auth, username, &secret(&user.password)?]));
    }
    is_user
        .then(|| digest(&[salt, SERVER_NAME.as_bytes(), nonce, &key]))
        .ok_or(Rejection::Unauthorized("username/password mismatch"))
}
