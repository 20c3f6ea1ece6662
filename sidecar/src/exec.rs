//! Runs a command and puts its standard output in the spool.

use millrace_common::{alarm::Alarm, backoff::Backoff};
use millrace_crds::ExecSource;
use millrace_event::limits;
use millrace_queue::Queue;
use millrace_sources::contract::Exit;
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    convert::Infallible,
    io,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};
use tokio_util::sync::CancellationToken;

use crate::frame::{Flush, MultilineRule, PipeFramer, Remainder};

/// Leads the command's process group, and kills it when its input closes: however this process ends.
const GUARD_SCRIPT: &str = "trap '' TERM INT HUP; read _; kill -KILL 0";
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const CHILDREN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(10);
const APPEND_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Exec {
    pub spec: ExecSource,
    pub envelope: Vec<u8>,
    pub spool: Queue,
    pub alarm: Alarm,
}

impl Exec {
    /// It succeeds if the command's last run did, or was stopped.
    pub async fn run(self, stop: CancellationToken) -> Exit {
        let mut backoff = Backoff::up_to(MAX_RESTART_DELAY);
        loop {
            let began = Instant::now();
            let program = self.program();
            let ended = self.run_once(&stop).await;
            match &ended {
                _ if stop.is_cancelled() => return Exit::Success,
                Ok(status) if status.success() => tracing::debug!("{}: {program} has ended", self.alarm.part()),
                Ok(status) => self.alarm.raise(format_args!("{program} ended with {status}")),
                Err(error) => self.alarm.raise(format_args!("cannot run {program}: {error}")),
            }
            if began.elapsed() > backoff.cap {
                backoff.reset();
            }
            if !self.spec.restart || stop.run_until_cancelled(backoff.wait()).await.is_none() {
                return if ended.is_ok_and(|status| status.success()) { Exit::Success } else { Exit::Failure };
            }
        }
    }

    fn program(&self) -> &str {
        self.spec.command.first().map_or("", String::as_str)
    }

    async fn run_once(&self, stop: &CancellationToken) -> io::Result<ExitStatus> {
        let mut guard = Command::new("/bin/sh")
            .args(["-c", GUARD_SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = guard.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        let mut child = Command::new(self.program())
            .args(self.spec.command.iter().skip(1))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .process_group(group.as_raw_pid())
            .spawn()?;
        let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        tokio::select! {
            read = self.spool_output(output) => read?,
            never = kill_group_when_done(&mut child, group, stop) => match never {},
        }
        let status = match stop.run_until_cancelled(child.wait()).await {
            Some(status) => status,
            None => child.kill().await.and(child.wait().await),
        };
        guard.wait().await.and(status)
    }

    async fn spool_output(&self, mut output: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut framer = PipeFramer::new(MultilineRule::new(&self.spec.multiline), self.envelope.clone());
        let mut flush = Flush::Nothing;
        while flush != Flush::Everything {
            flush = match framer.remainder() {
                Remainder::NextBatch => Flush::Nothing,
                Remainder::Event(timeout) => {
                    let read = read_more(&mut output, &mut framer.buffer);
                    tokio::time::timeout(timeout, read).await.unwrap_or(Ok(Flush::Event))?
                }
                Remainder::Nothing | Remainder::Line => read_more(&mut output, &mut framer.buffer).await?,
            };
            if let Some(group) = framer.next_batch(flush) {
                // While the spool is full, the pipe holds the command back.
                while self.spool.append(vec![group.clone()], None, APPEND_TIMEOUT).await.is_err() {}
                self.alarm.clear();
            }
        }
        Ok(())
    }
}

/// The command's children may keep the pipe open after it has gone. This never returns, so that the pipe is read to
/// its end.
async fn kill_group_when_done(child: &mut Child, group: Pid, stop: &CancellationToken) -> Infallible {
    if stop.run_until_cancelled(child.wait()).await.is_some() {
        tokio::time::sleep(CHILDREN_TIMEOUT).await;
    } else {
        let _ = kill_process_group(group, Signal::TERM);
        let _ = tokio::time::timeout(EXIT_TIMEOUT, child.wait()).await;
    }
    let _ = kill_process_group(group, Signal::KILL);
    std::future::pending().await
}

/// At the end of the output, everything is to be flushed.
async fn read_more(output: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<Flush> {
    buffer.reserve(limits::BATCH_BYTES);
    match output.read_buf(buffer).await? {
        0 => Ok(Flush::Everything),
        _ => Ok(Flush::Nothing),
    }
}
