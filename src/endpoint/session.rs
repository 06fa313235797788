//! A legacy client's session at an endpoint. Its id is signed and holds all that the client said in `initialize`, so
//! any replica can serve it. A session with an upstream is opened by the first request that needs one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::{Client, Connection, Handshake, Opening};
use super::ids;
use crate::config::{Endpoint, Target, Upstream};
use crate::mcp::{self, Era, Method, headers};
use crate::pipeline::{Inbound, Refusal, Services, Verb};
use crate::signer::Signer;
use crate::store::{self, Store, Tally, args, row_id};
use crate::wire::json;

/// Past this, the session that has been used least leaves memory, and is read from its id and the store when needed.
const MAX_IN_MEMORY: usize = 65_536;
/// How long other processes can learn that a session was ended. The tokens for this are shared by all keys.
const ENDED_FOR: Duration = Duration::from_secs(10 * 60);
/// How long the store keeps a session's upstream sessions.
const STORED_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_STORED_PER_KEY: i64 = 100_000;
/// The cancellation of a request older than these goes to each upstream that the client has a session with.
const MAX_RECENT: usize = 64;
/// For this long after an upstream has failed to open a session, requests get that failure and no new attempt.
const AFTER_FAILURE: Duration = Duration::from_secs(1);
pub const MAX_SUBSCRIPTIONS: usize = 1_000;

pub struct Sessions {
    signer: Signer,
    store: Store,
    /// By a hash of the key, the endpoint and the id.
    open: Cache<u64, Arc<Session>>,
}

pub struct Session {
    /// Names it in the store and in caches.
    pub name: String,
    pub opening: Arc<Opening>,
    pub ended: CancellationToken,
    /// Changes when an upstream's session is opened.
    pub connected: watch::Sender<()>,
    store: Store,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<[u8; 32], Slot>,
    recent: VecDeque<Recent>,
    /// The `params` of the last `logging/setLevel`.
    level: Option<String>,
    /// Ends the standing stream.
    standing: Option<CancellationToken>,
}

/// What the session has with one upstream.
#[derive(Default)]
struct Slot {
    connection: Option<Arc<Connection>>,
    /// Held while a connection is opened.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Why the last attempt failed, and when.
    failed: Option<(Refusal, Instant)>,
    /// When the upstream last told this session that a list had changed.
    lists_changed: Option<Instant>,
    /// The client's URI for each resource that it has subscribed to, by the upstream's own.
    subscriptions: HashMap<String, String>,
}

struct Recent {
    id: u64,
    upstream: Arc<Upstream>,
    is_cancelled: bool,
}

impl Sessions {
    pub fn new(services: &Services) -> Self {
        Self { signer: services.signer.clone(), store: services.store.clone(), open: Cache::new(MAX_IN_MEMORY) }
    }

    /// A new session, with its id.
    pub fn begin(&self, client: &Client) -> Result<(Arc<Session>, HeaderValue), Refusal> {
        let (key, endpoint) = (client.key(), client.endpoint.name());
        let id = self.signer.sign_json(&["endpoint session", key, endpoint], &(fastrand::u64(..), &client.opening));
        let header = HeaderValue::from_str(&id).map_err(Refusal::unavailable)?;
        let session = self.make(key, endpoint, &id, client.opening.clone());
        self.open.insert(ids::hash((key, endpoint, id.as_str())), session.clone());
        Ok((session, header))
    }

    /// The session that a legacy message is in. Its id is taken out of the headers. Clients that send none share one
    /// session for each key.
    pub async fn of(&self, inbound: &mut Inbound) -> Result<Option<Arc<Session>>, Refusal> {
        let id = inbound.headers.remove(&headers::SESSION);
        let needs_none = match &inbound.verb {
            Verb::Post(Ok(message)) => {
                message.method() == Method::Initialize || is_modern(message.version().as_deref())
            }
            Verb::Post(Err(_)) => true,
            Verb::Get | Verb::Delete => false,
        };
        if needs_none || is_modern(headers::text_of(&inbound.headers, &headers::VERSION)) {
            return Ok(None);
        }
        let id = id.as_ref().map_or(Ok(""), HeaderValue::to_str).map_err(|_| Refusal::ForeignSession)?;
        let (key, endpoint) = (inbound.identity.caller.key.as_str(), inbound.upstream.name.as_str());
        let hash = ids::hash((key, endpoint, id));
        let session = match self.open.get(&hash) {
            Some(session) => session,
            None => {
                let restored = Box::pin(self.restore(key, endpoint, id, &inbound.headers)).await?;
                self.open.get_or_insert_with(&hash, || Ok::<_, Refusal>(restored))?
            }
        };
        if session.ended.is_cancelled() { Err(Refusal::ForeignSession) } else { Ok(Some(session)) }
    }

    async fn restore(&self, key: &str, endpoint: &str, id: &str, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        if id.is_empty() {
            let version = headers::text_of(headers, &headers::VERSION).filter(|it| mcp::LEGACY_VERSIONS.contains(it));
            let opening = Opening::new(version.unwrap_or(mcp::ASSUMED_VERSION), None, None);
            return Ok(self.make(key, endpoint, id, Arc::new(opening)));
        }
        let verified = self.signer.verify_json::<(u64, Opening)>(&["endpoint session", key, endpoint], id);
        let session = self.make(key, endpoint, id, Arc::new(verified.ok_or(Refusal::ForeignSession)?.1));
        // With the store down, reads still work, so its sessions must too.
        if self.store.is_spent(session.name.as_bytes()).await.unwrap_or(false) {
            session.ended.cancel();
        }
        Ok(session)
    }

    fn make(&self, key: &str, endpoint: &str, id: &str, opening: Arc<Opening>) -> Arc<Session> {
        Arc::new(Session {
            name: row_id(&[key.as_bytes(), endpoint.as_bytes(), id.as_bytes()]),
            opening,
            ended: CancellationToken::new(),
            connected: watch::Sender::new(()),
            store: self.store.clone(),
            state: Mutex::default(),
        })
    }

    /// Ends the client's sessions with upstreams. One with an id can't be used again.
    pub async fn end(&self, client: &Client, session: &Session) {
        let connections = session.all_connections(&client.endpoint).await;
        let (key, endpoint) = (client.key(), client.endpoint.name());
        if session.name != row_id(&[key.as_bytes(), endpoint.as_bytes(), b""]) {
            session.ended.cancel();
            // A session that never reached an upstream has nothing to lose or to leave behind.
            if !connections.is_empty() {
                let _ = self.store.spend(session.name.as_bytes(), chrono::Utc::now() + ENDED_FOR).await;
                let _ = session.forget(key).await;
            }
        }
        join_all(connections.iter().map(|connection| connection.close(client))).await;
    }
}

impl Session {
    /// The open connection to this upstream, if this process has one.
    pub fn connection(&self, upstream: &Upstream) -> Option<Arc<Connection>> {
        self.state.lock().slots.get(&upstream.place)?.connection.clone().filter(|connection| !connection.has_ended())
    }

    pub fn connections(&self, endpoint: &Endpoint) -> Vec<Arc<Connection>> {
        endpoint.upstreams.iter().filter_map(|upstream| self.connection(upstream)).collect()
    }

    /// As [`Self::connections`], with those that other processes have opened.
    pub async fn all_connections(&self, endpoint: &Endpoint) -> Vec<Arc<Connection>> {
        self.load(endpoint).await;
        self.connections(endpoint)
    }

    pub fn has_replicas(&self) -> bool {
        self.store.is_shared()
    }

    /// The connection to this upstream, which is opened if there is none or the upstream has forgotten it.
    pub async fn connect(&self, client: &Client, upstream: &Arc<Upstream>) -> Result<Arc<Connection>, Refusal> {
        let (turn, asked) = (self.slot(upstream, |slot| slot.turn.clone()), Instant::now());
        let _turn = turn.lock().await;
        if let Some(connection) = self.connection(upstream) {
            return Ok(connection);
        }
        // Those who waited for an attempt share its fate, and don't each wait as long again.
        if let Some((refusal, _)) =
            self.slot(upstream, |slot| slot.failed.clone()).filter(|(_, at)| *at + AFTER_FAILURE >= asked)
        {
            return Err(refusal);
        }
        self.load(&client.endpoint).await;
        if let Some(connection) = self.connection(upstream) {
            return Ok(connection);
        }
        let opened = Connection::open(client, upstream).await;
        let opened = opened
            .inspect_err(|refusal| self.slot(upstream, |slot| slot.failed = Some((refusal.clone(), Instant::now()))));
        let connection = Arc::new(opened?);
        let level = self.state.lock().level.clone().filter(|_| connection.handshake.greeting.declares(&["logging"]));
        if let Some(level) = level {
            connection.tell(client, Method::SetLevel, &level).await;
        }
        let subscribed: Vec<_> = self.slot(upstream, |slot| slot.subscriptions.keys().cloned().collect());
        for uri in subscribed {
            connection.tell(client, Method::ResourcesSubscribe, &json!({ "uri": uri }).to_string()).await;
        }
        if connection.handshake.session.is_some()
            && let Err(error) = self.save(client.key(), &connection).await
        {
            tracing::warn!(%error, upstream = upstream.name, "only this process knows of a new upstream session");
        }
        self.slot(upstream, |slot| {
            connection.status.state_lost.store(slot.connection.is_some(), SeqCst);
            slot.lists_changed = slot.lists_changed.map(|_| Instant::now());
            slot.connection = Some(connection.clone());
        });
        self.connected.send_replace(());
        Ok(connection)
    }

    /// Notes where a request goes, for its cancellation to follow.
    pub fn note_request(&self, id: &str, upstream: &Arc<Upstream>) {
        let recent = &mut self.state.lock().recent;
        recent.truncate(MAX_RECENT - 1);
        recent.push_front(Recent { id: id_hash(id), upstream: upstream.clone(), is_cancelled: false });
    }

    /// The upstream that this request went to, or waits for.
    pub fn cancel(&self, id: &str) -> Option<Arc<Upstream>> {
        let (id, mut state) = (id_hash(id), self.state.lock());
        let request = state.recent.iter_mut().find(|request| request.id == id)?;
        request.is_cancelled = true;
        Some(request.upstream.clone())
    }

    pub fn is_cancelled(&self, id: &str) -> bool {
        let id = id_hash(id);
        self.state.lock().recent.iter().find(|request| request.id == id).is_some_and(|request| request.is_cancelled)
    }

    pub fn set_level(&self, params: String) {
        self.state.lock().level = Some(params);
    }

    pub fn note_lists_changed(&self, upstream: &Upstream) {
        self.slot(upstream, |slot| slot.lists_changed = Some(Instant::now()));
    }

    pub fn lists_changed(&self, upstream: &Upstream) -> Option<Instant> {
        self.state.lock().slots.get(&upstream.place)?.lists_changed
    }

    pub fn subscriptions<T>(&self, upstream: &Upstream, with: impl FnOnce(&mut HashMap<String, String>) -> T) -> T {
        self.slot(upstream, |slot| with(&mut slot.subscriptions))
    }

    /// Whether the client has subscriptions in a session that the upstream has forgotten, and nobody is renewing it.
    pub fn has_lost_subscriptions(&self, upstream: &Upstream) -> bool {
        self.state.lock().slots.get(&upstream.place).is_some_and(|slot| {
            let has_ended = slot.connection.as_ref().is_some_and(|connection| connection.has_ended());
            has_ended && !slot.subscriptions.is_empty() && slot.turn.try_lock().is_ok()
        })
    }

    /// Ends any earlier standing stream, and gives what ends the new one.
    pub fn stand(&self) -> CancellationToken {
        let token = self.ended.child_token();
        self.state.lock().standing.replace(token.clone()).iter().for_each(CancellationToken::cancel);
        token
    }

    fn slot<T>(&self, upstream: &Upstream, with: impl FnOnce(&mut Slot) -> T) -> T {
        with(self.state.lock().slots.entry(upstream.place).or_default())
    }

    /// Takes up the connections that are in the store and not here. If the store is down, new ones are opened.
    async fn load(&self, endpoint: &Endpoint) {
        let sql = "SELECT upstream, handshake FROM endpoint_sessions WHERE session = $1";
        for mut row in self.store.read(sql, args![self.name]).await.unwrap_or_default() {
            let (Ok(place), Ok(handshake)) = (row.take::<String>(), row.take::<String>()) else { continue };
            let upstream = endpoint.upstreams.iter().find(|upstream| hex::encode(upstream.place) == place);
            let (Some(upstream), Ok(stored)) = (upstream, serde_json::from_str::<Handshake>(&handshake)) else {
                continue;
            };
            // Another replica may have replaced a lost session already, but its child is out of reach.
            let is_replaced = |own: &Arc<Connection>| {
                own.has_ended()
                    && own.handshake.session != stored.session
                    && matches!(upstream.target, Target::Remote(_))
            };
            self.slot(upstream, |slot| {
                if slot.connection.as_ref().is_none_or(is_replaced) {
                    slot.connection = Some(Arc::new(Connection::new(upstream, stored.clone())));
                    self.connected.send_replace(());
                }
            });
        }
    }

    async fn forget(&self, key: &str) -> store::Result<()> {
        let mut tx = self.store.write().await?;
        let rows = tx.run("DELETE FROM endpoint_sessions WHERE session = $1 RETURNING id", args![self.name]).await?;
        tx.tally(&Tally::name("endpoint_sessions", key), -(rows.len() as i64), 0).await?;
        tx.commit().await
    }

    async fn save(&self, key: &str, connection: &Connection) -> store::Result<()> {
        let (place, tally) = (hex::encode(connection.upstream.place), Tally::name("endpoint_sessions", key));
        let (id, handshake) =
            (row_id(&[self.name.as_bytes(), place.as_bytes()]), json!(connection.handshake).to_string());
        let (mut tx, expires) = (self.store.write().await?, chrono::Utc::now() + STORED_FOR);
        let is_new = tx.one("DELETE FROM endpoint_sessions WHERE id = $1 RETURNING id", args![id]).await?.is_none();
        let sql = "INSERT INTO endpoint_sessions VALUES ($1, $2, $3, $4, $5, $6)";
        tx.run(sql, args![id, self.name, place, handshake, tally, expires]).await?;
        if tx.tally(&tally, is_new.into(), 0).await?.entries > MAX_STORED_PER_KEY {
            return Err(store::Error::Full(format!("this key has {MAX_STORED_PER_KEY} upstream sessions on record")));
        }
        tx.commit().await
    }
}

fn is_modern(version: Option<&str>) -> bool {
    version.is_some_and(|version| Era::of(version) == Era::Modern)
}

/// An id is matched by its value, however it is escaped.
fn id_hash(id: &str) -> u64 {
    ids::hash(id.starts_with('"').then(|| json::string(id)).flatten().ok_or(id))
}
