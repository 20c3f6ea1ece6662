//! Keeps a connection to every address behind a list of names.

use millrace_common::{
    alarm::Alarm,
    backoff::{Backoff, jittered},
    error_chain, lock,
};
use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    net::Dialer,
    rpc::{self, Client, Meta, Protocol},
};

/// How often a name is looked up again while its hosts are well. That is how new ones are found.
const RESOLVE_EVERY: Duration = Duration::from_secs(15);
const SHUTDOWN_BACKOFF: Duration = Duration::from_millis(200);

pub struct ConnectOptions {
    pub dialer: Dialer,
    pub protocol: &'static Protocol,
    /// What we say in the handshake.
    pub metadata: Meta,
    /// How long a server may leave all calls unanswered.
    pub timeout: Duration,
    pub max_backoff: Duration,
}

/// A live connection.
#[derive(Clone)]
pub struct Link {
    /// The place in the list of the name that it was resolved from.
    pub host: usize,
    pub address: SocketAddr,
    pub client: Client,
    /// What the server said in its handshake.
    pub metadata: Arc<Meta>,
}

#[derive(Default)]
struct Peer {
    link: Option<Link>,
    /// Its name no longer gives this address, so it gets no new work.
    is_unlisted: bool,
    is_tried: bool,
    last_picked: u64,
}

impl Peer {
    fn open_link(&self) -> Option<&Link> {
        self.link.as_ref().filter(|link| link.client.is_open())
    }
}

struct State {
    /// By the host's place in the list, and the address.
    peers: BTreeMap<(usize, SocketAddr), Peer>,
    /// For each host, whether its name has been looked up.
    is_resolved: Vec<bool>,
    picks: u64,
}

impl State {
    /// If the names have lost all of their live addresses, as when DNS is behind, the old ones are better than none.
    fn usable(&self) -> impl Iterator<Item = (&Peer, &Link)> {
        let live = || self.peers.values().filter_map(|peer| Some((peer, peer.open_link()?)));
        let has_listed = live().any(|(peer, _)| !peer.is_unlisted);
        live().filter(move |(peer, _)| !(peer.is_unlisted && has_listed))
    }
}

struct Shared {
    /// Each is `host:port`.
    hosts: Vec<String>,
    options: ConnectOptions,
    alarm: Alarm,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    shutting_down: CancellationToken,
}

#[derive(Clone)]
pub struct Balancer {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl Balancer {
    /// Each of `hosts` is `host:port`. The alarm is raised while none can be reached.
    pub fn start(hosts: Vec<String>, options: ConnectOptions, alarm: Alarm) -> Self {
        let state = State { peers: BTreeMap::new(), is_resolved: vec![false; hosts.len()], picks: 0 };
        let shared = Arc::new(Shared {
            hosts,
            options,
            alarm,
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            shutting_down: CancellationToken::new(),
        });
        let stop = CancellationToken::new();
        for host in 0..shared.hosts.len() {
            tokio::spawn(stop.clone().run_until_cancelled_owned(shared.clone().follow(host)));
        }
        Self { shared, _stop: Arc::new(stop.drop_guard()) }
    }

    /// Is told whenever a link comes or goes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.shared.changed.subscribe()
    }

    /// From now on, tries dead hosts again at once and often.
    pub fn begin_shutdown(&self) {
        self.shared.shutting_down.cancel();
    }

    pub fn links(&self) -> Vec<Link> {
        lock(&self.shared.state).peers.values().filter_map(Peer::open_link).cloned().collect()
    }

    /// Whether every address that the names give is connected.
    pub fn has_all_links(&self) -> bool {
        lock(&self.shared.state).peers.values().all(|peer| peer.is_unlisted || peer.open_link().is_some())
    }

    /// The links that may be given new work.
    pub fn usable_links(&self) -> Vec<Link> {
        lock(&self.shared.state).usable().map(|(_, link)| link.clone()).collect()
    }

    /// The hosts, by their place in the list, whose first lookup or connection is still under way.
    pub fn untried_hosts(&self) -> Vec<usize> {
        let state = lock(&self.shared.state);
        let connecting = state.peers.iter().filter(|(_, peer)| !peer.is_tried).map(|(&(host, _), _)| host);
        connecting.chain((0..state.is_resolved.len()).filter(|&host| !state.is_resolved[host])).collect()
    }

    /// Whether [`Self::pick`] would give a link.
    pub fn can_pick(&self, has_room: impl Fn(&Link) -> bool) -> bool {
        lock(&self.shared.state).usable().any(|(_, link)| has_room(link))
    }

    /// The same link for the same `key`, for as long as it is usable and has room.
    pub fn favourite(&self, key: u64, has_room: impl Fn(&Link) -> bool) -> Option<Link> {
        let rank = |link: &&Link| {
            let mut hasher = Xxh3::with_seed(key);
            link.address.hash(&mut hasher);
            hasher.finish()
        };
        lock(&self.shared.state).usable().map(|(_, link)| link).filter(|link| has_room(link)).max_by_key(rank).cloned()
    }

    /// Takes turns among the usable links that have room.
    pub fn pick(&self, has_room: impl Fn(&Link) -> bool) -> Option<Link> {
        let state = &mut *lock(&self.shared.state);
        let (_, link) = state.usable().filter(|(_, link)| has_room(link)).min_by_key(|(peer, _)| peer.last_picked)?;
        let link = link.clone();
        state.picks += 1;
        state.peers.get_mut(&(link.host, link.address))?.last_picked = state.picks;
        Some(link)
    }
}

impl Shared {
    async fn pause(&self, backoff: &mut Backoff) {
        if self.shutting_down.is_cancelled() {
            backoff.cap = backoff.cap.min(SHUTDOWN_BACKOFF);
            return backoff.wait().await;
        }
        self.shutting_down.run_until_cancelled(backoff.wait()).await;
    }

    fn report_failure(&self, cause: String) {
        if lock(&self.state).peers.values().all(|peer| peer.link.is_none() && peer.is_tried) {
            self.alarm.raise(cause);
        }
        self.changed.send_replace(());
    }

    /// Keeps one task going for each address of a host's name.
    async fn follow(self: Arc<Self>, host: usize) {
        let name = &self.hosts[host];
        let mut connections = JoinSet::new();
        let mut changes = self.changed.subscribe();
        let mut backoff = Backoff::up_to(self.options.max_backoff);
        loop {
            let found = self.options.dialer.resolve(name).await;
            if let Ok(addresses) = &found {
                self.list(host, addresses, &mut connections);
            }
            lock(&self.state).is_resolved[host] = true;
            match &found {
                Ok(_) => self.changed.send_replace(()),
                Err(error) => self.report_failure(format!("cannot resolve {name}: {error}")),
            }
            if matches!(self.options.dialer, Dialer::InProcess(_)) || name.parse::<SocketAddr>().is_ok() {
                return std::future::pending().await;
            }
            while connections.try_join_next().is_some() {}
            self.pause(&mut backoff).await;
            if found.is_err() || self.live_links(host) == 0 || self.shutting_down.is_cancelled() {
                continue;
            }
            tokio::select! {
                // A lost link may mean a replaced pod, whose successor shows up over the next lookups.
                () = self.link_lost(host, &mut changes) => backoff.reset(),
                () = sleep(jittered(RESOLVE_EVERY)) => {}
                () = self.shutting_down.cancelled() => {}
            }
        }
    }

    fn list(self: &Arc<Self>, host: usize, addresses: &[SocketAddr], connections: &mut JoinSet<()>) {
        let peers = &mut lock(&self.state).peers;
        for (&(_, address), peer) in peers.iter_mut().filter(|(key, _)| key.0 == host) {
            peer.is_unlisted = !addresses.contains(&address);
        }
        for &address in addresses {
            peers.entry((host, address)).or_insert_with(|| {
                connections.spawn(self.clone().keep_connected(host, address));
                Peer::default()
            });
        }
    }

    fn live_links(&self, host: usize) -> usize {
        lock(&self.state).peers.iter().filter(|(key, peer)| key.0 == host && peer.link.is_some()).count()
    }

    async fn link_lost(&self, host: usize, changes: &mut watch::Receiver<()>) {
        let mut most = self.live_links(host);
        while changes.changed().await.is_ok() && self.live_links(host) >= most {
            most = self.live_links(host);
        }
    }

    fn set_link(&self, host: usize, address: SocketAddr, link: Option<Link>) {
        if let Some(peer) = lock(&self.state).peers.get_mut(&(host, address)) {
            peer.link = link;
            peer.is_tried = true;
        }
    }

    /// Connects, and returns why that failed or why the connection ended.
    async fn connect(&self, host: usize, address: SocketAddr, backoff: &mut Backoff) -> rpc::Error {
        let ConnectOptions { dialer, protocol, metadata, timeout, .. } = &self.options;
        let connect = async {
            Client::connect(dialer.dial(&self.hosts[host], address).await?, protocol, metadata, *timeout).await
        };
        let (client, metadata, connection) = match connect.await {
            Ok(connected) => connected,
            Err(error) => return error,
        };
        let since = Instant::now();
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        self.set_link(host, address, Some(Link { host, address, client, metadata: metadata.into() }));
        self.alarm.clear();
        self.changed.send_replace(());
        let error = connection.await.unwrap_or(rpc::Error::Closed);
        if since.elapsed() > backoff.cap {
            backoff.reset();
        }
        tracing::debug!("lost the connection to {address}: {}", error_chain(&error));
        error
    }

    async fn keep_connected(self: Arc<Self>, host: usize, address: SocketAddr) {
        let name = &self.hosts[host];
        let place = if *name == address.to_string() { name.clone() } else { format!("{name} ({address})") };
        let mut backoff = Backoff::up_to(self.options.max_backoff);
        loop {
            let error = self.connect(host, address, &mut backoff).await;
            self.set_link(host, address, None);
            self.report_failure(format!("cannot reach {place}: {}", error_chain(&error)));
            self.pause(&mut backoff).await;
            let peers = &mut lock(&self.state).peers;
            if peers.get(&(host, address)).is_none_or(|peer| peer.is_unlisted) {
                peers.remove(&(host, address));
                return;
            }
        }
    }
}
