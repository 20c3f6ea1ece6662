//! A frame is a serial number, a count, and that many buffers, each after its length. All are big-endian.

use bytes::{BufMut, Bytes};
use std::time::Duration;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::Error;
use crate::net::{LARGEST_FRAME, Reservation, grow, with_timeout};

/// Java cuts a message every 8 KiB, and adds a few empty buffers.
const MOST_BUFFERS: u32 = 1 << 20;

pub struct Frame {
    pub serial: u32,
    /// The buffers, joined.
    pub body: Bytes,
    pub reservation: Option<Reservation>,
}

/// Waits any time for a frame to begin, and then up to `timeout` for each part. `None` is a clean end.
pub async fn read(
    from: &mut (impl AsyncBufRead + Unpin),
    mut reservation: Option<Reservation>,
    timeout: Duration,
) -> Result<Option<Frame>, Error> {
    match from.fill_buf().await {
        // Flume ends neither TLS nor its zlib stream properly.
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(None),
        Ok([]) => return Ok(None),
        begun => begun?,
    };
    let head = with_timeout(timeout, from.read_u64()).await?;
    let serial = (head >> 32) as u32;
    let count = head as u32;
    if count > MOST_BUFFERS {
        return Err(Error::TooLarge);
    }
    let mut body = Vec::new();
    for _ in 0..count {
        let end = body.len() + with_timeout(timeout, from.read_u32()).await? as usize;
        if end > LARGEST_FRAME {
            return Err(Error::TooLarge);
        }
        while body.len() < end {
            let wanted = end - body.len();
            let step = match &mut reservation {
                Some(reservation) => reservation.extend(wanted).await?,
                None => wanted,
            };
            grow(&mut body, step);
            let mut room = (&mut body).limit(step);
            while room.has_remaining_mut() {
                if with_timeout(timeout, from.read_buf(&mut room)).await? == 0 {
                    return Err(Error::Closed);
                }
            }
        }
    }
    if let Some(reservation) = &mut reservation {
        reservation.finish().await?;
    }
    Ok(Some(Frame { serial, body: body.into(), reservation }))
}

/// The start of a frame of one buffer.
pub fn put_head(out: &mut Vec<u8>, serial: u32, length: usize) {
    for number in [serial, 1, length as u32] {
        out.put_u32(number);
    }
}
