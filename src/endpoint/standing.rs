//! A client's standing stream at an endpoint: a legacy GET, or a modern subscription.
//!
//! Changes of lists come from the shared listings. Only a client that has its own session with an upstream, or has
//! subscribed to one of its resources or tasks, gets a stream from that upstream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join_all};
use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::connection::{Connection, Handshake, Heard};
use super::listing::{Listing, Section};
use super::replies::Replies;
use super::route::{self, invalid};
use super::session::MAX_SUBSCRIPTIONS;
use super::uris::{self, Owner};
use super::visit::View;
use crate::config::{Config, Upstream};
use crate::mcp::{self, meta, reply};
use crate::message::Message;
use crate::pipeline::{Answer, Outbox, Refusal};
use crate::wire::json;

/// How long one upstream may hold up an answer that all of them have a part in.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long a subscription's acknowledgement waits for upstreams that are being listed for the first time.
const FIRST_LISTING: Duration = Duration::from_millis(750);
/// How often a stream looks for upstreams to try again, and for sessions that other replicas have opened.
const LOOK_AROUND: Duration = Duration::from_secs(3);
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

struct Standing {
    view: View,
    /// The id of a modern subscription, as JSON text.
    id: Option<String>,
    /// The lists whose changes the client wants to hear of.
    wanted: Vec<Section>,
    listings: Vec<Arc<Listing>>,
    changes: SelectAll<BoxStream<'static, Vec<Section>>>,
    relayed: SelectAll<BoxStream<'static, Message>>,
    /// The connections that `relayed` follows.
    followed: Vec<(Arc<Connection>, AbortHandle)>,
}

/// One upstream's part of a modern subscription: the client's name for each thing, by the upstream's own.
#[derive(Default)]
struct Share {
    resources: BTreeMap<String, String>,
    tasks: BTreeMap<String, String>,
}

/// Serves the stream until the client leaves. `listen` is a modern client's request.
pub async fn stand(view: View, listen: Option<&mcp::Message>, client: &Outbox) -> Result<Answer, Refusal> {
    let is_wanted = |section: &Section| {
        let flag = format!("{}ListChanged", section.capability());
        listen.is_none_or(|listen| listen.at(&["params", "notifications", &flag]) == Some("true"))
    };
    let (id, wanted) = (listen.and_then(mcp::Message::id), Section::ALL.into_iter().filter(is_wanted).collect());
    let ended = view.session.as_ref().map_or_else(CancellationToken::new, |session| session.stand());
    let (identity, draining) = (view.client.identity.clone(), view.shared.pipeline.shutdown.draining.clone());
    let (listings, changes, relayed, followed) = Default::default();
    let mut standing = Standing { view, id: id.map(str::to_owned), wanted, listings, changes, relayed, followed };
    let serving = async {
        standing.watch_lists();
        let acknowledgement = match listen {
            Some(listen) => Some(Box::pin(standing.subscribe(listen)).await?),
            None => None,
        };
        client.open(HeaderMap::new());
        acknowledgement.into_iter().for_each(|message| client.message(message));
        standing.relay(client).await;
        Ok::<_, Refusal>(())
    };
    tokio::select! {
        biased;
        () = identity.revoked.cancelled() => {}
        () = client.gone() => {}
        () = ended.cancelled() => {}
        served = serving => served?,
        () = draining.cancelled() => {}
    }
    // A modern subscription ends with a response, which tells its client that the stream did not break.
    let result = |id: &str| {
        reply::result(id, &format!(r#"{{"resultType":"complete","_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION))
    };
    Ok(Answer { message: id.map(result).map(Message::from_text), ..Answer::default() })
}

impl Standing {
    /// Returns if the endpoint leaves the config.
    async fn relay(&mut self, client: &Outbox) {
        let (shared, session) = (self.view.shared.clone(), self.view.session.clone());
        let (mut pins, mut pins_seen) = (shared.tools.pin_changes(), Instant::now());
        let mut connected = session.as_ref().map(|session| session.connected.subscribe());
        let mut changed = self.missed();
        let mut look_around = tokio::time::interval(LOOK_AROUND);
        look_around.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let (config, reloaded) = {
                let routes = shared.pipeline.router.routes();
                (routes.config.clone(), routes.replaced.clone())
            };
            if !Arc::ptr_eq(&config, &self.view.config) {
                let Some(sections) = Box::pin(self.take_up(config)).await else { return };
                changed.extend(sections);
            }
            self.follow_sessions();
            let wanted = changed.drain(..).filter(|section| self.wanted.contains(section));
            for method in wanted.map(Section::notification).collect::<BTreeSet<_>>() {
                client.message(self.tagged(Message::from_text(reply::request(None, &method, "{}"))));
            }
            client.room().await;
            tokio::select! {
                Some(message) = self.relayed.next() => client.message(self.tagged(message)),
                Some(sections) = self.changes.next() => changed = sections,
                Some(Ok(())) = OptionFuture::from(connected.as_mut().map(|it| it.changed())) => {}
                () = reloaded.cancelled() => {}
                Ok(()) = pins.changed() => {
                    let since = std::mem::replace(&mut pins_seen, Instant::now());
                    if Box::pin(has_accepted_tools(&self.view, since)).await {
                        changed.push(Section::Tools);
                    }
                }
                _ = look_around.tick() => {
                    self.watch_lists();
                    Box::pin(look_after_sessions(&self.view)).await;
                }
            }
        }
    }

    /// Subscribes to the listings that are new to this stream, and keeps all of them up to date.
    fn watch_lists(&mut self) {
        let view = &self.view;
        for upstream in view.endpoint().upstreams.iter().filter(|_| !self.wanted.is_empty()) {
            // A legacy client hears of its own session's changes from that session.
            let own = view.own_listing(upstream).filter(|_| view.session.is_none()).map(|(own, _)| own);
            for listing in [view.common_listing(upstream)].into_iter().chain(own) {
                if !self.listings.iter().any(|known| Arc::ptr_eq(known, &listing)) {
                    self.changes.push(changes_of(&listing));
                    self.listings.push(listing.clone());
                }
                listing.watch(&view.client);
            }
        }
    }

    /// The lists that the client was given without an upstream's part, which has come before this stream opened.
    fn missed(&self) -> Vec<Section> {
        let is_missed = |section: &Section| {
            let mut arrived = self.listings.iter().filter(|listing| listing.offer().list(*section).is_some());
            arrived.any(|it| self.view.shared.listings.missed.contains_key(&self.view.miss(&it.upstream, *section)))
        };
        self.wanted.iter().copied().filter(is_missed).collect()
    }

    /// Goes over to a reloaded config, and gives the lists that it changes for this client.
    async fn take_up(&mut self, config: Arc<Config>) -> Option<Vec<Section>> {
        let before = Section::ALL.map(|section| fingerprint(&self.view, section));
        self.view.client.endpoint = config.endpoint(self.view.endpoint().name())?.clone();
        self.view.config = config;
        (self.listings, self.changes) = Default::default();
        self.watch_lists();
        join_all(self.listings.iter().map(|listing| listing.wait(Section::Tools, FIRST_LISTING))).await;
        for listing in &self.listings {
            // A new upstream that is still being listed is announced when it has been.
            Section::ALL.into_iter().for_each(|section| drop(listing.take(section)));
        }
        Some(Section::ALL.into_iter().filter(|it| fingerprint(&self.view, *it) != before[*it as usize]).collect())
    }

    /// Opens the standing stream of each upstream session that is not followed yet.
    fn follow_sessions(&mut self) {
        let Some(session) = &self.view.session else { return };
        let connections = session.connections(self.view.endpoint());
        let is_over =
            |(followed, _): &mut (Arc<Connection>, _)| !connections.iter().any(|it| Arc::ptr_eq(it, followed));
        self.followed.extract_if(.., is_over).for_each(|(_, stream)| AbortHandle::abort(&stream));
        for connection in connections {
            if self.followed.iter().any(|(followed, _)| Arc::ptr_eq(followed, &connection)) {
                continue;
            }
            let replies = Replies::on(&self.view, &connection);
            let standing = messages(connection.clone().follow(self.view.client.clone(), "{}"));
            let (said, handle) = stream::abortable(stream::select(standing, connection.clone().strays()));
            self.relayed.push(said.map(move |message| replies.message(message)).boxed());
            self.followed.push((connection, handle));
        }
    }

    /// Subscribes at the upstreams whose resources and tasks are named, and gives the one acknowledgement.
    async fn subscribe(&mut self, listen: &mcp::Message) -> Result<Message, Refusal> {
        let strings = |key: &str| {
            let items = listen.at(&["params", "notifications", key]).and_then(json::items).unwrap_or_default();
            items.into_iter().filter_map(json::string).map(String::from).collect::<Vec<_>>()
        };
        let (resources, tasks) = (strings("resourceSubscriptions"), strings("taskIds"));
        if resources.len() + tasks.len() > MAX_SUBSCRIPTIONS {
            return Err(invalid(format!("one subscription may name at most {MAX_SUBSCRIPTIONS} resources and tasks")));
        }
        let (view, mut shares) = (&self.view, BTreeMap::<String, Share>::new());
        for uri in resources {
            if let Owner::One(upstream, own) = uris::owner(view, &uri).await? {
                shares.entry(upstream.name.clone()).or_default().resources.insert(own, uri);
            }
        }
        for id in &tasks {
            let (upstream, own) = route::task(view, id).ok_or(Refusal::ForeignTask)?;
            shares.entry(upstream.name.clone()).or_default().tasks.insert(own.to_owned(), id.clone());
        }
        let mut subscribing = Vec::new();
        for (name, share) in shares {
            subscribing.extend(view.endpoint().upstream(&name).map(|upstream| share.subscribe(view, upstream)));
        }
        let first_lists = join_all(self.listings.iter().map(|listing| listing.wait(Section::Tools, FIRST_LISTING)));
        let (subscribed, _) = tokio::join!(join_all(subscribing), first_lists);
        let mut agreed = json!({});
        for section in &self.wanted {
            agreed[format!("{}ListChanged", section.capability())] = true.into();
        }
        let mut named = BTreeMap::<&str, Vec<String>>::new();
        for (share, messages) in subscribed.into_iter().flatten() {
            named.entry("resourceSubscriptions").or_default().extend(share.resources.into_values());
            named.entry("taskIds").or_default().extend(share.tasks.into_values());
            self.relayed.push(messages);
        }
        named.into_iter().filter(|(_, names)| !names.is_empty()).for_each(|(key, names)| agreed[key] = names.into());
        let params = json!({ "notifications": agreed }).to_string();
        Ok(self.tagged(Message::from_text(reply::request(None, ACKNOWLEDGED, &params))))
    }

    /// The notification with the id of the client's own subscription.
    fn tagged(&self, message: Message) -> Message {
        let tagged = |id: &String| json::set(message.text()?, &["params", "_meta", meta::SUBSCRIPTION], id);
        self.id.as_ref().and_then(tagged).map_or(message, Message::from_text)
    }
}

impl Share {
    /// What the upstream has agreed to, and its notifications. `None` if it has agreed to nothing in time.
    async fn subscribe(mut self, view: &View, upstream: &Arc<Upstream>) -> Option<(Self, BoxStream<'static, Message>)> {
        let mut filter = json!({});
        for (key, named) in [("resourceSubscriptions", &self.resources), ("taskIds", &self.tasks)] {
            if !named.is_empty() {
                filter[key] = named.keys().cloned().collect();
            }
        }
        let connection = Arc::new(Connection::new(upstream, Handshake::default()));
        let replies = Replies::on(view, &connection);
        let mut messages = messages(connection.follow(view.client.clone(), &filter.to_string()));
        let first = tokio::time::timeout(PATIENCE, messages.next()).await.ok()??;
        let agreed: Value = serde_json::from_str(json::at(first.text()?, &["params", "notifications"])?).ok()?;
        for (key, named) in [("resourceSubscriptions", &mut self.resources), ("taskIds", &mut self.tasks)] {
            named.retain(|own, _| agreed[key].as_array().is_some_and(|agreed| agreed.iter().any(|it| it == own)));
        }
        let resources = self.resources.clone();
        let edit = move |message: Message| {
            let shown = || {
                let text = message.text()?;
                let shown = resources.get(&*json::string(json::at(text, &["params", "uri"])?)?)?;
                json::set(text, &["params", "uri"], &json::quote(shown)).map(Message::from_text)
            };
            // The upstream acknowledges again whenever its stream is opened again.
            let is_news = message.head().method.as_deref() != Some(ACKNOWLEDGED);
            let shown = shown();
            std::future::ready(is_news.then(|| replies.message(shown.unwrap_or(message))))
        };
        Some((self, messages.filter_map(edit).boxed()))
    }
}

async fn look_after_sessions(view: &View) {
    let Some(session) = &view.session else { return };
    if session.has_replicas() {
        session.all_connections(view.endpoint()).await;
    }
    for upstream in view.endpoint().upstreams.iter().filter(|upstream| session.has_lost_subscriptions(upstream)) {
        let (session, client, upstream) = (session.clone(), view.client.clone(), upstream.clone());
        tokio::spawn(async move { session.connect(&client, &upstream).map(drop).await });
    }
}

async fn has_accepted_tools(view: &View, since: Instant) -> bool {
    let catalog = Catalog::cached(view, Section::Tools, &view.endpoint().upstreams);
    let _ = catalog.recheck_pins().await;
    catalog
        .all()
        .iter()
        .any(|tool| tool.known().is_some_and(|known| known.was_accepted_after(since)) && catalog.shows(tool))
}

/// Changes when the config changes what this client is shown of a section.
fn fingerprint(view: &View, section: Section) -> u64 {
    let catalog = Catalog::cached(view, section, &view.endpoint().upstreams);
    let visible = catalog.visible();
    let items =
        visible.iter().map(|it| (&it.upstream.name, it.text, view.config.overrides(&it.upstream.name).get(it.name)));
    super::ids::hash((items.collect::<Vec<_>>(), section == Section::Tools && view.endpoint().search))
}

fn changes_of(listing: &Listing) -> BoxStream<'static, Vec<Section>> {
    let mut versions = listing.versions.subscribe();
    let seen = *versions.borrow_and_update();
    stream::unfold((versions, seen), |(mut versions, seen)| async move {
        versions.changed().await.ok()?;
        let now = *versions.borrow_and_update();
        let changed: Vec<_> = Section::ALL.into_iter().filter(|it| now[*it as usize] != seen[*it as usize]).collect();
        Some((changed, (versions, now)))
    })
    .boxed()
}

fn messages(heard: BoxStream<'static, Heard>) -> BoxStream<'static, Message> {
    let message = |heard| if let Heard::Message(message) = heard { Some(message) } else { None };
    heard.filter_map(move |heard| std::future::ready(message(heard))).boxed()
}
