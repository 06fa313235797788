//! The cache of what each upstream offers. Clients that look alike to an upstream share one listing, so a client that
//! only lists costs the upstream nothing.
//!
//! A listing has at most one task. It fetches the lists, and while some client has a standing stream, it stays to hear
//! of changes.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use quick_cache::sync::Cache;
use tokio::sync::{Notify, watch};

use super::connection::{Client, Connection, Greeting, Heard, Pages};
use super::ids;
use super::session::Session;
use crate::auth::Identity;
use crate::backoff::Backoff;
use crate::config::{Target, Upstream};
use crate::mcp::Method;
use crate::message::Kind;
use crate::principal::{Caller, LISTER};
use crate::upstream::Link;
use crate::wire::json;

/// How long after a fetch began a client still waits for it: if there is no list or it is known to have changed, and
/// if it has only grown old.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const STALE_PATIENCE: Duration = Duration::from_millis(250);
/// A list is kept for its `ttlMs`, within these.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(300);
/// The longest for an upstream that each user connects, since a user can disconnect it or connect another account.
const CONNECTED_TTL: Duration = Duration::from_secs(5);
/// The pauses between attempts at an upstream that fails.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
/// How long the task stays for a client to open its standing stream.
const LINGER: Duration = Duration::from_secs(2);
/// The least time between two fetches, however often the upstream announces a change.
const FETCH_GAP: Duration = Duration::from_millis(100);
/// Past these, what has been used least is dropped.
const MAX_LISTINGS: usize = 20_000;
const MAX_MISSED: usize = 50_000;

/// One of an upstream's four lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Section {
    Tools,
    Prompts,
    Resources,
    Templates,
}

/// Whose lists a listing holds.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    /// Those of all callers that the upstream can't tell apart.
    Everyone,
    /// Those of one key's own child, or of its translated session.
    Key,
    /// Those of one legacy client's own session with the upstream.
    Session(&'a Arc<Session>),
}

pub struct Listings {
    lister: Arc<Identity>,
    /// When each key last sent each upstream a modern request.
    used: Cache<u64, Instant>,
    all: Cache<u64, Arc<Listing>>,
    /// The last greeting of each upstream that is the same for all callers, for a client of a new kind.
    greetings: Cache<[u8; 32], Arc<Greeting>>,
    /// Hashes of a client, an upstream and a section, where the client was given a list that lacked the upstream's part.
    pub missed: Cache<u64, ()>,
}

pub struct Listing {
    pub upstream: Arc<Upstream>,
    /// Set if callers share the lists. In one caller's name, they could come from that caller's own child or session.
    lister: Option<Arc<Identity>>,
    /// Set if the lists are those of one client's own session with the upstream.
    session: Option<Weak<Session>>,
    state: watch::Sender<State>,
    /// How often each section has changed. Standing streams subscribe to this.
    pub versions: watch::Sender<[u64; 4]>,
    wake: Notify,
    /// The link's address is part of the listing's key, so it must not be used again.
    _link: Option<Weak<Link>>,
}

#[derive(Clone, Default)]
pub struct Offer {
    pub greeting: Option<Arc<Greeting>>,
    lists: [Option<Arc<Listed>>; 4],
}

pub struct Listed {
    pub pages: Pages,
    /// The name or URI of each item.
    names: Vec<Option<String>>,
    pub digest: u64,
}

#[derive(Default)]
struct State {
    offer: Offer,
    /// When the last fetch was asked for, and how long from then clients wait for it.
    asked: Option<(Instant, Duration)>,
    /// The sections that the fetch has yet to bring.
    pending: [bool; 4],
    /// The sections whose next arrival is announced, even if it brings nothing new.
    announce: [bool; 4],
    /// When the next fetch is due.
    due: Option<Instant>,
    /// Set if the last fetch failed.
    retry: Option<Backoff>,
    has_task: bool,
}

impl Section {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> Method {
        match self {
            Self::Tools => Method::ToolsList,
            Self::Prompts => Method::PromptsList,
            Self::Resources => Method::ResourcesList,
            Self::Templates => Method::ResourceTemplatesList,
        }
    }

    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// The member of the result that holds the list, and the member that names each item.
    pub fn members(self) -> (&'static str, &'static str) {
        self.method().listed().unwrap_or_default()
    }

    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }
}

impl<'a> Owner<'a> {
    fn is_shared(self, upstream: &Upstream) -> bool {
        matches!(self, Self::Everyone) && !upstream.is_personal()
    }

    fn session(self) -> Option<&'a Arc<Session>> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }
}

impl Default for Listings {
    fn default() -> Self {
        Self {
            lister: Arc::new(Identity::new(Caller::agent(LISTER))),
            used: Cache::new(MAX_LISTINGS),
            all: Cache::new(MAX_LISTINGS),
            greetings: Cache::new(MAX_LISTINGS),
            missed: Cache::new(MAX_MISSED),
        }
    }
}

impl Listings {
    /// A new listing that is not everyone's starts from the lists of that one.
    pub fn of(&self, client: &Client, upstream: &Arc<Upstream>, owner: Owner<'_>) -> Arc<Listing> {
        let link = client.pipeline.router.routes().links.get(&upstream.name).map(Arc::downgrade);
        let (address, opening, caller) =
            (link.as_ref().map(|link| link.as_ptr() as usize), &client.opening, &client.identity.caller);
        let kind = opening.kind();
        let key_of = |owner: Owner<'_>| {
            let forwarded = match &upstream.target {
                Target::Remote(remote) => remote.forward_headers.iter().map(|name| client.headers.get(name)).collect(),
                Target::Program(_) => Vec::new(),
            };
            let who = (!owner.is_shared(upstream)).then_some((&caller.key, &caller.owner, &caller.groups, forwarded));
            let session = owner.session().map(|session| &session.name);
            let capabilities = if owner.is_shared(upstream) { &kind.capabilities } else { &opening.capabilities };
            ids::hash((upstream.place, address, &opening.version, capabilities, who, session))
        };
        let key = key_of(owner);
        if let Some(listing) = self.all.get(&key) {
            return listing;
        }
        let offer = self.all.get(&key_of(Owner::Everyone)).map(|common| common.offer()).unwrap_or_default();
        let new = Arc::new(Listing {
            upstream: upstream.clone(),
            lister: owner.is_shared(upstream).then(|| self.lister.clone()),
            session: owner.session().map(Arc::downgrade),
            state: watch::Sender::new(State { offer, ..State::default() }),
            versions: watch::Sender::new([0; 4]),
            wake: Notify::new(),
            _link: link,
        });
        let Ok(listing) = self.all.get_or_insert_with(&key, || Ok::<_, std::convert::Infallible>(new));
        listing
    }

    /// Notes that a modern caller has sent this upstream a request, and so may have a child or a session there.
    pub fn note_use(&self, key: &str, upstream: &Upstream) {
        let key = ids::hash((key, &upstream.name));
        if self.used.get(&key).is_none_or(|last| last.elapsed() > Duration::from_secs(1)) {
            self.used.insert(key, Instant::now());
        }
    }

    pub fn is_in_use(&self, key: &str, upstream: &Upstream) -> bool {
        self.used.get(&ids::hash((key, &upstream.name))).is_some_and(|last| last.elapsed() < upstream.idle)
    }

    /// The listing's greeting, or else the one that the upstream gave to any other client.
    pub fn greeting(&self, listing: &Listing) -> Option<Arc<Greeting>> {
        let (place, is_shared) = (listing.upstream.place, !listing.upstream.is_personal());
        let own = listing.offer().greeting;
        if let Some(own) = own.as_ref().filter(|_| is_shared) {
            self.greetings.insert(place, own.clone());
        }
        own.or_else(|| self.greetings.get(&place).filter(|_| is_shared))
    }
}

impl Offer {
    pub fn list(&self, section: Section) -> Option<&Arc<Listed>> {
        self.lists[section as usize].as_ref()
    }
}

impl Listed {
    fn new(section: Section, pages: Pages) -> Self {
        let name = |item: &str| json::at(item, &[section.members().1]).and_then(json::string).map(String::from);
        let names = pages.pages.iter().flat_map(|page| page.iter()).map(name).collect();
        let digest = ids::hash(pages.pages.iter().map(|page| page.digest()).collect::<Vec<_>>());
        Self { pages, names, digest }
    }

    /// Each item that has a name, with its position in the whole list and its text.
    pub fn items(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let texts = self.pages.pages.iter().flat_map(|page| page.iter());
        self.names.iter().zip(texts).enumerate().filter_map(|(at, (name, text))| Some((at, name.as_deref()?, text)))
    }
}

impl Listing {
    pub fn offer(&self) -> Offer {
        self.state.borrow().offer.clone()
    }

    /// Starts a fetch if one is due, or if the last was asked for before the lists `changed`.
    pub fn refresh(self: &Arc<Self>, client: &Client, changed: Option<Instant>) {
        self.fetch_if(client, |state| {
            if changed.is_some_and(|changed| state.asked.is_none_or(|(asked, _)| asked < changed)) {
                return Some(FIRST_PATIENCE);
            }
            let patience =
                if state.asked.is_none() && state.offer.greeting.is_none() { FIRST_PATIENCE } else { STALE_PATIENCE };
            (!state.is_fetching() && state.due.is_none_or(|due| due <= Instant::now())).then_some(patience)
        });
    }

    /// For a client with a standing stream: tries a failed upstream again, and sees that its changes are heard.
    pub fn watch(self: &Arc<Self>, client: &Client) {
        let (is_failing, is_unheard) = {
            let state = self.state.borrow();
            let announces = state.offer.greeting.as_ref().is_some_and(|greeting| self.hears(greeting));
            (state.retry.is_some() || state.offer.greeting.is_none(), announces && !state.has_task)
        };
        if is_failing {
            self.refresh(client, None);
        } else if is_unheard {
            self.fetch_if(client, |state| (!state.has_task).then_some(Duration::ZERO));
        }
    }

    /// Waits for the fetch that is under way to bring this section, but no longer than the fetch's patience or `most`
    /// from its start.
    pub async fn wait(&self, section: Section, most: Duration) {
        let mut state = self.state.subscribe();
        let Some((asked, patience)) = state.borrow().asked else { return };
        let has_come = |state: &State| !state.pending[section as usize];
        let _ = tokio::time::timeout_at((asked + patience.min(most)).into(), state.wait_for(has_come)).await.is_ok();
    }

    /// The section as it is now. If it has yet to come, its arrival will be announced.
    pub fn take(&self, section: Section) -> Offer {
        self.state.send_if_modified(|state| {
            state.announce[section as usize] |= state.offer.list(section).is_none();
            false
        });
        self.offer()
    }

    /// `wanted` gives the patience for a fetch, if there is to be one.
    fn fetch_if(self: &Arc<Self>, client: &Client, wanted: impl FnOnce(&State) -> Option<Duration>) {
        self.state.send_if_modified(|state| {
            let Some(patience) = wanted(state) else { return false };
            (state.asked, state.pending) = (Some((Instant::now(), patience)), [true; 4]);
            if std::mem::replace(&mut state.has_task, true) {
                self.wake.notify_one();
            } else {
                tokio::spawn(self.clone().run(client.clone()));
            }
            true
        });
    }

    async fn run(self: Arc<Self>, mut client: Client) {
        if let Some(lister) = &self.lister {
            (client.identity, client.peer, client.headers) = (lister.clone(), None, HeaderMap::new());
            client.opening = Arc::new(client.opening.kind());
        }
        loop {
            let draining = &client.pipeline.shutdown.draining;
            let has_fetched = draining.run_until_cancelled(self.serve(&client)).await.unwrap_or(false);
            let mut goes_on = false;
            self.state.send_modify(|state| {
                // A session that has worked and then ended is no failure of the upstream's, so a new one is tried.
                goes_on = has_fetched && state.is_fetching() && !client.identity.revoked.is_cancelled();
                if !has_fetched {
                    state.fail();
                }
                if !goes_on {
                    (state.has_task, state.pending) = (false, [false; 4]);
                }
            });
            if !goes_on {
                return;
            }
        }
    }

    /// Fetches as often as it is asked to, on one connection. Says whether any fetch succeeded.
    async fn serve(self: &Arc<Self>, client: &Client) -> bool {
        let connection = match self.session.as_ref().and_then(Weak::upgrade) {
            Some(session) => session.connect(client, &self.upstream).await,
            None => Connection::open(client, &self.upstream).await.map(Arc::new),
        };
        let Ok(connection) = connection else { return false };
        let greeting = Arc::new(connection.handshake.greeting.clone());
        let hears = self.hears(&greeting);
        self.state.send_modify(|state| state.offer.greeting = Some(greeting));
        let mut has_fetched = false;
        let fetching = async {
            while self.fetch(client, &connection).await {
                has_fetched = true;
                tokio::time::sleep(FETCH_GAP).await;
                while !self.state.borrow().is_fetching() {
                    let is_asked = tokio::time::timeout(LINGER, self.wake.notified()).await.is_ok();
                    if !(is_asked || hears && self.versions.receiver_count() > 0) {
                        return;
                    }
                }
            }
        };
        let hearing = async {
            match self.session {
                Some(_) => std::future::pending().await,
                None => self.hear(client, &connection, hears).await,
            }
        };
        tokio::select! {
            biased;
            () = hearing => {}
            () = fetching => {}
            () = client.identity.revoked.cancelled() => {}
        }
        if self.session.as_ref().is_none_or(|session| session.strong_count() == 0) {
            connection.close(client).await;
        }
        has_fetched
    }

    /// Takes what the server says unasked, on its standing stream too if it `announces` changes, until the session ends.
    async fn hear(self: &Arc<Self>, client: &Client, connection: &Arc<Connection>, announces: bool) {
        let filter = r#"{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true}"#;
        let standing =
            if announces { connection.clone().follow(client.clone(), filter) } else { stream::empty().boxed() };
        let (mut standing, mut strays) = (standing.fuse(), connection.clone().strays());
        loop {
            let heard = tokio::select! {
                heard = standing.next(), if !standing.is_done() => heard,
                // A change that is announced beside a list is in that list.
                stray = strays.next() => stray.filter(|it| it.head().kind == Kind::Request).map(Heard::Message),
            };
            let patience = match heard {
                None if connection.has_ended() => return,
                None => continue,
                Some(Heard::Gap) => Duration::ZERO,
                Some(Heard::Message(request)) if request.head().kind == Kind::Request => {
                    connection.decline(client, request.head()).await;
                    continue;
                }
                Some(Heard::Message(message)) => {
                    let changed = Section::ALL.map(|it| message.head().method.as_ref() == Some(&it.notification()));
                    if !changed.contains(&true) {
                        continue;
                    }
                    self.state.send_modify(|state| {
                        state.announce.iter_mut().zip(changed).for_each(|(announce, changed)| *announce |= changed);
                    });
                    FIRST_PATIENCE
                }
            };
            self.fetch_if(client, |_| Some(patience));
        }
    }

    /// Says whether the connection is still of use. Each section is published as it comes.
    async fn fetch(&self, client: &Client, connection: &Connection) -> bool {
        let (asked, greeting) = (self.state.borrow().asked, &connection.handshake.greeting);
        let fetch = |section: Section| async move {
            // Some servers that have tools declare nothing.
            let pages = match section == Section::Tools || greeting.declares(&[section.capability()]) {
                true => connection.list(client, section.method()).await,
                false => Ok(Pages { ttl: Some(MAX_TTL), ..Pages::default() }),
            };
            if connection.has_ended() {
                return None;
            }
            let listed = pages.ok().map(|pages| Arc::new(Listed::new(section, pages)));
            self.publish(section, listed.clone(), asked);
            listed.map(|listed| listed.pages.ttl.unwrap_or(MAX_TTL))
        };
        let ttls = join_all(Section::ALL.map(fetch)).await;
        if connection.has_ended() {
            return false;
        }
        let longest = if self.upstream.needs_connection() { CONNECTED_TTL } else { MAX_TTL };
        self.state.send_modify(|state| match ttls.iter().min().copied().flatten() {
            Some(ttl) => (state.due, state.retry) = (Some(Instant::now() + ttl.clamp(MIN_TTL, longest)), None),
            None => state.fail(),
        });
        true
    }

    /// With no list, the old one stays. A fetch that was asked for meanwhile is still pending.
    fn publish(&self, section: Section, listed: Option<Arc<Listed>>, asked: Option<(Instant, Duration)>) {
        let at = section as usize;
        self.state.send_modify(|state| {
            let is_latest = state.asked == asked;
            state.pending[at] &= !is_latest;
            let Some(listed) = listed else { return };
            let old = state.offer.lists[at].replace(listed.clone());
            let is_new = old.as_ref().is_some_and(|old| old.digest != listed.digest);
            // The late arrival of an empty list changes nothing for anyone.
            let is_awaited = is_latest && std::mem::take(&mut state.announce[at]);
            if is_new || is_awaited && (old.is_some() || !listed.names.is_empty()) {
                self.versions.send_modify(|versions| versions[at] += 1);
            }
        });
    }

    /// Whether this listing's task listens for changes. A client's own session tells the client itself.
    fn hears(&self, greeting: &Greeting) -> bool {
        self.session.is_none() && Section::ALL.iter().any(|it| greeting.declares(&[it.capability(), "listChanged"]))
    }
}

impl State {
    fn is_fetching(&self) -> bool {
        self.pending.contains(&true)
    }

    fn fail(&mut self) {
        self.due = Some(Instant::now() + self.retry.get_or_insert(RETRY).next_pause());
    }
}
