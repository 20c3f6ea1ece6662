//! Keeps a connection to every address behind a list of names, and chooses among the live ones.

use millrace_common::{
    alarm::Alarm,
    backoff::{Backoff, jittered},
    error_chain, lock,
};
use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::{
    net::Dialer,
    rpc::{self, Client, Meta, Protocol},
};

/// How often a name is looked up again while its hosts are well. That is how new ones are found.
const RESOLVE_EVERY: Duration = Duration::from_secs(15);
const HURRIED_BACKOFF: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Host {
    /// `host:port`
    pub address: String,
    pub weight: u32,
    pub priority: i32,
}

impl Host {
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), weight: 1, priority: 0 }
    }
}

pub struct ConnectOptions {
    pub dialer: Dialer,
    pub protocol: &'static Protocol,
    pub metadata: Meta,
    /// How long a server may leave all calls unanswered.
    pub timeout: Duration,
    pub max_backoff: Duration,
    pub is_random: bool,
}

/// A live connection.
#[derive(Clone)]
pub struct Link {
    pub address: SocketAddr,
    pub client: Client,
    /// What the server said in its handshake.
    pub metadata: Arc<Meta>,
}

struct Peer {
    link: Option<Link>,
    /// Its name still gives this address. A peer that is not listed gets no new work.
    is_listed: bool,
    is_tried: bool,
    credit: i64,
    /// After a refusal it counts as down until then.
    rests_until: Option<Instant>,
    refusals: Backoff,
}

struct Shared {
    hosts: Vec<Host>,
    connect_options: ConnectOptions,
    alarm: Alarm,
    /// By the host's place in `hosts`, and the address.
    peers: Mutex<BTreeMap<(usize, SocketAddr), Peer>>,
    /// For each host, whether its name has been looked up.
    resolved: Mutex<Vec<bool>>,
    changed: watch::Sender<()>,
    begin_shutdown: CancellationToken,
    stop: CancellationToken,
}

#[derive(Clone)]
pub struct Balancer {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl Balancer {
    pub fn start(hosts: Vec<Host>, connect_options: ConnectOptions, alarm: Alarm) -> Self {
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared {
            resolved: Mutex::new(vec![false; hosts.len()]),
            hosts,
            connect_options,
            alarm,
            peers: Mutex::default(),
            changed: watch::Sender::new(()),
            begin_shutdown: CancellationToken::new(),
            stop: stop.clone(),
        });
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
        self.shared.begin_shutdown.cancel();
    }

    pub fn links(&self) -> Vec<Link> {
        lock(&self.shared.peers)
            .values()
            .filter_map(|peer| peer.link.clone())
            .filter(|link| link.client.is_open())
            .collect()
    }

    /// Notes how a call went. A host that refuses is passed over for longer each time.
    pub fn note(&self, link: &Link, succeeded: bool) {
        for (_, peer) in lock(&self.shared.peers).iter_mut().filter(|((_, address), _)| *address == link.address) {
            if succeeded {
                peer.refusals.reset();
            }
            peer.rests_until = (!succeeded).then(|| Instant::now() + peer.refusals.step());
        }
    }

    /// Whether [`Self::pick`] would give a link.
    pub fn can_pick(&self, is_free: impl Fn(&Link) -> bool) -> bool {
        !self.shared.candidates(&mut lock(&self.shared.peers), &is_free).is_empty()
    }

    /// Takes turns, by weight, among the free links of the highest priority that is live.
    pub fn pick(&self, is_free: impl Fn(&Link) -> bool) -> Option<Link> {
        let mut peers = lock(&self.shared.peers);
        let mut candidates = self.shared.candidates(&mut peers, &is_free);
        let total: i64 = candidates.iter().map(|(weight, _)| weight).sum();
        if self.shared.connect_options.is_random && total > 0 {
            let mut draw = fastrand::i64(0..total);
            let (_, chosen) = candidates.into_iter().find(|(weight, _)| {
                draw -= weight;
                draw < 0
            })?;
            return chosen.link.clone();
        }
        for (weight, peer) in &mut candidates {
            peer.credit += *weight;
        }
        let (_, chosen) = candidates.into_iter().max_by_key(|(_, peer)| peer.credit)?;
        chosen.credit -= total;
        chosen.link.clone()
    }
}

impl Shared {
    fn candidates<'p>(
        &self,
        peers: &'p mut BTreeMap<(usize, SocketAddr), Peer>,
        is_free: &dyn Fn(&Link) -> bool,
    ) -> Vec<(i64, &'p mut Peer)> {
        let is_live = |peer: &Peer| {
            peer.link.as_ref().is_some_and(|link| link.client.is_open())
                && peer.rests_until.is_none_or(|until| until <= Instant::now())
        };
        // If a name has lost all of its live addresses, as when DNS is behind, the old ones are better than none.
        let needs_listing = peers.values().any(|peer| peer.is_listed && is_live(peer));
        let is_usable = |peer: &Peer| is_live(peer) && (peer.is_listed || !needs_listing);
        // A standby gets nothing until the hosts above it have had their first chance.
        let contending = peers.iter().filter(|(_, peer)| is_usable(peer) || !peer.is_tried).map(|(&(host, _), _)| host);
        let resolved = lock(&self.resolved);
        let unresolved = (0..self.hosts.len()).filter(|&host| !resolved[host]);
        let top = contending.chain(unresolved).map(|host| self.hosts[host].priority).max();
        let candidates = peers.iter_mut().filter(|((host, _), peer)| {
            Some(self.hosts[*host].priority) == top && is_usable(peer) && peer.link.as_ref().is_some_and(is_free)
        });
        candidates.map(|((host, _), peer)| (self.hosts[*host].weight.into(), peer)).collect()
    }

    async fn pause(&self, backoff: &mut Backoff) {
        if self.begin_shutdown.is_cancelled() {
            backoff.cap = backoff.cap.min(HURRIED_BACKOFF);
            return backoff.wait().await;
        }
        self.begin_shutdown.run_until_cancelled(backoff.wait()).await;
    }

    fn report(&self, cause: String) {
        if lock(&self.peers).values().all(|peer| peer.link.is_none() && peer.is_tried) {
            self.alarm.raise(cause);
        }
        self.changed.send_replace(());
    }

    /// Keeps one task going for each address of a host's name.
    async fn follow(self: Arc<Self>, host: usize) {
        let name = &self.hosts[host].address;
        let mut tasks = JoinSet::new();
        let mut changes = self.changed.subscribe();
        let mut backoff = Backoff::up_to(self.connect_options.max_backoff);
        loop {
            let found = self.connect_options.dialer.resolve(name).await;
            if let Ok(addresses) = &found {
                let mut peers = lock(&self.peers);
                for (&(_, address), peer) in peers.iter_mut().filter(|(key, _)| key.0 == host) {
                    peer.is_listed = addresses.contains(&address);
                }
                for &address in addresses {
                    peers.entry((host, address)).or_insert_with(|| {
                        tasks.spawn(self.clone().keep_connected(host, address));
                        Peer {
                            link: None,
                            is_listed: true,
                            is_tried: false,
                            credit: 0,
                            rests_until: None,
                            refusals: Backoff::up_to(self.connect_options.max_backoff),
                        }
                    });
                }
            }
            lock(&self.resolved)[host] = true;
            match &found {
                Err(error) => self.report(format!("cannot resolve {name}: {error}")),
                Ok(_) => self.changed.send_replace(()),
            }
            if matches!(self.connect_options.dialer, Dialer::InProcess(_)) || name.parse::<SocketAddr>().is_ok() {
                return self.stop.cancelled().await;
            }
            while tasks.try_join_next().is_some() {}
            let live = || lock(&self.peers).iter().filter(|(key, peer)| key.0 == host && peer.link.is_some()).count();
            self.pause(&mut backoff).await;
            let mut most = live();
            if most > 0 && found.is_ok() && !self.begin_shutdown.is_cancelled() {
                // A lost link may mean a replaced pod, whose successor shows up over the next lookups.
                let one_lost = async {
                    while changes.changed().await.is_ok() && live() >= most {
                        most = live();
                    }
                    backoff.reset();
                };
                let wait = jittered(RESOLVE_EVERY);
                self.begin_shutdown
                    .run_until_cancelled(async {
                        tokio::select! { () = one_lost => {}, () = sleep(wait) => {} }
                    })
                    .await;
            }
        }
    }

    async fn keep_connected(self: Arc<Self>, host: usize, address: SocketAddr) {
        let ConnectOptions { dialer, protocol, metadata, timeout, .. } = &self.connect_options;
        let name = &self.hosts[host].address;
        let set_link = |link| {
            let mut peers = lock(&self.peers);
            peers.entry((host, address)).and_modify(|peer| (peer.link, peer.is_tried, peer.credit) = (link, true, 0));
        };
        let mut backoff = Backoff::up_to(self.connect_options.max_backoff);
        loop {
            let connect =
                async { Client::connect(dialer.dial(name, address).await?, protocol, metadata, *timeout).await };
            let error: rpc::Error = match connect.await {
                Ok((client, metadata, connection)) => {
                    let since = Instant::now();
                    let connection = AbortOnDropHandle::new(tokio::spawn(connection));
                    set_link(Some(Link { address, client, metadata: metadata.into() }));
                    self.alarm.clear();
                    self.changed.send_replace(());
                    let error = connection.await.unwrap_or(rpc::Error::Closed);
                    if since.elapsed() > backoff.cap {
                        backoff.reset();
                    }
                    tracing::debug!("lost the connection to {address}: {}", error_chain(&error));
                    error
                }
                Err(error) => error,
            };
            set_link(None);
            let place = if *name == address.to_string() { name.clone() } else { format!("{name} ({address})") };
            self.report(format!("cannot reach {place}: {}", error_chain(&error)));
            self.pause(&mut backoff).await;
            let mut peers = lock(&self.peers);
            if peers.get(&(host, address)).is_none_or(|peer| !peer.is_listed) {
                peers.remove(&(host, address));
                return;
            }
        }
    }
}
