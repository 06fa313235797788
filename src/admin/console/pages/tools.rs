//! Each tool's class and its reason, and the definitions that wait to be accepted.

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use axum::response::{Redirect, Response};
use serde::Deserialize;

use super::assets;
use super::visit::{Frame, Visit, ask, draw};
use crate::admin::action::Action;
use crate::admin::console::arguments::Arguments;
use crate::admin::console::problem::Result;
use crate::admin::console::show;
use crate::analysis::explain;
use crate::catalog::{self, Class, Tool};
use crate::config::{Config, Upstream};
use crate::store;
use crate::text;
use crate::tools::pins::{Pin, PinState};

const MAX_TOOLS: usize = 500;
const MAX_CHANGES: usize = 20;

#[derive(Template)]
#[template(path = "tools.html", config = "src/admin/console/askama.toml")]
struct Tools {
    frame: Frame,
    search: Search,
    total: usize,
    /// Those that wait come first.
    tools: Vec<Listed>,
    waiting: usize,
    /// The config's upstreams that no client has listed.
    unlisted: Vec<String>,
}

struct Listed {
    pin: Pin,
    /// Stands for this definition of this tool.
    id: String,
    description: String,
    class: Class,
    reason: String,
    /// The lower class that accepting would give it.
    lowers_to: Option<Class>,
    is_withheld: bool,
    /// It keeps its card, so that no other tool's button comes to lie under the pointer.
    was_just_accepted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    find: String,
    class: String,
    skip: usize,
}

#[derive(Deserialize)]
pub struct Seen {
    upstream: String,
    tool: String,
    digest: String,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(search): Query<Search>) -> Result<Response> {
    let mut pins = ask!(visit, Action::ListTools { upstream: None }, Tools);
    let (frame, config) = (visit.frame("Tools").await?, visit.console.gateway.config());
    draw(move || {
        let unlisted =
            config.upstreams.values().filter(|upstream| !pins.iter().any(|pin| pin.upstream == upstream.identity));
        let unlisted = unlisted.map(|it| it.name.clone()).filter(|name| visit.who.view.has_upstream(name)).collect();
        // A wrapped server is in no config.
        let is_served = |pin: &Pin| {
            config.laptop
                || config.upstreams.is_empty()
                || config.upstreams.contains_key(&pin.upstream)
                || pin.upstream.contains('#')
        };
        let wanted = search.find.trim().to_lowercase();
        pins.retain(|pin| {
            pin.listed && is_served(pin) && format!("{}/{}", pin.upstream, pin.name).to_lowercase().contains(&wanted)
        });
        let mut tools: Vec<_> = pins.into_iter().filter_map(|pin| Listed::new(pin, &config, &visit.done)).collect();
        tools.retain(|tool| search.class.is_empty() || tool.class.as_str() == search.class);
        tools.sort_by_key(|tool| !tool.has_card());
        let (total, waiting) = (tools.len(), tools.iter().filter(|tool| tool.waits()).count());
        let tools = tools.into_iter().skip(search.skip).take(MAX_TOOLS).collect();
        Tools { frame, search, total, tools, waiting, unlisted }
    })
    .await
}

/// The names come in the address, where they keep every byte.
pub async fn accept(Extension(visit): Extension<Visit>, Query(seen): Query<Seen>) -> Result<Redirect> {
    let Seen { upstream, tool, digest } = seen;
    let id = id_of(&upstream, &digest);
    visit.perform(Action::AcceptTool { upstream, tool, digest: Some(digest) }).await.map(|_| visit.back(&id))
}

fn id_of(upstream: &str, digest: &str) -> String {
    text::head(&store::row_id(&[upstream.as_bytes(), digest.as_bytes()]), 24).to_owned()
}

impl Listed {
    fn new(pin: Pin, config: &Config, done: &[String]) -> Option<Self> {
        let (tool, id) = (Tool::parse(&pin.definition)?, id_of(&pin.upstream, &pin.digest));
        let (upstream, waits) = (Upstream::name_in(&pin.upstream), pin.state != PinState::Accepted);
        let (own, _) = config.policy.class_of(upstream, &pin.name, Some(&tool));
        let (class, reason) = explain::class_of(&config.policy, upstream, &pin.name, Some(&tool), Some(&pin));
        let reason = reason.to_owned();
        let is_pinned = config.file.pin
            || config.upstreams.get(upstream).is_some_and(|upstream| upstream.pin)
            || config.policy.pins(upstream, &pin.name, class);
        Some(Self {
            lowers_to: (own < class).then_some(own),
            is_withheld: waits && is_pinned,
            was_just_accepted: !waits && done.contains(&id),
            description: tool.description,
            pin,
            id,
            class,
            reason,
        })
    }

    fn waits(&self) -> bool {
        self.pin.state != PinState::Accepted
    }

    fn has_card(&self) -> bool {
        self.waits() || self.was_just_accepted
    }

    fn novelty(&self) -> &'static str {
        if self.pin.state == PinState::New { "new" } else { "changed" }
    }

    /// Each line of the difference from the accepted definition.
    fn changes(&self) -> Vec<String> {
        let both = self.pin.accepted.as_deref().and_then(Tool::parse).zip(Tool::parse(&self.pin.definition));
        both.map(|(old, new)| catalog::diff(&old.definition, &new.definition)).unwrap_or_default()
    }
}
